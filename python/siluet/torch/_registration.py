"""Makes a kernel an operator, `torch.ops.siluet.*`, for compilers and dispatch modes to see."""

from collections.abc import Callable, Iterator
from enum import IntEnum
from functools import cache, wraps
from typing import Any, TypeVar, cast, get_type_hints

import torch
from torch import Tensor

from siluet.torch._private import count_dispatch_modes

Kernel = TypeVar("Kernel", bound=Callable[..., Any])

_LIBRARY = torch.library.Library("siluet", "DEF")
_SCHEMA_TYPES: dict[Any, str] = {
    Tensor: "Tensor",
    Tensor | None: "Tensor?",
    list[Tensor]: "Tensor[]",
    str: "str",
    float: "float",
    int: "SymInt",
    bool: "bool",
    type(None): "()",
}


@cache
def _fields_of(annotation: Any) -> dict[str, Any]:
    """A record's fields, or none. A schema is flat, so each of them becomes an argument."""
    return get_type_hints(annotation) if hasattr(annotation, "_fields") else {}


def _is_enumeration(annotation: Any) -> bool:
    return type(annotation) is type(IntEnum)


def _declarations(parameters: dict[str, Any], mutated: tuple[str, ...]) -> Iterator[str]:
    for name, annotation in parameters.items():
        if fields := _fields_of(annotation):
            yield from _declarations(fields, mutated)
        elif name in mutated:
            yield f"Tensor({name}!) {name}"
        else:
            yield f"{'int' if _is_enumeration(annotation) else _SCHEMA_TYPES[annotation]} {name}"


def _flattened(values: tuple[Any, ...]) -> Iterator[Any]:
    for value in values:
        if isinstance(value, tuple):
            yield from _flattened(value)
        else:
            yield int(value) if isinstance(value, IntEnum) else value


def _rebuilt(parameters: dict[str, Any], flat: Iterator[Any]) -> Iterator[Any]:
    for annotation in parameters.values():
        if fields := _fields_of(annotation):
            yield annotation(*_rebuilt(fields, flat))
        else:
            yield annotation(next(flat)) if _is_enumeration(annotation) else next(flat)


def operator(
    *, mutates: tuple[str, ...] = (), any_layout: bool = False
) -> Callable[[Kernel], Kernel]:
    """The dispatcher costs microseconds, so the kernel goes through it only if a mode is active.

    The kernel must also take tensors that hold no data, and then only allocate its outputs.
    With `any_layout`, Inductor may give it other strides than it had in eager mode, as it does to
    run convolutions channels-last.
    """

    def register(kernel: Kernel) -> Kernel:
        name, parameters = kernel.__name__, get_type_hints(kernel)
        returned = _SCHEMA_TYPES[parameters.pop("return")]
        schema = f"{name}({', '.join(_declarations(parameters, mutates))}) -> {returned}"
        layout = torch.Tag.flexible_layout if any_layout else torch.Tag.needs_exact_strides
        _LIBRARY.define(schema, tags=(layout,))

        def run_flat(*flat: Any) -> Any:
            return kernel(*_rebuilt(parameters, iter(flat)))

        _LIBRARY.impl(name, run_flat, "CompositeExplicitAutograd")
        torch.library.register_fake(f"siluet::{name}", run_flat, lib=_LIBRARY)
        registered = getattr(torch.ops.siluet, name).default

        @wraps(kernel)
        def call(*arguments: Any) -> Any:
            if count_dispatch_modes():
                return registered(*_flattened(arguments))
            return kernel(*arguments)

        return cast(Kernel, call)

    return register
