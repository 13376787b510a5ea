from rmm._compiled import *  # noqa: F403
