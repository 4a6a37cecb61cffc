"""Which tensors the kernels can take, where they run, and what happens when they cannot."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from siluet._core import kernels
from siluet.torch import _private

# siluet_dtype
DTYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}
PLAIN_TYPES = (Tensor, torch.nn.Parameter)

# Below this, PyTorch's operators finish before a call through Python would.
FEWEST_ELEMENTS = 4096

_HUGE_PAGE_WORTH = 4 << 20
_OLDEST_GPU = (8, 0)

# PyTorch's own threads, so that no second pool competes with them.
CPU_EXECUTOR = kernels.torch_executor(_private.PARALLEL_FOR_ADDRESS)
USUAL_CALLS = kernels.UsualCalls(Tensor, torch.nn.Parameter, torch.empty_like, CPU_EXECUTOR)


class _Lowering(threading.local):
    is_active = False


_lowering = _Lowering()


@contextmanager
def lowering() -> Iterator[None]:
    """Lets a compiler's stand-in tensors reach the kernels, which it then records as operators."""
    before, _lowering.is_active = _lowering.is_active, True
    try:
        yield
    finally:
        _lowering.is_active = before


def is_eager() -> bool:
    """False while anything records or transforms operators: it must see PyTorch's own."""
    return not (
        torch.compiler.is_compiling()
        or _private.MISSING
        or _private.is_capturing()
        or _private.is_transforming()
    )


def is_unwatched() -> bool:
    """Whether a kernel may write to memory without the dispatcher's knowledge."""
    return is_eager() and not _private.count_dispatch_modes()


@cache
def _gpu_has_kernels(index: int) -> bool:
    return kernels.has_cuda and torch.cuda.get_device_capability(index) >= _OLDEST_GPU


def has_kernel_type(x: Tensor) -> bool:
    """Whether there are kernels for x's type on x's device."""
    return x.dtype in DTYPES and (
        x.is_cpu
        or (x.is_cuda and x.dtype is not torch.float64 and _gpu_has_kernels(x.get_device()))
    )


def is_plain(x: Any) -> bool:
    """Whether x is ordinary memory, of a type and on a device that have kernels."""
    if type(x) not in PLAIN_TYPES:
        return _lowering.is_active and type(x) in _private.TRACED_TYPES and has_kernel_type(x)
    return (
        has_kernel_type(x)
        and _private.has_storage(x)
        and not (x.is_nested or x.is_neg() or _private.is_zero_tensor(x))
    )


def has_kernel(x: Any) -> bool:
    if is_eager():
        return is_plain(x)
    return not torch.compiler.is_dynamo_compiling() and _lowering.is_active and is_plain(x)


def are_alike(x: Tensor, other: Any) -> bool:
    """Whether `other` can go element by element with x, which has a kernel."""
    return is_plain(other) and (x.dtype, x.device, x.shape) == (
        other.dtype,
        other.device,
        other.shape,
    )


def has_fewer_elements(x: Tensor, count: int) -> bool:
    """A symbolic size is taken to be large, so that a compiler needs no guard for it."""
    elements = x.numel()
    return type(elements) is int and elements < count


def have_one_layout(x: Tensor, other: Tensor) -> bool:
    return x.stride() == other.stride() or (x.is_contiguous() and other.is_contiguous())


def records(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and _private.any_requires_grad(*tensors)


def launch(x: Tensor, kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a kernel on x's device: on PyTorch's threads, or on its current stream."""
    if x.is_cpu:
        return kernel(*arguments, CPU_EXECUTOR)
    index = x.get_device()
    executor = kernels.cuda_executor(_private.raw_cuda_stream(index))
    if index == torch.cuda.current_device():
        return kernel(*arguments, executor)
    with torch.cuda.device(index):
        return kernel(*arguments, executor)


def holds_data(x: Tensor) -> bool:
    """False for a compiler's stand-in, which has only a shape and a type."""
    return type(x) in PLAIN_TYPES


def with_huge_pages(out: Tensor) -> Tensor:
    """A large new output asks for them, as its page faults would outlast the kernel."""
    if type(out) is Tensor and out.nbytes >= _HUGE_PAGE_WORTH and out.is_cpu:
        kernels.advise_huge_pages(out, out.nbytes)
    return out


def new_like(x: Tensor) -> Tensor:
    return with_huge_pages(torch.empty_like(x))


def laid_out_as(model: Tensor, x: Tensor, spare: Tensor | None = None) -> Tensor:
    """x with the strides of `model`, which has no gaps. A copy goes into `spare`, if given."""
    if have_one_layout(model, x):
        return x
    return (new_like(model) if spare is None else spare).copy_(x)


class Function(torch.autograd.Function):
    """Never used under torch.func, so `run` can skip what `apply` does for that."""

    run: Callable[..., Any]

    def __init_subclass__(cls) -> None:
        cls.run = super(torch.autograd.Function, cls).apply


def needs_expression(grad: Tensor, saved: Tensor) -> bool:
    """Whether a backward pass must itself be differentiable, or has a gradient with no kernel."""
    was_lowered = type(saved) in _private.TRACED_TYPES
    return torch.is_grad_enabled() or not (was_lowered or has_kernel(grad))


def differentiate(
    expression: Callable[..., Any], inputs: Sequence[Tensor | None], grad: Tensor | Sequence[Tensor]
) -> tuple[Tensor | None, ...]:
    """The gradients of an expression's inputs, by PyTorch's own operators."""
    with torch.enable_grad():
        # Views, so that inputs that are one tensor, or depend on one another, are told apart.
        views = [x if x is None else x.view_as(x) for x in inputs]
        result = expression(*views)
    if not isinstance(grad, Tensor):  # Of several results, some may take no gradient.
        result, grad = zip(
            *((y, g) for y, g in zip(result, grad, strict=True) if y.requires_grad), strict=True
        )
    wanted = [x for x in views if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad(result, wanted, grad, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if x is not None and x.requires_grad else None for x in views)
