"""Which rows each network of a model learns from, and the loop over the networks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from siluet._catalog import whole
from siluet.tabular import _options
from siluet.tabular._options import engine

# Below these, a validation score would be noise.
_FEWEST_HELD_OUT = 8
_FEW_ROWS = 100

_ENOUGH_ROWS = 1 << 16  # to fit the preprocessing on, or to report a score


class Epoch(NamedTuple):
    """The losses are on standardized targets; for classes, the validation loss is the Brier score."""

    network: int
    networks: int
    epoch: int
    training_loss: float
    validation_loss: float


class Validation(NamedTuple):
    """Each network's score on rows that it held out, and chose its best epoch by."""

    rows: int
    metric: str
    score: float
    constant_guess: float


OnEpoch = Callable[[Epoch], bool | None]


def merge_repeats(frame: pd.DataFrame, y: Any, weights: Any) -> tuple[pd.DataFrame, Any, Any]:
    """Drops weightless rows. In a small table, a repeated row and a heavier one then become the
    same, so that neither can be on both sides of a split."""
    if weights is not None and not weights.all():
        kept = weights > 0
        frame, y, weights = frame[kept], y[kept], weights[kept]
    if len(frame) == 0:
        raise ValueError("all rows have a weight of zero")
    if len(frame) <= _FEW_ROWS:
        keys = [
            repr(pair)
            for pair in zip(frame.astype(object).to_numpy().tolist(), y.tolist(), strict=True)
        ]
        _, first, groups = np.unique(keys, return_index=True, return_inverse=True)
        frame, y, weights = frame.iloc[first], y[first], np.bincount(groups, weights)
    return frame, y, np.float32([] if weights is None else weights / weights.max())


class Splits:
    """Each network holds out another run of the shuffled rows, with each class in proportion."""

    def __init__(self, model: Any, rows: int, classes: Any, random: np.random.Generator) -> None:
        fraction = _options.within("validation_fraction", model.validation_fraction, 1e-9, 1)
        self._order = np.arange(rows, dtype=np.uint32)
        random.shuffle(self._order)
        self._fraction = fraction
        self._classes = classes
        self.validates = bool(model.early_stopping) and fraction * rows >= _FEWEST_HELD_OUT
        if not _options.is_auto(model.n_networks):
            self.count = whole("n_networks", model.n_networks, 1, _options.MOST_NETWORKS)
        else:
            self.count = min(max(100_000 // rows, 1), 5) if self.validates else 1

    def __getitem__(self, network: int) -> tuple[Any, Any]:
        """The training rows and the validation rows."""
        if not self.validates:
            return self._order, self._order[:0]
        held_out = np.zeros(len(self._order), bool)
        for stratum in self._strata():
            size = min(round(self._fraction * len(stratum)), len(stratum) - 1)
            held_out[stratum.take(np.arange(network * size, (network + 1) * size), mode="wrap")] = (
                True
            )
        return self._order[~held_out[self._order]], self._order[held_out[self._order]]

    def _strata(self) -> list[Any]:
        if self._classes is None:
            return [self._order]
        shuffled = self._classes[self._order]
        return [self._order[shuffled == c] for c in np.unique(shuffled)]

    def sample(self) -> Any:
        """Rows to fit the preprocessing on, each of which some network trains on."""
        rows = self[0][0] if self.count == 1 else self._order
        return np.sort(rows[:_ENOUGH_ROWS])


class Trainer:
    def __init__(self, model: Any, on_epoch: OnEpoch | None) -> None:
        self._model, self._on_epoch = model, on_epoch
        self._is_cancelled = False
        self._held_out: list[tuple[Any, Any]] = []  # targets, and outputs
        self.history: list[Epoch] = []
        self.best: list[Epoch] = []
        self.networks: list[Any] = []
        self.seeds: list[int] = []

    def run(
        self,
        architecture: Any,
        table: tuple[Any, Any, Any],
        splits: Splits,
        random: np.random.Generator,
    ) -> None:
        """The table is the codes, the targets and the weights."""
        total = architecture.parameter_count * splits.count
        whole("the networks' number of parameters", total, 1, engine.MOST_FLOATS)
        while len(self.networks) < splits.count and not self._is_cancelled:
            number, seed = len(self.networks), int(random.integers(2**53))
            training_rows, validation_rows = splits[number]
            options = _options.training(self._model, len(training_rows))
            options.noise = _options.noise(self._model, seed)
            network = engine.Network(architecture, seed, _options.gain(self._model))
            report = partial(self._report, number, splits.count)
            best = network.train(*table, training_rows, validation_rows, options, report)
            self.best.append(self._epoch(number, splits.count, best))
            self.networks.append(network)
            self.seeds.append(seed)

            scored = validation_rows[: min(_ENOUGH_ROWS, 16 * _ENOUGH_ROWS // architecture.outputs)]
            outputs = np.empty((len(scored), architecture.outputs), np.float32)
            network.predict(table[0][scored], outputs, options.threads)
            self._held_out.append((table[1][scored], outputs))

    def validation(self, targets: Any) -> Validation | None:
        truth, outputs = map(np.concatenate, zip(*self._held_out, strict=True))
        return Validation(len(truth), *targets.judge(truth, outputs)) if len(truth) else None

    @staticmethod
    def _epoch(network: int, networks: int, progress: Any) -> Epoch:
        return Epoch(
            network, networks, progress.epochs, progress.training_loss, progress.validation_loss
        )

    def _report(self, network: int, networks: int, progress: Any) -> bool:
        self.history.append(self._epoch(network, networks, progress))
        answer = self._on_epoch and self._on_epoch(self.history[-1])
        self._is_cancelled = answer is not None and not answer
        return not self._is_cancelled
