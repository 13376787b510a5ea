"""Makes text from a file or a command line safe to show."""


def printable(text: object) -> str:
    """Escapes control characters, so that a name can't move the cursor or start a line."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in str(text))
