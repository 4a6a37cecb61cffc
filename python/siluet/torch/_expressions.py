"""Each block's settings, and what it computes in PyTorch's own operators.

The expressions serve export, compilation, higher derivatives, and whatever has no kernel.
"""

from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple, TypeAlias

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet._catalog import ACTIVATIONS, choose
from siluet._core import checked_parameter

Maybe: TypeAlias = Tensor | None


def activation_expression(x: Tensor, name: str, parameter: float) -> Tensor:
    # A chain of tests, since TorchScript cannot compile a table of functions.
    if name == "silu":
        return F.silu(x)
    if name == "swish":
        return x * torch.sigmoid(parameter * x)
    if name == "gelu" or name == "gelu_fast":
        return F.gelu(x)
    if name == "gelu_tanh":
        return F.gelu(x, approximate="tanh")
    if name == "gelu_sigmoid":
        return x * torch.sigmoid(1.702 * x)
    if name == "selu":
        return F.selu(x)
    if name == "elu":
        return F.elu(x, parameter)
    if name == "relu":
        return F.relu(x)
    if name == "leaky_relu":
        return F.leaky_relu(x, parameter)
    if name == "relu6":
        return F.relu6(x)
    if name == "hardsigmoid":
        return F.hardsigmoid(x)
    if name == "hardswish":
        return F.hardswish(x)
    if name == "sigmoid":
        return torch.sigmoid(x)
    if name == "tanh":
        return torch.tanh(x)
    if name == "softplus":
        return F.softplus(x)
    if name == "mish":
        return F.mish(x)
    if name == "identity":
        return x
    raise NotImplementedError(name + " has no PyTorch expression")


class Activation(NamedTuple):
    name: str
    parameter: float = 0.0

    def expression(self, x: Tensor) -> Tensor:
        return activation_expression(x, self.name, self.parameter)

    def has_kernel(self, x: Tensor) -> bool:
        """Whether the kernels take the parameter, which may be learned or out of their range."""
        if not isinstance(self.parameter, (float, int)):
            return False
        if self.name == "softplus":  # CUDA's autocast gives it a float32 result.
            return not (x.is_cuda and torch.is_autocast_enabled())
        try:
            return self.parameter == 0 or bool(
                checked_parameter(ACTIVATIONS[self.name].number, self.parameter)
            )
        except ValueError:
            return False


IDENTITY = Activation("identity")


def named(name: str, options: Mapping[str, Any]) -> Activation:
    activation, parameter = choose(name, options)
    return Activation(activation.name, parameter)


class Packing(IntEnum):
    """Where a gated unit finds its gate and its up: in two tensors, or along one's last axis."""

    SEPARATE = 0
    GATE_FIRST = 1
    UP_FIRST = 2
    GATE_EVEN = 3
    GATE_ODD = 4


class Unit(NamedTuple):
    """A gated unit. Where it is packed, `gate` holds both inputs and `up` is None."""

    activation: Activation
    limit: float = 0.0  # 0 is no limit.
    up_offset: float = 0.0
    packing: Packing = Packing.SEPARATE
    stops_gradient_at_limit: bool = False
    has_layout_of_up: bool = False

    def unpack(self, gate: Tensor, up: Maybe) -> tuple[Tensor, Tensor]:
        if up is not None:
            return gate, up
        if self.packing in (Packing.GATE_FIRST, Packing.UP_FIRST):
            first, second = gate.chunk(2, -1)
        else:
            first, second = gate[..., ::2], gate[..., 1::2]
        gate_leads = self.packing in (Packing.GATE_FIRST, Packing.GATE_EVEN)
        return (first, second) if gate_leads else (second, first)

    def expression(self, gate: Tensor, up: Maybe) -> Tensor:
        gate, up = self.unpack(gate, up)
        if self.limit:  # Not by clamp, whose gradient at the limit differs between releases.
            exceeds = torch.ge if self.stops_gradient_at_limit else torch.gt
            gate = torch.where(exceeds(gate, self.limit), self.limit, gate)
            up = torch.where(exceeds(up.abs(), self.limit), up.detach().sign() * self.limit, up)
        return self.activation.expression(gate) * (up + self.up_offset if self.up_offset else up)


class Dropping(NamedTuple):
    activation: Activation
    p: float
    is_alpha: bool

    def expression(self, x: Tensor, training: bool) -> Tensor:
        drop = F.alpha_dropout if self.is_alpha else F.dropout
        return drop(self.activation.expression(x), self.p, training)


class Kind(IntEnum):
    BATCH = 0
    GROUP = 1
    LAYER = 2
    RMS = 3


class Join(IntEnum):
    """How a second input meets a normalization. The numbers are those of siluet_join."""

    NONE = 0
    NORM_THEN_ADD = 1  # f(norm(x) + other)
    ADD_THEN_NORM = 2  # f(norm(x + other))
    GATE_THEN_NORM = 3  # norm(x * f(other))
    NORM_THEN_GATE = 4  # norm(x) * f(other)


class Norm(NamedTuple):
    """A normalization with an activation. LayerNorm and RMSNorm work along the last axis."""

    activation: Activation
    kind: Kind
    eps: float
    groups: int = 1
    join: Join = Join.NONE

    def expression(
        self, x: Tensor, weight: Maybe, bias: Maybe, other: Maybe, fixed_statistics: Maybe = None
    ) -> Tensor:
        f = self.activation.expression

        def normalize(x: Tensor) -> Tensor:
            return self._normalize(x, weight, bias, fixed_statistics)

        if self.join is Join.NORM_THEN_ADD:
            return f(normalize(x) + other)
        if self.join is Join.ADD_THEN_NORM:
            return f(normalize(x + other))
        if self.join is Join.GATE_THEN_NORM:
            return normalize(x * f(other))
        if self.join is Join.NORM_THEN_GATE:
            return normalize(x) * f(other)
        return f(normalize(x))

    def _normalize(self, x: Tensor, weight: Maybe, bias: Maybe, fixed_statistics: Maybe) -> Tensor:
        if self.kind is Kind.BATCH:
            mean, variance = (None, None) if fixed_statistics is None else fixed_statistics
            return F.batch_norm(x, mean, variance, weight, bias, mean is None, 0.0, self.eps)
        if self.kind is Kind.GROUP:
            return F.group_norm(x, self.groups, weight, bias, self.eps)
        if self.kind is Kind.LAYER:
            return F.layer_norm(x, x.shape[-1:], weight, bias, self.eps)
        normalized = F.rms_norm(x, x.shape[-1:], None, self.eps)
        return normalized if weight is None else (normalized * weight).to(x.dtype)
