"""What runs in the place of each rule's pattern. Each returns None to leave the work to others.

Beside the pattern's names they get a `context`, and `result_type()`, which gives the type that the
replaced operators would return.
"""

from collections.abc import Callable, Mapping, Set
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from siluet._catalog import checked_limit
from siluet.torch._activation import activate_by_kernel
from siluet.torch._batch_norm import Tracking, batch_norm_by_kernel, sync_batch_norm_by_kernel
from siluet.torch._expressions import (
    IDENTITY,
    Activation,
    Dropping,
    Join,
    Kind,
    Maybe,
    Norm,
    Packing,
    Unit,
)
from siluet.torch._feed_forward import Projections, feed_forward_by_kernel
from siluet.torch._gated import gate_by_kernel
from siluet.torch._norm import default_rms_eps, is_last_axis, normalize_by_kernel
from siluet.torch._patterns import is_number
from siluet.torch._random import drop_by_kernel
from siluet.torch._runtime import has_fewer_elements, have_one_layout, holds_data, records

# PyTorch keeps only their outputs for backward.
KEEPING_ONLY_OUTPUT = ("relu", "sigmoid", "tanh")
PIECEWISE_LINEAR = ("identity", "relu", "leaky_relu", "relu6", "hardsigmoid", "hardswish")

# Without an activation, PyTorch's LayerNorm is nearly as fast as the kernel, and has no Python to
# pay for.
_FEWEST_ELEMENTS_FOR_LAYER_NORM_ALONE = 1 << 21


class Context(NamedTuple):
    """What the graph around a match shows. The sets hold the pattern's names for tensors."""

    writes_to_x: bool
    private: Set[str]  # Nothing but the matched operators can see these.
    # Nothing can change these later. So backward may keep them, even where PyTorch's would not.
    confined: Set[str]
    hides_sum: bool  # Nobody can ask for the gradient of a residual sum.
    feeds_a_product: bool  # Which need not keep the result.
    may_defer: bool  # The result's one user can apply a BatchNorm and an activation as it loads.
    feeds_excitation: bool  # That user is squeeze-and-excitation.


def activation_in(names: Mapping[str, Any], prefix: str = "") -> Activation:
    name = names.get(prefix + "activation", "identity")
    return Activation(name, names.get(prefix + "parameter", 0.0))


def _can_add(x: Tensor, other: Any, context: Context, activation: Activation) -> bool:
    """Whether a norm by channel can take in this residual, if it has one."""
    if other is None:
        return True
    # The sum must have the norm's layout, whichever of the two comes first.
    is_arranged = x.is_contiguous() or x.is_contiguous(memory_format=torch.channels_last)
    return (
        isinstance(other, Tensor)
        and is_arranged
        and have_one_layout(x, other)
        and (activation == IDENTITY or "other" in context.confined or not torch.is_grad_enabled())
    )


def lone_activation(x: Tensor, context: Context, **names: Any) -> Maybe:
    activation = activation_in(names)
    if records(x) and (context.writes_to_x or activation.name in ("sigmoid", "tanh")):
        return None  # In place, it would take two more copies; and those two keep less in PyTorch.
    return activate_by_kernel(x, activation, context.writes_to_x)


def dropout(x: Tensor, p: float, is_alpha: bool, context: Context, **names: Any) -> Maybe:
    activation = activation_in(names)
    keeps_more = activation.name in KEEPING_ONLY_OUTPUT and "x" not in context.confined
    if context.writes_to_x or (keeps_more and records(x)):
        return None
    return drop_by_kernel(x, Dropping(activation, p, is_alpha))


def batch_norm(
    x: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    weight: Maybe,
    bias: Maybe,
    training: bool,
    momentum: float,
    eps: float,
    join: Join,
    context: Context,
    other: Maybe = None,
    **names: Any,
) -> Maybe:
    activation = activation_in(names)
    if not _can_add(x, other, context, activation):
        return None
    if "other" in context.private and activation.name == "relu" and records(x, weight, bias, other):
        return None  # Backward would keep `other`, where PyTorch's ReLU keeps nothing more.
    if not (training or holds_data(x)) and activation.name in PIECEWISE_LINEAR:
        return None  # Inductor makes one pass of this too, and can join more to it.
    tracking = Tracking(running_mean, running_var, training, momentum)
    norm = Norm(activation, Kind.BATCH, eps, 1, join)
    may_overwrite_x = "x" in context.private and not x.requires_grad
    return batch_norm_by_kernel(x, weight, bias, other, tracking, norm, may_overwrite_x)


def sync_batch_norm(
    x: Tensor, module: nn.SyncBatchNorm, context: Context, other: Maybe = None, **names: Any
) -> Maybe:
    activation = activation_in(names)
    if not _can_add(x, other, context, activation):
        return None
    return sync_batch_norm_by_kernel(module, x, other, activation)


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Maybe,
    bias: Maybe,
    eps: float,
    join: Join,
    context: Context,
    other: Maybe = None,
    **names: Any,
) -> Maybe:
    activation = activation_in(names)
    if not _can_add(x, other, context, activation):
        return None
    # Alone, only the backward pass in channels-last is faster than PyTorch's.
    if activation == IDENTITY and (x.is_contiguous() or not records(x, weight, bias)):
        return None
    norm = Norm(activation, Kind.GROUP, eps, num_groups, join)
    return normalize_by_kernel(x, weight, bias, other, norm)


def row_norm(
    x: Tensor,
    kind: Kind,
    eps: float | None,
    join: Join,
    context: Context,
    result_type: Callable[[], torch.dtype | None],
    weight: Maybe = None,
    bias: Maybe = None,
    other: Maybe = None,
    **names: Any,
) -> Any:
    activation, is_written_out = activation_in(names), "normalized_shape" not in names
    if kind is Kind.LAYER and activation == IDENTITY:
        saves_memory = context.feeds_a_product and records(x, weight, bias)
        if not saves_memory and has_fewer_elements(x, _FEWEST_ELEMENTS_FOR_LAYER_NORM_ALONE):
            return None
    if x.dim() == 0 or not (is_written_out or is_last_axis(names["normalized_shape"], x)):
        return None
    if join and not _can_join(x, other):
        return None
    dtype = result_type()
    if dtype is not x.dtype and (dtype is not torch.float32 or join):
        return None
    if records(x, weight, bias, other):
        if join is Join.ADD_THEN_NORM:
            if not (context.hides_sum and records(x, other)):
                return None
        elif other is not None and activation != IDENTITY and "other" not in context.confined:
            other = other.clone()
        # Written out, RMSNorm keeps a float32 copy of x, and leaves the model free to change x.
        keeps_more = is_written_out and dtype.itemsize == 2 and join is not Join.ADD_THEN_NORM
        if keeps_more and "x" not in context.confined:
            x = x.clone()
    if dtype is not x.dtype:
        x = x.to(dtype)
    norm = Norm(activation, kind, default_rms_eps(x) if eps is None else eps, 1, join)
    if x.is_contiguous() or kind is Kind.LAYER:
        return normalize_by_kernel(x, weight, bias, other, norm)
    return _in_order_of_memory(x, weight, norm) if is_written_out else None


def _can_join(x: Tensor, other: Any) -> bool:
    """A row norm's result is contiguous, so a sum or a product with `other` has to be as well."""
    if not (isinstance(other, Tensor) and x.is_contiguous() and other.shape == x.shape):
        return False
    return other.is_contiguous() or all(
        outer >= inner > 0 for outer, inner in pairwise(other.stride())
    )


def _in_order_of_memory(x: Tensor, weight: Maybe, norm: Norm) -> Maybe:
    """Written out, RMSNorm gives a result whose rows lie in the same order as x's."""
    if x.stride(-1) != 1 or 0 in x.stride():
        return None
    order = [*sorted(range(x.dim() - 1), key=lambda axis: -x.stride(axis)), x.dim() - 1]
    out = normalize_by_kernel(x.permute(order), weight, None, None, norm)
    return None if out is None else out.permute([order.index(axis) for axis in range(x.dim())])


def _clamp_passes_gradient_at_limit() -> bool:
    """This differs between PyTorch's releases, and in 16 bits many values lie at a limit."""
    with torch.inference_mode(False), torch.enable_grad():
        one = torch.ones(1, device="cpu")
        # The node is called directly, since a backward pass would start autograd's threads.
        return bool(one.clone().requires_grad_().clamp(max=1).grad_fn(one))


_STOPS_GRADIENT_AT_LIMIT = not _clamp_passes_gradient_at_limit()


def _unit(
    axes: int,
    packing: Packing = Packing.SEPARATE,
    dim: int = -1,
    up_offset: float = 0.0,
    up_leads: bool = False,
    is_clamped: bool = False,
    **names: Any,
) -> Unit | None:
    if dim not in (-1, axes - 1):
        return None
    unit = Unit(activation_in(names), 0.0, up_offset, packing, has_layout_of_up=up_leads)
    if not is_clamped:
        return unit
    limit, lowest, highest = bounds = names["limit"], names["lowest_up"], names["highest_up"]
    if not (all(map(is_number, bounds)) and limit == highest == -lowest):
        return None
    try:
        limit = checked_limit(limit)
    except ValueError:
        return None
    return unit._replace(limit=limit, stops_gradient_at_limit=_STOPS_GRADIENT_AT_LIMIT)


def gated_unit(x: Tensor, context: Context, up: Maybe = None, **names: Any) -> Maybe:
    unit = _unit(x.dim(), **names)
    if unit is None or not (unit.packing or isinstance(up, Tensor)):
        return None
    if up is not None and 0 in (up if unit.has_layout_of_up else x).stride():
        return None  # PyTorch would then take the result's layout from the other factor.
    if records(x, up):
        pytorch_keeps_gate = x.requires_grad and unit.activation.name not in KEEPING_ONLY_OUTPUT
        pytorch_keeps_up = x.requires_grad and not unit.up_offset
        if not (pytorch_keeps_gate or "x" in context.confined):
            return None
        if not (up is None or pytorch_keeps_up or "up" in context.confined):
            return None
    return gate_by_kernel(x, up, unit)


def feed_forward(x: Tensor, **names: Any) -> Maybe:
    unit = _unit(x.dim(), **names)
    projections = Projections(*map(names.get, Projections._fields))
    if unit is None or not records(x, *projections):
        return None
    return feed_forward_by_kernel(x, projections, unit)
