"""Each fusion, once: a pattern of operators, and what runs in its place.

A replacement takes the pattern's names as keywords. It sees the real tensors, and returns None if
it cannot serve them or would be no faster. The smaller rules then get their turn.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from siluet._catalog import GELU_FORMS
from siluet.torch import _replacements as run
from siluet.torch._expressions import Join, Kind, Packing
from siluet.torch._patterns import (
    ANYTHING,
    Pattern,
    any_of,
    call,
    is_number,
    named,
    op,
    tensor,
    where,
)
from siluet.torch._runtime import FEWEST_ELEMENTS


class Rule(NamedTuple):
    name: str
    pattern: Pattern
    replacement: Callable[..., Any]
    fewest_elements: int = FEWEST_ELEMENTS  # Of x.
    takes_deferred: bool = False  # Whether x may be a Deferred.
    must_defer: bool = False  # Whether it applies only where the result may be one.


X, OTHER = tensor("x"), tensor("other")

# What a pattern gives this name may also be used elsewhere. The replacement returns it second.
SECOND_RESULT = "_sum"


def cast(of: Pattern) -> Pattern:
    """The value, or the same in another type."""
    return op.to(of, dtype=ANYTHING) | op.float(of) | op.type_as(of, other=ANYTHING) | of


# ---- Activations


def _by_name(z: Pattern, *names: str) -> dict[str, Pattern]:
    return {name: call(name, z) for name in names}


def _smooth_spellings(z: Pattern, parameter: Pattern) -> dict[str, Pattern]:
    def times_half(factor: Pattern) -> Pattern:
        return (0.5 * z) * factor | z * (0.5 * factor) | 0.5 * (z * factor)

    cubic = math.sqrt(2 / math.pi) * (z + 0.044715 * (op.pow(z, exponent=3) | z * z * z))
    softplus = op.softplus(z, beta=1, threshold=20)
    spellings = _by_name(z, "silu", "selu", "mish", "sigmoid", "tanh")
    spellings |= {name: op.gelu(z, approximate=form) for form, name in GELU_FORMS.items()}
    spellings |= {"elu": op.elu(z, alpha=parameter), "softplus": softplus}
    spellings["silu"] |= z * op.sigmoid(z)
    spellings["mish"] |= z * op.tanh(softplus)
    spellings["gelu"] |= times_half(1 + op.erf(z / math.sqrt(2) | z * math.sqrt(0.5)))
    spellings["gelu_tanh"] |= times_half(1 + op.tanh(cubic))
    spellings["gelu_sigmoid"] |= z * op.sigmoid(1.702 * z)
    spellings["swish"] = op.swish(z, beta=parameter) | z * op.sigmoid(parameter * z)
    return spellings


def _linear_spellings(z: Pattern, parameter: Pattern) -> dict[str, Pattern]:
    spellings = _by_name(z, "relu", "relu6", "hardsigmoid", "hardswish")
    spellings["relu6"] |= op.hardtanh(z, min_val=0, max_val=6)
    return spellings | {"leaky_relu": op.leaky_relu(z, negative_slope=parameter)}


def _one_of(of: Pattern, prefix: str, *kinds: Callable[..., dict[str, Pattern]]) -> Pattern:
    z, parameter = named(f"_{prefix}argument", of), named(f"{prefix}parameter")
    spellings = (item for kind in kinds for item in kind(z, parameter).items())
    return any_of(
        *(pattern.setting(**{f"{prefix}activation": name}) for name, pattern in spellings)
    )


def smooth_activation(of: Pattern) -> Pattern:
    return _one_of(of, "", _smooth_spellings)


def activation(of: Pattern, prefix: str = "") -> Pattern:
    """A pattern with several activations gives each a prefix for its names."""
    return _one_of(of, prefix, _smooth_spellings, _linear_spellings)


# ---- Normalizations


def batch_norm(x: Pattern, training: Pattern = ANYTHING) -> Pattern:
    arguments = "running_mean", "running_var", "weight", "bias", "momentum", "eps"
    return op.batch_norm(x, *arguments, training=named("training", training))


def sync_batch_norm(x: Pattern) -> Pattern:
    return op.sync_batch_norm(x, "module")


def group_norm(x: Pattern) -> Pattern:
    return op.group_norm(x, "num_groups", "weight", "bias", "eps")


def layer_norm(x: Pattern) -> Pattern:
    return op.layer_norm(x, "normalized_shape", "weight", "bias", "eps").setting(kind=Kind.LAYER)


def unweighted_rms_norm(x: Pattern) -> Pattern:
    """RMSNorm as models write it out, most often in float32 whatever the type of x."""
    x = named("_input", x)
    wide = named("_wide", cast(x))
    square = op.pow(wide, exponent=2) | op.square(wide) | op.mul(wide, other=wide)
    mean_square = op.mean(square, dim=any_of(-1, [-1], (-1,)), keepdim=True) + named("eps")
    scaled = (wide | x) * op.rsqrt(mean_square) | (wide | x) / op.sqrt(mean_square)
    return cast(scaled).setting(kind=Kind.RMS)


def rms_norm(x: Pattern) -> Pattern:
    builtin = op.rms_norm(x, "normalized_shape", "weight", "eps").setting(kind=Kind.RMS)
    return builtin | cast(unweighted_rms_norm(x) * tensor("weight"))


def _norm_rules() -> Iterator[Rule]:
    """From the largest fusions to the smallest."""
    by_row = [
        ("LayerNorm", layer_norm, run.row_norm),
        ("RMSNorm", rms_norm, run.row_norm),
        ("RMSNorm", unweighted_rms_norm, run.row_norm),
    ]
    every: list[tuple[str, Callable[[Pattern], Pattern], Callable[..., Any]]] = [
        ("BatchNorm", batch_norm, run.batch_norm),
        ("SyncBatchNorm", sync_batch_norm, run.sync_batch_norm),
        ("GroupNorm", group_norm, run.group_norm),
        *by_row,
    ]
    gate = activation(cast(OTHER))
    forms: list[tuple[str, Any, Join, Callable[[Any], Pattern]]] = [
        (
            "{} + residual + activation",
            every,
            Join.NORM_THEN_ADD,
            lambda n: activation(n(X) + OTHER),
        ),
        ("{} + residual", every, Join.NORM_THEN_ADD, lambda n: n(X) + OTHER),
        ("{} + gate", by_row, Join.NORM_THEN_GATE, lambda n: cast(n(X) * gate)),
        ("gate + {}", by_row, Join.GATE_THEN_NORM, lambda n: n(cast(X) * gate)),
        ("{} + activation", every, Join.NONE, lambda n: activation(n(X))),
        ("residual + {}", by_row, Join.ADD_THEN_NORM, lambda n: n(named(SECOND_RESULT, X + OTHER))),
        # On running statistics, PyTorch's BatchNorm alone is one pass already.
        ("{}", every, Join.NONE, lambda n: n(X, where(bool)) if n is batch_norm else n(X)),
    ]
    for title, norms, join, form in forms:
        for name, norm, replacement in norms:
            # Every process must take the same way, whatever the size of its share.
            fewest = 0 if norm is sync_batch_norm else FEWEST_ELEMENTS
            yield Rule(title.format(name), form(norm).setting(join=join), replacement, fewest)


# ---- Gated units


def _unit(gate: Pattern, up: Pattern) -> Pattern:
    def product(gate: Pattern, up: Pattern) -> Pattern:
        left, right = activation(gate), up + named("up_offset", where(is_number)) | up
        return op.mul(left, other=right) | op.mul(right, other=left).setting(up_leads=True)

    clamped_gate = op.clamp(gate, min=None, max=named("limit"))
    clamped_up = op.clamp(up, min=named("lowest_up"), max=named("highest_up"))
    return product(clamped_gate, clamped_up).setting(is_clamped=True) | product(gate, up)


def _packed_unit(both: Pattern) -> Pattern:
    both = named("_both", both)
    halves = named("_halves", op.chunk(both, "dim", chunks=2))
    first, second = (op.getitem(halves, index=i) for i in (0, 1))
    even = op.getitem(both, index=any_of(*((..., slice(start, None, 2)) for start in (None, 0))))
    odd = op.getitem(both, index=(..., slice(1, None, 2)))
    return any_of(
        _unit(first, second).setting(packing=Packing.GATE_FIRST),
        _unit(second, first).setting(packing=Packing.UP_FIRST),
        _unit(even, odd).setting(packing=Packing.GATE_EVEN),
        _unit(odd, even).setting(packing=Packing.GATE_ODD),
    )


def _projection(name: str, of: Pattern) -> Pattern:
    return op.linear(of, weight=named(f"{name}_weight"), bias=named(f"{name}_bias"))


def _feed_forward() -> Pattern:
    gate, up = _projection("gate", X), _projection("up", X)
    return _projection("down", _unit(gate, up) | _packed_unit(gate))


# ---- Dropout


def dropout(of: Pattern, training: Any = True) -> Pattern:
    plain = op.dropout(of, "p", training=training).setting(is_alpha=False)
    return plain | op.alpha_dropout(of, "p", training=training).setting(is_alpha=True)


# ---- The table. At any one operator, the first rule that matches wins.

RULES = (
    *_norm_rules(),
    Rule("activation + dropout", dropout(activation(X)), run.dropout),
    Rule("dropout", dropout(X), run.dropout),
    # PyTorch's piecewise-linear activations are bound by memory. This rule comes before the gated
    # units, which would take x * sigmoid(x) for one of theirs.
    Rule("activation", smooth_activation(X), run.lone_activation),
    Rule("packed gated unit", _packed_unit(X), run.gated_unit),
    Rule("gated unit", _unit(X, tensor("up")), run.gated_unit),
)
RECOMPUTING_RULE = Rule("gated MLP in pieces", _feed_forward(), run.feed_forward)
