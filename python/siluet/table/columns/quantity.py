"""What numbers and dates share: each can be written in two ways, and some texts fit both."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from siluet.table.cells import Cells, Floats, Integers
from siluet.table.columns.missing import MISSING_QUANTITY

# Arrow converts a whole column even after a failure, so a few cells are tried first.
TRIED_CELLS = 64

_NO_ROWS = np.empty(0, np.intp)


class Reading(NamedTuple):
    """A column's cells under both of its kind's ways."""

    values: Floats  # NaN where missing or stray. Where in doubt, the first way's.
    strays: Integers = _NO_ROWS  # The rows that are not missing, and that neither way reads.
    doubts: Integers = _NO_ROWS  # The rows that both ways read, differently.
    second_values: Floats = np.empty(0)  # The second way's, for those.
    shown: frozenset[str] = frozenset()  # Each way that alone reads some cell.


@dataclass(frozen=True, kw_only=True)
class Quantity(ABC):
    kind: ClassVar[str]
    ways: ClassVar[tuple[str, str]]
    option: ClassVar[str]  # That names the way.
    doubt: ClassVar[str]  # What is unclear about a cell that fits both.

    way: str | None = None  # If the training table showed one.
    missing_words: list[str] = field(default_factory=list)  # Folded, beyond the usual ones.
    # Of the training table, to compare others with.
    missing_share: float = 1.0
    lowest: float | None = None
    highest: float | None = None

    @abstractmethod
    def parse(self, texts: pa.Array) -> tuple[Floats, Floats]:
        """The values under each way, with NaN for the texts that it does not read."""

    @abstractmethod
    def read(self, cells: Cells, marks: Collection[str]) -> Reading:
        """`marks` are the user's for missing values, folded."""

    @abstractmethod
    def usual_way(self, text: str, separator: str | None) -> str | None:
        """The way of a doubtful text when nothing shows one, if custom leaves no real doubt."""

    def present(self, texts: pa.Array, marks: Collection[str]) -> pa.Array:
        """With null for the texts that stand for a missing value."""
        missing = pa.array([*MISSING_QUANTITY, *marks, *self.missing_words], texts.type)
        return pc.if_else(pc.is_in(pc.utf8_lower(texts), missing), None, texts)

    def read_texts(self, cells: Cells, marks: Collection[str]) -> Reading:
        texts, places = cells.distinct
        texts = self.present(texts, marks)
        first, second = self.parse(texts)
        reads_first, reads_second = ~np.isnan(first), ~np.isnan(second)
        is_stray = np.asarray(texts.is_valid()) & ~reads_first & ~reads_second
        doubts = np.flatnonzero((reads_first & reads_second & (first != second))[places])
        alone = (reads_first > reads_second).any(), (reads_second > reads_first).any()
        return Reading(
            values=np.where(reads_first, first, second)[places],
            strays=np.flatnonzero(is_stray[places]),
            doubts=doubts,
            second_values=second[places[doubts]],
            shown=frozenset(way for way, shows in zip(self.ways, alone, strict=True) if shows),
        )

    def values(self, reading: Reading, way: str | None, marks: Collection[str]) -> Floats:
        values = reading.values
        if way == self.ways[1] and len(reading.doubts):
            values = values.copy()
            values[reading.doubts] = reading.second_values
        if marks:  # They count by value too, so that -999 covers -999.0.
            first, second = self.parse(pa.array(list(marks), pa.string()))
            missing = (second if way == self.ways[1] else first).astype(values.dtype)
            values = np.where(np.isin(values, missing), np.nan, values)
        return values


def groups_of(texts: pa.Array, pattern: str) -> dict[str, pa.Array]:
    """A pattern's named groups, each null where the text does not match."""
    matches = pc.extract_regex(texts, pattern)
    return dict(zip(matches.type.names, matches.flatten(), strict=True))


def floats_of(texts: pa.Array, if_empty: str | None = None) -> Floats:
    """Of texts that are plain numbers, or null for NaN."""
    filled = pc.if_else(pc.equal(texts, ""), pa.scalar(if_empty, texts.type), texts)
    return np.asarray(filled.cast(pa.float64()))
