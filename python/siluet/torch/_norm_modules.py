"""PyTorch's normalization modules, each with an activation behind it."""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from siluet.torch import _norm
from siluet.torch._batch_norm import Tracking, batch_norm, next_step, sync_batch_norm_by_kernel
from siluet.torch._expressions import Activation, activation_expression, named
from siluet.torch._private import BatchNormBase
from siluet.torch._runtime import is_eager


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

    def _activate_in_script(self, x: Tensor) -> Tensor:
        return activation_expression(x, self.activation[0], float(self.activation[1]))


class _Keepsake(nn.Module):
    """Carries a BatchNormAct's activation through `convert_sync_batchnorm`.

    That function builds a plain SyncBatchNorm, and gives it nothing of the old module but its
    parameters and its children. When this child arrives, its new parent gets the activation back.
    """

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = activation
        _watch_for_conversions()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        _watch_for_conversions()


def _restore_activation(parent: nn.Module, _name: str, child: nn.Module | None) -> None:
    if type(child) is _Keepsake and type(parent) is nn.SyncBatchNorm:
        parent.__class__, parent.activation = SyncBatchNormAct, child.activation


@cache
def _watch_for_conversions() -> None:
    nn.modules.module.register_module_module_registration_hook(_restore_activation)


class BatchNormAct(_NormAct, BatchNormBase):
    """nn.BatchNorm1d, 2d or 3d, and then an activation."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.keepsake = _Keepsake(self.activation)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.keepsake = _Keepsake(self.activation)  # The pickles of release 0.1.0 have none.

    next_step = next_step  # TorchScript can pass a module only to its own methods.

    def forward(self, input: Tensor) -> Tensor:
        mean, variance, training, momentum = self.next_step()
        weight, bias, eps = self.weight, self.bias, self.eps
        if torch.jit.is_scripting():
            normalized = F.batch_norm(input, mean, variance, weight, bias, training, momentum, eps)
            return self._activate_in_script(normalized)
        tracking = Tracking(mean, variance, training, momentum)
        return batch_norm(self.activation, input, weight, bias, tracking, eps)


class SyncBatchNormAct(_NormAct, nn.SyncBatchNorm):
    """What `convert_sync_batchnorm` makes of a BatchNormAct."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            tracking = Tracking(*next_step(self))
            return batch_norm(self.activation, input, self.weight, self.bias, tracking, self.eps)
        out = sync_batch_norm_by_kernel(self, input, None, self.activation) if is_eager() else None
        return self.activation.expression(super().forward(input)) if out is None else out


class GroupNormAct(_NormAct, nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        groups, weight, bias, eps = self.num_groups, self.weight, self.bias, self.eps
        if torch.jit.is_scripting():
            return self._activate_in_script(F.group_norm(input, groups, weight, bias, eps))
        return _norm.group_norm(self.activation, input, groups, weight, bias, eps)


class LayerNormAct(_NormAct, nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        shape, weight, bias, eps = self.normalized_shape, self.weight, self.bias, self.eps
        if torch.jit.is_scripting():
            return self._activate_in_script(F.layer_norm(input, shape, weight, bias, eps))
        return _norm.layer_norm(self.activation, input, shape, weight, bias, eps)


class RMSNormAct(_NormAct, nn.RMSNorm):
    def forward(self, input: Tensor) -> Tensor:
        shape, weight, eps = self.normalized_shape, self.weight, self.eps
        if torch.jit.is_scripting():
            return self._activate_in_script(F.rms_norm(input, shape, weight, eps))
        return _norm.rms_norm(self.activation, input, shape, weight, eps)
