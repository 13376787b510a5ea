"""The parts of `scripts/accuracy.py`."""
