"""Which rows are held out: from each network of a model, and in each fold of a comparison."""

from typing import Any, NamedTuple

import numpy as np

from siluet._catalog import whole
from siluet.table.cells import Bools, Floats, Integers
from siluet.tabular import _options
from siluet.tabular._repeats import repeats_of
from siluet.tabular._rows import Rows

_FEWEST_HELD_OUT = 8  # Below this, a validation score would be noise.
_KINDS = {  # By whether there are groups, and whether there are times.
    (False, False): "random",
    (True, False): "group",
    (False, True): "time",
    (True, True): "late group",
}


class Split(NamedTuple):
    training: Integers
    held_out: Integers


class Units:
    """The rows that go to one side together: groups, or else copies, or else single rows."""

    def __init__(self, rows: Rows, classifies: bool, random: np.random.Generator) -> None:
        self._rows, self._classifies = rows, classifies
        self.copies, self.is_coarse = repeats_of(rows.values, rows.y)
        self.kind = _KINDS[rows.groups is not None, rows.times is not None]
        self._of_row = self.copies
        if rows.groups is not None:
            self._of_row = np.unique(rows.groups, return_inverse=True)[1]
        self.count = len(rows) if self._of_row is None else int(self._of_row.max()) + 1
        if rows.groups is not None and self.count < 2:
            raise ValueError("all rows are of one group, so none can be held out")
        self._shuffled = np.arange(self.count, dtype=np.uint32)
        random.shuffle(self._shuffled)

    def spread(self, by_unit: Any) -> Any:
        """From a value for each unit to one for each row."""
        return by_unit if self._of_row is None else by_unit[self._of_row]

    def strata(self, most_rows: float = np.inf) -> list[Integers]:
        """The shuffled units, class by class unless groups mix them. Large sets are left out."""
        units, y = self._shuffled, self._rows.y
        if self._of_row is not None and self.kind != "group":
            units = units[np.bincount(self._of_row)[units] <= max(most_rows, 1)]
        if not self._classifies or len(units) == 0:
            return [units]
        of_unit = y
        if self._of_row is not None:
            of_unit = np.zeros(self.count, y.dtype)
            of_unit[self._of_row] = y
            if self.kind == "group" and (self.spread(of_unit) != y).any():
                return [units]
        classes = of_unit[units].astype(np.uint16)
        ends = np.cumsum(np.unique(classes, return_counts=True)[1])
        return np.split(units[np.argsort(classes, kind="stable")], ends[:-1])

    def times(self) -> Floats:
        """Each row's time or, with groups, the time at which its group begins."""
        times = self._rows.times
        assert times is not None
        if self._rows.groups is None:
            return times
        first = np.full(self.count, np.inf)
        np.minimum.at(first, self._of_row, times)  # type: ignore[arg-type]
        return np.asarray(self.spread(first))

    def split(self, is_held_out: Bools, may_train: Bools | None = None) -> Split:
        """A copy of a held-out row is never trained on, whatever its group, time or file."""
        trains = ~is_held_out if may_train is None else may_train
        if self.copies is not None:
            trains = trains & ~np.isin(self.copies, self.copies[is_held_out])
        if not trains.any():
            raise ValueError("every training row is a copy of a held-out row")
        rows = np.arange(len(trains), dtype=np.uint32)
        return Split(rows[trains], rows[is_held_out])


def _cuts(times: Floats, shares: Floats) -> Floats:
    """The times that have about these shares of the rows before them. Each has some."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) <= len(shares):
        raise ValueError(f"the rows have {len(distinct)} different times, too few to split them by")
    before = np.cumsum(counts)[:-1] / len(times)
    places: list[int] = []
    for i, share in enumerate(shares):
        start, end = places[-1] + 1 if places else 0, len(before) - (len(shares) - 1 - i)
        places.append(start + int(np.abs(before[start:end] - share).argmin()))
    return np.asarray(distinct[1:][places])


class Splits:
    """A model's. At random or by group, each network holds out another run of the units."""

    def __init__(
        self, settings: Any, rows: Rows, classifies: bool, given: int, random: np.random.Generator
    ) -> None:
        """The last `given` rows are the user's for validation."""
        self._fraction = _options.within(
            "validation_fraction", settings.validation_fraction, 1e-9, 1
        )
        self._rows, self._units = len(rows), Units(rows, classifies, random)
        self.kind = "given" if given else self._units.kind
        self._fixed: Bools | None = None  # The rows that every network holds out.
        if given:
            self._fixed = np.arange(len(rows)) >= len(rows) - given
        elif not _options.stops_early(settings):
            self._fixed = np.zeros(len(rows), bool)
        elif rows.times is not None:
            times = self._units.times()
            self._fixed = times >= _cuts(times, np.array([1 - self._fraction]))
        else:
            self._strata = self._units.strata(most_rows=self._fraction * len(rows) / 2)
            if self.kind == "group" and not all(map(self._held_out_of, self._strata)):
                self._strata = [random.permutation(np.concatenate(self._strata))]
        # Small classes round down to none, and may leave far fewer than the fraction.
        held_out = min(self._fraction * len(rows), self._is_held_out(0).sum())
        if not (validates := bool(given or held_out >= _FEWEST_HELD_OUT)):
            self._fixed = np.zeros(len(rows), bool)

        if _options.is_auto(settings.n_networks):
            self.count = min(max(100_000 // len(rows), 1), 5) if validates else 1
        else:
            self.count = whole("n_networks", settings.n_networks, 1, _options.MOST_NETWORKS)

    def __getitem__(self, network: int) -> Split:
        return self._units.split(self._is_held_out(network))

    @property
    def are_shared(self) -> bool:
        return self._fixed is not None

    @property
    def is_coarse(self) -> bool:
        return self._units.is_coarse

    @property
    def repeats(self) -> int:
        """How many rows are a copy of an earlier one."""
        copies = self._units.copies
        return 0 if copies is None else len(copies) - int(copies.max()) - 1

    def trained_on(self) -> Integers:
        """The rows that some network trains on. Only they may shape the preprocessing."""
        is_always_held_out = np.ones(self._rows, bool)
        for network in range(1 if self.are_shared else self.count):
            is_always_held_out &= self._is_held_out(network)
        return self._units.split(is_always_held_out).training

    def _held_out_of(self, stratum: Integers) -> int:
        fewest = self.kind == "group" and len(self._strata) == 1
        return max(min(round(self._fraction * len(stratum)), len(stratum) - 1), fewest)

    def _is_held_out(self, network: int) -> Bools:
        if self._fixed is not None:
            return self._fixed
        is_held_out = np.zeros(self._units.count, bool)
        for stratum in self._strata:
            size = self._held_out_of(stratum)
            run = np.arange(network * size, (network + 1) * size)
            is_held_out[stratum.take(run, mode="wrap")] = True
        return np.asarray(self._units.spread(is_held_out))


def folds_of(
    rows: Rows, classifies: bool, given: int, count: int, random: np.random.Generator
) -> tuple[str, list[Split]]:
    """The kind of split, and the folds. The last `given` rows are the user's for validation."""
    units = Units(rows, classifies, random)
    if given:
        fold_of = np.concatenate(
            [np.full(len(rows) - given, -1), random.permutation(given) % count]
        )
        if given < count:
            raise ValueError("there are fewer rows for validation than folds")
        return "given", [units.split(fold_of == fold, fold_of < 0) for fold in range(count)]
    if rows.times is not None:  # Each stretch of time is predicted from all that came before it.
        times = units.times()
        stretch = np.searchsorted(
            _cuts(times, np.arange(1, count + 1) / (count + 1)), times, "right"
        )
        return units.kind, [units.split(stretch == i, stretch < i) for i in range(1, count + 1)]
    if units.count < count:
        what = "groups" if units.kind == "group" else "different rows"
        raise ValueError(f"there are {units.count} {what}, too few for {count} folds")
    # Units are dealt in turn, class by class, so a class may have only one.
    fold_of = units.spread(np.argsort(np.concatenate(units.strata())) % count)
    return units.kind, [units.split(fold_of == fold) for fold in range(count)]
