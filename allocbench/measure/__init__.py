"""Takes samples: the native loop, timing, memory, checks of the data, and kernels."""
