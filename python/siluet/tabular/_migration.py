"""From model format 1, whose columns held their scales and had no names of their own."""

from dataclasses import replace
from typing import Any

from siluet.table.columns import Column, Date, Number
from siluet.table.frame import distinct_names
from siluet.table.schema import Schema

_LAST_YEAR = 2075  # Two-digit years were put within fifty years of the day of reading.


def _column_and_encoding(fields: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    match fields["kind"]:
        case "number":
            return {"kind": "number"}, {"spreads": [(fields["centre"], fields["scale"])]}
        case "date":
            return {"kind": "date", "last_year": _LAST_YEAR}, {"spreads": fields["spreads"]}
        case "category":
            return fields, {"common": list(range(len(fields["levels"])))}
    return fields, None


def migrated(document: dict[str, Any]) -> dict[str, Any]:
    """As format 2, but for the names, which a pickle kept outside the document."""
    columns, encodings = zip(*map(_column_and_encoding, document["columns"]), strict=True)
    names = distinct_names([""] * len(columns))
    inputs = [{"name": name, **column} for name, column in zip(names, columns, strict=True)]
    return document | {
        "schema": {"inputs": inputs, "has_names": False, "targets": {}},
        "encodings": [encoding for encoding in encodings if encoding is not None],
        "validation": None,
    }


def named(schema: Schema, names: Any, notes: dict[str, Any], has_text_labels: bool) -> Schema:
    """With the estimator's names, and what the command line kept among the notes."""
    if names is None or len(names) == 0:
        return schema
    inputs = dict(zip(distinct_names(map(str, names)), schema.inputs.values(), strict=True))
    table = notes.get("table")
    if not (isinstance(table, dict) and "spellings" in table):
        return replace(schema, inputs=inputs, has_names=True)
    spellings = table["spellings"]

    def with_way(column: Column) -> Column:
        if not isinstance(column, Number | Date):
            return column
        return replace(
            column, way=spellings.get("decimal" if column.kind == "number" else "date_order")
        )

    target = None if has_text_labels else Number(way=spellings.get("decimal"))
    return Schema(
        inputs={name: with_way(column) for name, column in inputs.items()},
        has_names=table["has_header"],
        targets={table["names"][table["target"]]: target},
        table_names=table["names"],
        separator=spellings.get("separator"),
    )
