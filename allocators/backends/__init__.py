"""One module a backend. Each imports its library only when it is started."""
