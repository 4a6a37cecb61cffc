"""What runs in the place of the convolution block's patterns. See `_replacements`."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet._core import kernels
from siluet.torch import _private, _replacements
from siluet.torch._batch_norm import Tracking
from siluet.torch._conv import Deferred, run
from siluet.torch._conv_ops import NO_STAGE, Call, ConvKind, Gives, Stage, Window, pixel_stride
from siluet.torch._expressions import IDENTITY, Activation, Maybe
from siluet.torch._layout import relaid
from siluet.torch._replacements import Context
from siluet.torch._runtime import USUAL_CALLS, is_eager, is_plain, records

_CHANNELS_LAST, _CHANNELS_FIRST = torch.channels_last, torch.contiguous_format
_STORED_TYPES = (torch.float32, torch.bfloat16)
_POINTWISE = Window(ConvKind.POINTWISE)

# Past this many weights the product takes nearly all the time, and oneDNN's is as fast.
_MOST_POINTWISE_WEIGHTS = 1 << 19


def _may_run() -> bool:
    """Of all dispatch modes, only the report's knows these kernels."""
    return is_eager() and all(hasattr(mode, "count_block") for mode in _private.dispatch_modes())


def _layout_of(x: Any) -> torch.memory_format | None:
    """None unless x is images that the kernels take, and that clearly have one of the layouts."""
    if not (is_plain(x) and x.is_cpu and x.dtype in _STORED_TYPES and x.dim() == 4):
        return None
    batch, channels, height, width = x.shape
    if batch == 0 or channels < 2 or height * width < 2:
        return None
    return _CHANNELS_LAST if pixel_stride(x) else _CHANNELS_FIRST if x.is_contiguous() else None


def _as_deferred(x: Tensor | Deferred) -> Deferred | None:
    """Its x may yet have to be made channels-last."""
    if isinstance(x, Deferred):
        return x
    layout = _layout_of(x)
    return Deferred(x, NO_STAGE, layout) if layout is not None and _may_run() else None


def _channels_last(x: Tensor) -> Tensor:
    return x if pixel_stride(x) else relaid(x, _CHANNELS_LAST)


def _as_floats(model: Tensor, axis: int, dtype: torch.dtype, *arrays: Any) -> Any:
    """The arrays in float32, if they are None or vectors along that axis. Otherwise None."""
    given = tuple([array for array in arrays if array is not None])
    if USUAL_CALLS.are_floats(model, axis, given):
        return arrays
    shape = (model.size(axis),)
    if not all(is_plain(a) and a.is_cpu and a.shape == shape for a in given):
        return None
    if {array.dtype for array in given} not in ({dtype}, {torch.float32}, set()):
        return None
    return [None if array is None else array.float().contiguous() for array in arrays]


def _is_kernel_for(x: Tensor, kernel: Any, bias: Any) -> bool:
    """Whether PyTorch would convolve these types, and give x's."""
    if not (is_plain(kernel) and kernel.is_cpu and kernel.dim() == 4):
        return False
    if torch.is_autocast_enabled("cpu"):
        return x.dtype is torch.get_autocast_dtype("cpu") and kernel.dtype in _STORED_TYPES
    return kernel.dtype is x.dtype and (bias is None or getattr(bias, "dtype", None) is x.dtype)


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def _window_of(
    x: Tensor, channels: int, kernel: Tensor, stride: Any, padding: Any, groups: Any
) -> Window | None:
    """None if there is no kernel for this convolution, or oneDNN's is faster."""
    outputs, inputs, size, across = kernel.shape
    stride = _pair(stride)
    if size != across or stride not in ((1, 1), (2, 2)):
        return None
    if isinstance(padding, str):
        is_even = padding == "same" and size % 2 == 1 and stride[0] == 1
        padding = size // 2 if is_even else 0 if padding == "valid" else -1
    padding = _pair(padding)
    if groups == 1:
        is_pointwise = size == 1 and inputs == channels and stride[0] == 1 and padding == (0, 0)
        # For bfloat16, oneDNN has instructions that multiply pairs.
        wins = x.dtype is torch.float32 and channels < inputs * outputs <= _MOST_POINTWISE_WEIGHTS
        return _POINTWISE if is_pointwise and wins else None
    if not (groups == channels == outputs and inputs == 1 and len(padding) == 2):
        return None
    if not (2 <= size <= kernels.WIDEST_CONV_KERNEL and min(padding) >= 0):
        return None
    window = Window(ConvKind.DEPTHWISE, size, stride[0], *padding)
    height, width = window.shape_of_result(x, kernel)[2:]
    return window if min(height, width) > 0 and height * width > 1 else None


def _norm_stage(
    model: Tensor, axis: int, x: Tensor, names: dict[str, Any]
) -> tuple[Stage, Tracking | None] | None:
    """A pattern's BatchNorm and activation, for the channels along that axis of `model`.

    With a Tracking, the stage has yet to be given the batch's statistics.
    """
    activation = _replacements.activation_in(names)
    if not activation.has_kernel(x):
        return None
    if "eps" not in names:
        return NO_STAGE if activation == IDENTITY else Stage(activation), None
    eps, mean, variance = names["eps"], names["running_mean"], names["running_var"]
    tracking = Tracking(mean, variance, names["training"], names["momentum"])
    arrays = _as_floats(model, axis, x.dtype, mean, variance, names["weight"], names["bias"])
    if arrays is None or not (type(eps) is float and 0 < eps < 1e30 and tracking.is_valid()):
        return None
    if tracking.training:
        return Stage(activation, eps, False, None, None, *arrays[2:]), tracking
    if torch.is_grad_enabled():  # A later call in training would change them unnoticed.
        arrays = arrays[0].clone(), arrays[1].clone(), *arrays[2:]
    return Stage(activation, eps, False, *arrays), None


def _measured(call: Call, stage: Stage, tracking: Tracking) -> tuple[Tensor, Stage]:
    out, mean, variance = run(call)
    tracking.update(torch.stack([mean.detach(), variance.detach()]), out.numel() // out.size(1))
    return out, stage._replace(mean=mean, variance=variance)


def _with_residual(
    stage: Stage,
    like: Deferred,
    shape: tuple[int, ...],
    context: Context,
    other: Any,
    scale: Any = None,
    residual_first: bool = False,
) -> Stage | None:
    """The stage with `* scale + other` behind it, for a result of that shape."""
    dtype = like.x.dtype
    if _layout_of(other) is not like.layout or other.shape != shape or other.dtype is not dtype:
        return None
    if residual_first and torch.is_grad_enabled() and "other" not in context.confined:
        return None  # Backward would need it, and PyTorch's leaves the model free to change it.
    if scale is not None:
        if not (is_plain(scale) and scale.is_cpu and scale.dtype is dtype):
            return None
        if scale.shape not in ((shape[0], 1, 1, 1), (*shape[:2], 1, 1)):
            return None
        scale = scale.float().expand(*shape[:2], 1, 1).contiguous()
    return stage._replace(residual_first=residual_first, gate=scale, residual=_channels_last(other))


def _concatenated(parts: Sequence[Any], context: Context) -> Sequence[Tensor] | None:
    """Those of a `cat`, if the kernel can read them where they are."""
    if len(parts) > kernels.MOST_CONV_PARTS or any(
        _layout_of(x) is not _CHANNELS_LAST for x in parts
    ):
        return None
    if len({(x.dtype, x.size(0), x.shape[2:]) for x in parts}) > 1:
        return None
    # Backward keeps them, where PyTorch's keeps a copy.
    is_safe = "parts" in context.confined or not torch.is_grad_enabled()
    return parts if is_safe else [torch.cat(list(parts), 1)]


def _result(deferred: Deferred, context: Context) -> Tensor | Deferred:
    is_finished = deferred.stage is NO_STAGE and deferred.layout is _CHANNELS_LAST
    defers = context.may_defer and deferred.stage.residual is None and not is_finished
    return deferred if defers else deferred.finish()


def convolution(
    x: Tensor | Deferred,
    kernel: Tensor,
    kernel_bias: Maybe,
    stride: Any,
    padding: Any,
    groups: Any,
    context: Context,
    parts: Sequence[Tensor] | None = None,
    other: Maybe = None,
    scale: Maybe = None,
    residual_first: bool = False,
    **names: Any,
) -> Tensor | Deferred | None:
    source = _as_deferred(x)
    if source is None or not _is_kernel_for(source.x, kernel, kernel_bias):
        return None
    first, before, layout = source
    channels = first.size(1)
    if parts is not None:
        if (parts := _concatenated(parts, context)) is None:
            return None
        channels = sum(part.size(1) for part in parts)
    window = _window_of(first, channels, kernel, stride, padding, groups)
    if window is None:
        return None
    if layout is _CHANNELS_FIRST:
        # Changing the layout and back pays only around a depthwise convolution, or several blocks.
        if window is _POINTWISE and not (context.may_defer or source is x):
            return None
        layout = _private.suggest_memory_format(kernel)
    biases = _as_floats(kernel, 0, first.dtype, kernel_bias)
    norm = _norm_stage(kernel, 0, first, names)
    if biases is None or norm is None:
        return None
    after, tracking = norm
    if other is not None:
        shape, like = window.shape_of_result(first, kernel), Deferred(first, after, layout)
        joined = _with_residual(after, like, shape, context, other, scale, residual_first)
        if joined is None:
            return None
        after = joined

    inputs = parts or [first if source.layout is _CHANNELS_LAST else _channels_last(first)]
    call = Call(inputs, before, window, kernel.float().contiguous(), biases[0])
    if tracking:
        out, after = _measured(call._replace(gives=Gives.IMAGES_AND_STATISTICS), after, tracking)
    elif records(*call.tensors, *after.tensors):
        out = run(call)[0]
    else:
        out, after = run(call, after)[0], NO_STAGE
    return _result(Deferred(out, after, layout), context)


def deferred_batch_norm(x: Tensor, context: Context, **names: Any) -> Deferred | None:
    """For images that some other operator made, and that a convolution block will load."""
    source = _as_deferred(x)
    if source is None or source.layout is not _CHANNELS_LAST:
        return None
    norm = _norm_stage(x, 1, x, names)
    if norm is None or not x.is_contiguous(memory_format=_CHANNELS_LAST):
        return None
    stage, tracking = norm
    if tracking:
        x, stage = _measured(Call([x], gives=Gives.STATISTICS), stage, tracking)
    return Deferred(x, stage, _CHANNELS_LAST)


def _is_dense_layer(x: Tensor, kernel: Any, bias: Any, inputs: int) -> bool:
    return (
        _is_kernel_for(x, kernel, bias)
        and kernel.shape[1:] == (inputs, 1, 1)
        and (bias is None or (is_plain(bias) and bias.shape == kernel.shape[:1]))
    )


def _dense_layer(v: Tensor, kernel: Tensor, bias: Maybe, activation: Activation) -> Tensor:
    """A convolution of single pixels. Under autograd, PyTorch's product costs less to call."""
    if v.dtype is not torch.float32 or records(v, kernel, bias):
        return activation.expression(F.linear(v.flatten(1), kernel.flatten(1), bias))[..., None, None]
    bias = None if bias is None else bias.contiguous()
    return run(Call([v], NO_STAGE, _POINTWISE, kernel.contiguous(), bias), Stage(activation))[0]


def squeeze_and_excitation(
    x: Tensor | Deferred,
    squeeze_kernel: Tensor,
    squeeze_bias: Maybe,
    excite_kernel: Tensor,
    excite_bias: Maybe,
    context: Context,
    **names: Any,
) -> Tensor | Deferred | None:
    source = _as_deferred(x)
    if source is None or source.stage.gate is not None or not pixel_stride(source.x):
        return None
    images, channels = source.x, source.x.size(1)
    if not (
        _is_dense_layer(images, squeeze_kernel, squeeze_bias, channels)
        and _is_dense_layer(images, excite_kernel, excite_bias, squeeze_kernel.size(0))
        and excite_kernel.size(0) == channels
    ):
        return None
    activations = [_replacements.activation_in(names, name) for name in ("squeeze_", "excite_")]
    if not all(activation.has_kernel(images) for activation in activations):
        return None
    source, means = source.pooled()
    hidden = _dense_layer(means.to(images.dtype), squeeze_kernel, squeeze_bias, activations[0])
    gate = _dense_layer(hidden, excite_kernel, excite_bias, activations[1]).float()
    return _result(Deferred(source.x, source.stage._replace(gate=gate), source.layout), context)
