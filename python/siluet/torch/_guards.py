"""What a trace assumed about a model, as a function that checks it again before each call."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

_SCALARS = (type(None), type(...), bool, int, float, str)
_TORCH_SCALARS = (torch.dtype, torch.device, torch.memory_format)

# Returns the tensors and children that the graph uses, or None if an assumption no longer holds.
Check = Callable[[nn.Module], tuple[Any, ...] | None]


def is_constant(value: Any) -> bool:
    """Whether it is immutable, and holds nothing but numbers and names."""
    if type(value) in (tuple, torch.Size):
        return all(map(is_constant, value))
    return type(value) in _SCALARS or type(value) in _TORCH_SCALARS


def is_same(value: Any, expected: Any) -> bool:
    if type(value) is not type(expected):
        return False
    if isinstance(value, tuple | list):
        return len(value) == len(expected) and all(map(is_same, value, expected))
    return bool(value == expected)


@dataclass(frozen=True, eq=False)
class Path:
    """A value, and the way to it: from the traced module, or else from a fixed object."""

    value: Any
    parent: "Path | None" = None
    step: str = ""  # Python code, in which {} stands for the parent. "self" is the traced module.

    def then(self, step: str, value: Any) -> "Path":
        return Path(value, self, step)


class Guards:
    """Builds a Check, a line of Python at a time: it runs at each call, so a loop is too slow."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}
        self._variables: dict[str, str] = {}  # By the code that each is assigned.
        self._fetched: dict[str, None] = {}
        self._constants: dict[str, Any] = {"Tensor": Tensor, "is_same": is_same}

    def constant(self, value: Any) -> str:
        name = f"constant_{id(value)}"
        self._constants[name] = value
        return name

    def variable(self, path: Path) -> str:
        if path.parent is None:
            return path.step or self.constant(path.value)
        code = path.step.replace("{}", self.variable(path.parent), 1)
        if code not in self._variables:
            self._variables[code] = f"value_{len(self._variables)}"
            self._lines[f"{self._variables[code]} = {code}"] = None
        return self._variables[code]

    def require(self, condition: str, path: Path, *constants: Any) -> None:
        """In `condition`, {0} stands for the path's value, and {1} onwards for the constants."""
        code = condition.format(self.variable(path), *map(self.constant, constants))
        self._lines[f"if not ({code}): return None"] = None

    def fetch(self, path: Path) -> int:
        """The value's place in what the Check returns."""
        self._fetched[name := self.variable(path)] = None
        return list(self._fetched).index(name)

    def _records(self) -> list[dict[str, Any]]:
        return [self._lines, self._variables, self._fetched]

    def mark(self) -> list[int]:
        return [*map(len, self._records())]

    def roll_back(self, mark: list[int]) -> None:
        for entries, length in zip(self._records(), mark, strict=True):
            while len(entries) > length:
                entries.popitem()

    def compile(self) -> Check:
        body = [*self._lines, f"return ({''.join(f'{name}, ' for name in self._fetched)})"]
        lines = ["def check(self):", " try:", *(f"  {line}" for line in body)]
        lines += [" except (AttributeError, LookupError):", "  return None"]
        namespace = dict(self._constants)
        exec(compile("\n".join(lines), "<siluet guards>", "exec"), namespace)
        return namespace.pop("check")
