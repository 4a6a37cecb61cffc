"""One activation, by kernel or by its PyTorch expression."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet._catalog import ACTIVATIONS, choose
from siluet._core import checked_parameter, kernels
from siluet.torch._runtime import (
    DTYPES,
    USUAL_CALLS,
    Function,
    differentiate,
    has_kernel,
    is_eager,
    laid_out_as,
    launch,
    needs_expression,
    new_like,
)

# These serve export, compilation, higher derivatives, and whatever has no kernel.
_EXPRESSIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "silu": lambda x, _: F.silu(x),
    "swish": lambda x, beta: x * torch.sigmoid(beta * x),
    "gelu": lambda x, _: F.gelu(x),
    "gelu_tanh": lambda x, _: F.gelu(x, approximate="tanh"),
    "gelu_sigmoid": lambda x, _: x * torch.sigmoid(1.702 * x),
    "gelu_fast": lambda x, _: F.gelu(x),
    "selu": lambda x, _: F.selu(x),
    "elu": F.elu,
    "relu": lambda x, _: F.relu(x),
    "leaky_relu": F.leaky_relu,
    "relu6": lambda x, _: F.relu6(x),
    "hardsigmoid": lambda x, _: F.hardsigmoid(x),
    "hardswish": lambda x, _: F.hardswish(x),
    "sigmoid": lambda x, _: torch.sigmoid(x),
    "tanh": lambda x, _: torch.tanh(x),
    "softplus": lambda x, _: F.softplus(x),
    "mish": lambda x, _: F.mish(x),
    "identity": lambda x, _: x,
}


class Activation(NamedTuple):
    name: str
    parameter: float = 0.0

    def expression(self, x: Tensor) -> Tensor:
        return _EXPRESSIONS[self.name](x, self.parameter)

    def on(self, x: Tensor) -> tuple[int, float, int]:
        """As the kernels take it, for x's type."""
        return ACTIVATIONS[self.name].number, self.parameter, DTYPES[x.dtype]

    def has_kernel(self, x: Any) -> bool:
        if not has_kernel(x):
            return False
        if self.name == "softplus":  # CUDA's autocast gives it a float32 result
            return not (x.is_cuda and torch.is_autocast_enabled())
        return self.takes_parameter()

    def takes_parameter(self) -> bool:
        """Whether the kernels do. It may be learned, or out of their range."""
        if not isinstance(self.parameter, (float, int)):
            return False
        try:
            return self.parameter == 0 or bool(
                checked_parameter(ACTIVATIONS[self.name].number, self.parameter)
            )
        except ValueError:
            return False


def named(name: str, options: Mapping[str, Any]) -> Activation:
    activation, parameter = choose(name, options)
    return Activation(activation.name, parameter)


def _forward(x: Tensor, activation: Activation) -> Tensor:
    out = new_like(x)
    launch(x, kernels.forward, activation.on(x), laid_out_as(out, x, out), out, x.numel())
    return out


class _Activate(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: Activation) -> Tensor:
        ctx.save_for_backward(x)
        ctx.activation = activation
        return _forward(x, activation)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x,) = ctx.saved_tensors
        if needs_expression(grad):
            return *differentiate(ctx.activation.expression, [x], grad), None
        out = new_like(x)
        grad = laid_out_as(out, grad, out)
        inputs = grad, laid_out_as(out, x, None if grad is out else out)
        launch(x, kernels.backward, ctx.activation.on(x), *inputs, out, x.numel())
        return out, None


def activate(x: Tensor, activation: Activation, inplace: bool = False) -> Tensor:
    if is_eager() and type(x) is Tensor and not (inplace or x.requires_grad):
        y = USUAL_CALLS.activate(ACTIVATIONS[activation.name].number, activation.parameter, x)
        if y is not None:
            return y
    source = x.clone() if inplace and x.requires_grad else x  # backward reads the input
    if not activation.has_kernel(x):
        y = activation.expression(source)
    elif x.requires_grad and torch.is_grad_enabled():
        y = _Activate.run(source, activation)
    elif inplace and not x.requires_grad and x.is_contiguous():
        torch.autograd.graph.increment_version(x)
        launch(x, kernels.forward, activation.on(x), x, x, x.numel())
        return x
    else:
        y = _forward(x, activation)
    return x.copy_(y) if inplace else y
