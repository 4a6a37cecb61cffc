"""Finding a table's columns: one that the user names, and those that a schema needs."""

import difflib
import re
from collections import Counter
from collections.abc import Collection, Sequence

from siluet._text import folded, listed, quoted
from siluet.table.frame import Frame, unnamed
from siluet.table.schema import Schema


def _key(name: str) -> str:
    """Pandas calls the column under an empty name "Unnamed: 0"."""
    nameless = re.fullmatch(r"Unnamed: (\d{1,9})", name)
    return unnamed(int(nameless[1])) if nameless else folded(name)


def _places_by_name(frame: Frame, names: Sequence[str]) -> dict[str, int]:
    """Of those that it has: as they are, or else in one other case or spacing only."""
    exact = {name: place for place, name in enumerate(frame.names)}
    places = {name: exact[name] for name in names if name in exact}
    if len(places) < len(names):
        others = {name: place for name, place in exact.items() if name not in places}
        keys = Counter(map(_key, others))
        alike = {key: place for name, place in others.items() if keys[key := _key(name)] == 1}
        wanted = {name: _key(name) for name in names if name not in places}
        asked = Counter(wanted.values())
        places |= {n: alike[key] for n, key in wanted.items() if key in alike and asked[key] == 1}
    return places


def _hint(frame: Frame, unknown_name: str) -> str:
    if not frame.has_names:
        return "it seems to have no header, see --header"
    by_key = {_key(own): own for own in frame.names}
    if near := difflib.get_close_matches(_key(unknown_name), by_key):
        return f"did you mean {listed([quoted(by_key[match]) for match in near])}?"
    return f"it has {listed([*map(quoted, frame.names)])}"


def find_column(frame: Frame, name_or_number: str) -> int:
    """Its place, counted from 0."""
    if places := _places_by_name(frame, [name_or_number]):
        return places[name_or_number]
    if name_or_number.isdecimal() and 1 <= int(name_or_number) <= len(frame.names):
        return int(name_or_number) - 1
    raise ValueError(
        f"{frame.file} has no column {quoted(name_or_number.strip())}: "
        f"{_hint(frame, name_or_number)} (or give a number from 1 to {len(frame.names)})"
    )


def _places_by_position(frame: Frame, schema: Schema) -> dict[str, int]:
    whole = schema.table_names or [*schema.inputs, *(schema.targets if frame.file else ())]
    without_targets = [name for name in whole if name not in schema.targets]
    for names in (whole, without_targets, list(schema.inputs)):
        if len(names) == len(frame.names):
            return {name: place for place, name in enumerate(names)}
    if frame.file is None:  # These are the words that scikit-learn expects.
        raise ValueError(
            f"X has {len(frame.names)} features, "
            f"but {frame.user} is expecting {len(schema.inputs)} features as input"
        )
    needed = str(len(without_targets))
    if len(whole) > len(without_targets):
        needed += f" or, with the target, {len(whole)}"
    raise ValueError(
        f"{frame.file} has {len(frame.names)} columns; "
        f"matched by position, the model needs {needed}"
    )


def _are_positions(names: Collection[str]) -> bool:
    """Whether they are what pandas calls columns that have no names."""
    return list(names) == [*map(str, range(len(names)))]


def match(frame: Frame, schema: Schema, needed: Sequence[str]) -> dict[str, int]:
    """The places of these columns of the schema: by name, or by position if either has none."""
    places = None
    if frame.has_names and schema.has_names:
        places = _places_by_name(frame, [*{*schema.inputs, *schema.targets}])
        # Numbers for names count only where both sides have them.
        if not places and (_are_positions(frame.names) or _are_positions(schema.inputs)):
            places = None
    if places is None:
        places = _places_by_position(frame, schema)
    if absent := [name for name in needed if name not in places]:
        more = f", and {len(absent) - 1:,} more" if len(absent) > 1 else ""
        lacking = f"lacks the model's column {quoted(absent[0])}{more}"
        raise ValueError(f"{frame.file or 'X'} {lacking}: {_hint(frame, absent[0])}")
    return {name: places[name] for name in needed}
