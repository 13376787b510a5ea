"""The web page. `blocks`, `palette` and `plots` are its building blocks; the rest are its parts."""
