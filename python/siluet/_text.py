"""Plain text for messages and tables, without any library."""

import re
import unicodedata
from collections.abc import Sequence

_CONTROLS = re.compile("[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_MOST_LISTED = 8


def printable(text: str) -> str:
    """With the characters that steer a terminal, or reorder its text, spelled out."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def folded(text: str) -> str:
    """The same for spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def shortened(text: str, length: int = 40) -> str:
    return text if len(text) <= length else f"{text[: length - 1]}…"


def quoted(text: str) -> str:
    return repr(shortened(text))


def listed(items: Sequence[object], between: str = ", ") -> str:
    first = between.join(map(str, items[:_MOST_LISTED]))
    more = len(items) - _MOST_LISTED
    return f"{first} and {more:,} more" if more > 0 else first


def print_columns(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
