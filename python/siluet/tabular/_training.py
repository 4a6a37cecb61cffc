"""The loop over a model's networks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from siluet._catalog import whole
from siluet.tabular import _options
from siluet.tabular._options import engine
from siluet.tabular._splits import Splits
from siluet.tabular._targets import Targets

# Enough to report a score.
_MOST_SCORED_ROWS = 1 << 16
_MOST_SCORED_OUTPUTS = 1 << 20


class Epoch(NamedTuple):
    """Losses are on standardized targets; for classes, the validation loss is the Brier score."""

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


class Table(NamedTuple):
    """As the engine takes it, in float32."""

    codes: Any
    targets: Any
    weights: Any  # empty for ones


OnEpoch = Callable[[Epoch], bool | None]


class Trainer:
    def __init__(
        self, settings: Any, table: Table, splits: Splits, on_epoch: OnEpoch | None
    ) -> None:
        self._settings, self._table, self._splits = settings, table, splits
        self._on_epoch = on_epoch
        self._is_cancelled = False
        self._held_out: list[tuple[Any, Any]] = []  # rows, and their outputs
        self.history: list[Epoch] = []
        self.best: list[Epoch] = []
        self.networks: list[Any] = []
        self.seeds: list[int] = []

    def run(self, architecture: Any, random: np.random.Generator) -> None:
        total = architecture.parameter_count * self._splits.count
        whole("the networks' number of parameters", total, 1, engine.MOST_FLOATS)
        while len(self.networks) < self._splits.count and not self._is_cancelled:
            self._add_network(architecture, seed=int(random.integers(2**53)))

    def validation(self, targets: Targets, sample_weights: Any) -> Validation | None:
        rows, outputs = map(np.concatenate, zip(*self._held_out, strict=True))
        if len(rows) == 0:
            return None
        weights = None if sample_weights is None else sample_weights[rows]
        return Validation(len(rows), *targets.judge(self._table.targets[rows], outputs, weights))

    def _add_network(self, architecture: Any, seed: int) -> None:
        number = len(self.networks)
        training_rows, validation_rows = self._splits[number]
        options = _options.training(self._settings, len(training_rows))
        options.noise = _options.noise(self._settings, seed)
        network = engine.Network(architecture, seed, _options.gain(self._settings))
        report = partial(self._report, number)
        best = network.train(*self._table, training_rows, validation_rows, options, report)
        self.best.append(self._epoch(number, best))
        self.networks.append(network)
        self.seeds.append(seed)

        most_scored = min(_MOST_SCORED_ROWS, _MOST_SCORED_OUTPUTS // architecture.outputs)
        scored = validation_rows[:most_scored]
        outputs = np.empty((len(scored), architecture.outputs), np.float32)
        network.predict(self._table.codes[scored], outputs, options.threads)
        self._held_out.append((scored, outputs))

    def _epoch(self, network: int, progress: Any) -> Epoch:
        losses = progress.training_loss, progress.validation_loss
        return Epoch(network, self._splits.count, progress.epochs, *losses)

    def _report(self, network: int, progress: Any) -> bool:
        self.history.append(self._epoch(network, progress))
        answer = None if self._on_epoch is None else self._on_epoch(self.history[-1])
        self._is_cancelled = answer is not None and not answer
        return not self._is_cancelled
