"""A model's columns and scores, in words."""

from datetime import datetime, timedelta
from typing import NamedTuple

from siluet._text import counted, listed, quoted, shortened
from siluet.table.columns import Category, Column, Date, Number, Unused
from siluet.table.schema import Schema
from siluet.tabular._scores import Validation

_MOST_RECALLS = 30


class ColumnUse(NamedTuple):
    name: str
    use: str
    note: str


def range_of(column: Column) -> str:
    if isinstance(column, Category):
        return listed([*map(shortened, column.levels)])
    if isinstance(column, Unused) or column.lowest is None or column.highest is None:
        return ""
    if isinstance(column, Number):
        return f"{column.lowest:.7g} to {column.highest:.7g}"
    ends = (datetime(1970, 1, 1) + timedelta(seconds=s) for s in (column.lowest, column.highest))
    return " to ".join(str(end.date()) for end in ends)


def _note(column: Column, others: list[str]) -> str:
    own = ""
    if isinstance(column, Unused):
        own = column.reason
    elif isinstance(column, Category):
        own = counted(len(column.levels), "level")
    elif not isinstance(column, Date) and column.unit:
        own = f"in {column.unit}"
    return ", ".join(filter(None, [own, *others]))


def uses_of(schema: Schema, notes: dict[str, str]) -> list[ColumnUse]:
    """For every column of the training table, with a further note on some."""
    uses = {name: ColumnUse(name, "unused", "as asked") for name in schema.table_names}
    for name, column in schema.inputs.items():
        note = _note(column, [notes.get(name, ""), schema.remarks.get(name, "")])
        uses[name] = ColumnUse(name, column.kind, note)
    uses |= {name: ColumnUse(name, "target", "") for name in schema.targets}
    return list(uses.values())


def cells_of(uses: list[ColumnUse]) -> tuple[list[str], list[tuple[str, str, str]]]:
    rows = [(name, use.replace("unused", "left out"), note) for name, use, note in uses]
    return ["Column", "Use", "Note"], rows


def score_lines(title: str, scores: Validation, rows: str, schema: Schema) -> list[str]:
    form = ".1%" if scores.metric == "accuracy" else ",.6g"
    names = list(schema.targets) or range(1, 1 + len(scores.by_target or ()))
    by_target = zip((f" of {name}" for name in names), scores.by_target or (), strict=False)
    lines = [
        f"{title}{of}: {ours:{form}} on {rows}; a constant guess gets {constant:{form}}."
        for of, (ours, constant) in [*by_target] or [("", (scores.score, scores.constant_guess))]
    ]
    if scores.recall is not None:
        auc = "" if scores.auc is None else f"AUC {scores.auc:.3f}, "
        lines.append(f"It has {auc}log loss {scores.log_loss:.3f}.")
        recalls = list(scores.recall.items())
        which = "Recall"
        if len(recalls) > _MOST_RECALLS:
            recalls = sorted(recalls, key=lambda pair: pair[1])[:_MOST_RECALLS]
            which = f"Recall of the {_MOST_RECALLS} worst classes (--json has all)"
        lines.append(f"{which}: {', '.join(f'{shortened(k)} {r:.1%}' for k, r in recalls)}.")
    return lines


def interleaving_lines(column: str | None) -> list[str]:
    if column is None:
        return []
    return [
        f"Held-out rows lie among the training rows in {quoted(column)}, so this measures how well "
        "gaps are filled, not how well later rows are forecast. For that, give --time alone."
    ]


def validation_lines(scores: Validation | None, schema: Schema) -> list[str]:
    if scores is None:
        return ["No rows were held out, so there is no validation score."]
    count = f"{scores.rows:,}"
    rows = {
        "random": f"{count} held-out rows",
        "group": f"{count} held-out rows of whole groups",
        "time": f"the latest {count} rows, held out",
        "late group": f"{count} held-out rows of the groups that begin latest",
        "given": f"the {count} rows given for validation",
    }[scores.split]
    if scores.networks > 1:
        rows += f" for each of {scores.networks} networks"
    lines = score_lines(f"Validation {scores.metric}", scores, rows, schema)
    if scores.repeats:
        copies = f"{scores.repeats:,} of the rows repeat another's inputs"
        lines.append(f"{copies}; no copy of a held-out row was trained on.")
    if scores.is_coarse:
        lines.append("Many rows share their inputs, so the score is for inputs that training saw.")
    return lines + interleaving_lines(scores.interleaved_in)
