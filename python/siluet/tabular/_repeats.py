"""Which rows are copies of one another. A copy in training would flatter a held-out row's score."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from siluet.table.cells import Integers

_CHUNK_ROWS = 1 << 15
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_MANY_ALIKE = 20


class Repeats(NamedTuple):
    copies: Integers | None  # A number for each row, which its copies share. None without copies.
    is_coarse: bool  # Whether rows with the same inputs are different cases, and so no copies.


def fingerprints(columns: Sequence[NDArray[Any]]) -> NDArray[np.uint64]:
    """A hash of each row. It needs a column at least."""
    prints = np.zeros(len(columns[0]), np.uint64)
    for start in range(0, len(prints), _CHUNK_ROWS):
        chunk = prints[start : start + _CHUNK_ROWS]
        for column in columns:
            values = column[start : start + _CHUNK_ROWS].astype(np.float64) + 0  # -0 becomes 0.
            values[np.isnan(values)] = np.nan  # NaN has many patterns of bits.
            chunk += values.view(np.uint64)
            for _ in range(2):
                chunk ^= chunk >> 32
                chunk *= _ODD_MULTIPLIER
    return prints


def _sets_of(columns: Sequence[NDArray[Any]]) -> Integers | None:
    """A number for each row, which equal rows share. None if no two are equal."""
    prints = fingerprints(columns)
    prints.sort()  # In place, so that the usual table without copies needs little memory.
    if (prints[1:] != prints[:-1]).all():
        return None
    return np.unique(fingerprints(columns), return_inverse=True)[1]


def _are_coarse(
    inputs: Sequence[NDArray[Any]], targets: list[NDArray[Any]], sets: Integers
) -> bool:
    """Whether different cases must often have the same inputs.

    New rows will then repeat the training rows' inputs too. To hold out all the rows of one kind
    would hide that kind from the model, and measure something that it is never asked.
    """
    if 5 * math.prod(len(np.unique(column)) for column in inputs) <= len(sets):
        return True
    are_codes = all(np.array_equal(x, np.floor(x), equal_nan=True) for x in inputs)
    if not (are_codes or len(sets) >= _MANY_ALIKE * (sets.max() + 1)):
        return False
    # Copies agree on the target. Cases that merely look alike often do not.
    first_rows = np.unique(fingerprints([sets, *targets]), return_index=True)[1]
    return bool(np.mean(np.bincount(sets[first_rows])[sets] > 1) > 0.5)


def repeats_of(inputs: Sequence[NDArray[Any]], y: NDArray[Any]) -> Repeats:
    sets = _sets_of(inputs or [np.zeros(len(y))])
    targets = list(y.reshape(len(y), -1).T)
    if sets is None or not _are_coarse(inputs, targets, sets):
        return Repeats(sets, is_coarse=False)
    is_measured = y.dtype.kind == "f" and len(np.unique(y, axis=0)) > len(y) / _MANY_ALIKE
    return Repeats(_sets_of([sets, *targets]) if is_measured else None, is_coarse=True)
