"""A user's program: starting and stopping it, and the hooks that are loaded into it."""
