"""CSV in which users' text stays text, whichever separator a spreadsheet expects."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from siluet._text import printable

_PLAIN = r"^[\pL\pN][\pL\pN _./:+-]*$"
_FORMULA = re.compile(r"\s*[=+@-].")
_FORMULA_AFTER_SEMICOLON = re.compile(r";(?=[\s\"]*[=+@-].)")
_NUMBER = re.compile(r"[+-]?[\d.,]+([eE][+-]?\d+)?")


def text_cell(text: str, is_first: bool) -> str:
    """Where the separator is a semicolon, only a line's first cell is held together by quotes."""
    text = printable(text)
    if _FORMULA.match(text) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    if not is_first:
        text = _FORMULA_AFTER_SEMICOLON.sub(";'", text)
    return '"{}"'.format(text.replace('"', '""')) if re.search('[,;|"]', text) else text


def text_cells(texts: pa.ChunkedArray, is_first: bool) -> pa.Array:
    cells = texts.combine_chunks().cast(pa.string())
    needs_care = pc.invert(pc.match_substring_regex(cells, _PLAIN))
    careful = [text_cell(text, is_first) for text in cells.filter(needs_care).to_pylist()]
    return pc.replace_with_mask(cells, needs_care, pa.array(careful, pa.string()))


def header_line(names: Sequence[str]) -> bytes:
    return (",".join(text_cell(name, i == 0) for i, name in enumerate(names)) + "\n").encode()


def lines_of(columns: Sequence[pa.Array]) -> bytes:
    """Of numbers, and of cells that are ready."""
    lines = pc.binary_join_element_wise(*(column.cast(pa.string()) for column in columns), ",")
    whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    return bytes(whole[0].as_buffer()) + b"\n"
