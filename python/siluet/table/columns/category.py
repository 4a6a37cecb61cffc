"""Categories, whose levels are known however a later table types or spells them."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from siluet._text import folded
from siluet.table.cells import Cells, Integers
from siluet.table.columns.missing import MISSING

ABSENT = -1  # The code of a missing value. An unseen level's is the number of levels.

_MOST_LEVELS = 1 << 16
_NUMBER = re.compile(
    r"(?P<sign>-?)0*(?P<whole>\d+)(?:\.0*|[.,]00?|(?P<fraction>[.,]\d+))?", re.ASCII
)
_MIDNIGHT = re.compile(r"(\d{4}-\d\d-\d\d)[t ]00:00(:00(\.0+)?)?")


def _key(text: str) -> str:
    """Spellings with one key are one level. Case tells single letters apart, as in grades."""
    text = unicodedata.normalize("NFC", text)
    return folded(text) if len(text) > 1 else text


def _loose_key(text: str) -> str:
    """The same for what a change of type makes of a level: 01, 1.0 and True are all 1."""
    text = folded(text)
    if number := _NUMBER.fullmatch(text):
        if not number["fraction"] or len(text) > 30:
            return number["sign"] + number["whole"] + (number["fraction"] or "")
        return str(np.float32(text.replace(",", ".")))
    if midnight := _MIDNIGHT.fullmatch(text):
        return midnight[1]
    return {"false": "0", "true": "1"}.get(text, re.sub(r"(?<=\d)t(?=\d\d:)", " ", text))


class Levels(NamedTuple):
    counts: Counter[str]  # By the commonest spelling of each.
    merged: list[str]  # The spellings of one level that has several, if any has.


def find_levels(cells: Cells, missing: Callable[[str], bool], merges: bool = True) -> Levels:
    texts, places = cells.distinct
    spellings: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for text, count in zip(texts.to_pylist(), np.bincount(places).tolist(), strict=True):
        if not missing(text):
            spellings[_key(text)][unicodedata.normalize("NFC", text)] += count
    if not merges or len(spellings) == 1:  # If all are one word, case is the point: AA, Aa, aa.
        return Levels(Counter({t: n for each in spellings.values() for t, n in each.items()}), [])
    counts = Counter({each.most_common(1)[0][0]: each.total() for each in spellings.values()})
    return Levels(counts, next((list(each) for each in spellings.values() if len(each) > 1), []))


def is_missing(text: str, marks: Collection[str]) -> bool:
    """The user's marks replace the usual ones."""
    return not text or folded(text) in (marks or MISSING)


def is_missing_input(text: str, marks: Collection[str]) -> bool:
    """pandas reads None as missing, and a file must give the same model as its DataFrame."""
    return is_missing(text, marks) or (text == "None" and not marks)


@dataclass(frozen=True)
class Category:
    kind: ClassVar[str] = "category"

    levels: list[str]
    missing_share: float = 1.0
    is_open: bool = True  # Whether most of a new table's values may well be new levels.

    @classmethod
    def of(cls, counts: Counter[str], rows: int) -> "Category":
        levels = sorted(counts, key=lambda level: (-counts[level], level))[:_MOST_LEVELS]
        recurring = sum(counts[level] for level in levels if counts[level] > 1)
        return cls(
            levels=sorted(levels, key=lambda level: (level.casefold(), level)),
            missing_share=1 - counts.total() / rows,
            is_open=recurring < counts.total() / 2,
        )

    @cached_property
    def _codes(self) -> list[dict[str, int]]:
        """By the level itself, by its key, and by its loose key."""
        keys = str, _key, _loose_key
        return [{key(level): code for code, level in enumerate(self.levels)} for key in keys]

    def _code(self, text: str, marks: Collection[str]) -> int:
        exact, by_key, by_loose_key = self._codes
        if marks and folded(text) in marks:
            return ABSENT
        if text in exact:
            return exact[text]
        if is_missing_input(text, marks):
            return ABSENT
        if (key := _key(text)) in by_key:
            return by_key[key]
        return by_loose_key.get(_loose_key(text), len(self.levels))

    def read(self, cells: Cells, marks: Collection[str]) -> Integers:
        texts, places = cells.distinct
        return np.array([self._code(text, marks) for text in texts.to_pylist()], np.int32)[places]
