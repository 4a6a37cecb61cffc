import re
from collections.abc import Sequence


def printable(text: str) -> str:
    """With the characters that steer a terminal, or reorder its text, spelled out."""
    return re.sub(
        "[\0-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]",
        lambda c: ascii(c[0])[1:-1],
        text,
    )


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True)))
