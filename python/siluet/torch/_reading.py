"""Reads attributes, globals and containers for a trace, and guards everything that it reads."""

import builtins
import dis
import inspect
from collections.abc import Callable, Iterator
from functools import cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import TYPE_CHECKING, Any

from torch import Tensor, nn

from siluet.torch._guards import Guards, Path, is_constant, is_same
from siluet.torch._private import BUFFERS, CHILDREN, PARAMETERS
from siluet.torch._stand_ins import Known, Untraceable

if TYPE_CHECKING:
    from siluet.torch._tracing import Tracer

_ABSENT = object()

# Instructions whose work no stand-in would see.
_UNSEEN = {
    **dict.fromkeys(("PUSH_EXC_INFO", "SETUP_FINALLY", "SETUP_WITH"), "has a `try` or a `with`"),
    **dict.fromkeys(("STORE_GLOBAL", "DELETE_GLOBAL"), "changes a global"),
    **dict.fromkeys(("MATCH_MAPPING", "MATCH_SEQUENCE", "MATCH_CLASS"), "has a `match`"),
    "IMPORT_NAME": "imports a module",
}


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        if instruction.opname == "STORE_DEREF" and instruction.argval in code.co_freevars:
            raise Untraceable("changes a variable of its closure")
        if instruction.opname != "EXTENDED_ARG":
            yield instruction
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@cache
def has_test_for_none(code: CodeType) -> bool:
    """Python lets no object intercept `is`, so such tests are looked for in the code itself.

    Raises Untraceable for the other instructions that cannot be intercepted.
    """
    found = False
    instructions = list(_instructions(code))
    for i, instruction in enumerate(instructions):
        if instruction.opname in _UNSEEN:
            raise Untraceable(_UNSEEN[instruction.opname])
        if instruction.opname == "IS_OP":
            left, right = instructions[i - 2 : i]
            is_of_variable = left.opname != "LOAD_ATTR"
            if right.opname != "LOAD_CONST" or (is_of_variable and right.argval is not None):
                raise Untraceable("tests whether two objects are one")
            found |= is_of_variable
        elif instruction.opname.endswith("_NONE"):
            found |= instructions[i - 1].opname != "LOAD_ATTR"
    return found


class _Globals(dict[str, Any]):
    def __init__(self, read: Callable[[str], Any]) -> None:
        super().__init__(__builtins__={})
        self._read = read

    def __missing__(self, name: str) -> Any:
        return self._read(name)


class Reader:
    def __init__(self, tracer: "Tracer") -> None:
        self._tracer = tracer
        self._lists: list[tuple[list[Any], list[Any]]] = []  # As given out, and as they were.

    @property
    def _guards(self) -> Guards:
        return self._tracer.guards

    def stand_in(self, path: Path, is_settled: bool = False) -> Any:
        """What the traced code gets for a value. A settled one is not changed by running a model.

        Other data may be, as when a hook stores a child's output. Guards are checked before the
        call, so such data cannot be read after a child whose code is unknown.
        """
        value = path.value
        is_code = callable(value) or isinstance(value, ModuleType)
        if self._tracer.has_run_unknown_code and not (is_settled or is_code):
            raise Untraceable("reads a setting after a part that has hooks or cannot be traced")
        if isinstance(value, Tensor):
            return self._tracer.fetch(path)
        if is_constant(value):
            self._guards.require("{0} is {1} or is_same({0}, {1})", path, value)
            return value
        if type(value) is list and all(map(is_constant, value)):
            self._lists.append((list(value), list(value)))
            self._guards.require("is_same({0}, {1})", path, self._lists[-1][1])
            return self._lists[-1][0]
        if isinstance(value, nn.Module):  # Its type is guarded once that matters.
            self._guards.require("{0} is not None", path)
        else:
            self.type_of(path)
        return Known(self._tracer, path)

    def check_nothing_changed(self) -> None:
        if not all(is_same(given, original) for given, original in self._lists):
            raise Untraceable("changes a list")

    def type_of(self, path: Path) -> type:
        self._guards.require("type({0}) is {1}", path, type(path.value))
        return type(path.value)

    def pin(self, path: Path) -> Path:
        """Guards the very object, which can then be reached without its path."""
        if path.parent is not None:
            self._guards.require("{0} is {1}", path, path.value)
        return Path(path.value)

    def dictionary(self, path: Path) -> Path:
        return path.then("{}.__dict__", vars(path.value))

    def attribute(self, path: Path, name: str) -> Any:
        owner = path.value
        if isinstance(owner, ModuleType):
            is_library = owner.__name__ in ("torch", "math")
            value = self.pin(path).then(f"{{}}.{name}", getattr(owner, name))
            return self.stand_in(value, is_library)
        kind = self.type_of(path)
        if kind.__getattribute__ is not object.__getattribute__:  # type: ignore[comparison-overlap]
            raise Untraceable(f"reads `{name}` of a {kind.__name__}")
        is_settled = name == "training" or kind.__module__.startswith(("torch.nn.", "siluet."))
        own = self.dictionary(path)
        if (
            not inspect.isdatadescriptor(inspect.getattr_static(kind, name, None))
            and name in own.value
        ):
            return self.stand_in(own.then(f"{{}}[{name!r}]", own.value[name]), is_settled)
        self._guards.require(f"{name!r} not in {{0}}", own)
        if inspect.getattr_static(kind, name, _ABSENT) is not _ABSENT:
            return self.class_attribute(path, name, is_settled)
        if getattr(kind, "__getattr__", None) is nn.Module.__getattr__:
            for registry in (PARAMETERS, BUFFERS, CHILDREN):
                if name in (entries := own.value[registry]):
                    found = own.then(f"{{}}[{registry!r}][{name!r}]", entries[name])
                    return self.stand_in(found, is_settled or entries[name] is not None)
        raise Untraceable(f"looks for `{name}`, which a {kind.__name__} does not hold")

    def class_attribute(self, path: Path, name: str, is_settled: bool = False) -> Any:
        kind = self.type_of(path)
        stored = inspect.getattr_static(kind, name)
        if hasattr(stored, "__get__") and not isinstance(stored, FunctionType | staticmethod):
            raise Untraceable(f"reads the property `{name}`")
        found = self.stand_in(Path(kind).then(f"{{}}.{name}", getattr(kind, name)), is_settled)
        return self.bound(found, path) if isinstance(stored, FunctionType) else found

    def bound(self, function: Known, owner: Path) -> Callable[..., Any]:
        return lambda *args, **kwargs: function(Known(self._tracer, owner), *args, **kwargs)

    def unwrapped(self, path: Path) -> Callable[..., Any]:
        """The function within a bound method or a partial."""
        value = path.value
        if isinstance(value, MethodType):
            function = self.stand_in(path.then("{}.__func__", value.__func__))
            return self.bound(function, path.then("{}.__self__", value.__self__))
        function = self.stand_in(path.then("{}.func", value.func))
        args = self.stand_in(path.then("{}.args", value.args), True)
        keywords = path.then("tuple({}.keywords.items())", tuple(value.keywords.items()))
        settings = dict(self.stand_in(keywords, True))
        return lambda *more, **kwargs: function(*args, *more, **settings | kwargs)

    def members(self, path: Path) -> list[Any]:
        """The modules in a Sequential or a ModuleList."""
        kind = self.type_of(path)
        if not any(
            all(
                getattr(kind, name, None) is vars(base)[name]
                for name in ("__iter__", "__getitem__")
            )
            for base in (nn.Sequential, nn.ModuleList)
        ):
            raise Untraceable(f"looks into a {kind.__name__}")
        children = self.dictionary(path).then(f"{{}}[{CHILDREN!r}]", vars(path.value)[CHILDREN])
        self._guards.require("tuple({0}) == {1}", children, tuple(children.value))
        return [
            self.stand_in(children.then(f"{{}}[{name!r}]", child))
            for name, child in children.value.items()
        ]

    def sealed(self, path: Path) -> FunctionType:
        """A copy of the function whose globals, closure and defaults are all stand-ins."""
        pinned = self.pin(path)
        function = pinned.value
        self._guards.require("{0}.__code__ is {1}", pinned, function.__code__)
        cells = [
            CellType(self.stand_in(Path(cell).then("{}.cell_contents", cell.cell_contents), True))
            for cell in function.__closure__ or ()
        ]
        defaults = tuple(self.stand_in(Path(value), True) for value in function.__defaults__ or ())
        globals_ = _Globals(partial(self._global, function.__globals__))
        copy = FunctionType(function.__code__, globals_, None, defaults, tuple(cells))
        keyword_defaults = (function.__kwdefaults__ or {}).items()
        copy.__kwdefaults__ = {k: self.stand_in(Path(v), True) for k, v in keyword_defaults}
        return copy

    def _global(self, globals_: dict[str, Any], name: str) -> Any:
        if name in globals_:
            return self.stand_in(Path(globals_).then(f"{{}}[{name!r}]", globals_[name]))
        return self.stand_in(Path(getattr(builtins, name)), True)
