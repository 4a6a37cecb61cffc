"""Writes src/math/coefficients.h, every constant that the formulas use: `make generate`.

The fits are made by tools/fitting.py.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from mpmath import mp, mpf

from fitting import Fit, Function, Precision, fit, fit_rational


@dataclass(frozen=True, kw_only=True)
class Format(Precision):
    """How long each approximation is, for one type of result."""

    name: str
    # (bits of table index, degree) for each table size that some target can hold in registers.
    exp2_degrees: tuple[tuple[int, int], ...]
    coth_terms: int
    gaussian_degree: int
    expm1_degree: int
    log1p_degree: int
    normal_degrees: tuple[int, int]  # of the numerator and the denominator
    normal_end: mpf
    tanh_degrees: tuple[int, int] = (0, 0)
    # Of 32 pieces, which only float lanes can look up.
    tail_degree: int = 0
    tanh_degree: int = 0


FLOAT = Format(
    name="float",
    bits=24,
    suffix="F",
    exp2_degrees=((0, 6), (3, 3), (5, 2)),
    coth_terms=3,
    gaussian_degree=6,
    expm1_degree=6,
    log1p_degree=10,
    normal_degrees=(3, 4),
    normal_end=mpf("14.875"),
    tail_degree=6,
    tanh_degree=4,
)
DOUBLE = Format(
    name="double",
    bits=53,
    suffix="",
    exp2_degrees=((0, 11), (4, 6)),
    coth_terms=6,
    gaussian_degree=11,
    expm1_degree=11,
    log1p_degree=21,
    normal_degrees=(9, 10),
    normal_end=mpf(39),
)
# Float lanes that need be right to only a hundredth of these types' last place.
FLOAT16 = replace(
    FLOAT,
    name="ForFloat16",
    exp2_degrees=((0, 5), (3, 3), (5, 2)),
    coth_terms=2,
    gaussian_degree=4,
    expm1_degree=5,
    log1p_degree=7,
    normal_degrees=(3, 4),
    tanh_degrees=(3, 3),
    tail_degree=5,
    tanh_degree=3,
)
BFLOAT16 = replace(
    FLOAT16,
    name="ForBfloat16",
    exp2_degrees=((0, 4), (3, 2), (5, 1)),
    expm1_degree=4,
    log1p_degree=6,
    tanh_degrees=(2, 3),
    tail_degree=4,
)
FULL: tuple[Format, ...] = FLOAT, DOUBLE
ROUGH: tuple[Format, ...] = FLOAT16, BFLOAT16

# The tail's piece j has a (SLOPE a + START) within 1/2 of j, so that pieces narrow as it steepens.
TAIL_SLOPE, TAIL_START, TAIL_END = mpf("0.40625"), mpf("0.78125"), mpf("7.875")
TANH_OFFSET, TANH_FLAT, TANH_END = mpf("0.75"), mpf("9.25"), mpf("11.125")
ROUGH_TANH_END = mpf("6.75")  # from here, tanh is within 2^-18 of 1
FAST_GELU_END = mpf("5.5")
SQRT_TWO_PI = mp.sqrt(2 * mp.pi)
GELU_LOWEST = mp.findroot(lambda a: mp.ncdf(-a) - a * mp.npdf(a), 0.75)  # its slope is 0 at -a


def fit_power(form: Format, slope: mpf, radius: mpf, degree: int, minimax: bool = False) -> Fit:
    """e^(slope r), as 1 + r P(r) or, for 16 bits, as P(r)."""
    span = -radius, radius

    def power(r: mpf) -> mpf:
        return mp.exp(slope * r)

    if form in ROUGH:
        return fit(form, power, lambda r: 1 / power(r), span, degree + 1, minimax)
    return fit(form, lambda r: (power(r) - 1) / r, lambda r: r / power(r), span, degree, minimax)


def fit_exp2(form: Format, bits: int, degree: int) -> Fit:
    radius = mpf("0.501") / 2**bits  # the index is rounded from the exponent's high part alone
    return fit_power(form, +mp.ln2, radius, degree)


def fit_gaussian(form: Format) -> Fit:
    return fit_power(form, mpf(-0.5), mpf("1.002") * mp.ln2, form.gaussian_degree, minimax=True)


def fit_coth(form: Format, slope: mpf) -> Fit:
    """e^(slope r), as (P(r²) + r) / (P(r²) - r)."""

    def target(square: mpf) -> mpf:
        return mp.sqrt(square) * mp.coth(mp.sqrt(square) * slope / 2)

    def weight(square: mpf) -> mpf:
        return 2 * mp.sqrt(square) / (target(square) ** 2 - square)

    reach = mpf("0.54" if form is FLOAT else "0.501")  # tanh-GELU's remainder can be past 1/2
    span = mpf(0), (reach * mp.ln2 / slope) ** 2
    return fit(form, target, weight, span, form.coth_terms)


def fit_expm1(form: Format) -> Fit:
    radius = mpf("0.501") * mp.ln2
    return fit(
        form,
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: r**2 / mp.expm1(r),
        (-radius, radius),
        form.expm1_degree - 1,
    )


def tanh_ratio(square: mpf) -> mpf:
    return mp.tanh(mp.sqrt(square)) / mp.sqrt(square)


def fit_rough_tanh(form: Format) -> tuple[Fit, Fit]:
    span = mpf(0), ROUGH_TANH_END**2
    return fit_rational(form, tanh_ratio, lambda s: 1 / tanh_ratio(s), span, form.tanh_degrees)


def fit_small_coth(form: Format) -> Fit:
    return fit(
        form,
        lambda square: (1 / tanh_ratio(square) - 1) / square,
        lambda square: square * tanh_ratio(square),
        (mpf(0), (mpf("0.501") * mp.ln2 / 2) ** 2),
        form.coth_terms - 1,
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


def fit_normal(form: Format) -> tuple[Fit, Fit]:
    return fit_rational(
        form,
        lambda a: (2 - normal_remainder(form, a)) / a,
        lambda a: a / normal_divisor(a),
        (mpf(0), form.normal_end),
        form.normal_degrees,
    )


def fit_rough_normal(form: Format) -> tuple[Fit, Fit]:
    span = mpf(0), form.normal_end
    return fit_rational(
        form, lambda a: 1 / normal_divisor(a), normal_divisor, span, form.normal_degrees
    )


def fit_sixteenth_root(target: Function, factor: Function, terms: int) -> Fit:
    """The polynomial p that keeps factor * (p^16 - target) small."""
    return fit(
        FLOAT,
        lambda a: mp.root(target(a), 16),
        lambda a: 16 * abs(factor(a)) * target(a) / mp.root(target(a), 16),
        (mpf(0), FAST_GELU_END),
        terms,
        minimax=True,
    )


def fast_gelu() -> Iterator[str]:
    def slope_over_line(a: mpf) -> mpf:
        return (mp.ncdf(-a) - a * mp.npdf(a)) / (GELU_LOWEST - a)

    value = fit_sixteenth_root(lambda a: mp.ncdf(-a), lambda a: a, 7)
    slope = fit_sixteenth_root(slope_over_line, lambda a: GELU_LOWEST - a, 6)
    for name, meaning, result in (
        ("kFastGelu", "a Φ(-a) = a P(a)¹⁶", value),
        ("kFastGeluSlope", "Φ(-a) - a φ(a) = (kGeluLowest - a) P(a)¹⁶", slope),
    ):
        yield f"\n// {meaning} up to kFastGeluEnd; absolute error {float(result.error):.2f}"
        yield f"inline constexpr std::array {name}{FLOAT.literals(result.coefficients)};"
    yield f"inline constexpr float kFastGeluEnd = {FAST_GELU_END};"
    yield f"inline constexpr float kGeluLowest = {FLOAT.literal(FLOAT.round(GELU_LOWEST))};"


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
    linear = -2 * mp.sqrt(2 / mp.pi) / mp.ln2
    for name, meaning, value in (
        ("kLn2", "ln 2", +mp.ln2),
        ("kLog2E", "1 / ln 2", 1 / mp.ln2),
        ("kSqrtTwoPi", "√(2π)", SQRT_TWO_PI),
        ("kSeluScale", "λ", selu_scale),
        ("kSeluSaturation", "λα", selu_scale * selu_alpha),
        ("kGeluSigmoidBeta", "1.702", mpf("1.702")),
        ("kGeluTanhLinear", "-2 √(2/π) / ln 2", linear),
        ("kGeluTanhCubic", "The same times 0.044715", linear * mpf("0.044715")),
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

    every = FULL + ROUGH
    for name, meaning, fitter, forms in (
        (
            "kCoth",
            "2^r = (P(r²) + r) / (P(r²) - r) for |r| ≤ ½",
            partial(fit_coth, slope=+mp.ln2),
            (FLOAT, *ROUGH),
        ),
        (
            "kNaturalCoth",
            "e^r in that form, for |r| ≤ ln(2) / 2",
            partial(fit_coth, slope=mpf(1)),
            (FLOAT, *ROUGH),
        ),
        (
            "kGaussian",
            "For |r| ≤ ln 2, e^(-r/2) = 1 + r P(r); or, for 16 bits, P(r)",
            fit_gaussian,
            every,
        ),
        ("kExpm1", "e^r - 1 = r + r² P(r) for |r| ≤ ln(2) / 2", fit_expm1, every),
        ("kSmallCoth", "r coth r = 1 + r² P(r²) for |r| ≤ ln(2) / 4", fit_small_coth, FULL),
        ("kLog1p", "ln(1 + x) = x + x² P(x) for 0 ≤ x ≤ 1", fit_log1p, every),
    ):
        yield family(name, "class T", meaning)
        for form in forms:
            yield from polynomial(form, name, form.name, fitter(form))

    for name, meaning, rational_fitter, forms in (
        ("kNormal", "e^(-a²/2) / Φ(-a) = √(2π) a + 2 - a P(a) / Q(a)", fit_normal, FULL),
        ("kRoughNormal", "Φ(-a) / e^(-a²/2) = P(a) / Q(a)", fit_rough_normal, ROUGH),
        ("kRoughTanh", "tanh x = x P(x²) / Q(x²) up to kRoughTanhEnd", fit_rough_tanh, ROUGH),
    ):
        yield family(f"{name}Top", "class T", f"P, of {meaning}")
        yield family(f"{name}Bottom", "class T", "Q, of the same")
        for form in forms:
            for part, result in zip(("Top", "Bottom"), rational_fitter(form), strict=True):
                yield from polynomial(form, name + part, form.name, result)
    yield f"inline constexpr float kRoughTanhEnd = {ROUGH_TANH_END};"
    yield "template <class T>\ninline constexpr T kNormalEnd = "
    yield f"sizeof(T) == sizeof(float) ? {FLOAT.normal_end} : {DOUBLE.normal_end};"

    yield from fast_gelu()
    yield from pieces()
    yield "\n}  // namespace siluet"


if __name__ == "__main__":
    print("\n".join(header()))
