"""The elementwise, gated and dropout kernels on tensors. They know nothing of autograd."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from siluet._catalog import ACTIVATIONS
from siluet._core import kernels
from siluet.torch._expressions import Activation, Dropping, Maybe, Unit
from siluet.torch._registration import operator
from siluet.torch._runtime import DTYPES, holds_data, laid_out_as, launch, new_like


def function_on(x: Tensor, activation: Activation) -> tuple[int, float, int]:
    """An activation as the kernels take it, for x's type."""
    return ACTIVATIONS[activation.name].number, activation.parameter, DTYPES[x.dtype]


def activate_in_place(x: Tensor, activation: Activation) -> None:
    """No operator: it is for a contiguous x that no dispatch mode watches."""
    torch.autograd.graph.increment_version(x)
    launch(x, kernels.forward, function_on(x, activation), x, x, x.numel())


@operator(any_layout=True)
def activate(x: Tensor, activation: Activation) -> Tensor:
    out = new_like(x)
    if holds_data(x):
        x = laid_out_as(out, x, spare=out)
        launch(x, kernels.forward, function_on(x, activation), x, out, x.numel())
    return out


@operator(any_layout=True)
def activate_backward(grad: Tensor, x: Tensor, activation: Activation) -> Tensor:
    out = new_like(x)
    if holds_data(x):
        grad = laid_out_as(out, grad, spare=out)
        x = laid_out_as(out, x, spare=None if grad is out else out)
        launch(x, kernels.backward, function_on(x, activation), grad, x, out, x.numel())
    return out


def _launch_gated(kernel: Any, unit: Unit, *tensors: Tensor) -> None:
    out = tensors[-1]
    if all(map(Tensor.is_contiguous, tensors)):
        rows, width = 1, out.numel()
        matrices = [(tensor, width, 1) for tensor in tensors]
    else:
        order = sorted(range(out.dim()), key=lambda d: (out.size(d) > 1, -out.stride(d)))
        width = out.size(order[-1])
        rows = out.numel() // width
        # This copies an input only if its rows, in the output's order, are not evenly spaced.
        views = [tensor.permute(order).reshape(rows, width) for tensor in tensors]
        matrices = [(view, *view.stride()) for view in views]
    options = unit.limit, unit.up_offset, rows, width
    launch(out, kernel, function_on(out, unit.activation), options, *matrices)


@operator()
def gated(gate: Tensor, up: Maybe, unit: Unit) -> Tensor:
    gate, up = unit.unpack(gate, up)
    out = new_like(up if unit.has_layout_of_up else gate)
    if holds_data(gate):
        _launch_gated(kernels.glu_forward, unit, gate, up, out)
    return out


@operator()
def gated_backward(grad: Tensor, gate: Tensor, up: Maybe, unit: Unit) -> list[Tensor]:
    """The gradients of gate and up. A packed unit, whose input is contiguous, has one for both."""
    gradients = [new_like(gate)] if up is None else [new_like(gate), new_like(gate)]
    if holds_data(gate):
        if unit.stops_gradient_at_limit:  # The kernel stops it only beyond the limit.
            computed = np.float64 if gate.dtype is torch.float64 else np.float32
            unit = unit._replace(limit=float(np.nextafter(computed(unit.limit), computed(0))))
        outputs = unit.unpack(gradients[0], None) if up is None else gradients
        _launch_gated(kernels.glu_backward, unit, grad, *unit.unpack(gate, up), *outputs)
    return gradients


def _launch_dropout(kernel: Any, seed: Tensor, dropping: Dropping, *inputs: Tensor) -> Tensor:
    """The mask follows the order in memory of the first input."""
    out = new_like(inputs[0])
    if holds_data(out):
        mask = dropping.p, dropping.is_alpha, 0, 0, seed
        arranged = [laid_out_as(out, x) for x in inputs]
        launch(
            out, kernel, function_on(out, dropping.activation), mask, *arranged, out, out.numel()
        )
    return out


@operator()
def drop(x: Tensor, seed: Tensor, dropping: Dropping) -> Tensor:
    return _launch_dropout(kernels.dropout_forward, seed, dropping, x)


@operator()
def drop_backward(grad: Tensor, x: Maybe, seed: Tensor, dropping: Dropping) -> Tensor:
    """`grad` has the layout of the forward result. Without an activation, x may be None."""
    return _launch_dropout(kernels.dropout_backward, seed, dropping, grad, grad if x is None else x)
