"""A table and its target, as `fit` and `compare` learn from them."""

import re
from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from siluet.cli import settings
from siluet.cli.choice import flag
from siluet.cli.reading.options import ReadOptions
from siluet.cli.reading.table import Table
from siluet.cli.text import listed, quoted
from siluet.tabular import SNNClassifier, SNNRegressor

_MOST_NUMERIC_CLASSES = 20
_MOST_CELLS = 1 << 31
_WHOLE_NUMBER = re.compile(r"(0|-?[1-9]\d{0,17})([.,]00?)?")


def _check_size(table: Table) -> None:
    cells = table.rows * len(table.names)
    if table.rows == 0:
        raise ValueError(f"{table.path} has no data rows")
    if len(table.names) == 1:
        raise ValueError(f"{table.path} has only one column; if it has more, give --separator")
    if cells > _MOST_CELLS:
        raise ValueError(f"{table.path} has {cells} cells, but the limit is {_MOST_CELLS}")


def _task_of(numbers: pd.Series) -> str:
    distinct = numbers.unique()
    is_few = len(distinct) <= min(_MOST_NUMERIC_CLASSES, len(numbers) / 3)
    is_whole = np.array_equal(distinct, distinct.round())
    is_classes = np.isfinite(distinct).all() and (len(distinct) <= 2 or (is_few and is_whole))
    return "classification" if is_classes else "regression"


def _as_labels(texts: pd.Series) -> Any:
    """Whole numbers where all are written as such, so that 1 and 1.0 are one class."""
    places, distinct = pd.factorize(texts)
    wholes = [int(match[1]) for text in distinct if (match := _WHOLE_NUMBER.fullmatch(text))]
    if len(wholes) == len(distinct):
        return np.array(wholes, np.int64)[places]
    return texts.to_numpy(object)


def _checked_target(table: Table, column: pd.Series, task: str) -> Any:
    target = f"the target {quoted(table.names[column.name])}"
    if column.empty:
        raise ValueError(f"{target} is missing in every row")
    if task == "regression":
        if np.isinf(column).any():
            raise ValueError(f"{table.place(column.abs().idxmax())}: {target} is infinite")
        return column.to_numpy()
    labels = _as_labels(column)
    classes, rows = len(pd.unique(labels)), len(labels)
    if classes > max(rows / 2, _MOST_NUMERIC_CLASSES):
        raise ValueError(f"{target} has {classes} values in {rows} rows: too many to be classes")
    return labels


def _has_repeats(values: pd.Series) -> bool:
    return bool(values.nunique() <= values.count() / 2)


@dataclass(frozen=True)
class Problem:
    table: Table
    target: int
    task: str
    x: pd.DataFrame
    y: Any
    mixed: list[str]  # columns taken for text, although they have numbers

    @classmethod
    def read(cls, arguments: Namespace) -> "Problem":
        options = ReadOptions.from_arguments(arguments)
        table = Table(arguments.table, options, names=[arguments.target])
        _check_size(table)
        target = table.column(arguments.target)
        declared = {*map(table.column, arguments.categorical)}
        ignored = {*map(table.column, arguments.ignore)}
        kinds = {i: "category" if i in declared else s.kind for i, s in enumerate(table.samples)}
        inputs = {i: kind for i, kind in kinds.items() if i != target and i not in ignored}
        if not inputs:
            raise ValueError("every column but the target is ignored")

        task, has_target = arguments.task, slice(None)
        if task is None and kinds[target] == "number":
            numbers = pd.concat(table.chunks({target: "number"}))[target]
            # Read as text, "-" or #DIV/0! would become a class.
            task, has_target = _task_of(numbers.dropna()), numbers.notna()
        task = task or "classification"
        target_kind = "number" if task == "regression" else "category"
        frame = pd.concat(table.chunks(inputs | {target: target_kind}))
        frame = frame.loc[has_target].dropna(subset=[target])
        y = _checked_target(table, frame.pop(target), task)

        texts = [i for i, kind in inputs.items() if kind == "category"]
        # A column left as text is judged by the estimator, which may find it an identifier.
        categories = {i: "category" for i in texts if i in declared or _has_repeats(frame[i])}
        x = frame.astype(categories).rename(columns=dict(enumerate(table.names)))
        mixed = [table.names[i] for i in texts if i not in declared and table.samples[i].numbers]
        return cls(table, target, task, x, y, mixed)

    @property
    def target_name(self) -> str:
        return self.table.names[self.target]

    @property
    def rows_without_target(self) -> int:
        return self.table.rows - len(self.y)

    def estimator(self, arguments: Namespace) -> SNNClassifier | SNNRegressor:
        given = settings.given(arguments)
        if self.task == "classification":
            return SNNClassifier(**given)
        if for_classes := given.keys() - SNNRegressor().get_params():
            raise ValueError(f"{flag(min(for_classes))} needs classes, but the task is regression")
        return SNNRegressor(**given)

    def facts(self) -> dict[str, Any]:
        return {
            "rows": self.table.rows,
            "rows_without_target": self.rows_without_target,
            "task": self.task,
            "target": self.target_name,
            "mixed_columns": self.mixed,
            "file": self.table.facts,
        }

    def summary(self) -> list[str]:
        lines = [self.table.description(), *self.table.omissions()]
        if rows := self.rows_without_target:
            lines.append(f"Left out {rows:,} row{'s' * (rows > 1)} whose target is missing.")
        if self.mixed:
            names = listed([*map(quoted, self.mixed)])
            lines.append(f"Took {names} for text, though some values are numbers; see --na.")
        task = self.task
        if task == "classification":
            task += f", {len(pd.unique(self.y))} classes"
        return [*lines, f"Target: {self.target_name} ({task})."]
