"""The folder that goes on a user's PYTHONPATH. It is a package only so that a wheel has it."""
