"""`trial`: the user's own program, run under each candidate."""
