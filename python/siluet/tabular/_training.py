"""The loop over a model's networks."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from siluet._catalog import whole
from siluet.tabular import _options
from siluet.tabular._options import engine
from siluet.tabular._rows import Rows
from siluet.tabular._scores import Validation, score
from siluet.tabular._splits import Split, Splits
from siluet.tabular._targets import Targets

_MOST_SCORED_OUTPUTS = 1 << 20  # Enough to report a score.
_CHUNK_ROWS = 1 << 15
_MOST_RETRIES = 4


class Epoch(NamedTuple):
    """Losses are on standardized targets; for classes, the validation loss is the Brier score."""

    network: int
    networks: int
    epoch: int
    training_loss: float
    validation_loss: float


class Table(NamedTuple):
    """As the engine takes it, in float32."""

    codes: Any
    targets: Any
    weights: Any  # empty for ones


OnEpoch = Callable[[Epoch], bool | None]


class Trainer:
    def __init__(self, settings: Any, splits: Splits, on_epoch: OnEpoch | None) -> None:
        self._settings, self._splits = settings, splits
        self._rows_held_out = 0
        self._on_epoch = on_epoch
        self._is_cancelled = False
        self._retries = _MOST_RETRIES if _options.is_auto(settings.learning_rate) else 0
        self._held_out: list[tuple[Any, Any]] = []  # rows, and their outputs
        self.history: list[Epoch] = []
        self.best: list[Epoch] = []
        self.networks: list[Any] = []
        self.seeds: list[int] = []

    def run(self, table: Table, architecture: Any, random: np.random.Generator) -> None:
        total = architecture.parameter_count * self._splits.count
        whole("the networks' number of parameters", total, 1, engine.MOST_FLOATS)
        while len(self.networks) < self._splits.count and not self._is_cancelled:
            self._add_network(table, architecture, seed=int(random.integers(2**53)))

    def validation(self, targets: Targets, rows: Rows) -> Validation | None:
        """Each row is predicted by the networks that held it out."""
        scored, outputs = map(np.concatenate, zip(*self._held_out, strict=True))
        if len(scored) == 0:
            return None
        distinct, places, counts = np.unique(scored, return_inverse=True, return_counts=True)
        totals = np.zeros((len(distinct), targets.outputs))
        np.add.at(totals, places, outputs)
        weights = None if rows.weights is None else rows.weights[distinct]
        scores = score(targets, rows.y[distinct], targets.decode(totals / counts[:, None]), weights)
        return scores._replace(
            rows=round(self._rows_held_out / len(self.networks)),
            networks=1 if self._splits.are_shared else len(self.networks),
            split=self._splits.kind,
            repeats=self._splits.repeats,
            is_coarse=self._splits.is_coarse,
        )

    def _train(self, table: Table, architecture: Any, seed: int, split: Split) -> tuple[Any, Any]:
        """A network, and its best epoch's progress. An automatic rate falls until it works."""
        validation_rows = (
            split.held_out if _options.stops_early(self._settings) else split.held_out[:0]
        )
        report, epochs_before = partial(self._report, len(self.networks)), len(self.history)
        while True:
            options = _options.training(self._settings, len(split.training))
            options.noise = _options.noise(self._settings, seed)
            network = engine.Network(architecture, seed, _options.gain(self._settings))
            try:
                best = network.train(*table, split.training, validation_rows, options, report)
                return network, best
            except ValueError as error:
                if self._retries == 0 or not str(error).startswith("training diverged"):
                    raise
            self._retries -= 1
            self._settings = _options.changed(self._settings, learning_rate=options.rate / 4)
            del self.history[epochs_before:]

    def _add_network(self, table: Table, architecture: Any, seed: int) -> None:
        split = self._splits[number := len(self.networks)]
        network, best = self._train(table, architecture, seed, split)
        self.best.append(self._epoch(number, best))
        self.networks.append(network)
        self.seeds.append(seed)
        self._rows_held_out += len(split.held_out)

        scored, most = split.held_out, _MOST_SCORED_OUTPUTS // architecture.outputs
        if len(scored) > most:
            scored = np.random.default_rng(0).choice(scored, most, replace=False)
        outputs = np.empty((len(scored), architecture.outputs), np.float32)
        for start in range(0, len(scored), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            codes = table.codes[scored[rows]]
            network.predict(codes, outputs[rows], _options.threads(self._settings))
        self._held_out.append((scored, outputs))

    def _epoch(self, network: int, progress: Any) -> Epoch:
        losses = progress.training_loss, progress.validation_loss
        return Epoch(network, self._splits.count, progress.epochs, *losses)

    def _report(self, network: int, progress: Any) -> bool:
        self.history.append(self._epoch(network, progress))
        answer = None if self._on_epoch is None else self._on_epoch(self.history[-1])
        self._is_cancelled = answer is not None and not answer
        return not self._is_cancelled
