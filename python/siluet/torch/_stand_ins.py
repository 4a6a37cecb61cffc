"""What a `forward` is given while it is traced, in the place of tensors and of all other objects.

Whatever a stand-in cannot record faithfully raises Untraceable, and the module runs as written.
"""

import dis
import operator
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any, NoReturn

from torch import Tensor, fx

from siluet.torch._guards import Path
from siluet.torch._operators import arguments_of, name_of

if TYPE_CHECKING:
    from siluet.torch._tracing import Tracer


class Untraceable(Exception):
    """Its message says what the code does, in words for the report."""


def _refusing(what: str) -> Callable[..., NoReturn]:
    def refuse(*_: Any) -> NoReturn:
        raise Untraceable(what)

    return refuse


def _unpacked(values: Any, count: int) -> tuple[Any, ...]:
    values = tuple(values)
    if len(values) != count:
        problem = "too many" if len(values) > count else "not enough"
        raise ValueError(f"{problem} values to unpack (expected {count}, got {len(values)})")
    return values


def _targets_of_assignment(frame: FrameType) -> int:
    """How many names the frame is unpacking a value into, as in `gate, up = ...`."""
    passed = [i for i in dis.get_instructions(frame.f_code) if i.offset <= frame.f_lasti]
    if passed[-1].opname != "UNPACK_SEQUENCE":
        raise Untraceable("loops over a tensor, or over what an operator returns")
    return int(passed[-1].argval)


class Symbol:
    """A value that is known only when the graph runs: a tensor, or what is computed from one."""

    __slots__ = ("_tracer", "is_tensor", "node")
    _ATTRIBUTES = ("shape", "ndim", "dtype", "device", "T", "mT")

    def __init__(self, tracer: "Tracer", node: fx.Node, is_tensor: bool = False) -> None:
        self._tracer, self.node, self.is_tensor = tracer, node, is_tensor

    def __getattr__(self, name: str) -> Any:
        if name in self._ATTRIBUTES:
            return self._tracer.record(getattr, self, name)
        if name.startswith("_") or not callable(getattr(Tensor, name, None)):
            raise Untraceable(f"reads a tensor's `{name}`")
        return lambda *args, **kwargs: self._tracer.record(name, self, *args, **kwargs)

    def __iter__(self) -> Iterator["Symbol"]:
        if name_of(self.node) == "chunk" and arguments_of(self.node).get("chunks") == 2:
            return iter([self[0], self[1]])  # type: ignore[index]
        count = _targets_of_assignment(sys._getframe(1))
        values: Any = self._tracer.record(_unpacked, self, count)
        return iter([values[i] for i in range(count)])

    def __format__(self, _specification: str) -> str:
        return self._tracer.format_later(self)

    __bool__ = __len__ = __index__ = __contains__ = __hash__ = __str__ = _refusing(
        "branches on a tensor's shape or values"
    )


def _record_operators() -> None:
    def define(method: str, function: Callable[..., Any], reflected: bool = False) -> None:
        def record(self: Symbol, *others: Any) -> Symbol:
            if reflected and type(others[0]) is list:  # Python comes here for `+=` too.
                raise Untraceable("adds to a list what an operator returns")
            return self._tracer.record(
                function, *((*others, self) if reflected else (self, *others))
            )

        setattr(Symbol, f"__{method}__", record)

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor"):
        define(name, getattr(operator, f"__{name}__"))
        define(f"r{name}", getattr(operator, f"__{name}__"), reflected=True)
        define(f"i{name}", getattr(operator, f"__i{name}__"))
    for name in (
        "eq",
        "ne",
        "lt",
        "le",
        "gt",
        "ge",
        "neg",
        "invert",
        "matmul",
        "getitem",
        "setitem",
    ):
        define(name, getattr(operator, name))


_record_operators()


class Known:
    """An object that exists before the call. Whatever is learned from it becomes a guard."""

    __slots__ = ("_state",)

    def __init__(self, tracer: "Tracer", path: Path) -> None:
        object.__setattr__(self, "_state", (tracer, path))

    def __getattribute__(self, name: str) -> Any:
        tracer, path = _state_of(self)
        return tracer.reader.attribute(path, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        tracer, path = _state_of(self)
        return tracer.call(path, args, kwargs)

    def __iter__(self) -> Iterator[Any]:
        tracer, path = _state_of(self)
        return iter(tracer.reader.members(path))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not int:
            raise Untraceable("slices a container")
        return list(iter(self))[index]

    def __bool__(self) -> bool:
        tracer, path = _state_of(self)
        kind = tracer.reader.type_of(path)
        if kind in (dict, OrderedDict):  # Such as a module's hooks.
            tracer.guards.require("bool({0}) is {1}", path, is_filled := bool(path.value))
            return is_filled
        return len(self) > 0 if hasattr(kind, "__len__") or hasattr(kind, "__bool__") else True

    __setattr__ = __delattr__ = _refusing("changes an attribute")
    __eq__ = __hash__ = __str__ = __repr__ = __format__ = _refusing("compares or prints an object")


def _state_of(known: Known) -> tuple["Tracer", Path]:
    return object.__getattribute__(known, "_state")


def path_of(known: Known) -> Path:
    return _state_of(known)[1]
