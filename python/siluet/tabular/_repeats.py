"""Which rows are copies of one another. A copy in training would flatter a held-out row's score."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from siluet.table.cells import Integers

_CHUNK_ROWS = 1 << 15
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_FEW_TARGETS = 20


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


def _repeat_by_chance(inputs: Sequence[NDArray[Any]], y: NDArray[Any], sets: Integers) -> bool:
    """Whether the inputs are so coarse that different cases must often be alike.

    New rows will then repeat the training rows too. To hold out all the rows of one kind would
    hide that kind from the model, and measure something that it is never asked.
    """
    outcomes = len(np.unique(y, axis=0))
    if 5 * outcomes * math.prod(len(np.unique(column)) for column in inputs) <= len(y):
        return True
    if outcomes > _FEW_TARGETS and y.dtype.kind == "f":
        return False
    # Copies agree on the target. Cases that merely look alike often do not.
    of_inputs = np.unique(fingerprints([np.zeros(len(y)), *inputs]), return_inverse=True)[1]
    first_rows = np.unique(sets, return_index=True)[1]
    return bool(np.mean(np.bincount(of_inputs[first_rows])[of_inputs] > 1) > 0.5)


def copies_of(inputs: Sequence[NDArray[Any]], y: NDArray[Any]) -> Integers | None:
    """A number for each row, which its copies share. None if there are no copies."""
    columns = [*inputs, *y.reshape(len(y), -1).T]
    prints = fingerprints(columns)
    prints.sort()
    if (prints[1:] != prints[:-1]).all():
        return None
    sets = np.unique(fingerprints(columns), return_inverse=True)[1]
    return None if _repeat_by_chance(inputs, y, sets) else sets
