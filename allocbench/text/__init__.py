"""Documents, units and the terminal."""
