"""The calls of native.cc."""

import ctypes
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch

_library = ctypes.CDLL(str(Path(__file__).parents[1] / "build/benchmarks/libnative.so"))
_ggml = ctypes.CDLL(str(files("ggml") / "lib/libggml-cpu.so"))


class Job:
    """One of its functions, on integers, floats, text and tensors. False if it has no kernel."""

    def __init__(self, function: str, *arguments: Any) -> None:
        self._arguments = arguments  # keeps the tensors alive
        prepare = getattr(_library, function)
        prepare.restype = ctypes.c_void_p
        self._job = ctypes.c_void_p(prepare(*map(_to_c, arguments)))

    def __bool__(self) -> bool:
        return bool(self._job)

    def __call__(self) -> None:
        self.repeat(1)

    def repeat(self, times: int) -> None:
        _library.repeat(self._job, times)


def _to_c(argument: Any) -> Any:
    if isinstance(argument, torch.Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    kinds: dict[type, Any] = {int: ctypes.c_int64, float: ctypes.c_float, str: str.encode}
    return argument if argument is None else kinds[type(argument)](argument)


def ggml_job(name: str, *tensors: torch.Tensor) -> Job:
    """One of ggml's float32 kernels, on its inputs and then its output."""
    kernel = ctypes.cast(_ggml[f"ggml_vec_{name}_f32"], ctypes.c_void_p).value
    return Job(f"ggml_{name}", kernel, tensors[0].numel(), *tensors)


def set_threads(count: int) -> None:
    _library.siluet_set_num_threads(count)
    _library.omp_set_num_threads(count)
