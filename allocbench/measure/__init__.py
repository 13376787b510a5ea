"""Takes samples: the native loop, checks of the data, worker processes and their schedule."""
