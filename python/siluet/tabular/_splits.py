"""Which rows each network of a model learns from, and which it holds out."""

from typing import Any

import numpy as np

from siluet._catalog import whole
from siluet.tabular import _options

_FEWEST_HELD_OUT = 8  # below this, a validation score would be noise


class Splits:
    """Each network holds out another run of the shuffled rows, with each class in proportion."""

    def __init__(self, settings: Any, rows: int, classes: Any, random: np.random.Generator) -> None:
        self._fraction = _options.within(
            "validation_fraction", settings.validation_fraction, 1e-9, 1
        )
        self._order = np.arange(rows, dtype=np.uint32)
        random.shuffle(self._order)
        self._strata = [self._order] if classes is None else _by_class(self._order, classes)

        # Small classes round down to none, and may leave far fewer than the fraction.
        held_out = min(self._fraction * rows, sum(map(self._held_out_of, self._strata)))
        self._validates = _options.stops_early(settings) and held_out >= _FEWEST_HELD_OUT
        if _options.is_auto(settings.n_networks):
            self.count = min(max(100_000 // rows, 1), 5) if self._validates else 1
        else:
            self.count = whole("n_networks", settings.n_networks, 1, _options.MOST_NETWORKS)

    def __getitem__(self, network: int) -> tuple[Any, Any]:
        """The training rows and the validation rows."""
        if not self._validates:
            return self._order, self._order[:0]
        is_held_out = self._is_held_out(network)[self._order]
        return self._order[~is_held_out], self._order[is_held_out]

    def trained_on(self) -> Any:
        """The rows that some network trains on, shuffled. Only they may shape the preprocessing."""
        is_always_held_out = np.full(len(self._order), self._validates)
        for network in range(self.count):
            is_always_held_out &= self._is_held_out(network)
        return self._order[~is_always_held_out[self._order]]

    def _held_out_of(self, stratum: Any) -> int:
        return min(round(self._fraction * len(stratum)), len(stratum) - 1)

    def _is_held_out(self, network: int) -> Any:
        is_held_out = np.zeros(len(self._order), bool)
        for stratum in self._strata:
            size = self._held_out_of(stratum)
            run = np.arange(network * size, (network + 1) * size)
            is_held_out[stratum.take(run, mode="wrap")] = True
        return is_held_out


def _by_class(rows: Any, classes: Any) -> list[Any]:
    of_rows = classes[rows].astype(np.uint16)
    _, sizes = np.unique(of_rows, return_counts=True)
    return np.split(rows[np.argsort(of_rows, kind="stable")], np.cumsum(sizes)[:-1])
