"""Keeps a fused block's result out of what is saved for backward, and computes it again there.

The block's own backward keeps its inputs in any case. So a product or a convolution that follows it
need keep nothing more than a way to the block.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from siluet.torch import _private
from siluet.torch._runtime import is_eager, is_plain


class _Offer:
    """A block's way to its result, which the operators that use that result share."""

    def __init__(self, recipe: Callable[..., Tensor]) -> None:
        self.recipe = recipe
        self.waiting = 0  # Operators whose backward pass has yet to ask for the result.
        self.result: Tensor | None = None
        self.saved: tuple[Any, ...] = ()

    def take(self, block: Any, kept: Sequence[Any]) -> Tensor:
        result = self.result
        if result is None:
            if kept:
                saved = tuple(None if entry is None else _check_unchanged(entry) for entry in kept)
            else:  # Hooks hold the block's tensors, and some let each be unpacked only once.
                saved = self.saved = self.saved or block.saved_tensors
            with torch.no_grad():
                result = self.recipe(block, *saved)
        self.waiting -= 1
        self.result = result if self.waiting > 0 else None
        return result


def offer(ctx: Any, recipe: Callable[..., Tensor]) -> None:
    """Says that `recipe(ctx, *saved tensors)` gives a Function's first result again."""
    ctx.offer = _Offer(recipe)


def take_saved(ctx: Any) -> tuple[Any, ...]:
    """`ctx.saved_tensors`, for the backward pass of a Function that may have made an offer."""
    made = getattr(ctx, "offer", None)
    if made is None:
        return ctx.saved_tensors
    saved, made.saved, made.result = made.saved, (), None
    return saved or ctx.saved_tensors


class _Spared(NamedTuple):
    """A view of a block's result, which is not kept."""

    block: Any
    kept: Sequence[Any]  # The block's tensors, which its own backward pass may let go of first.
    strides_of_result: tuple[int, ...]
    view: tuple[torch.Size, tuple[int, ...], int]

    def compute(self) -> Tensor:
        result = self.block.offer.take(self.block, self.kept)
        if result.stride() != self.strides_of_result:  # A hook may have changed the layouts.
            result = result.new_empty_strided(result.shape, self.strides_of_result).copy_(result)
        return result.as_strided(*self.view)


def _keep(tensor: Tensor) -> tuple[Tensor, int]:
    return tensor.detach(), _private.version_of(tensor)


def _check_unchanged(kept: tuple[Tensor, int]) -> Tensor:
    """Autograd makes this check itself only where there are no hooks."""
    tensor, version = kept
    if _private.version_of(tensor) != version:
        raise RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: a tensor of shape {list(tensor.shape)}"
        )
    return tensor


def _recomputable_result(x: Any) -> Tensor | None:
    """The result of a fused block that x is, or is a view of the whole of."""
    if not (is_eager() and type(x) is Tensor and x.requires_grad):
        return None
    base = _private.base_of(x)
    result = x if base is None else base
    block: Any = result.grad_fn
    can_recompute = (
        type(getattr(block, "offer", None)) is _Offer
        and result.output_nr == 0
        and result.numel() == x.numel()
        and _private.version_of(result) == 0
    )
    return result if can_recompute else None


def sparing_input(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """`function`, which does not keep its first argument if a fused block can compute it again."""

    def spare_input(x: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        result = _recomputable_result(x)
        hooks = _private.saved_tensor_hooks()
        # A checkpoint keeps nothing in any case, and a selective one allows no other hooks.
        if result is None or _private.is_checkpointing():
            return function(x, *args, **kwargs)
        block, address, strides = result.grad_fn, x.untyped_storage().data_ptr(), result.stride()
        pack_others, unpack_others = hooks or (_keep, _check_unchanged)
        kept = [] if hooks else [None if t is None else _keep(t) for t in block.saved_tensors]

        def pack(tensor: Tensor) -> Any:
            if is_plain(tensor) and tensor.untyped_storage().data_ptr() == address:
                view = tensor.shape, tensor.stride(), tensor.storage_offset()
                block.offer.waiting += 1
                return _Spared(block, kept, strides, view)
            return pack_others(tensor)

        def unpack(packed: Any) -> Tensor:
            return packed.compute() if type(packed) is _Spared else unpack_others(packed)

        with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
            return function(x, *args, **kwargs)

    spare_input.spared = function  # type: ignore[attr-defined]
    return spare_input
