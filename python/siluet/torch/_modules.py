"""Modules with PyTorch's signatures and state_dict keys."""

from typing import Any

import torch
from torch import Tensor, nn

from siluet.torch import _functions, _norm, _random
from siluet.torch._activation import named
from siluet.torch._patterns import run_conv_block, run_gated_mlp
from siluet.torch._recognize import run_batch_norm
from siluet.torch._runtime import is_eager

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

    _siluet_same_as_base = True

    def __init_subclass__(cls, function: Any = None, settings: str = "") -> None:
        if function is not None:
            cls._function, cls._settings = staticmethod(function), tuple(settings.split())

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, *[getattr(self, setting) for setting in self._settings])


# fmt: off
class SiLU(_OnKernel, nn.SiLU, function=_functions.silu, settings="inplace"): ...
class GELU(_OnKernel, nn.GELU, function=_functions.gelu, settings="approximate"): ...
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


class Swish(nn.Module):
    def __init__(self, beta: float = 1.0, inplace: bool = False) -> None:
        super().__init__()
        self.beta, self.inplace = beta, inplace

    def forward(self, input: Tensor) -> Tensor:
        return _functions.swish(input, self.beta, self.inplace)


class _NormAct(nn.Module):
    """Takes the normalization's own arguments, and an activation's name and options."""

    def __init__(
        self,
        *args: Any,
        activation: str = "silu",
        options: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.activation = named(activation, options or {})

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, activation={self.activation.name}"


class BatchNormAct(_NormAct, nn.modules.batchnorm._NormBase):
    """nn.BatchNorm1d, 2d or 3d, and then an activation.

    It is no _BatchNorm, since convert_sync_batchnorm would replace it and lose the activation.
    """

    def forward(self, input: Tensor) -> Tensor:
        return run_batch_norm(self, input, self.activation)


class GroupNormAct(_NormAct, nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        return _norm.group_norm(
            self.activation, input, self.num_groups, self.weight, self.bias, self.eps
        )


class LayerNormAct(_NormAct, nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return _norm.layer_norm(
            self.activation, input, self.normalized_shape, self.weight, self.bias, self.eps
        )


class ConvBlock(nn.Module):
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
        return run_conv_block(self, input) if is_eager() else self.act(self.bn(self.conv(input)))

    def fuse(self) -> "ConvBlock":
        """Folds the running statistics into the convolution, for inference."""
        if not isinstance(self.bn, nn.Identity):
            self.conv = nn.utils.fuse_conv_bn_eval(self.conv.eval(), self.bn.eval())
            self.bn = nn.Identity()
        return self


class SwiGLUFeedForward(nn.Module):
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
        if is_eager():
            return run_gated_mlp(self, input)
        return self.down_proj(self.act_fn(self.gate_proj(input)) * self.up_proj(input))
