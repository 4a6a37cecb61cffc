"""Polynomials and ratios of them, with coefficients that a floating-point type can hold.

They are weighted least-squares fits at Chebyshev nodes, which come close to minimax where the
weight is even. Coefficients are rounded one at a time, lowest first, and the rest refitted to
absorb the rounding.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from mpmath import mp, mpf

mp.dps = 100

Function = Callable[[mpf], mpf]
Span = tuple[mpf, mpf]
Rows = list[list[mpf]]

_ROUNDS = 24


@dataclass(frozen=True, kw_only=True)
class Precision:
    bits: int
    suffix: str  # of a literal in C++

    def round(self, value: mpf) -> mpf:
        with mp.workprec(self.bits):
            return +value

    def literal(self, value: mpf) -> str:
        mantissa, exponent = float(value).hex().split("p")
        return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}{self.suffix}"

    def literals(self, values: Sequence[mpf]) -> str:
        return "{" + ", ".join(map(self.literal, values)) + "}"


@dataclass(frozen=True)
class Fit:
    coefficients: list[mpf]
    error: mpf  # in units of 2^-bits


def _nodes(span: Span, count: int) -> list[mpf]:
    middle, radius = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    return [middle + radius * mp.cospi(mpf(2 * i + 1) / (2 * count)) for i in range(count)]


def _solve(rows: Rows, goals: list[mpf], emphasis: list[mpf]) -> list[mpf]:
    """The combination of the columns that is nearest to the goals."""
    columns = list(zip(*rows, strict=True))
    stressed = [[e * v for e, v in zip(emphasis, column, strict=True)] for column in columns]
    gram = mp.matrix([[mp.fdot(left, right) for right in columns] for left in stressed])
    return list(mp.lu_solve(gram, [mp.fdot(left, goals) for left in stressed]))


def _misses(rows: Rows, goals: list[mpf], solution: list[mpf]) -> list[mpf]:
    return [goal - mp.fdot(row, solution) for row, goal in zip(rows, goals, strict=True)]


def _stress_the_worst(emphasis: list[mpf], misses: list[mpf]) -> list[mpf]:
    """A step of Lawson's algorithm, which leads least squares towards minimax."""
    return [old * abs(miss) for old, miss in zip(emphasis, misses, strict=True)]


def _solve_rounded(
    precision: Precision, rows: Rows, goals: list[mpf], emphasis: list[mpf]
) -> list[mpf]:
    solution: list[mpf] = []
    for done in range(len(rows[0])):
        left = _misses(rows, goals, solution)
        solution.append(precision.round(_solve([row[done:] for row in rows], left, emphasis)[0]))
    return solution


def fit(
    precision: Precision,
    target: Function,
    weight: Function,
    span: Span,
    terms: int,
    minimax: bool = False,
) -> Fit:
    """The polynomial p of `terms` coefficients that keeps weight * (p - target) small on `span`."""
    nodes = [(x, weight(x)) for x in _nodes(span, 16 * terms)]
    rows = [[w * x**power for power in range(terms)] for x, w in nodes]
    goals = [w * target(x) for x, w in nodes]
    emphasis = [mpf(1)] * len(nodes)
    for _ in range(_ROUNDS if minimax else 0):
        emphasis = _stress_the_worst(emphasis, _misses(rows, goals, _solve(rows, goals, emphasis)))
    coefficients = _solve_rounded(precision, rows, goals, emphasis)
    return Fit(coefficients, max(map(abs, _misses(rows, goals, coefficients))) * 2**precision.bits)


def fit_rational(
    precision: Precision, target: Function, weight: Function, span: Span, degrees: tuple[int, int]
) -> tuple[Fit, Fit]:
    """The same for p / q, where q's highest coefficient is 1. Both come with the ratio's error."""
    top_terms, bottom_degree = degrees[0] + 1, degrees[1]
    nodes = [(x, target(x), weight(x)) for x in _nodes(span, 16 * (top_terms + bottom_degree))]
    emphasis, bottom = [mpf(1)] * len(nodes), [mpf(1)]

    def at(coefficients: list[mpf], x: mpf) -> mpf:
        return mp.polyval(coefficients[::-1], x)

    # p - target * q is linear in the coefficients. Over the last round's q, it is the error.
    for done in range(_ROUNDS):
        scaled = [(x, y, w / at(bottom, x)) for x, y, w in nodes]
        rows = [
            [w * x**power for power in range(top_terms)]
            + [-w * y * x**power for power in range(bottom_degree)]
            for x, y, w in scaled
        ]
        goals = [w * y * x**bottom_degree for x, y, w in scaled]
        solution = _solve(rows, goals, emphasis)
        bottom = [*solution[top_terms:], mpf(1)]
        if done > 3:
            emphasis = _stress_the_worst(emphasis, _misses(rows, goals, solution))

    solution = _solve_rounded(precision, rows, goals, emphasis)
    top, bottom = solution[:top_terms], [*solution[top_terms:], mpf(1)]
    error = max(abs(w * (at(top, x) / at(bottom, x) - y)) for x, y, w in nodes) * 2**precision.bits
    return Fit(top, error), Fit(bottom, error)
