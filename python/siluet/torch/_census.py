"""Counts the elements of the smooth activations and norms that a run computes, and by whom."""

import math
import traceback
import weakref
from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from siluet.torch import _private
from siluet.torch._conv_ops import Call, Gives, Stage
from siluet.torch._expressions import Join, Kind
from siluet.torch._fusion import Fusion
from siluet.torch._replacements import KEEPING_ONLY_OUTPUT, PIECEWISE_LINEAR
from siluet.torch._runtime import FEWEST_ELEMENTS, has_kernel_type
from siluet.torch._tracing import PATCH, is_leaf, trace_usual_call

_NORM_NAMES = {
    Kind.BATCH: "BatchNorm",
    Kind.GROUP: "GroupNorm",
    Kind.LAYER: "LayerNorm",
    Kind.RMS: "RMSNorm",
}
_JOINS = {
    Join.NONE: "{norm}",
    Join.NORM_THEN_ADD: "{norm} + residual",
    Join.ADD_THEN_NORM: "residual + {norm}",
    Join.GATE_THEN_NORM: "gate + {norm}",
    Join.NORM_THEN_GATE: "{norm} + gate",
}

# PyTorch's operators that count. An erf is most likely part of a GELU.
_ACTIVATIONS = {"silu", "gelu", "elu", "selu", "softplus", "mish", "sigmoid", "tanh", "erf"}
_WITHOUT_KERNEL = {"celu", "glu", "log_sigmoid", "log_sigmoid_forward"}
_NORMS = {"batch_norm": "BatchNorm", "group_norm": "GroupNorm", "layer_norm": "LayerNorm"}
_NORMS |= {"rms_norm": "RMSNorm", "instance_norm": "InstanceNorm"}
_STEPS_OF_NORMS = ("backward", "stats", "stats_with_counts")


def _describe_kernel(name: str, arguments: dict[str, Any]) -> tuple[str, int]:
    """A siluet operator's words in the report, and how often each element of its result counts."""
    activation = arguments.get("name", "identity")
    smooth = int(activation not in PIECEWISE_LINEAR)
    if name in ("normalize", "batch_apply"):
        behind = "" if activation == "identity" else f" + {activation}"
        norm = _NORM_NAMES[arguments["kind"]]
        return _JOINS[arguments["join"]].format(norm=norm) + behind, 1 + smooth
    words = {
        "activate": activation,
        "gated": f"gated {activation}",
        "drop": f"{activation} + dropout",
    }
    return words.get(name, ""), smooth * (name in words)


def full_name(*parts: str) -> str:
    """Joins modules' names that lie within one another, without a compiled model's wrapper."""
    return ".".join(part for part in ".".join(parts).split(".") if part not in ("", "_orig_mod"))


class Census(_private.DispatchMode):
    """`fused` and `left` count elements by the module's name and a description."""

    supports_higher_order_operators = True

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.fused: Counter[tuple[str, str]] = Counter()
        self.left: Counter[tuple[str, str]] = Counter()
        self._names = {id(module): name for name, module in model.named_modules()}
        self._last_square: Any = lambda: None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Dynamo then compiles as it would without this mode, which sees the result run."""
        return True

    def total(self) -> int:
        return self.fused.total() + self.left.total()

    def count_block(self, call: Call, after: Stage) -> None:
        """The convolution block's kernels are no operators, and so announce themselves."""
        if call.gives is Gives.POOLED:  # Its stage will be applied again, and counts then.
            return
        results = math.prod(call.window.shape_of_result(call.parts[0], call.kernel))
        for stage, elements in (call.before, call.parts[0].numel()), (after, results):
            name, normalizes = stage.activation.name, stage.mean is not None
            if times := normalizes + (name not in PIECEWISE_LINEAR):
                words = ["convolution", *["BatchNorm"] * normalizes, *[name] * (name != "identity")]
                self.fused[self._place()[0], " + ".join(words)] += times * elements

    def __torch_dispatch__(
        self, function: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        namespace, _, name = function.name().partition(".")[0].partition("::")
        if namespace == "siluet":
            names = (argument.name for argument in _private.schema_of(function).arguments)
            what, times = _describe_kernel(name, dict(zip(names, args, strict=True)))
            if times:
                out = result[0] if isinstance(result, list) else result
                self.fused[self._place()[0], what] += times * out.numel()
        elif what := self._describe_operator(name.strip("_"), args, result):
            name, module, fusion = self._place()
            why = _why_left(what, args[0], module, fusion)
            self.left[name, f"{what}: {why}"] += args[0].numel()
        return result

    def _describe_operator(self, name: str, args: Any, result: Any) -> str:
        if name in _ACTIVATIONS | _WITHOUT_KERNEL:
            return name
        if name == "square" or (name == "pow" and type(args[1]) in (int, float) and args[1] == 2):
            self._last_square = weakref.ref(result)
        elif name == "mean" and len(args) > 1 and args[0] is self._last_square():
            return "RMSNorm"  # Or another norm that is written out.
        if name.endswith(_STEPS_OF_NORMS):
            return ""
        return next((words for part, words in _NORMS.items() if part in name), "")

    def _place(self) -> tuple[str, nn.Module | None, Fusion | None]:
        """Where the running operator comes from: a name, the module whose code runs, any fusion."""
        fusion = None
        for owner in _callers():
            if type(owner) is Fusion:
                fusion = fusion or owner
            elif id(owner) in self._names:
                name = full_name(self._names[id(owner)], fusion.origin if fusion else "")
                return name, owner, fusion
        return "", None, fusion


def _callers() -> Iterator[Any]:
    """The objects whose methods are running, innermost first."""
    return (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(None))


def _why_left(what: str, x: Tensor, module: nn.Module | None, fusion: Fusion | None) -> str:
    if _private.MISSING:
        return f"this release of PyTorch lacks {_private.MISSING[0]}"
    if what in _WITHOUT_KERNEL or what == "InstanceNorm":
        return "siluet has no kernel for it"
    if not has_kernel_type(x):
        return f"siluet has no kernel for {x.dtype} on this {x.device.type} device"
    if x.numel() < FEWEST_ELEMENTS:
        return f"under {FEWEST_ELEMENTS:,} elements, it would be no faster"
    if fusion and what in KEEPING_ONLY_OUTPUT and x.requires_grad:
        return "in training, PyTorch keeps less for backward"
    if fusion and what in ("LayerNorm", "GroupNorm") and not fusion.has_activation:
        return "without an activation, it would be no faster"
    if fusion:
        return "the kernel does not take these arguments, or would be no faster in place"
    patch = vars(module).get(PATCH) if module else None
    if patch and patch.why_untraceable:
        return f"`{type(module).__name__}.forward` {patch.why_untraceable}"
    if what == "BatchNorm" and module and not module.training:
        return "alone on running statistics, it would be no faster"
    if patch or any(isinstance(owner, torch.fx.GraphModule) for owner in _callers()):
        return "no rule fits the operators around it"
    if module and is_leaf(module) and (why := trace_usual_call(module).why_untraceable):
        return f"`{type(module).__name__}.forward` {why}"
    return "its module is not patched, or is shared with other models"
