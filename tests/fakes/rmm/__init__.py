"""As much of RMM 26.10 as the recorder meets. As there, compiled code bypasses `rmm.mr`."""

from rmm import _compiled, mr
from rmm._compiled import DeviceBuffer
from rmm.mr import enable_logging, get_log_filenames
from rmm.rmm import reinitialize

__all__ = ["DeviceBuffer", "_compiled", "enable_logging", "get_log_filenames", "mr", "reinitialize"]
