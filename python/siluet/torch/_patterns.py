"""A small language for patterns of operators.

`tensor("x") * op.sigmoid(tensor("x"))` matches a product, in either order, of a value and its own
sigmoid. A pattern yields every way in which it matches, and a rule takes the first sound one.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from torch.fx import Node

from siluet.torch._operators import arguments_of, name_of


class Match(NamedTuple):
    values: Mapping[str, Any] = {}  # What the pattern's names stand for.
    nodes: frozenset[Node] = frozenset()  # The operators that a replacement would take over.

    def setting(self, **values: Any) -> "Match":
        return Match({**self.values, **values}, self.nodes)


class Pattern:
    def __init__(self, matches: Callable[[Any, Match], Iterator[Match]]) -> None:
        self.matches = matches

    def setting(self, **constants: Any) -> "Pattern":
        """Gives names fixed values, where this pattern matches."""
        return Pattern(lambda v, match: (m.setting(**constants) for m in self.matches(v, match)))

    def __or__(self, other: Any) -> "Pattern":
        return any_of(self, other)

    def __mul__(self, other: Any) -> "Pattern":
        return op.mul(self, other=other) | op.mul(other, other=self)

    def __add__(self, other: Any) -> "Pattern":
        return op.add(self, other=other) | op.add(other, other=self)

    def __truediv__(self, other: Any) -> "Pattern":
        return op.div(self, other=other)

    __rmul__ = __mul__
    __radd__ = __add__


def where(condition: Callable[[Any], bool]) -> Pattern:
    return Pattern(lambda value, match: iter([match] if condition(value) else []))


def is_number(value: Any) -> bool:
    return isinstance(value, int | float)


def _as_pattern(expected: Any) -> Pattern:
    if isinstance(expected, Pattern):
        return expected
    if isinstance(expected, float):  # Models round their constants in several ways.
        return where(lambda v: is_number(v) and math.isclose(v, expected, rel_tol=1e-9))
    return where(lambda value: bool(value == expected))


def any_of(*choices: Any) -> Pattern:
    """Earlier choices are preferred."""
    patterns = [*map(_as_pattern, choices)]
    return Pattern(lambda value, match: (m for p in patterns for m in p.matches(value, match)))


ANYTHING = where(lambda _: True)


def named(name: str, pattern: Pattern = ANYTHING) -> Pattern:
    """Names what `pattern` matches. Wherever else the name stands, it must be the same value.

    A name that begins with an underscore is the pattern's own, and is not given to the replacement.
    """

    def matches(value: Any, match: Match) -> Iterator[Match]:
        if name not in match.values:
            yield from pattern.matches(value, match.setting(**{name: value}))
        elif match.values[name] == value:
            yield match

    return Pattern(matches)


def tensor(name: str) -> Pattern:
    return named(name, where(lambda value: isinstance(value, Node)))


def _all_match(pairs: list[tuple[Pattern, Any]], match: Match) -> Iterator[Match]:
    if not pairs:
        yield match
        return
    (pattern, value), *rest = pairs
    for found in pattern.matches(value, match):
        yield from _all_match(rest, found)


def call(name: str, input: Any, *by_own_names: str, **arguments: Any) -> Pattern:
    """An operator on `input`. Its arguments match the patterns given, or take their own names."""
    expected = {key: _as_pattern(p) for key, p in {"input": input, **arguments}.items()}
    expected |= {key: named(key) for key in by_own_names}

    def matches(node: Any, match: Match) -> Iterator[Match]:
        if name_of(node) == name and expected.keys() <= (actual := arguments_of(node)).keys():
            pairs = [(pattern, actual[key]) for key, pattern in expected.items()]
            yield from _all_match(pairs, Match(match.values, match.nodes | {node}))

    return Pattern(matches)


class _Operators:
    def __getattr__(self, name: str) -> Callable[..., Pattern]:
        return lambda *args, **kwargs: call(name, *args, **kwargs)


op = _Operators()
