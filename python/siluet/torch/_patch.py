"""Patching gives a module a subclass of its own class, with another `forward` and nothing else."""

from collections import Counter
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, TypeVar

from torch import Tensor, nn

from siluet.torch import _recompute
from siluet.torch._patterns import PATTERNS, RECOMPUTING, Pattern
from siluet.torch._recognize import SAME_AS_BASE, describe, is_unobserved
from siluet.torch._runtime import is_eager

__all__ = ["Report", "patch", "report", "unpatch"]

Model = TypeVar("Model", bound=nn.Module)

_PATTERNS = {pattern.name: pattern for pattern in (*PATTERNS, RECOMPUTING)}
_PATTERN = "_siluet_pattern"

# Below this, PyTorch's operators finish before a call through Python would.
_FEWEST_ELEMENTS = 4096


def _blank(base: type, pattern_name: str) -> Any:
    return object.__new__(_patched_class(base, pattern_name))


@cache
def _patched_class(base: Any, pattern_name: str) -> type:
    run = _PATTERNS[pattern_name].forward
    original = base.forward
    _recompute.is_wanted |= pattern_name == RECOMPUTING.name

    @wraps(original)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        x: Any = args[0] if len(args) == 1 and not kwargs else None
        if (
            type(x) is Tensor
            and is_eager()
            and x.numel() >= _FEWEST_ELEMENTS
            and base.forward is original
            and (result := run(self, x)) is not NotImplemented
        ):
            return result
        return base.forward(self, *args, **kwargs)

    def reduce(self: Any, _protocol: int) -> Any:
        return _blank, (base, pattern_name), self.__getstate__()

    members = {"forward": forward, "__reduce_ex__": reduce, "__module__": base.__module__}
    return type(base.__name__, (base,), {**members, SAME_AS_BASE: True, _PATTERN: pattern_name})


def _pattern_in_use(module: nn.Module) -> Pattern | None:
    return _PATTERNS.get(getattr(type(module), _PATTERN, ""))


def patch(model: Model, *, recompute: bool = False) -> Model:
    """Runs the model's activations and the blocks around them on siluet's kernels, in place.

    With `recompute`, a convolution behind a fused BatchNorm computes its input again in backward,
    which trades a little time for memory.
    """
    patterns = (*PATTERNS, RECOMPUTING) if recompute else PATTERNS
    for module in model.modules():
        if _pattern_in_use(module) or hasattr(type(module), SAME_AS_BASE):
            continue
        pattern = next((pattern for pattern in patterns if pattern.matches(module)), None)
        if pattern:
            module.__class__ = _patched_class(module.__class__, pattern.name)
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, in place."""
    for module in model.modules():
        if _PATTERN in vars(type(module)):
            module.__class__ = type(module).__bases__[0]
    return model


@dataclass(frozen=True)
class Report:
    """By the modules' names: the pattern that runs each, and why others were left."""

    fused: dict[str, str]
    left: dict[str, str]

    def __str__(self) -> str:
        lines = []
        for title, entries in (("Fused", self.fused), ("Left", self.left)):
            lines.append(f"{title}: {len(entries)}")
            examples = {what: name for name, what in reversed(entries.items())}
            for what, count in Counter(entries.values()).most_common():
                lines.append(f"  {count:4} x {what}, such as {examples[what] or 'the model'}")
        return "\n".join(lines)


def _why_left(module: nn.Module) -> str | None:
    activation = describe(module)
    is_norm = isinstance(module, nn.modules.batchnorm._BatchNorm | nn.GroupNorm | nn.LayerNorm)
    is_gated = hasattr(module, "gate_proj") and _pattern_in_use(module) is None
    if not (is_norm or is_gated or (activation and activation.name != "identity")):
        return None
    if not is_unobserved(module):
        return "it has hooks or a forward of its own"
    if isinstance(module, nn.SyncBatchNorm):
        return "it reduces across processes"
    if is_norm:
        return "no activation is certain to follow it"
    return "its forward is not a known one" if is_gated else "alone, it would be no faster"


def report(model: nn.Module) -> Report:
    """What a patched model fuses as it stands now, what it leaves to PyTorch, and why."""
    fused: dict[str, str] = {}
    left: dict[str, str] = {}
    covered: set[nn.Module] = set()
    for name, module in model.named_modules():
        if module in covered:
            continue
        pattern = None if "forward" in vars(module) else _pattern_in_use(module)
        if pattern and (parts := pattern.fused(module)):
            fused[name] = (
                f"{pattern.name} ({', '.join(dict.fromkeys(type(p).__name__ for p in parts))})"
            )
            covered.update(parts)
        elif why := _why_left(module):
            left[name] = f"{type(module).__name__}: {why}"
    return Report(fused, left)
