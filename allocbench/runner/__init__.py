"""From a request to a run: its plan, its schedule, resuming, and `doctor`."""
