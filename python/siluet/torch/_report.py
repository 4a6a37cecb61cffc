"""What a model runs on siluet's kernels, what it leaves to PyTorch, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

from siluet.torch import _private
from siluet.torch._census import Census, full_name
from siluet.torch._norm_modules import BatchNormAct, GroupNormAct, LayerNormAct, RMSNormAct
from siluet.torch._operators import NORMS, SMOOTH, name_of, origin_of
from siluet.torch._rewrite import fuse, fusions_in
from siluet.torch._tracing import PATCH, is_leaf, trace_usual_call

__all__ = ["Report", "report"]


@dataclass(frozen=True)
class Report:
    """By the modules' names: what is fused in each, and what is left there and why.

    After a run, `elements` counts those of each entry. An element counts once for each smooth
    activation and each norm that it passes.
    """

    fused: dict[str, str]
    left: dict[str, str]
    elements: Mapping[str, Counter[str]] = field(default_factory=dict)  # Under "fused" and "left".

    @property
    def share(self) -> float | None:
        """The share of elements that are fused. None if the model was not run, or has none."""
        total = sum(counts.total() for counts in self.elements.values())
        return self.elements["fused"].total() / total if total else None

    def __str__(self) -> str:
        lines = [*self._section("Fused", self.fused), *self._section("Left", self.left)]
        if not self.elements:
            lines.append("This is read from the code. Give example inputs to count what runs.")
        return "\n".join(lines)

    def _section(self, title: str, entries: dict[str, str]) -> Iterator[str]:
        places = [(name, what) for name, listed in entries.items() for what in listed.split("; ")]
        examples = {what: name or "the model" for name, what in reversed(places)}
        if self.share is None:
            yield f"{title}: {len(places)}"
            for what, count in Counter(what for _, what in places).most_common():
                yield f"  {count:4} x {what}, such as {examples[what]}"
            return
        counts, total = self.elements[title.lower()], sum(c.total() for c in self.elements.values())
        share = counts.total() / total
        yield f"{title}: {share:.1%} of the elements of smooth activations and norms"
        for what, count in counts.most_common():
            yield f"  {count / total:6.1%} {what}, such as in {examples[what]}"


def _note(entries: dict[str, str], name: str, what: str) -> None:
    listed = entries[name].split("; ") if name in entries else []
    entries[name] = "; ".join(dict.fromkeys([*listed, what]))


def _read(module: nn.Module, names: Mapping[int, str], found: Report) -> None:
    """Follows the module's flow as a call with tensors alone would, and then what that calls."""
    name, patch = names.get(id(module), ""), vars(module).get(PATCH)
    if _private.is_compiled(module):
        return _note(found.left, full_name(name), "it is compiled, so only a run can tell")
    if isinstance(module, BatchNormAct | GroupNormAct | LayerNormAct | RMSNormAct):
        return _note(found.fused, name, type(module).__name__)
    flow = trace_usual_call(module) if patch or is_leaf(module) else None
    is_wrapper = isinstance(module, nn.ModuleList | nn.ModuleDict)
    if flow is None or flow.graph is None:
        if flow and not is_wrapper:
            why = f"its `forward` {flow.why_untraceable}, so any function that it calls is left"
            _note(found.left, name, f"{type(module).__name__}: {why}")
        for child in module.children():
            _read(child, names, found)
        return None
    if patch:
        fuse(flow.graph, recompute=patch.recompute)
    for fusion in fusions_in(flow.graph):
        _note(found.fused, full_name(name, fusion.origin), fusion.rule.name)
    for node in flow.graph.nodes:
        if name_of(node) in NORMS | SMOOTH:
            why = "alone, it would be no faster" if patch else "its module is not patched"
            _note(found.left, full_name(name, origin_of(node)), f"{name_of(node)}: {why}")
    for child in flow.called_as_they_are:
        _read(child, names, found)
    return None


@contextmanager
def _leaving_no_trace(model: nn.Module) -> Iterator[None]:
    """A run in training would move the running statistics and the random generators."""
    registries = [vars(module)[_private.BUFFERS] for module in model.modules()]
    originals = [dict(buffers) for buffers in registries]
    gpus = {x.get_device() for x in model.parameters() if x.is_cuda}
    try:
        for buffers in registries:
            buffers.update({name: b.clone() for name, b in buffers.items() if _holds_values(b)})
        with torch.random.fork_rng(gpus):
            yield
    finally:
        for buffers, before in zip(registries, originals, strict=True):
            buffers.update(before)


def _holds_values(buffer: torch.Tensor | None) -> bool:
    return buffer is not None and not nn.parameter.is_lazy(buffer)


def _count(model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Census:
    with _leaving_no_trace(model), Census(model) as census:
        model(*args, **kwargs)
    return census


def report(model: nn.Module, /, *example_inputs: Any, **keyword_inputs: Any) -> Report:
    """What a patched or compiled model fuses as it stands now, what it leaves, and why.

    With example inputs it runs the model, and counts the elements. Without them it reads the code.
    """
    if not (example_inputs or keyword_inputs):
        found = Report({}, {})
        _read(model, {id(module): name for name, module in model.named_modules()}, found)
        return found
    census = _count(model, example_inputs, keyword_inputs)
    if any(map(_private.is_compiled, model.modules())):
        # What a compiler has turned into code of its own shows only where it is switched off.
        with torch.compiler.set_stance("force_eager"):
            unseen = _count(model, example_inputs, keyword_inputs).total() - census.total()
        if unseen > 0:
            census.left["", "compiled by another back end"] = unseen
    found = Report({}, {}, {"fused": Counter(), "left": Counter()})
    for title, entries, counts in (
        ("fused", found.fused, census.fused),
        ("left", found.left, census.left),
    ):
        for (name, what), elements in counts.items():
            _note(entries, name, what)
            found.elements[title][what] += elements
    return found
