"""What each column of a table is. It is inferred once, saved with the model, and then applied."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from siluet._text import folded
from siluet.table import columns as kinds
from siluet.table.cells import Floats
from siluet.table.columns import Category, Column, Date, Number, Unused
from siluet.table.frame import Frame
from siluet.table.judging import Verdict, as_text, judge
from siluet.table.ways import DoubtError, Ways, refuse_strays


class Hints(NamedTuple):
    """What the user says about the cells, in place of inference."""

    na: Collection[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    categorical: Collection[str] = ()

    @property
    def marks(self) -> list[str]:
        return [folded(mark) for mark in self.na]

    def ways(self) -> Ways:
        return Ways({Number.kind: self.decimal, Date.kind: self.date_order})


def _with_range(column: Number | Date, values: Floats) -> Column:
    missing = np.count_nonzero(np.isnan(values))
    if missing == len(values):
        return Unused("empty")
    lowest, highest = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if lowest == highest and not missing:
        return Unused("constant")
    return replace(
        column,
        missing_share=float(missing / len(values)),
        lowest=lowest if np.isfinite(lowest) else None,
        highest=highest if np.isfinite(highest) else None,
    )


def settled(frame: Frame, verdicts: Mapping[int, Verdict], hints: Hints) -> dict[int, Verdict]:
    """With each number's and date's way and range."""
    quantities = {
        place: (column, reading)
        for place, (column, reading, *_) in verdicts.items()
        if isinstance(column, Number | Date) and reading
    }
    ways, result = hints.ways(), dict(verdicts)
    ways.observe(quantities.values())
    for place, (column, reading) in quantities.items():
        refuse_strays(frame, place, column, reading)
        try:
            way = ways.settle(frame, place, column, reading)
        except DoubtError as doubt:
            if frame.file:
                raise
            # Python has no option to give, so the column is taken as it stands.
            result[place] = as_text(frame.columns[place], hints.marks)._replace(remark=str(doubt))
        else:
            ranged = _with_range(replace(column, way=way), column.values(reading, way, hints.marks))
            result[place] = verdicts[place]._replace(column=ranged, reading=None)
    return result


@dataclass(frozen=True)
class Schema:
    inputs: dict[str, Column]
    has_names: bool
    # How each target's numbers are written, or None for labels that are text.
    targets: dict[str, Number | None] = field(default_factory=dict)
    table_names: list[str] = field(default_factory=list)  # Of every column of a training file.
    separator: str | None = None  # Its decimal marks hold only for files with the same one.
    na: list[str] = field(default_factory=list)
    remarks: dict[str, str] = field(default_factory=dict)  # By the name of an input.
    mixed: list[str] = field(default_factory=list)  # The inputs that are text, but have numbers.

    @classmethod
    def infer(cls, frame: Frame, hints: Hints) -> "Schema":
        """Of a frame that has only inputs."""
        verdicts = {
            place: as_text(frame.columns[place], hints.marks, is_declared=True)
            if name in hints.categorical
            else judge(frame, place, hints.marks)
            for place, name in enumerate(frame.names)
        }
        by_name = {frame.names[i]: v for i, v in settled(frame, verdicts, hints).items()}
        return cls(
            inputs={name: verdict.column for name, verdict in by_name.items()},
            has_names=frame.has_names,
            separator=frame.separator,
            na=hints.marks,
            remarks={name: v.remark for name, v in by_name.items() if v.remark},
            mixed=[name for name, verdict in by_name.items() if verdict.is_mixed],
        )

    @property
    def used(self) -> dict[str, Number | Date | Category]:
        return {name: c for name, c in self.inputs.items() if not isinstance(c, Unused)}

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "inputs": [{"name": name, **kinds.to_json(c)} for name, c in self.inputs.items()],
            "targets": {name: c and kinds.to_json(c) for name, c in self.targets.items()},
        }

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Schema":
        inputs = {
            column["name"]: kinds.from_json({k: v for k, v in column.items() if k != "name"})
            for column in fields["inputs"]
        }
        targets = {name: c and kinds.from_json(c) for name, c in fields["targets"].items()}
        converted: dict[str, Any] = {"inputs": inputs, "targets": targets}
        return cls(**fields | converted)
