"""Byte counts as people write them."""

import re
from fractions import Fraction

KiB, MiB, GiB = 1 << 10, 1 << 20, 1 << 30

_PREFIXES = "KMGT"
_SIZE = re.compile(r"(\d{1,20}(?:\.\d{1,20})?)\s*(?:([KMGT])(i?)B|B?)", re.IGNORECASE | re.ASCII)


def parse_size(text: str) -> int:
    """Reads `4096`, `512MB` (powers of 1000) or `1.5 GiB` (powers of 1024)."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a size, such as 4096, 512MB or 2GiB")
    number, prefix, binary = match.groups()
    power = _PREFIXES.index(prefix.upper()) + 1 if prefix else 0
    nbytes = Fraction(number) * (1024 if binary else 1000) ** power
    if nbytes.denominator != 1 and not prefix:
        raise ValueError(f"{text!r} is not a whole number of bytes")
    if nbytes >= 1 << 63:
        raise ValueError(f"{text!r} is larger than any address space")
    return int(round(nbytes, 0))


def round_up(nbytes: int, unit: int) -> int:
    return -(-nbytes // unit) * unit


def format_size(nbytes: float) -> str:
    """Three significant digits, in binary units."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if abs(nbytes) < 1024 or unit == "TiB":
            break
        nbytes /= 1024
    return f"{nbytes:.0f} {unit}" if abs(nbytes) >= 100 else f"{nbytes:.3g} {unit}"


def exact_size(nbytes: int) -> str:
    """The shortest text that `parse_size` reads back as the same number."""
    for unit, size in (("GiB", GiB), ("MiB", MiB), ("KiB", KiB)):
        if nbytes and nbytes % size == 0:
            return f"{nbytes // size}{unit}"
    return str(nbytes)
