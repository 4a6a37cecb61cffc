"""The convolution block under autograd.

A block's BatchNorm and activation are not applied to its result, if the next block can apply them
as it loads. The statistics then pass between the two as tensors with gradients of their own, so
each call is an ordinary function of its inputs, and the activated images are never stored.
"""

import threading
from typing import Any, NamedTuple

import torch
from torch import Tensor

from siluet.torch import _conv_ops, _private, _recompute
from siluet.torch._conv_ops import NO_STAGE, Call, Gives, Stage, with_pixel_stride
from siluet.torch._expressions import Maybe
from siluet.torch._layout import relaid
from siluet.torch._runtime import Function, differentiate, needs_expression, records

_RESIDUAL = 7  # Its place among a call's tensors.


def _restored(ctx: Any, saved: Any) -> Call:
    """Hooks on saved tensors may have changed their layouts."""
    arrays = [None if x is None else x.contiguous() for x in saved[:_RESIDUAL]]
    images = [None if x is None else with_pixel_stride(x) for x in saved[_RESIDUAL:]]
    return ctx.call.holding(arrays + images)


def _compute_again(ctx: Any, _out: None, _mean: None, *saved: Maybe) -> Tensor:
    return _conv_ops.forward(_restored(ctx, saved))[0]


class _Convolve(Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *_tensors: Maybe) -> Any:
        out, *measured = _conv_ops.forward(call)
        before = call.before
        is_stage_alone = call.kernel is None and not measured
        # A residual that nothing follows is not needed again.
        adds_last = before.residual is not None and not before.residual_first
        ctx.passes_grad_to_residual = is_stage_alone and adds_last
        if ctx.passes_grad_to_residual:
            call = call._replace(before=before._replace(residual=None))
        elif is_stage_alone:
            _recompute.offer(ctx, _compute_again)
        if call.gives_input_back and not out.requires_grad:
            ctx.mark_non_differentiable(out)
        out_and_mean = (out, measured[0]) if len(measured) == 2 else (None, None)
        ctx.save_for_backward(*out_and_mean, *call.tensors)
        ctx.call = call.holding([None] * len(call.tensors))
        return out, *measured

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        out, mean, *saved = _recompute.take_saved(ctx)
        wanted = ctx.needs_input_grad[1:]
        if any(needs_expression(grad, saved[-1]) for grad in grads):
            with torch.autocast(saved[-1].device.type, enabled=False):
                found = [*differentiate(lambda *v: ctx.call.holding(v).expression(), saved, grads)]
        else:
            if out is not None:
                out, mean = out.contiguous(memory_format=torch.channels_last), mean.contiguous()
            found = _conv_ops.backward(_restored(ctx, saved), out, mean, grads, wanted)
        if ctx.passes_grad_to_residual:
            found[_RESIDUAL] = grads[0]
        return None, *(grad if wants else None for grad, wants in zip(found, wanted, strict=True))


class _Recording(threading.local):
    calls: list[tuple[Call, Stage, Tensor]] | None = None  # Each with its last result.


recording = _Recording()


def run(call: Call, after: Stage = NO_STAGE) -> Any:
    """The call's results. There may be a stage after it only if nothing takes a gradient."""
    for census in _private.dispatch_modes():
        census.count_block(call, after)
    if records(*call.tensors):
        return _Convolve.run(call, *call.tensors)
    results = _conv_ops.forward(call, after)
    if recording.calls is not None:
        recording.calls.append((call, after, results[-1]))
    return results


class Deferred(NamedTuple):
    """Images that a stage has yet to be applied to. Only the rules that expect one ever see it."""

    x: Tensor  # Channels-last.
    stage: Stage
    layout: torch.memory_format  # What PyTorch's operators would have given the finished images.

    def finish(self) -> Tensor:
        x = self.x if self.stage is NO_STAGE else run(Call([self.x], self.stage))[0]
        return x if self.layout is torch.channels_last else relaid(x, self.layout)

    def pooled(self) -> tuple["Deferred", Tensor]:
        """Each image's means. The Deferred that comes with them must be used in this one's place.

        Its gradient then passes through the pooling's backward, which adds its own share in place.
        """
        x, means = run(Call([self.x], self.stage, gives=Gives.POOLED))
        return Deferred(x, self.stage, self.layout), means
