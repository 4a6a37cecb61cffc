"""A file and its options, as `fit` and `compare` learn from them."""

from argparse import Namespace
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any

import numpy as np

from siluet._text import counted, listed, quoted
from siluet.cli import reading, settings
from siluet.cli.applying import Applied
from siluet.cli.choice import flag
from siluet.table.application import Application
from siluet.table.columns import Date, Number
from siluet.table.frame import Frame
from siluet.table.names import find_column
from siluet.table.read import Source
from siluet.table.roles import Target, check_target, infer_target, read_groups, read_times
from siluet.table.schema import Schema
from siluet.tabular._options import ClassParameters, Parameters, settings_of
from siluet.tabular._rows import Problem, Rows, check_split
from siluet.tabular._targets import Classes


def _checked_whole(source: Source) -> Frame:
    frame, sheet = source.whole(), source.facts.get("sheet")
    where = f" in the sheet {quoted(sheet)}; see --sheet" if sheet else ""
    if len(frame) == 0:
        raise ValueError(f"{frame.file} has no data rows{where}")
    if len(frame.names) == 1:
        cure = where or "; if it has more, give --separator"
        raise ValueError(f"{frame.file} has only one column{cure}")
    return frame


def _targets(frame: Frame, arguments: Namespace, declared: set[str]) -> dict[int, Target]:
    places = dict.fromkeys(find_column(frame, name) for name in arguments.target)
    if len(places) > 1 and arguments.task == "classification":
        raise ValueError("a model has one target of classes, or several of numbers")
    task = "regression" if len(places) > 1 else arguments.task
    hints = reading.hints(arguments)._replace(categorical=declared)
    targets = {place: infer_target(frame, place, hints, task) for place in places}
    for place, target in targets.items():
        check_target(frame, place, target)
    return targets


def _problem_of(frame: Frame, arguments: Namespace) -> tuple[Problem, list[str]]:
    """And the remarks on its targets."""
    declared = {frame.names[find_column(frame, name)] for name in arguments.categorical}
    hints = reading.hints(arguments)._replace(categorical=declared)
    targets = _targets(frame, arguments, declared)
    group, time = (name and find_column(frame, name) for name in (arguments.group, arguments.time))
    if group in targets:
        raise ValueError("the target cannot be the group too: whole classes would be held out")
    others = {*targets, group, *(find_column(frame, name) for name in arguments.ignore)}
    inputs = [place for place in range(len(frame.names)) if place not in others]
    if not inputs:
        raise ValueError("every column but the target is ignored")

    kept = np.flatnonzero(np.all([target.is_present for target in targets.values()], axis=0))
    if len(kept) == 0:
        raise ValueError("no row has all of the targets")
    frame, first = frame.take(kept), next(iter(targets.values()))
    y = np.column_stack([t.values for t in targets.values()]) if len(targets) > 1 else first.values
    schema = replace(
        Schema.infer(frame.select(inputs), hints),
        targets={frame.names[place]: target.number for place, target in targets.items()},
        table_names=frame.names,
    )
    rows = Rows(
        values=Application(schema, reading.hints(arguments)).values(frame),
        y=y[kept],
        groups=None if group is None else read_groups(frame.columns[group], hints.marks),
        times=None if time is None else read_times(frame, time, hints),
    )
    classes = None if first.labels is None else Classes.of(first.labels)
    return Problem(schema, rows, classes), [t.remark for t in targets.values() if t.remark]


def _with_validation(problem: Problem, arguments: Namespace) -> tuple[Problem, list[str]]:
    schema, rows, classes, _ = problem
    with reading.open_for(schema, arguments.validation, arguments) as source:
        applied = Applied(schema, source, arguments)
        parts = list(applied.labelled(classes))
        remarks = [f"In {source.name}: {line}" for line in applied.remarks()]
    values = [np.concatenate(column) for column in zip(*(p.values for p in parts), strict=True)]
    y = np.concatenate([part.y for part in parts]).reshape(-1, *rows.y.shape[1:])
    if classes and (new := int(np.sum(y == classes.outputs))):
        raise ValueError(f"{source.name} has {counted(new, 'row')} of a class that training lacks")
    return problem._replace(validation=Rows(values, y)), remarks


@dataclass(frozen=True)
class TrainingFile:
    source: Source
    problem: Problem
    target_remarks: list[str]
    validation_remarks: list[str]

    @classmethod
    def read(cls, arguments: Namespace) -> "TrainingFile":
        check_split(
            *(a is not None for a in (arguments.group, arguments.time, arguments.validation))
        )
        with reading.open_table(arguments.table, arguments, arguments.target) as source:
            problem, remarks = _problem_of(_checked_whole(source), arguments)
        if arguments.validation is None:
            return cls(source, problem, remarks, [])
        problem, validation_remarks = _with_validation(problem, arguments)
        return cls(source, problem, remarks, validation_remarks)

    @property
    def target_name(self) -> str:
        return ", ".join(self.problem.schema.targets)

    @property
    def task(self) -> str:
        return "classification" if self.problem.classes else "regression"

    def settings(self, arguments: Namespace) -> SimpleNamespace:
        given = settings.given(arguments)
        if self.problem.classes:
            return settings_of(ClassParameters(**given))
        if for_classes := given.keys() - vars(Parameters()).keys():
            raise ValueError(f"{flag(min(for_classes))} needs classes, but the task is regression")
        return settings_of(Parameters(**given))

    def _ways(self) -> dict[str, str]:
        schema = self.problem.schema
        return {
            "decimal" if isinstance(column, Number) else "date_order": column.way
            for column in [*schema.targets.values(), *schema.inputs.values()]
            if isinstance(column, Number | Date) and column.way
        }

    def facts(self) -> dict[str, Any]:
        return {
            "rows": self.source.rows,
            "rows_without_target": self.source.rows - len(self.problem.rows),
            "task": self.task,
            "target": self.target_name,
            "targets": list(self.problem.schema.targets),
            "mixed_columns": self.problem.schema.mixed,
            "file": self.source.facts | self._ways(),
            "remarks": self.target_remarks + self.validation_remarks,
        }

    def summary(self) -> list[str]:
        ways = self._ways()
        spellings = ["decimal commas"] * (ways.get("decimal") == ",")
        spellings += [f"dates as {ways['date_order']}"] if "date_order" in ways else []
        lines = [self.source.description(*spellings), *self.source.omissions()]
        if rows := self.source.rows - len(self.problem.rows):
            lines.append(f"Left out {counted(rows, 'row')} whose target is missing.")
        if mixed := self.problem.schema.mixed:
            names = listed([*map(quoted, mixed)])
            lines.append(f"Took {names} for text, though some values are numbers; see --na.")
        classes = f", {self.problem.classes.outputs} classes" if self.problem.classes else ""
        target = f"Target: {self.target_name} ({self.task}{classes})."
        return [*lines, *self.validation_remarks, " ".join([target, *self.target_remarks])]
