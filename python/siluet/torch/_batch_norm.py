"""BatchNorm's three modes: on this batch, on running statistics, and across processes."""

from typing import Any, NamedTuple

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

from siluet._catalog import ACTIVATIONS
from siluet.torch import _norm_ops, _private
from siluet.torch._expressions import IDENTITY, Activation, Join, Kind, Maybe, Norm, named
from siluet.torch._norm import fits, measure_and_normalize, wanted
from siluet.torch._norm_ops import arranged, parameter_type, widened
from siluet.torch._runtime import (
    USUAL_CALLS,
    Function,
    differentiate,
    is_unwatched,
    needs_expression,
    new_like,
    records,
)

__all__ = ["batch_norm_act"]


class Tracking(NamedTuple):
    """F.batch_norm's arguments about the running statistics."""

    mean: Maybe
    variance: Maybe
    training: bool
    momentum: float

    def is_valid(self) -> bool:
        if self.mean is None or self.variance is None:
            return self.training and self.mean is self.variance
        is_share = isinstance(self.momentum, float | int) and 0 <= self.momentum <= 1
        return is_share and not records(self.mean, self.variance)

    def update(self, statistics: Tensor, count: int) -> None:
        if self.mean is not None:
            _norm_ops.update_running(statistics, count, self.mean, self.variance, self.momentum)


def next_step(module: nn.Module) -> tuple[Maybe, Maybe, bool, float]:
    """Counts a batch, as nn.BatchNorm's forward does, and gives the fields of its Tracking."""
    momentum, batches = module.momentum, module.num_batches_tracked
    mean, variance = module.running_mean, module.running_var
    if module.training and not module.track_running_stats:
        return None, None, True, 0.0
    if module.training and batches is not None:
        batches.add_(1)
        if momentum is None:
            return mean, variance, True, 1 / float(batches)
    is_measured = module.training or (mean is None and variance is None)
    return mean, variance, is_measured, 0.0 if momentum is None else momentum


class _Processes(NamedTuple):
    """Those that share a batch, and the number of values that each channel has in all of them."""

    group: Any
    count: int  # type: ignore[assignment]


class _Apply(Function):
    """Applies statistics that are constants or, with `processes`, were measured across them."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        weight: Maybe,
        bias: Maybe,
        other: Maybe,
        statistics: Tensor,
        norm: Norm,
        processes: _Processes | None,
    ) -> Tensor:
        ctx.save_for_backward(statistics, x, weight, bias, other)
        ctx.norm, ctx.processes = norm, processes
        return _norm_ops.batch_apply(x, weight, bias, other, statistics, norm)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        statistics, x, weight, bias, other = ctx.saved_tensors
        inputs = x, weight, bias, other
        norm, processes = ctx.norm, ctx.processes
        if needs_expression(grad, statistics):
            if processes:
                raise RuntimeError("BatchNorm across processes has only a plain first derivative")
            found = differentiate(lambda *v: norm.expression(*v, statistics), inputs, grad)
            return wanted(ctx, *found)

        gradients: list[Any] = [None, None]
        if processes or any(ctx.needs_input_grad[1:4]) or other is not None:
            gradients = _norm_ops.batch_parameter_gradients(grad, *inputs, statistics, norm)
        if other is not None:  # Its gradient is also the one that reaches the norm.
            grad, norm = gradients[2], norm._replace(activation=IDENTITY, join=Join.NONE)
        sums, count = (None, None), 0
        if processes:
            shared = torch.stack(gradients[:2])
            dist.all_reduce(shared, group=processes.group)
            sums, count = shared.unbind(), processes.count
        grad_x = _norm_ops.batch_input_gradient(
            grad, x, weight, bias, statistics, *sums, count, norm
        )
        return wanted(ctx, grad_x, *gradients)


def _apply(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    other: Maybe,
    statistics: Tensor,
    norm: Norm,
    processes: _Processes | None = None,
) -> Tensor:
    if not records(x, weight, bias, other):
        return _norm_ops.batch_apply(x, weight, bias, other, statistics, norm)
    inputs = arranged(x, Kind.BATCH), widened(weight, x), widened(bias, x), other
    return _Apply.run(*inputs, statistics, norm, processes)


def _infer_quickly(
    x: Tensor, arrays: tuple[Maybe, ...], norm: Norm, may_overwrite_x: bool
) -> Tensor | None:
    """The usual call at inference, checked and made in C++. None if the call is any other."""
    name, parameter = norm.activation
    if not (is_unwatched() and USUAL_CALLS.are_floats(x, 1, arrays) and x.dim() == 4):
        return None
    if records(x, *arrays) or type(parameter) is not float or type(norm.eps) is not float:
        return None
    out = x if may_overwrite_x else new_like(x)
    number = ACTIVATIONS[name].number
    return out if USUAL_CALLS.batch_norm(number, parameter, norm.eps, x, out, arrays) else None


def batch_norm_by_kernel(
    x: Tensor,
    weight: Maybe,
    bias: Maybe,
    other: Maybe,
    tracking: Tracking,
    norm: Norm,
    may_overwrite_x: bool = False,
) -> Tensor | None:
    """None if there is no kernel for these arguments."""
    arrays = weight, bias, tracking.mean, tracking.variance
    if not (tracking.training or norm.join):
        out = _infer_quickly(x, arrays, norm, may_overwrite_x)
        if out is not None:
            return out
    if not (fits(norm, x, other, *arrays) and tracking.is_valid() and x.numel() > 0):
        return None
    if not tracking.training:
        statistics = torch.stack(tracking[:2]).to(parameter_type(x))
        return _apply(x, weight, bias, other, statistics, norm)
    count = x.numel() // x.size(1)
    if count == 1:
        return None
    out, statistics = measure_and_normalize(x, weight, bias, other, norm)
    tracking.update(statistics, count)
    return out


def _measure_across(x: Tensor, group: Any) -> tuple[Tensor, _Processes]:
    """Pools the processes' means and variances, in a form that a large mean does not cancel."""
    own = _norm_ops.batch_statistics(x.detach()).double()
    own = torch.cat([own, torch.full_like(own[:1], x.numel() // x.size(1))])
    gathered = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(gathered, own, group=group)
    means, variances, counts = torch.stack(gathered, dim=1)
    shares = counts / counts.sum(0).clamp(min=1)
    mean = (shares * means).sum(0)
    variance = (shares * (variances + (means - mean).square())).sum(0)
    statistics = torch.stack([mean, variance]).to(parameter_type(x))
    return statistics, _Processes(group, int(counts[:, 0].sum()))


def sync_batch_norm_by_kernel(
    module: nn.SyncBatchNorm, x: Tensor, other: Maybe, activation: Activation
) -> Tensor | None:
    """The module's forward in training. None if there is no kernel for these arguments.

    The size of x must not count in that, since every process has to choose alike.
    """
    norm = Norm(activation, Kind.BATCH, module.eps, join=Join(other is not None))
    weight, bias = module.weight, module.bias
    if not fits(norm, x, other, weight, bias, module.running_mean, module.running_var):
        return None
    for check in _private.SYNC_BATCH_NORM_CHECKS:
        check(module, x)
    tracking = Tracking(*next_step(module))
    if not (dist.is_available() and dist.is_initialized()):
        return _run(x, weight, bias, other, tracking, norm)
    statistics, processes = _measure_across(x, module.process_group)
    tracking.update(statistics, processes.count)
    return _apply(x, weight, bias, other, statistics, norm, processes)


def _run(
    x: Tensor, weight: Maybe, bias: Maybe, other: Maybe, tracking: Tracking, norm: Norm
) -> Tensor:
    out = batch_norm_by_kernel(x, weight, bias, other, tracking, norm)
    if out is not None:
        return out
    mean, variance, training, momentum = tracking
    out = F.batch_norm(x, mean, variance, weight, bias, training, momentum, norm.eps)
    return norm.activation.expression(out if other is None else out + other)


def batch_norm(
    activation: Activation, x: Tensor, weight: Maybe, bias: Maybe, tracking: Tracking, eps: float
) -> Tensor:
    return _run(x, weight, bias, None, tracking, Norm(activation, Kind.BATCH, eps))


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
    tracking = Tracking(running_mean, running_var, training, momentum)
    return batch_norm(named(activation, options), input, weight, bias, tracking, eps)
