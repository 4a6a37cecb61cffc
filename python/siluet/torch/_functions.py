"""The activations, with the signatures of torch.nn.functional."""

from collections.abc import Callable

import torch.nn.functional as F
from torch import Tensor

from siluet._catalog import FUNCTIONS, GELU_FORMS
from siluet.torch._activation import activate
from siluet.torch._expressions import Activation, named

__all__ = [
    "elu",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "leaky_relu",
    "mish",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softplus",
    "swish",
    "tanh",
]


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(input, Activation("silu"), inplace)


def swish(input: Tensor, beta: float = 1.0, inplace: bool = False) -> Tensor:
    return activate(input, Activation("swish", beta), inplace)


def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    if approximate not in tuple(GELU_FORMS):
        return F.gelu(input, approximate=approximate)  # raises PyTorch's error
    return activate(input, named("gelu", {"approximate": approximate}))


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(input, Activation("selu"), inplace)


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    return activate(input, Activation("elu", alpha), inplace)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(input, Activation("relu"), inplace)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    return activate(input, Activation("leaky_relu", negative_slope), inplace)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(input, Activation("relu6"), inplace)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(input, Activation("hardsigmoid"), inplace)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(input, Activation("hardswish"), inplace)


def sigmoid(input: Tensor) -> Tensor:
    return activate(input, Activation("sigmoid"))


def tanh(input: Tensor) -> Tensor:
    return activate(input, Activation("tanh"))


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """With its defaults, exact for every input; with others, PyTorch's own."""
    if beta != 1 or threshold != 20:
        return F.softplus(input, beta, threshold)
    return activate(input, Activation("softplus"))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    return activate(input, Activation("mish"), inplace)


def function_named(name: str) -> Callable[..., Tensor]:
    """For an activation in the library's list that has no signature of PyTorch's above."""
    if name not in FUNCTIONS:
        raise AttributeError(f"module 'siluet.torch' has no attribute {name!r}")
    return lambda input, **options: activate(input, named(name, options))
