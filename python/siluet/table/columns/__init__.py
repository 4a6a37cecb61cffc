"""A kind of column to a file. Each judges cells, converts them, and holds what it chose."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar, TypeAlias

from siluet.table.columns.category import Category
from siluet.table.columns.date import Date
from siluet.table.columns.number import Number

__all__ = ["Category", "Column", "Date", "Number", "Unused", "from_json", "to_json"]


@dataclass(frozen=True)
class Unused:
    kind: ClassVar[str] = "unused"
    reason: str


Column: TypeAlias = Number | Date | Category | Unused

_KINDS: dict[str, type[Column]] = {kind.kind: kind for kind in (Number, Date, Category, Unused)}


def to_json(column: Column) -> dict[str, Any]:
    return {"kind": column.kind, **asdict(column)}


def from_json(fields: dict[str, Any]) -> Column:
    return _KINDS[fields["kind"]](**{key: value for key, value in fields.items() if key != "kind"})
