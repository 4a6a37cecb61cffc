"""Convolutions that do not keep their input, where a fused BatchNorm can compute it again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from siluet.torch._runtime import Function, is_plain, records


class _Recipe(NamedTuple):
    version: int  # of the output, which may since have been changed in place
    compute: Callable[..., Tensor]
    ingredients: tuple[Tensor | None, ...]  # which the output's own backward keeps in any case


_recipes = WeakIdKeyDictionary()
is_wanted = False  # until a model is patched with recompute=True


def remember(out: Tensor, compute: Callable[..., Tensor], *ingredients: Tensor | None) -> None:
    _recipes[out] = _Recipe(out._version, compute, ingredients)


class _Convolve(Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, recipe: _Recipe, options: Any
    ) -> Tensor:
        ctx.save_for_backward(weight, *recipe.ingredients)
        ctx.compute, ctx.options = recipe.compute, options
        return F.conv2d(x, weight, bias, *options)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        weight, *ingredients = ctx.saved_tensors
        *geometry, groups = ctx.options
        with torch.autocast(grad.device.type, enabled=False):
            arguments = grad, ctx.compute(*ingredients), weight, weight.shape[:1], *geometry
            gradients = torch.ops.aten.convolution_backward(
                *arguments, False, (0, 0), groups, ctx.needs_input_grad[:3]
            )
        return *gradients, None, None


def run_convolution(module: Any, x: Tensor) -> Any:
    """nn.Conv2d's forward; NotImplemented if its input has to be kept."""
    recipe, weight, bias = _recipes.get(x), module.weight, module.bias
    if not (
        recipe
        and recipe.version == x._version
        and x.dim() == 4
        and module.padding_mode == "zeros"
        and not isinstance(module.padding, str)
        and is_plain(weight)
        and records(weight)
    ):
        return NotImplemented
    if torch.is_autocast_enabled(x.device.type):
        if x.dtype != torch.get_autocast_dtype(x.device.type):
            return NotImplemented
        weight, bias = weight.to(x.dtype), None if bias is None else bias.to(x.dtype)
    options = module.stride, module.padding, module.dilation, module.groups
    return _Convolve.run(x, weight, bias, recipe, options)
