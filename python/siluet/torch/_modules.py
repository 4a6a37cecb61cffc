"""Modules with PyTorch's signatures and state_dict keys."""

from typing import Any

import torch
from torch import Tensor, nn

from siluet.torch import _functions, _random
from siluet.torch._eager import disguised_as
from siluet.torch._expressions import activation_expression
from siluet.torch._norm_modules import BatchNormAct, GroupNormAct, LayerNormAct, RMSNormAct
from siluet.torch._patch import AlwaysPatched

__all__ = [
    "ELU",
    "GELU",
    "SELU",
    "AlphaDropout",
    "BatchNormAct",
    "ConvBlock",
    "Dropout",
    "GroupNormAct",
    "Hardsigmoid",
    "Hardswish",
    "LayerNormAct",
    "LeakyReLU",
    "Mish",
    "RMSNormAct",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softplus",
    "SwiGLUFeedForward",
    "Swish",
    "Tanh",
]


class _OnKernel(nn.Module):
    """Passes the module's settings to the function of the same name, as PyTorch's modules do."""

    def __init_subclass__(cls, function: Any = None, settings: str = "") -> None:
        if function is None:
            return
        names = tuple(settings.split())

        def forward(self: nn.Module, input: Tensor) -> Tensor:
            return function(input, *[getattr(self, name) for name in names])

        cls.forward = disguised_as(cls.forward, forward)


# fmt: off
class SiLU(_OnKernel, nn.SiLU, function=_functions.silu, settings="inplace"): ...
class SELU(_OnKernel, nn.SELU, function=_functions.selu, settings="inplace"): ...
class ELU(_OnKernel, nn.ELU, function=_functions.elu, settings="alpha inplace"): ...
class ReLU(_OnKernel, nn.ReLU, function=_functions.relu, settings="inplace"): ...
class LeakyReLU(_OnKernel, nn.LeakyReLU, function=_functions.leaky_relu,
                settings="negative_slope inplace"): ...
class ReLU6(_OnKernel, nn.ReLU6, function=_functions.relu6, settings="inplace"): ...
class Hardsigmoid(_OnKernel, nn.Hardsigmoid, function=_functions.hardsigmoid,
                  settings="inplace"): ...
class Hardswish(_OnKernel, nn.Hardswish, function=_functions.hardswish, settings="inplace"): ...
class Sigmoid(_OnKernel, nn.Sigmoid, function=_functions.sigmoid): ...
class Tanh(_OnKernel, nn.Tanh, function=_functions.tanh): ...
class Softplus(_OnKernel, nn.Softplus, function=_functions.softplus, settings="beta threshold"): ...
class Mish(_OnKernel, nn.Mish, function=_functions.mish, settings="inplace"): ...
class Dropout(_OnKernel, nn.Dropout, function=_random.dropout, settings="p training inplace"): ...
class AlphaDropout(_OnKernel, nn.AlphaDropout, function=_random.alpha_dropout,
                   settings="p training"): ...
# fmt: on


class GELU(nn.GELU):
    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            name = "gelu" if self.approximate == "none" else "gelu_" + self.approximate
            return activation_expression(input, name, 0.0)
        return _functions.gelu(input, self.approximate)


class Swish(nn.Module):
    def __init__(self, beta: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.beta, self.inplace = beta, inplace

    def forward(self, input: Tensor) -> Tensor:
        if torch.jit.is_scripting():
            return activation_expression(input, "swish", float(self.beta))
        return _functions.swish(input, self.beta, self.inplace)


class ConvBlock(AlwaysPatched):
    """YOLO's block: a convolution with "same" padding, BatchNorm, and SiLU or another `act`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        padding: int | None = None,
        dilation: int = 1,
        groups: int = 1,
        *,
        act: nn.Module | None = None,
        eps: float = 1e-5,
        momentum: float = 0.1,
    ) -> None:
        super().__init__()
        padding = dilation * (kernel_size - 1) // 2 if padding is None else padding
        self.conv = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False
        )
        self.bn: nn.Module = nn.BatchNorm2d(out_channels, eps, momentum)
        self.act = SiLU() if act is None else act

    def forward(self, input: Tensor) -> Tensor:
        return self.act(self.bn(self.conv(input)))

    def fuse(self) -> "ConvBlock":
        """Folds the running statistics into the convolution, for inference."""
        if not isinstance(self.bn, nn.Identity):
            self.conv = nn.utils.fuse_conv_bn_eval(self.conv.eval(), self.bn.eval())
            self.bn = nn.Identity()
        return self


class SwiGLUFeedForward(AlwaysPatched):
    """LLaMA's block, (SiLU(xW) * xV) W2, under Hugging Face's names."""

    def __init__(
        self,
        hidden_size: int,
        intermediate_size: int,
        bias: bool = False,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.up_proj = nn.Linear(hidden_size, intermediate_size, bias, device, dtype)
        self.down_proj = nn.Linear(intermediate_size, hidden_size, bias, device, dtype)
        self.act_fn = SiLU()

    def forward(self, input: Tensor) -> Tensor:
        return self.down_proj(self.act_fn(self.gate_proj(input)) * self.up_proj(input))
