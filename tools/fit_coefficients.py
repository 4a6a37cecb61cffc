"""Writes src/math/coefficients.h, every constant that the formulas use: `make generate`.

Polynomials are weighted least-squares fits at Chebyshev nodes, which come close to minimax.
Coefficients are rounded one at a time, lowest first, and the rest refitted to absorb the rounding.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from mpmath import mp, mpf

mp.dps = 100

Function = Callable[[mpf], mpf]


@dataclass(frozen=True)
class Format:
    name: str
    precision: int
    suffix: str
    # (bits of table index, degree) for each table size that some target can hold in registers.
    exp2_degrees: tuple[tuple[int, int], ...]
    expm1_degree: int
    small_tanh_terms: int
    log1p_degree: int
    normal_degree: int
    normal_pivot: int
    normal_end: mpf
    # Of 32 pieces, which only float lanes can look up.
    tail_degree: int = 0
    tanh_degree: int = 0

    def round(self, value: mpf) -> mpf:
        with mp.workprec(self.precision):
            return +value

    def literal(self, value: mpf) -> str:
        mantissa, exponent = float(value).hex().split("p")
        return f"{mantissa.rstrip('0').rstrip('.')}p{exponent}{self.suffix}"

    def literals(self, values: Sequence[mpf]) -> str:
        return "{" + ", ".join(map(self.literal, values)) + "}"


FLOAT = Format("float", 24, "F", ((0, 6), (3, 3), (5, 2)), 6, 3, 10, 9, 3, mpf("14.875"), 6, 4)
DOUBLE = Format("double", 53, "", ((0, 11), (4, 6)), 11, 6, 21, 24, 4, mpf(39))
# Float lanes that need be right to only a hundredth of these types' last place.
FLOAT16 = replace(
    FLOAT,
    name="ForFloat16",
    exp2_degrees=((0, 5), (3, 3), (5, 2)),
    expm1_degree=5,
    small_tanh_terms=2,
    log1p_degree=7,
    normal_degree=7,
    tail_degree=5,
    tanh_degree=3,
)
BFLOAT16 = replace(
    FLOAT16,
    name="ForBfloat16",
    exp2_degrees=((0, 4), (3, 2), (5, 1)),
    expm1_degree=4,
    small_tanh_terms=1,
    log1p_degree=6,
    normal_degree=5,
    tail_degree=4,
)
ROUGH = (FLOAT16, BFLOAT16)

# The tail's piece j has a (SLOPE a + START) within 1/2 of j, so that pieces narrow as it steepens.
TAIL_SLOPE, TAIL_START, TAIL_END = mpf("0.40625"), mpf("0.78125"), mpf("7.875")
TANH_OFFSET, TANH_FLAT, TANH_END = mpf("0.75"), mpf("9.25"), mpf("11.125")
SQRT_TWO_PI = mp.sqrt(2 * mp.pi)


@dataclass(frozen=True)
class Fit:
    coefficients: list[mpf]
    error: mpf  # in units of 2^-precision


def fit(form: Format, target: Function, weight: Function, span: tuple[mpf, mpf], terms: int) -> Fit:
    """The polynomial p of `terms` coefficients that keeps weight * (p - target) small on `span`."""
    count = 16 * terms
    middle, radius = (span[0] + span[1]) / 2, (span[1] - span[0]) / 2
    nodes = [middle + radius * mp.cospi(mpf(2 * i + 1) / (2 * count)) for i in range(count)]
    basis = mp.matrix([[weight(x) * x**power for power in range(terms)] for x in nodes])
    residual = mp.matrix([weight(x) * target(x) for x in nodes])
    gram = basis.T * basis
    coefficients = []
    for power in range(terms):
        best = mp.lu_solve(gram[power:, power:], basis[:, power:].T * residual)
        coefficients.append(form.round(best[0]))
        residual -= basis[:, power] * coefficients[-1]
    return Fit(coefficients, mp.norm(residual, mp.inf) * 2**form.precision)


def fit_exp2(form: Format, bits: int, degree: int) -> Fit:
    radius = mpf("0.501") / 2**bits  # the index is rounded from the exponent's high part alone
    if form in ROUGH:
        return fit(form, lambda r: 2**r, lambda r: 2**-r, (-radius, radius), degree + 1)
    return fit(form, lambda r: (2**r - 1) / r, lambda r: r / 2**r, (-radius, radius), degree)


def fit_expm1(form: Format) -> Fit:
    radius = mpf("0.501") * mp.ln2
    return fit(
        form,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        (-radius, radius),
        form.expm1_degree - 1,
    )


def fit_small_tanh(form: Format) -> Fit:
    def ratio(square: mpf) -> mpf:
        return mp.tanh(mp.sqrt(square)) / mp.sqrt(square)

    return fit(
        form,
        lambda square: (ratio(square) - 1) / square,
        lambda square: square / ratio(square),
        (mpf(0), (mpf("0.501") * mp.ln2 / 2) ** 2),
        form.small_tanh_terms,
    )


def fit_log1p(form: Format) -> Fit:
    return fit(
        form,
        lambda x: (mp.log1p(x) - x) / x**2,
        lambda x: x**2 / mp.log1p(x),
        (mpf(0), mpf(1)),
        form.log1p_degree - 1,
    )


def normal_divisor(a: mpf) -> mpf:
    return mp.exp(-a * a / 2) / mp.ncdf(-a)


def normal_remainder(form: Format, a: mpf) -> mpf:
    return normal_divisor(a) - form.round(SQRT_TWO_PI) * a


def fit_normal(form: Format) -> Fit:
    """In v = u - 1/2, where the coefficients stay small."""

    def a(v: mpf) -> mpf:
        return form.normal_pivot * (0.5 + v) / (0.5 - v)

    return fit(
        form,
        lambda v: (normal_remainder(form, a(v)) - 2) / (0.5 + v),
        lambda v: (0.5 + v) / normal_divisor(a(v)),
        (mpf(-0.5), form.normal_end / (form.normal_end + form.normal_pivot) - 0.5),
        form.normal_degree,
    )


def eighths(offset: mpf) -> list[tuple[mpf, mpf]]:
    """Spans of a >= 0: the eighths of a + offset's binades, in the order of its bits 20 to 24."""
    spans: dict[int, tuple[mpf, mpf]] = {}
    start = offset
    while len(spans) < 32:
        binade = int(mp.floor(mp.log(start, 2) + mp.eps * 8))
        width = mpf(2) ** binade / 8
        spans[(8 * (127 + binade) + int(start / width) - 8) % 32] = (
            start - offset,
            start + width - offset,
        )
        start += width
    return [spans[index] for index in range(32)]


def fit_normal_pieces() -> list[Fit]:
    return [
        fit(FLOAT, lambda a: normal_remainder(FLOAT, a), lambda a: 1 / normal_divisor(a), span, 4)
        for span in eighths(mpf(1))
    ]


def fit_tanh_piece(form: Format, span: tuple[mpf, mpf]) -> Fit:
    if span[0] >= TANH_FLAT:
        return Fit([mpf(1)] + [mpf(0)] * form.tanh_degree, (1 - mp.tanh(TANH_FLAT)) * 2**24)
    if span[0] > 0:
        return fit(form, mp.tanh, mp.coth, span, form.tanh_degree + 1)
    bend = fit(form, lambda a: (mp.tanh(a) - a) / a**2, lambda a: a, span, form.tanh_degree - 1)
    return Fit([mpf(0), mpf(1), *bend.coefficients], bend.error)


def tail_span(piece: int) -> tuple[mpf, mpf]:
    def solve(index: mpf) -> mpf:
        return (mp.sqrt(TAIL_START**2 + 4 * TAIL_SLOPE * index) - TAIL_START) / (2 * TAIL_SLOPE)

    return solve(max(piece - mpf("0.5001"), 0)), min(solve(piece + mpf("0.5001")), TAIL_END)


def tail_centre(piece: int) -> mpf:
    """Past the middle, so that the terms seldom cancel; and where Φ all but equals a float."""
    start, end = tail_span(piece)
    near = [FLOAT.round(start + (end - start) * (0.6 + mpf(i) / 1000)) for i in range(32)]
    return (
        min(near, key=lambda a: abs(FLOAT.round(mp.ncdf(-a)) / mp.ncdf(-a) - 1))
        if piece
        else mpf(0)
    )


def fit_tail_piece(form: Format, piece: int) -> Fit:
    centre = tail_centre(piece)
    start, end = tail_span(piece)
    return fit(
        form,
        lambda t: mp.ncdf(-centre - t),
        lambda t: 1 / mp.ncdf(-centre - t),
        (start - centre, end - centre),
        form.tail_degree + 1,
    )


def constants() -> Iterator[str]:
    selu_scale = mpf("1.0507009873554804934193349852946")
    selu_alpha = mpf("1.6732632423543772848170429916717")
    cubic = mpf("0.044715")
    for name, meaning, value in (
        ("kLn2", "ln 2", +mp.ln2),
        ("kLog2E", "1 / ln 2", 1 / mp.ln2),
        ("kSqrtTwoPi", "√(2π)", SQRT_TWO_PI),
        ("kSeluScale", "λ", selu_scale),
        ("kSeluSaturation", "λα", selu_scale * selu_alpha),
        ("kGeluSigmoidBeta", "1.702", mpf("1.702")),
        ("kGeluTanhCubic", "2 √(2/π) · 0.044715", 2 * mp.sqrt(2 / mp.pi) * cubic),
        ("kGeluTanhOffset", "1 / 0.044715", 1 / cubic),
    ):
        high = DOUBLE.round(value)
        yield f"// {meaning}"
        yield f"inline constexpr Precise {name}{DOUBLE.literals([high, value - high])};"


def polynomial(form: Format, name: str, arguments: str, result: Fit) -> Iterator[str]:
    yield f"template <>  // error {float(result.error):.2f}"
    yield f"inline constexpr std::array {name}<{arguments}>{form.literals(result.coefficients)};"


def piecewise(name: str, pieces: list[Fit]) -> Iterator[str]:
    yield f"// error {float(max(piece.error for piece in pieces)):.2f}"
    powers = list(zip(*(piece.coefficients for piece in pieces), strict=True))
    yield f"inline constexpr Pieces<{len(powers)}> {name}{{{{"
    yield from (FLOAT.literals(power) + "," for power in powers)
    yield "}};"


def family(name: str, parameters: str, meaning: str) -> str:
    return f"\n// {meaning}\ntemplate <{parameters}>\ninline constexpr auto {name} = nullptr;"


def pieces() -> Iterator[str]:
    yield "\n// Polynomials on 32 pieces, by power and then by piece."
    yield "template <size_t kTerms>\nusing Pieces = std::array<std::array<float, 32>, kTerms>;"
    yield "\n// e^(-a²/2) / Φ(-a) = √(2π) a + P(a), by bits 20 to 24 of a + 1"
    yield from piecewise("kNormalPieces", fit_normal_pieces())

    yield family("kTanhPieces", "class T", "tanh a = P(a), by bits 20 to 24 of a + kTanhOffset")
    for form in (FLOAT, FLOAT16):
        fits = [fit_tanh_piece(form, span) for span in eighths(TANH_OFFSET)]
        yield "template <>"
        yield from piecewise(f"kTanhPieces<{form.name}>", fits)
    yield "template <>  // one term fewer would be too few"
    yield "inline constexpr auto kTanhPieces<ForBfloat16> = kTanhPieces<ForFloat16>;"

    meaning = "Φ(-a) = P(a - its centre), by a (kTailSlope a + kTailStart), rounded"
    yield family("kTailPieces", "class T", meaning)
    for form in (FLOAT, *ROUGH):
        yield "template <>"
        fits = [fit_tail_piece(form, piece) for piece in range(32)]
        yield from piecewise(f"kTailPieces<{form.name}>", fits)
    centres = [*map(tail_centre, range(32))]
    yield f"inline constexpr std::array kTailCentres{FLOAT.literals(centres)};"

    for name, value in (
        ("kTanhOffset", TANH_OFFSET),
        ("kTanhEnd", TANH_END),
        ("kTailSlope", TAIL_SLOPE),
        ("kTailStart", TAIL_START),
        ("kTailEnd", TAIL_END),
    ):
        yield f"inline constexpr float {name} = {value};"


def header() -> Iterator[str]:
    yield "// Generated by tools/fit_coefficients.py. Coefficients are lowest power first. Errors"
    yield "// are the fits' own, relative to the whole function, in units of 2^-24 or 2^-53."
    yield '#pragma once\n\n#include <array>\n\n#include "math/precise.h"\n\nnamespace siluet {\n'
    yield from constants()

    yield family("kExp2Table", "class T, int kBits", "2^(j / 2^kBits)")
    for form in (FLOAT, DOUBLE):
        for bits, _ in form.exp2_degrees:
            table = [form.round(2 ** (mpf(j) / 2**bits)) for j in range(2**bits)]
            yield "template <>"
            yield f"inline constexpr std::array kExp2Table<{form.name}, {bits}>"
            yield f"{form.literals(table)};"

    meaning = "For |r| ≤ 2^-(kBits + 1), 2^r = 1 + r P(r); or, for 16 bits, P(r)"
    yield family("kExp2", "class T, int kBits", meaning)
    for form in (FLOAT, DOUBLE, *ROUGH):
        for bits, degree in form.exp2_degrees:
            result = fit_exp2(form, bits, degree)
            yield from polynomial(form, "kExp2", f"{form.name}, {bits}", result)

    for name, meaning, fitter in (
        ("kExpm1", "e^r - 1 = r + r² P(r) for |r| ≤ ln(2) / 2", fit_expm1),
        ("kSmallTanh", "tanh r = r (1 + r² P(r²)) for |r| ≤ ln(2) / 4", fit_small_tanh),
        ("kLog1p", "ln(1 + x) = x + x² P(x) for 0 ≤ x ≤ 1", fit_log1p),
        ("kNormal", "e^(-a²/2) / Φ(-a) = √(2π) a + 2 + u P(u - ½), u = a/(a + pivot)", fit_normal),
    ):
        yield family(name, "class T", meaning)
        for form in (FLOAT, DOUBLE, *ROUGH):
            yield from polynomial(form, name, form.name, fitter(form))

    for name, single, double in (
        ("kNormalPivot", FLOAT.normal_pivot, DOUBLE.normal_pivot),
        ("kNormalEnd", FLOAT.normal_end, DOUBLE.normal_end),
    ):
        yield f"template <class T>\ninline constexpr T {name} = "
        yield f"sizeof(T) == sizeof(float) ? {single} : {double};"

    yield from pieces()
    yield "\n}  // namespace siluet"


if __name__ == "__main__":
    print("\n".join(header()))
