"""The convolution block's kernels on tensors. They know nothing of autograd.

They are no operators of the dispatcher. A mode that counts or replaces convolutions must see
PyTorch's own, so they do not run under one.
"""

from collections.abc import Sequence
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from siluet._catalog import ACTIVATIONS
from siluet._core import kernels
from siluet.torch._expressions import IDENTITY, Activation, Maybe
from siluet.torch._runtime import DTYPES, launch, with_huge_pages


class Stage(NamedTuple):
    """siluet_conv_stage: f(norm(x)) * gate + residual, or f(norm(x) + residual) * gate."""

    activation: Activation = IDENTITY
    eps: float = 0.0
    residual_first: bool = False
    mean: Maybe = None  # This and the next four are float32 and contiguous.
    variance: Maybe = None
    weight: Maybe = None
    bias: Maybe = None
    gate: Maybe = None  # Its shape is (batch, channels, 1, 1).
    residual: Maybe = None

    @property
    def tensors(self) -> tuple[Maybe, ...]:
        return self[3:]

    def holding(self, tensors: Sequence[Maybe]) -> "Stage":
        return Stage(self.activation, self.eps, self.residual_first, *tensors)

    def expression(self, x: Tensor) -> Tensor:
        mean, variance, weight, bias = (
            None if array is None else array[:, None, None] for array in self.tensors[:4]
        )
        x = x if mean is None else x - mean
        x = x if variance is None else x * torch.rsqrt(variance + self.eps)
        x = x if weight is None else x * weight
        x = x if bias is None else x + bias
        x = x + self.residual if self.residual is not None and self.residual_first else x
        x = self.activation.expression(x)
        x = x if self.gate is None else x * self.gate
        return x if self.residual is None or self.residual_first else x + self.residual


NO_STAGE = Stage()


class ConvKind(IntEnum):
    """The numbers are those of siluet_conv_kind."""

    NONE = 0
    DEPTHWISE = 1
    POINTWISE = 2


class Window(NamedTuple):
    kind: ConvKind = ConvKind.NONE
    size: int = 1
    stride: int = 1
    pad_y: int = 0
    pad_x: int = 0

    def shape_of_result(self, x: Tensor, kernel: Maybe) -> tuple[int, int, int, int]:
        batch, channels, height, width = x.shape
        _, size, stride, pad_y, pad_x = self
        return (
            batch,
            channels if kernel is None else kernel.shape[0],
            (height + 2 * pad_y - size) // stride + 1,
            (width + 2 * pad_x - size) // stride + 1,
        )


NO_WINDOW = Window()


class Gives(Enum):
    """A call's results. The last two store no images, and give their input back in that place."""

    IMAGES = auto()
    IMAGES_AND_STATISTICS = auto()
    STATISTICS = auto()
    POOLED = auto()


class Call(NamedTuple):
    """The input is the concatenation of `parts`, all of which have a `pixel_stride`."""

    parts: Sequence[Tensor]
    before: Stage = NO_STAGE
    window: Window = NO_WINDOW
    kernel: Maybe = None  # This and the bias are float32 and contiguous.
    bias: Maybe = None
    gives: Gives = Gives.IMAGES

    @property
    def tensors(self) -> tuple[Maybe, ...]:
        return self.kernel, self.bias, *self.before.tensors, *self.parts

    def holding(self, tensors: Sequence[Any]) -> "Call":
        before = self.before.holding(tensors[2:8])
        return Call(tensors[8:], before, self.window, tensors[0], tensors[1], self.gives)

    @property
    def gives_input_back(self) -> bool:
        return self.gives is Gives.STATISTICS or self.gives is Gives.POOLED

    def expression(self) -> list[Tensor]:
        x = self.parts[0] if len(self.parts) == 1 else torch.cat(list(self.parts), 1)
        out = self.before.expression(x.float())
        if self.kernel is not None:
            kind, _, stride, *padding = self.window
            groups = out.size(1) if kind is ConvKind.DEPTHWISE else 1
            out = F.conv2d(out, self.kernel, self.bias, stride, padding, groups=groups)
        if self.gives is Gives.POOLED:
            return [x, out.mean((2, 3), keepdim=True)]
        if self.gives is Gives.IMAGES:
            return [out.to(x.dtype)]
        return [out.to(x.dtype), out.mean((0, 2, 3)), out.var((0, 2, 3), correction=0)]


def pixel_stride(x: Tensor) -> int:
    """The step between the pixels of channels-last images, or of some of their channels. Else 0."""
    batch, channels, height, width = x.shape
    of_image, of_channel, of_line, of_pixel = x.stride()
    if width == 1:
        of_pixel = of_line if height > 1 else of_image if batch > 1 else channels
    is_regular = (
        (of_channel == 1 or channels == 1)
        and (of_line == width * of_pixel or height == 1)
        and (of_image == height * width * of_pixel or batch == 1)
    )
    # The kernels for a GPU take no gaps between pixels.
    fits = of_pixel == channels or (of_pixel > channels and x.is_cpu)
    return of_pixel if is_regular and fits else 0


def with_pixel_stride(x: Tensor) -> Tensor:
    return x if pixel_stride(x) else new_images(x, x.shape).copy_(x)


def new_images(like: Tensor, shape: Sequence[int]) -> Tensor:
    _, channels, height, width = shape
    strides = height * width * channels, 1, width * channels, channels
    return with_huge_pages(like.new_empty_strided(shape, strides))


def _new_floats(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=torch.float32)


def _strided(x: Maybe) -> tuple[Maybe, int]:
    return x, 0 if x is None else pixel_stride(x)


def _for_kernel(stage: Stage) -> tuple[Any, ...] | None:
    if stage is NO_STAGE:
        return None
    name, parameter = stage.activation
    number, residual = ACTIVATIONS[name].number, _strided(stage.residual)
    return number, parameter, stage.eps, stage[3:8], residual, stage.residual_first


def bind(call: Call, after: Stage = NO_STAGE) -> Any:
    parts, before, window, kernel, bias, _ = call
    batch, _, height, width = parts[0].shape
    return kernels.Conv(
        window.kind,
        DTYPES[parts[0].dtype],
        (batch, height, width, 0 if kernel is None else kernel.shape[0], *window[1:]),
        [(part, part.shape[1], pixel_stride(part)) for part in parts],
        kernel,
        bias,
        _for_kernel(before),
        _for_kernel(after),
    )


def _launch(x: Tensor, block: Any, step: str, *arguments: Any) -> None:
    if not x.is_cpu:
        workspace = x.new_empty(launch(x, block.workspace_size), dtype=torch.uint8)
        block.set_workspace(workspace)
    launch(x, getattr(block, step), *arguments)


def forward(call: Call, after: Stage = NO_STAGE) -> list[Tensor]:
    """The images, and then the mean and the variance, or the pooled means, if there are any."""
    x, gives = call.parts[0], call.gives
    shape = call.window.shape_of_result(x, call.kernel)
    if gives is Gives.POOLED:
        pooled = _new_floats(x, *shape[:2], 1, 1)
        _launch(x, bind(call), "forward", (None, None, None, pooled))
        return [x, pooled]
    out = None if gives is Gives.STATISTICS else new_images(x, shape)
    mean = variance = None
    if gives is not Gives.IMAGES:
        mean, variance = _new_floats(x, shape[1]), _new_floats(x, shape[1])
    _launch(x, bind(call, after), "forward", (out, mean, variance, None))
    return [result for result in (x if out is None else out, mean, variance) if result is not None]


def backward(
    call: Call, out: Maybe, mean: Maybe, grads: Sequence[Tensor], wanted: Sequence[bool]
) -> list[Maybe]:
    """The gradients of `call.tensors`, from those of its results.

    If the call gave its input back, the first of `grads` is overwritten.
    """
    grad, *of_measurements = with_pixel_stride(grads[0]), *(g.contiguous() for g in grads[1:])
    others, wants_x = call.tensors[:8], any(wanted[8:])
    of_others = [
        None if x is None or not wants else x.new_empty_strided(x.shape, x.stride())
        for x, wants in zip(others[:-1], wanted, strict=False)
    ]
    residual = others[-1]
    of_others += [None if residual is None or not wanted[7] else new_images(grad, residual.shape)]
    of_x: list[Any] = []
    if wants_x:
        of_x = [grad] if call.gives_input_back else [new_images(x, x.shape) for x in call.parts]

    pools = call.gives is Gives.POOLED
    measured = (None, None, *of_measurements) if pools else (*of_measurements, None, None, None)
    given = _strided(None if pools else grad), measured[:3]
    _launch(grad, bind(call), "backward", (out, mean), *given, of_x, pools and wants_x, of_others)
    return [*of_others, *(of_x or [None] * len(call.parts))]
