"""The web page. `blocks`, `palette` and `plots` are its building blocks."""
