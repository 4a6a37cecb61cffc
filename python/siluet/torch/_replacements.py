"""What runs in the place of each rule's pattern. Each returns None to leave the work to others.

They get some keywords beside the pattern's names: `inplace`, where the result must be written to x;
`x_is_spare` and `other_is_spare`, where nothing else can see that tensor; `feeds_a_product`, where
a product need not keep the result; and `result_type()`, the type that the operators would return.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from siluet._catalog import checked_limit
from siluet.torch._activation import activate_by_kernel
from siluet.torch._batch_norm import Tracking, batch_norm_by_kernel, sync_batch_norm_by_kernel
from siluet.torch._expressions import Activation, Dropping, Join, Kind, Maybe, Norm, Packing, Unit
from siluet.torch._feed_forward import Projections, feed_forward_by_kernel
from siluet.torch._gated import gate_by_kernel
from siluet.torch._norm import (
    default_rms_eps,
    is_last_axis,
    normalize_by_kernel,
    rms_norm_by_kernel,
)
from siluet.torch._patterns import is_number
from siluet.torch._random import drop_by_kernel
from siluet.torch._runtime import has_fewer_elements, have_one_layout, holds_data, records

# PyTorch keeps only their outputs for backward, which the next layer keeps too.
KEEPING_ONLY_OUTPUT = ("sigmoid", "tanh")
PIECEWISE_LINEAR = ("identity", "relu", "leaky_relu", "relu6", "hardsigmoid", "hardswish")

# Without an activation, PyTorch's LayerNorm is nearly as fast as the kernel, and has no Python to
# pay for.
_FEWEST_ELEMENTS_FOR_LAYER_NORM_ALONE = 1 << 21


def _activation(activation: str = "identity", parameter: Any = 0.0, **_: Any) -> Activation:
    return Activation(activation, parameter)


def _keeps_layout(x: Tensor, other: Any) -> bool:
    """Whether a sum with `other` has the layout of x, whichever of the two comes first."""
    return other is None or (isinstance(other, Tensor) and have_one_layout(x, other))


def lone_activation(x: Tensor, inplace: bool, **names: Any) -> Maybe:
    activation = _activation(**names)
    if records(x) and (inplace or activation.name in KEEPING_ONLY_OUTPUT):
        return None  # In place, it would take two more copies.
    return activate_by_kernel(x, activation, inplace)


def dropout(x: Tensor, p: float, is_alpha: bool, inplace: bool, **names: Any) -> Maybe:
    return None if inplace else drop_by_kernel(x, Dropping(_activation(**names), p, is_alpha))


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
    x_is_spare: bool,
    other_is_spare: bool,
    other: Maybe = None,
    **names: Any,
) -> Maybe:
    if not _keeps_layout(x, other):
        return None
    if other_is_spare and names.get("activation") == "relu" and records(x, weight, bias, other):
        return None  # Backward would keep `other`, where PyTorch's ReLU keeps nothing more.
    if not (training or holds_data(x)) and _activation(**names).name in PIECEWISE_LINEAR:
        return None  # Inductor makes one pass of this too, and can join more to it.
    tracking = Tracking(running_mean, running_var, training, momentum)
    norm = Norm(_activation(**names), Kind.BATCH, eps, 1, join)
    may_overwrite_x = x_is_spare and not x.requires_grad
    return batch_norm_by_kernel(x, weight, bias, other, tracking, norm, may_overwrite_x)


def sync_batch_norm(
    x: Tensor, module: nn.SyncBatchNorm, other: Maybe = None, **names: Any
) -> Maybe:
    if not _keeps_layout(x, other):
        return None
    return sync_batch_norm_by_kernel(module, x, other, _activation(**names))


def group_norm(
    x: Tensor,
    num_groups: int,
    weight: Maybe,
    bias: Maybe,
    eps: float,
    join: Join,
    other: Maybe = None,
    **names: Any,
) -> Maybe:
    if not _keeps_layout(x, other):
        return None
    # Alone, only the backward pass in channels-last is faster than PyTorch's.
    if "activation" not in names and (x.is_contiguous() or not records(x, weight, bias)):
        return None
    norm = Norm(_activation(**names), Kind.GROUP, eps, num_groups, join)
    return normalize_by_kernel(x, weight, bias, other, norm)


def row_norm(
    x: Tensor,
    kind: Kind,
    eps: float | None,
    join: Join,
    result_type: Callable[[], torch.dtype | None],
    feeds_a_product: bool,
    weight: Maybe = None,
    bias: Maybe = None,
    other: Maybe = None,
    **names: Any,
) -> Any:
    if kind is Kind.LAYER and "activation" not in names:
        saves_memory = feeds_a_product and records(x, weight, bias)
        if not saves_memory and has_fewer_elements(x, _FEWEST_ELEMENTS_FOR_LAYER_NORM_ALONE):
            return None
    if x.dim() == 0 or not is_last_axis(names.get("normalized_shape", x.shape[-1:]), x):
        return None
    # The result of these is contiguous, so a sum or a product beside them has to be.
    if join and not (isinstance(other, Tensor) and x.is_contiguous() and other.shape == x.shape):
        return None
    if join and other is not None and not (other.is_contiguous() or _is_slice_of_rows(other)):
        return None
    dtype = result_type()
    if dtype is not x.dtype:
        if dtype is not torch.float32 or join:
            return None
        x = x.float()
    norm = Norm(_activation(**names), kind, default_rms_eps(x) if eps is None else eps, 1, join)
    if kind is Kind.RMS:
        return rms_norm_by_kernel(x, weight, other, norm)
    return normalize_by_kernel(x, weight, bias, other, norm)


def _is_slice_of_rows(x: Tensor) -> bool:
    """Whether its axes lie in a contiguous tensor's order, though with gaps."""
    return all(outer >= inner > 0 for outer, inner in pairwise(x.stride()))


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
    unit = Unit(_activation(**names), 0.0, up_offset, packing, has_layout_of_up=up_leads)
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


def gated_unit(x: Tensor, up: Maybe = None, **names: Any) -> Maybe:
    unit = _unit(x.dim(), **names)
    return None if unit is None else gate_by_kernel(x, up, unit)


def feed_forward(x: Tensor, **names: Any) -> Maybe:
    unit = _unit(x.dim(), **names)
    projections = Projections(*map(names.get, Projections._fields))
    if unit is None or not records(x, *projections):
        return None
    return feed_forward_by_kernel(x, projections, unit)
