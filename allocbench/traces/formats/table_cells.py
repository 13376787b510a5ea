"""Sizes, shapes and element types as people type them. Each raises ValueError with the cause."""

import re
import unicodedata
from decimal import Decimal

from allocators.sizes import parse_size

_NAMED_BITS = {
    **dict.fromkeys(("bool", "boolean", "byte", "char"), 8),
    **dict.fromkeys(("half", "short"), 16),
    **dict.fromkeys(("float", "single", "int"), 32),
    **dict.fromkeys(("double", "long", "cfloat"), 64),
    "cdouble": 128,
}
_SIZED_TYPE = re.compile(
    r"(?:b?float|b?f|fp|tf|nf|q?u?int|[ui]|complex|c) ?(2|4|6|8|16|32|64|128)(?:_?e\dm\d[a-z]*)?"
)
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '’_])\d{3}(?:\1\d{3})*|[1-9]\d?(,)(?:\d\d,)+\d{3}")
_ONE_LENGTH = re.compile(r"[1-9]\d{0,2}(,0\d\d|(?=.* 0)( \d{3})+)")
"""No length starts with a zero, so these marks are for thousands."""


def size(text: str, unit: str = "", decimal_comma: bool = False) -> int:
    """Reads a size, by default in its column's `unit`. The file may use a `decimal_comma`."""
    plain = unicodedata.normalize("NFKC", text).lower()
    match = re.fullmatch(
        r"\+?([\d.,'’_ ]{0,40}\d(?:e\+?\d{1,2})?)\.? ?([kmgt]i?b|b|bytes?|)", plain
    )
    if not match:
        raise ValueError(f"{text!r:.40} is not a size; write it like 4096, 512MB or 4 MiB")
    unit = re.sub("^b.*", "b", match[2] or unit or "b")
    return parse_size(_number(match[1], whole=unit == "b", decimal_comma=decimal_comma) + unit)


def whole(text: str) -> int:
    """Reads a count or a time."""
    plain = unicodedata.normalize("NFKC", text).lower().removeprefix("+")
    if re.fullmatch(r"\d[\d.,'’_ ]{0,40}(e\+?\d{1,2})?", plain):
        digits = _number(plain, whole=True, decimal_comma=False)
        if found := re.fullmatch(r"([0-9]{1,18})(\.0*)?", digits):
            return int(found[1])
    raise ValueError(f"{text!r:.40} is not a whole number; write it in plain digits")


def shape(text: str) -> list[int]:
    inner = text.lower().removeprefix("torch.size").lstrip("([ ").rstrip(",)] ")
    if text and inner in ("", "scalar"):
        return []
    if re.search("[x×*]", inner):
        parts = [part.strip() for part in re.split("[x×*]", inner)]
        lengths = [re.sub(r"\D", "", p) if _GROUPED.fullmatch(p) else p for p in parts]
    else:
        parts = re.split(", | ?; ?", inner)
        listed = len(parts) == 1 and inner != text
        lengths = [length for part in parts for length in _lengths(part.strip(), listed)]
    closed = len(re.findall(r"[(\[]", text)) == len(re.findall(r"[)\]]", text))
    if not closed or not all(re.fullmatch(r"[0-9]{1,18}(\.0{1,2})?", n) for n in lengths):
        raise ValueError(f"{text!r:.40} is not a shape; write it like 768x2304, or [] for a scalar")
    return [int(length.partition(".")[0]) for length in lengths]


def bits(dtype: str) -> int:
    name = re.sub(r"^(torch|numpy|np|tf|jnp)\.", "", dtype.lower())
    if sized := _SIZED_TYPE.fullmatch(name):
        if name in ("f2", "f4", "f8", "i2", "u2", "i4", "u4", "c8", "c16"):
            raise ValueError(f"{dtype!r} may count bits or bytes; write it like float32 or int4")
        return int(sized[1])
    if name not in _NAMED_BITS:
        raise ValueError(
            f"{dtype!r:.40} is not a known dtype; write it like float16, or give bytes"
        )
    return _NAMED_BITS[name]


def _lengths(text: str, listed: bool) -> list[str]:
    """Splits text into lengths. It is `listed` if it fills a pair of brackets: (768,768)."""
    lengths = re.split(" ?, ?| ", text)
    if _ONE_LENGTH.fullmatch(text):
        return ["".join(lengths)]
    if re.search(r"[, ]0\d", text) or (lengths[1:] and not listed and _GROUPED.fullmatch(text)):
        raise ValueError(
            f"in a shape, {text!r:.40} may be one length or several; write lengths in plain "
            "digits with x between them, like 50257x768"
        )
    return lengths


def _number(text: str, whole: bool, decimal_comma: bool) -> str:
    """The same number with no grouping and a decimal point."""
    if "e" in text:
        if not re.fullmatch(r"\d([.,]\d+)?e\+?\d+", text):
            raise ValueError(f"{text!r:.40} is not a number; write it in plain digits")
        value = Decimal(text.replace(",", "."))
        if int(value.as_tuple().exponent) > 0 and (text[1] != "e" or "+" in text):
            raise ValueError(f"{text!r} has lost its last digits; format the column as a number")
        return f"{value:f}"
    if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
        if whole:  # there are no fractions of a byte, but 4.000 may be 4
            ambiguous = "." in text and (text.endswith("000") or not decimal_comma)
        else:
            ambiguous = decimal_comma
        if ambiguous:
            raise ValueError(
                f"in {text!r} the mark may be for thousands or for decimals; "
                "write the size in bytes, in plain digits"
            )
        return text.replace(".", "" if whole else ".").replace(",", "")
    if _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", text)
    integer, mark, fraction = re.sub(r",(\d+)$", r".\1", text).rpartition(".")
    if not mark:
        return text
    grouped = _GROUPED.fullmatch(integer)
    return f"{re.sub('[^0-9]', '', integer) if grouped else integer or 0}.{fraction}"
