"""Which tensors the kernels can take, where they run, and what happens when they cannot."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from siluet._core import kernels

# siluet_dtype
DTYPES = {torch.float32: 0, torch.float64: 1, torch.float16: 2, torch.bfloat16: 3}

_HUGE_PAGE_WORTH = 4 << 20

# PyTorch's own threads, so that no second pool competes with them.
_library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"))
_CPU = kernels.torch_executor(ctypes.cast(_library.torch_parallel_for, ctypes.c_void_p).value)
USUAL_CALLS = kernels.UsualCalls(Tensor, torch.nn.Parameter, torch.empty_like, _CPU)


def _is_being_captured() -> bool:
    """Modes that only watch do not count: a checkpoint must recompute as it first computed."""
    return any(mode.is_infra_mode() for mode in _get_current_dispatch_mode_stack())


def is_eager() -> bool:
    """False while anything records or transforms operators: it must see PyTorch's own."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or (torch._C._len_torch_dispatch_stack() and _is_being_captured())
        or forward_ad._current_level >= 0
    )


def is_plain(x: Any) -> bool:
    """Whether x is ordinary memory, of a type and on a device that have kernels."""
    return (
        (type(x) is Tensor or type(x) is torch.nn.Parameter)
        and x.dtype in DTYPES
        and (x.is_cpu or (x.is_cuda and kernels.has_cuda and x.dtype is not torch.float64))
        and torch._C._has_storage(x)
        and not (x.is_nested or x.is_neg() or x._is_zerotensor())
    )


def has_kernel(x: Any) -> bool:
    return is_eager() and is_plain(x)


def records(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)


def launch(x: Tensor, kernel: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a kernel on x's device: on PyTorch's threads, or on its current stream."""
    if x.is_cpu:
        return kernel(*arguments, _CPU)
    index = x.get_device()
    executor = kernels.cuda_executor(torch._C._cuda_getCurrentRawStream(index))
    if index == torch._C._cuda_getDevice():
        return kernel(*arguments, executor)
    with torch.cuda.device(index):
        return kernel(*arguments, executor)


def new_like(x: Tensor) -> Tensor:
    """An output. A large one asks for huge pages, as its page faults would outlast the kernel."""
    out = torch.empty_like(x)
    if out.nbytes >= _HUGE_PAGE_WORTH and out.is_cpu:
        kernels.advise_huge_pages(out, out.nbytes)
    return out


def laid_out_as(model: Tensor, x: Tensor, spare: Tensor | None = None) -> Tensor:
    """x with the strides of `model`, which has no gaps. A copy goes into `spare`, if given."""
    if x.stride() == model.stride() or (x.is_contiguous() and model.is_contiguous()):
        return x
    return (new_like(model) if spare is None else spare).copy_(x)


class Function(torch.autograd.Function):
    """Used only in eager mode, so `run` can skip what `apply` does for torch.func."""

    run: Callable[..., Tensor]

    def __init_subclass__(cls) -> None:
        cls.run = super(torch.autograd.Function, cls).apply


def needs_expression(grad: Tensor) -> bool:
    """Whether a backward pass must itself be differentiable, or has a gradient with no kernel."""
    return torch.is_grad_enabled() or not has_kernel(grad)


def differentiate(
    expression: Callable[..., Tensor], inputs: Sequence[Tensor | None], grad: Tensor
) -> tuple[Tensor | None, ...]:
    """The gradients of an expression's inputs, by PyTorch's own operators."""
    with torch.enable_grad():
        # Views, so that inputs that are one tensor, or depend on one another, are told apart.
        views = [x if x is None else x.view_as(x) for x in inputs]
        result = expression(*views)
    wanted = [x for x in views if x is not None and x.requires_grad]
    found = iter(torch.autograd.grad(result, wanted, grad, create_graph=torch.is_grad_enabled()))
    return tuple(next(found) if x is not None and x.requires_grad else None for x in views)
