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
from siluet.tabular import SNNClassifier, SNNRegressor

_MOST_NUMERIC_CLASSES = 20
_MOST_CELLS = 1 << 31


def _is_classes(y: Any) -> bool:
    distinct = np.unique(y)
    is_few = len(distinct) <= min(_MOST_NUMERIC_CLASSES, len(y) / 3)
    return len(distinct) <= 2 or (is_few and bool((distinct % 1 == 0).all()))


def as_labels(texts: Any) -> Any:
    """Whole numbers where all are written as such, so that 1 and 1.0 are one class."""
    places, distinct = pd.factorize(texts)
    wholes = [re.fullmatch(r"(0|-?[1-9]\d{0,17})([.,]00?)?", text) for text in distinct]
    return (
        np.array([int(match[1]) for match in wholes if match], np.int64)[places]
        if all(wholes)
        else np.asarray(texts, object)
    )


@dataclass(frozen=True)
class Problem:
    table: Table
    target: int
    task: str
    x: pd.DataFrame
    y: Any

    @classmethod
    def read(cls, arguments: Namespace) -> "Problem":
        table = Table(arguments.table, ReadOptions.from_arguments(arguments), [arguments.target])
        target, width = table.column(arguments.target), len(table.names)
        name = table.names[target]
        if table.rows == 0 or width < 2:
            raise ValueError(
                f"{table.path} has {'no data rows' if table.rows == 0 else 'only the target column'}"
            )
        if table.rows * width > _MOST_CELLS:
            raise ValueError(
                f"{table.path} has {table.rows * width} cells, but the limit is {_MOST_CELLS}"
            )

        declared = {table.column(column) for column in arguments.categorical}
        ignored = {table.column(column) for column in arguments.ignore} - {target}
        kinds = {
            i: "category" if i in declared else table.kind(i)
            for i in range(width)
            if i not in ignored
        }
        task = arguments.task
        if task is None and kinds[target] == "number":
            values = pd.concat(table.chunks({target: "number"}))[target].dropna()
            task = (
                "classification"
                if np.isfinite(values).all() and _is_classes(values)
                else "regression"
            )
        task = task or "classification"
        kinds[target] = "number" if task == "regression" else "category"

        frame = pd.concat(table.chunks(kinds)).dropna(subset=[target])
        if frame.empty:
            raise ValueError(f"the target {name!r:.40} is missing in every row")
        y = frame.pop(target).to_numpy()
        if task == "classification":
            y = as_labels(y)
            if (classes := len(pd.unique(y))) > max(len(y) / 2, _MOST_NUMERIC_CLASSES):
                raise ValueError(
                    f"the target {name!r:.40} has {classes} different values in {len(y)} rows: too many to be classes"
                )
        elif np.isinf(y).any():
            raise ValueError(
                f"{table.path}, line {frame.index[np.isinf(y)][0]}: the target {name!r:.40} is infinite"
            )
        for i, kind in kinds.items():
            # Left as text, a column is judged by the estimator, which may find it an identifier.
            if (
                kind == "category"
                and i != target
                and (i in declared or not _is_mostly_distinct(frame[i]))
            ):
                frame[i] = frame[i].astype("category")
        return cls(table, target, task, frame.rename(columns=dict(enumerate(table.names))), y)

    def estimator(self, arguments: Namespace) -> SNNClassifier | SNNRegressor:
        given = settings.given(arguments)
        if self.task == "classification":
            return SNNClassifier(**given)
        for name in given.keys() - SNNRegressor().get_params():
            raise ValueError(f"{flag(name)} needs classes, but the task is regression")
        return SNNRegressor(**given)

    def facts(self) -> dict[str, Any]:
        return {
            "rows": self.table.rows,
            "rows_without_target": self.table.rows - len(self.y),
            "task": self.task,
            "target": self.table.names[self.target],
            "file": self.table.facts,
        }

    def summary(self) -> list[str]:
        file, table = self.table.facts, self.table
        how = ["Parquet"]
        if file["format"] == "text":
            how = [
                file["encoding"],
                f"separated by {file['separator']!r}",
                "a header" if table.has_header else "no header",
            ]
        how += ["decimal commas"] * (file.get("decimal") == ",")
        how += [f"dates as {file['date_order']}"] if "date_order" in file else []
        lines = [
            f"Read {table.rows:,} rows and {len(table.names)} columns from {table.path} ({', '.join(how)})."
        ]
        if titles := file.get("title_lines"):
            lines.append(f"Took line {', '.join(map(str, titles))} for a title.")
        if left_out := table.rows - len(self.y):
            lines.append(
                f"Left out {left_out:,} {'row' if left_out == 1 else 'rows'} whose target is missing."
            )
        classes = f", {len(pd.unique(self.y))} classes" if self.task == "classification" else ""
        return [*lines, f"Target: {table.names[self.target]} ({self.task}{classes})."]


def _is_mostly_distinct(values: pd.Series) -> bool:
    return bool(values.nunique() > values.count() / 2)
