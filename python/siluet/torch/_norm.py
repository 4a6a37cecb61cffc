"""Normalization with an activation behind it. Backward keeps only the input and its statistics.

Arguments that the kernels cannot take go to PyTorch's own operators, and so raise its errors.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._prims_common import suggest_memory_format

from siluet._core import kernels
from siluet.torch import _recompute
from siluet.torch._activation import Activation, activate, named
from siluet.torch._runtime import (
    USUAL_CALLS,
    Function,
    differentiate,
    is_eager,
    is_plain,
    launch,
    needs_expression,
    new_like,
    records,
)

__all__ = ["batch_norm_act", "group_norm_act", "layer_norm_act"]

Maybe: TypeAlias = Tensor | None


class _Plan(NamedTuple):
    activation: Activation
    shape: tuple[int, int, int, bool, int]  # batch, channels, spatial, channels_last, groups
    eps: float
    # The normalization alone in PyTorch's operators, from x, weight, bias, mean and variance.
    normalize: Callable[..., Tensor]
    measures: bool = True  # or else applies the running statistics
    momentum: float = 0.0

    def norm(self, x: Tensor, *arrays: Maybe | int) -> Any:
        return kernels.Norm(self.activation.on(x), self.shape, self.eps, *arrays)

    def expression(self, x: Tensor, weight: Maybe, bias: Maybe, *statistics: Tensor) -> Tensor:
        return self.activation.expression(self.normalize(x, weight, bias, *statistics))

    def arrange(self, x: Tensor, weight: Maybe, bias: Maybe) -> tuple[Tensor, Maybe, Maybe]:
        """The inputs in the layouts and types that the kernels take."""
        dtype = _parameter_type(x)
        return _arranged(x, self.shape[3]), _widened(weight, dtype), _widened(bias, dtype)

    def again(self, statistics: Tensor, x: Tensor, weight: Maybe, bias: Maybe) -> Tensor:
        """BatchNorm's result, during backward."""
        measured = statistics.contiguous().unbind()
        if needs_expression(x):
            return self.expression(x, weight, bias, *measured)
        x, weight, bias = self.arrange(x, weight, bias)
        return _forward(self._replace(measures=False), x, weight, bias, measured)[0]


def _parameter_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype is torch.float64 else torch.float32


def _rows_of(statistics: Tensor) -> tuple[int, int]:
    """The addresses of the means and the variances. Views would take longer than a small kernel."""
    means = statistics.data_ptr()
    return means, means + statistics.nbytes // 2


def _with_workspace(norm: Any, x: Tensor) -> Maybe:
    """The workspace, for the caller to keep until its kernels are queued."""
    if x.is_cpu:
        return None
    workspace = x.new_empty(launch(x, norm.workspace_size), dtype=torch.uint8)
    norm.set_workspace(workspace)
    return workspace


def _forward(
    plan: _Plan, x: Tensor, weight: Maybe, bias: Maybe, running: Sequence[Any]
) -> tuple[Tensor, Any]:
    """The result, and the mean and variance that were measured."""
    out = new_like(x)
    if not plan.measures:
        launch(x, plan.norm(x, weight, bias, *running).apply, x, out)
        return out, None
    batch, channels, _, _, groups = plan.shape
    statistics = x.new_empty(2, batch * groups or channels, dtype=_parameter_type(x))
    norm = plan.norm(x, weight, bias, *_rows_of(statistics))
    norm.set_running(*running, plan.momentum)
    _workspace = _with_workspace(norm, x)
    launch(x, norm.forward, x, out)
    return out, statistics


class _Normalize(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Maybe, bias: Maybe, plan: _Plan, running: Sequence[Any]
    ) -> Tensor:
        out, statistics = _forward(plan, x, weight, bias, running)
        # In a shape that PyTorch's own never saves, so that a checkpoint cannot mistake the two.
        ctx.save_for_backward(
            statistics if plan.measures else torch.stack(running), x, weight, bias
        )
        ctx.plan = plan
        if _recompute.is_wanted and plan.measures and plan.shape[4] == 0:
            _recompute.remember(out, plan.again, statistics, x, weight, bias)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        statistics, x, weight, bias = ctx.saved_tensors
        statistics = statistics.contiguous()
        plan = ctx.plan
        if needs_expression(grad):
            inputs = x, weight, bias
            gradients = differentiate(
                lambda *v: plan.expression(*v, *statistics.unbind()), inputs, grad
            )
            return *gradients, None, None

        x, weight, bias = plan.arrange(x, weight, bias)  # a hook may have changed their layout
        grad_x = new_like(x)
        if grad.stride() != x.stride():
            grad = grad_x.copy_(grad)  # the kernel then works in place
        _, of_weight, of_bias, *_ = ctx.needs_input_grad
        sums = statistics.new_empty(plan.shape[1]), statistics.new_empty(plan.shape[1])
        norm = plan.norm(x, weight, bias, *_rows_of(statistics))
        _workspace = _with_workspace(norm, x)
        if plan.measures:
            launch(x, norm.backward, grad, x, grad_x, *sums)
        else:
            if of_weight or of_bias:
                launch(x, norm.parameter_gradients, grad, x, *sums)
            launch(x, norm.input_gradient, grad, x, None, None, 0, grad_x)
        return grad_x, sums[0] if of_weight else None, sums[1] if of_bias else None, None, None


def _arranged(x: Tensor, channels_last: bool) -> Tensor:
    if not channels_last:
        return x.contiguous()
    return x.contiguous(
        memory_format=torch.channels_last if x.dim() == 4 else torch.channels_last_3d
    )


def _is_channels_last(x: Tensor) -> bool:
    """As PyTorch judges it, since the output must have the strides that its own would."""
    if x.is_contiguous():
        return False
    if x.is_contiguous(memory_format=torch.channels_last):
        return True
    return suggest_memory_format(x) != torch.contiguous_format


def _fit(activation: Activation, x: Tensor, axis: int, *arrays: Maybe) -> bool:
    """Whether x has a kernel, and the arrays are of one type that PyTorch accepts on its axis."""
    if is_eager() and USUAL_CALLS.are_floats(x, axis, arrays):
        return activation.takes_parameter()
    if not (activation.has_kernel(x) and x.dim() > max(axis, 0)):
        return False
    shape = (x.size(axis),)
    device, allowed = x.get_device(), (x.dtype, _parameter_type(x))
    for array in arrays:
        if array is None:
            continue
        if not (is_plain(array) and array.dtype in allowed):
            return False
        if array.shape != shape or array.get_device() != device:
            return False
        allowed = (array.dtype, array.dtype)
    return x.numel() > 0


def _widened(array: Maybe, dtype: torch.dtype) -> Maybe:
    if array is None or (array.dtype is dtype and array.is_contiguous()):
        return array
    return array.to(dtype).contiguous()


def _run(
    plan: _Plan, x: Tensor, weight: Maybe, bias: Maybe, running: Sequence[Any] = (None, None)
) -> Tensor:
    dtype = _parameter_type(x)
    x, weight, bias = plan.arrange(x, weight, bias)
    widened = _widened(running[0], dtype), _widened(running[1], dtype)
    if records(x, weight, bias):
        out = _Normalize.run(x, weight, bias, plan, widened)
    else:
        out = _forward(plan, x, weight, bias, widened)[0]
    if plan.measures:
        for kept, updated in zip(running, widened, strict=True):
            if kept is not updated:
                kept.copy_(updated)
    return out


def _channel_shape(x: Tensor, groups: int) -> tuple[int, int, int, bool, int]:
    batch, channels, *spatial = x.shape
    return batch, channels, math.prod(spatial), _is_channels_last(x), groups


def batch_norm(
    activation: Activation,
    x: Tensor,
    running: tuple[Maybe, Maybe],
    weight: Maybe,
    bias: Maybe,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    kept = [array for array in running if array is not None]
    if not (
        _fit(activation, x, 1, weight, bias, *running)
        and (len(kept) == 2 or (training and not kept))
        and not records(*kept)
        and eps > 0
        and 0 <= momentum <= 1
    ):
        return activation.expression(
            F.batch_norm(x, *running, weight, bias, training, momentum, eps)
        )

    def normalize(x: Tensor, weight: Maybe, bias: Maybe, *statistics: Tensor) -> Tensor:
        mean, variance = (None, None) if training else statistics
        return F.batch_norm(x, mean, variance, weight, bias, training, 0.0, eps)

    plan = _Plan(activation, _channel_shape(x, 0), eps, normalize, training, momentum)
    return _run(plan, x, weight, bias, running)


def group_norm(
    activation: Activation, x: Tensor, groups: int, weight: Maybe, bias: Maybe, eps: float
) -> Tensor:
    def normalize(x: Tensor, weight: Maybe, bias: Maybe, *_: Tensor) -> Tensor:
        return F.group_norm(x, groups, weight, bias, eps)

    if not (
        _fit(activation, x, 1, weight, bias)
        and x.is_cpu
        and groups > 0
        and x.size(1) % groups == 0
        and x.numel() > groups
    ):
        return activate(normalize(x, weight, bias), activation)
    return _run(_Plan(activation, _channel_shape(x, groups), eps, normalize), x, weight, bias)


def layer_norm(
    activation: Activation, x: Tensor, shape: Sequence[int], weight: Maybe, bias: Maybe, eps: float
) -> Tensor:
    shape = tuple(shape)

    def normalize(x: Tensor, weight: Maybe, bias: Maybe, *_: Tensor) -> Tensor:
        return F.layer_norm(x, shape, weight, bias, eps)

    if not (_fit(activation, x, -1, weight, bias) and x.is_cpu and x.shape[-1:] == shape):
        return activate(normalize(x, weight, bias), activation)
    plan = _Plan(activation, (x.numel() // shape[0], shape[0], 1, False, 1), eps, normalize)
    return _run(plan, x, weight, bias)


def batch_norm_act(
    input: Tensor,
    running_mean: Maybe,
    running_var: Maybe,
    weight: Maybe = None,
    bias: Maybe = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    activation: str = "silu",
    **options: Any,
) -> Tensor:
    """F.batch_norm, and then the activation. Other keywords are the activation's."""
    running = running_mean, running_var
    return batch_norm(
        named(activation, options), input, running, weight, bias, training, momentum, eps
    )


def group_norm_act(
    input: Tensor,
    num_groups: int,
    weight: Maybe = None,
    bias: Maybe = None,
    eps: float = 1e-5,
    *,
    activation: str = "silu",
    **options: Any,
) -> Tensor:
    """F.group_norm, and then the activation."""
    return group_norm(named(activation, options), input, num_groups, weight, bias, eps)


def layer_norm_act(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Maybe = None,
    bias: Maybe = None,
    eps: float = 1e-5,
    *,
    activation: str = "silu",
    **options: Any,
) -> Tensor:
    """F.layer_norm, and then the activation."""
    return layer_norm(named(activation, options), input, normalized_shape, weight, bias, eps)
