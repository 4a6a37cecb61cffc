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
_STORED_TYPES = (torch.float32, torch.bfloat16, torch.float16)
_POINTWISE = Window(ConvKind.POINTWISE)

# Alone, oneDNN's product is about a tenth faster, except on so few pixels that it spends its time
# on reordering weights. Fusion makes up for that while the product is short beside its images:
# these are the most multiplications for each element that is read or written. By measurement.
_FEW_PIXELS = 512
_MOST_MULTIPLICATIONS = 320
_MOST_MULTIPLICATIONS_BESIDE_RELU = 48  # Where there is little work to share.


def _may_run() -> bool:
    """Of all dispatch modes, only the report's knows these kernels."""
    return is_eager() and all(hasattr(mode, "count_block") for mode in _private.dispatch_modes())


def _layout_of(x: Any) -> torch.memory_format | None:
    """None unless x is images that the kernels take, and that clearly have one of the layouts."""
    if not (is_plain(x) and x.dtype in _STORED_TYPES and x.dim() == 4):
        return None
    batch, channels, height, width = x.shape
    if batch == 0 or channels < 2 or height * width < 2:
        return None
    return _CHANNELS_LAST if pixel_stride(x) else _CHANNELS_FIRST if x.is_contiguous() else None


def _is_beside(x: Tensor, other: Any) -> bool:
    return is_plain(other) and other.get_device() == x.get_device()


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
    if not all(_is_beside(model, a) and a.shape == shape for a in given):
        return None
    if {array.dtype for array in given} not in ({dtype}, {torch.float32}, set()):
        return None
    return [None if array is None else array.float().contiguous() for array in arrays]


def _is_kernel_for(x: Tensor, kernel: Any, bias: Any) -> bool:
    """Whether PyTorch would convolve these types, and give x's."""
    if not (_is_beside(x, kernel) and kernel.dim() == 4):
        return False
    if torch.is_autocast_enabled(device := "cpu" if x.is_cpu else "cuda"):
        return x.dtype is torch.get_autocast_dtype(device) and kernel.dtype in _STORED_TYPES
    return kernel.dtype is x.dtype and (bias is None or getattr(bias, "dtype", None) is x.dtype)


def _pair(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def _window_of(
    x: Tensor, channels: int, kernel: Tensor, stride: Any, padding: Any, groups: Any
) -> Window | None:
    """None if there is no kernel for this convolution."""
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
        return _POINTWISE if is_pointwise and outputs > 1 else None
    if not (groups == channels == outputs and inputs == 1 and len(padding) == 2):
        return None
    if not (2 <= size <= kernels.WIDEST_CONV_KERNEL and min(padding) >= 0):
        return None
    window = Window(ConvKind.DEPTHWISE, size, stride[0], *padding)
    height, width = window.shape_of_result(x, kernel)[2:]
    return window if min(height, width) > 0 and height * width > 1 else None


def _pointwise_wins(parts: Sequence[Tensor], kernel: Tensor, before: Stage, after: Stage) -> bool:
    x, (outputs, inputs) = parts[0], kernel.shape[:2]
    if x.dtype is not torch.float32:
        return False  # For 16 bits, oneDNN has instructions that multiply pairs.
    if x.numel() <= _FEW_PIXELS * x.size(1):
        return True
    is_plain_relu = {before.activation.name, after.activation.name} <= {"relu", "identity"}
    shares_little = is_plain_relu and before.gate is None and len(parts) == 1
    most = _MOST_MULTIPLICATIONS_BESIDE_RELU if shares_little else _MOST_MULTIPLICATIONS
    return inputs * outputs <= most * (inputs + outputs)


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
    if not _is_beside(like.x, other):
        return None
    if residual_first and torch.is_grad_enabled() and "other" not in context.confined:
        return None  # Backward would need it, and PyTorch's leaves the model free to change it.
    if scale is not None:
        if not (_is_beside(other, scale) and scale.dtype is dtype):
            return None
        if scale.shape not in ((shape[0], 1, 1, 1), (*shape[:2], 1, 1)):
            return None
        scale = scale.float().expand(*shape[:2], 1, 1).contiguous()
    return stage._replace(residual_first=residual_first, gate=scale, residual=_channels_last(other))


def _can_read_in_place(parts: Sequence[Any]) -> bool:
    """Whether the kernel can do without their `cat`."""
    return (
        len(parts) <= kernels.MOST_CONV_PARTS
        and all(_layout_of(x) is _CHANNELS_LAST and x.is_cpu for x in parts)
        and len({(x.dtype, x.size(0), x.shape[2:]) for x in parts}) == 1
    )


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
    if not first.is_cpu:
        return None
    channels = first.size(1)
    if parts is not None:
        if not _can_read_in_place(parts):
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
    if window is _POINTWISE and not _pointwise_wins(parts or [first], kernel, before, after):
        return None
    if other is not None:
        shape, like = window.shape_of_result(first, kernel), Deferred(first, after, layout)
        joined = _with_residual(after, like, shape, context, other, scale, residual_first)
        if joined is None:
            return None
        after = joined

    if parts and torch.is_grad_enabled() and "parts" not in context.confined:
        parts = [torch.cat(list(parts), 1)]  # The model may change them before backward.
    inputs = parts or [first if source.layout is _CHANNELS_LAST else _channels_last(first)]
    call = Call(inputs, before, window, kernel.float().contiguous(), biases[0])
    if tracking:
        out, after = _measured(call._replace(gives=Gives.IMAGES_AND_STATISTICS), after, tracking)
    elif records(*call.tensors, *after.tensors):
        out = run(call)[0]
    else:
        out, after = run(call, after)[0], NO_STAGE
    return _result(Deferred(out, after, layout), context)


def _batch_norm_of(x: Tensor, names: dict[str, Any]) -> tuple[Stage, Tracking | None] | None:
    """For images that some other operator made."""
    source = _as_deferred(x)
    is_dense = source is not None and x.is_contiguous(memory_format=_CHANNELS_LAST)
    return _norm_stage(x, 1, x, names) if is_dense else None


def _normalized(x: Tensor, stage: Stage, tracking: Tracking | None) -> Deferred:
    if tracking:
        x, stage = _measured(Call([x], gives=Gives.STATISTICS), stage, tracking)
    return Deferred(x, stage, _CHANNELS_LAST)


def deferred_batch_norm(x: Tensor, context: Context, **names: Any) -> Deferred | None:
    if not (x.is_cpu or context.feeds_excitation):
        return None  # cuDNN's convolution needs finished images.
    norm = _batch_norm_of(x, names)
    return None if norm is None else _normalized(x, *norm)


def stochastic_depth(x: Tensor, scale: Any, other: Any, context: Context, **names: Any) -> Maybe:
    if (norm := _batch_norm_of(x, names)) is None:
        return None
    stage, tracking = norm
    like = Deferred(x, stage, _CHANNELS_LAST)
    joined = _with_residual(stage, like, x.shape, context, other, scale)
    return None if joined is None else _normalized(x, joined, tracking).finish()


def _is_dense_layer(x: Tensor, kernel: Any, bias: Any, inputs: int) -> bool:
    return (
        _is_kernel_for(x, kernel, bias)
        and kernel.shape[1:] == (inputs, 1, 1)
        and (bias is None or (_is_beside(x, bias) and bias.shape == kernel.shape[:1]))
    )


def _dense_layer(v: Tensor, kernel: Tensor, bias: Maybe, activation: Activation) -> Tensor:
    """A convolution of single pixels. Under autograd, PyTorch's product costs less to call."""
    if not v.is_cpu or v.dtype is not torch.float32 or records(v, kernel, bias):
        return activation.expression(F.linear(v.flatten(1), kernel.flatten(1), bias))[
            ..., None, None
        ]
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
