"""Tells from a process's libraries that it has a pool of its own above the driver."""

from collections.abc import Iterable

from allocbench.frameworks.table import FRAMEWORKS

_OTHERS = {
    "libtensorflow": "TensorFlow",
    "libonnxruntime_providers_cuda": "ONNX Runtime",
    "libggml-cuda": "ggml",
    "librmm": "RMM",
    "libphi": "PaddlePaddle",
    "libmxnet": "MXNet",
}


def pool_in(libraries: Iterable[str]) -> str | None:
    """Names the frameworks with a pool among those paths, if there are any."""
    marks = {each.library: each.title for each in FRAMEWORKS.values() if each.library} | _OTHERS
    paths = "\n".join(libraries)
    return " or ".join({title: 0 for mark, title in marks.items() if mark in paths}) or None
