"""The PyTorch work that several benchmarks time."""

import ctypes
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

import siluet.torch as st
from timing import Call

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def remove_page_faults(heap_bytes: int = 1 << 30) -> None:
    """Makes glibc keep freed memory, and grows the heap beforehand."""
    m_trim_threshold, m_mmap_max = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(m_mmap_max, 0)
    libc.mallopt(m_trim_threshold, -1)
    bytearray(heap_bytes)


def both_ways(function: Callable[..., Any], grad: torch.Tensor, *inputs: torch.Tensor) -> Call:
    leaves = [x.detach().requires_grad_() for x in inputs]
    return lambda: torch.autograd.grad(function(*leaves), leaves, grad)


def swiglu(gate: torch.Tensor, up: torch.Tensor) -> Any:
    return F.silu(gate) * up


def batch_norm_sides(*running: torch.Tensor) -> dict[str, Callable[..., Any]]:
    return {
        "siluet": lambda x, w, b: st.batch_norm_act(x, running[0], running[1], w, b, True),
        "eager": lambda x, w, b: F.silu(F.batch_norm(x, running[0], running[1], w, b, True)),
    }


def training_step(model: torch.nn.Module, loss: Callable[[], Any]) -> Call:
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4, momentum=0.9)

    def step() -> None:
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()

    return step


def classifier_step(model: torch.nn.Module, images: torch.Tensor, autocast: bool = False) -> Call:
    labels = torch.randint(1000, images.shape[:1], device=images.device)

    def loss() -> Any:
        with torch.autocast(images.device.type, torch.bfloat16, enabled=autocast):
            return F.cross_entropy(model(images), labels)

    return training_step(model, loss)


def saved_mebibytes(call: Call, model: Any) -> float:
    saved = {}

    def pack(tensor: torch.Tensor) -> torch.Tensor:
        saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        call()
    weights = {parameter.data_ptr() for parameter in model.parameters()}
    return float(sum(size for address, size in saved.items() if address not in weights)) / 2**20
