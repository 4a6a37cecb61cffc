"""The columns that `predict` writes."""

import numpy as np
import pyarrow as pa

from siluet._text import folded, listed, quoted
from siluet.cli.writing import text_cell
from siluet.table.cells import Floats, Integers
from siluet.tabular._model import Model
from siluet.tabular._targets import Classes


class ValueColumns:
    def __init__(self, model: Model) -> None:
        names = model.schema.targets or range(1, model.targets.outputs + 1)
        self.names = [f"prediction_{name}" for name in names] if len(names) > 1 else ["prediction"]

    def of(self, outputs: Floats) -> list[pa.Array]:
        return [*map(pa.array, outputs.reshape(len(outputs), -1).T)]


def _parse_threshold(text: str, labels: list[str]) -> tuple[int, float]:
    """A class's place, and the least probability at which it is predicted."""
    label, has_label, number = text.rpartition("=")
    if not (has_label or len(labels) == 2):
        raise ValueError(f"with {len(labels)} classes, name one: --threshold {labels[-1]}=0.3")
    if label not in labels:
        label = next((each for each in labels if folded(each) == folded(label)), label)
    if has_label and label not in labels:
        classes = listed([*map(quoted, labels)])
        raise ValueError(f"the model has no class {quoted(label)}: it has {classes}")
    try:
        probability = float(number)
    except ValueError:
        probability = np.nan
    if not 0 <= probability <= 1:
        raise ValueError(
            f"--threshold takes a probability from 0 to 1, not {quoted(number.strip())}"
        )
    return labels.index(label) if has_label else 1, probability


class ClassColumns:
    def __init__(self, classes: Classes, threshold: str | None, is_first: bool) -> None:
        labels = [str(label) for label in classes.labels]
        self._cells = pa.array([text_cell(label, is_first) for label in labels], pa.string())
        self._threshold = None if threshold is None else _parse_threshold(threshold, labels)
        # Of 0 and 1, the expected value is the second probability.
        are_numbers = classes.labels.dtype.kind in "iuf" and classes.labels.tolist() != [0, 1]
        self._numbers = classes.labels.astype(np.float64) if are_numbers else None
        self.names = ["prediction", *(f"probability_{label}" for label in labels)]
        self.names += ["expected_value"] * are_numbers

    def _choose(self, probabilities: Floats) -> Integers:
        if self._threshold is None:
            return np.asarray(probabilities.argmax(axis=1))
        place, least = self._threshold
        others = np.where(np.arange(len(self._cells)) == place, -1, probabilities)
        return np.where(probabilities[:, place] >= least, place, others.argmax(axis=1))

    def of(self, probabilities: Floats) -> list[pa.Array]:
        columns = [self._cells.take(self._choose(probabilities))]
        columns += map(pa.array, probabilities.T.astype(np.float32, order="C"))
        if self._numbers is not None:
            columns.append(pa.array((probabilities * self._numbers).sum(axis=1)))
        return columns
