"""The CUDA kernels beside a device copy, PyTorch eager, torch.compile and cuDNN."""

import argparse
import copy
import statistics
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import siluet.torch as st
from siluet._catalog import ACTIVATIONS
from siluet._core import kernels
from siluet.torch._expressions import IDENTITY, Activation, Join, Kind, Norm, Unit
from siluet.torch._norm import normalize_by_kernel
from siluet.torch._ops import function_on, gated, gated_backward
from siluet.torch._runtime import launch
from timing import Call, print_table
from workloads import LAYOUTS, batch_norm_sides, both_ways, classifier_step, swiglu, training_step

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# The channels and sides of EfficientNet-B0's BatchNorm + SiLU blocks.
NORM_SHAPES = [(32, 112), (96, 112), (144, 56), (240, 28), (672, 14), (1152, 7)]
BATCH = 256


def milliseconds(calls: Mapping[str, Call], rounds: int = 9, repeats: int = 4) -> dict[str, float]:
    """Medians of interleaved turns. Each turn's first call is untimed, and fills the queue."""
    turns: dict[str, list[Any]] = {side: [] for side in calls}
    for _ in range(rounds):
        for side, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call()
            start.record()
            for _ in range(repeats):
                call()
            end.record()
            turns[side].append((start, end))
    torch.cuda.synchronize()
    return {
        side: statistics.median(s.elapsed_time(e) for s, e in turns[side]) / repeats
        for side in calls
    }


def replayed(call: Call) -> Call:
    """The call as a CUDA graph, so that a short one is timed without its Python."""
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return partial(graph.replay)


def normal(*shape: int, dtype: torch.dtype) -> torch.Tensor:
    return 2 * torch.randn(*shape, device="cuda", dtype=dtype)


def bandwidth_cells(dtype: torch.dtype) -> dict[str, str]:
    grad, x, up = normal(3, 16384, 11008, dtype=dtype)
    out = torch.empty_like(x)
    # Forward and backward calls, and how many arrays each moves.
    pairs: dict[str, tuple[Call, Call, int, int]] = {}
    for name, entry in ACTIVATIONS.items():
        function = function_on(x, Activation(name, entry.default))
        forward = partial(launch, x, kernels.forward, function, x, out, x.numel())
        backward = partial(launch, x, kernels.backward, function, grad, x, out, x.numel())
        pairs[name] = forward, backward, 2, 3
    halves = torch.cat([x, up], dim=1).chunk(2, dim=1)
    for name, unit, (gate, factor) in (
        ("SwiGLU", Unit(Activation("silu")), (x, up)),
        ("SwiGLU, packed halves", Unit(Activation("silu")), halves),
        ("SwiGLU, clamped", Unit(Activation("swish", 1.702), 7, 1), (x, up)),
        ("GeGLU", Unit(Activation("gelu")), (x, up)),
        ("GeGLU, tanh", Unit(Activation("gelu_tanh")), (x, up)),
    ):
        backward = partial(gated_backward, grad, gate, factor, unit)
        pairs[name] = partial(gated, gate, factor, unit), backward, 3, 5

    cells = {}
    for name, (forward_call, backward_call, *arrays) in pairs.items():
        ms = milliseconds({"copy": partial(out.copy_, x), "f": forward_call, "b": backward_call})
        shares = (
            ms["copy"] / 2 * moved / ms[side] for moved, side in zip(arrays, "fb", strict=True)
        )
        cells[name] = " / ".join(f"{share:.0%}" for share in shares)
    return cells


def ratios(calls: Mapping[str, Call], **timing: int) -> list[str]:
    ours, *peers = milliseconds(calls, **timing).values()
    return [f"{ours:.2f}", *(f"{peer / ours:.2f}×" for peer in peers)]


def swiglu_rows() -> Iterator[list[str]]:
    sides = {"siluet": st.swiglu, "eager": swiglu, "compiled": torch.compile(swiglu, dynamic=False)}
    for name in ("float32", "bfloat16"):
        arrays = normal(3, 16384, 11008, dtype=DTYPES[name])
        yield [f"SwiGLU, {name}", *ratios({s: both_ways(f, *arrays) for s, f in sides.items()})]


def batch_norm_calls(dtype: torch.dtype, layout: Any, channels: int, side: int) -> dict[str, Call]:
    grad, x = (
        normal(BATCH, channels, side, side, dtype=dtype).to(memory_format=layout) for _ in "gx"
    )
    weight, bias, *running = torch.ones(4, channels, device="cuda")
    sides = batch_norm_sides(*running)
    return {name: both_ways(f, grad, x, weight, bias) for name, f in sides.items()}


def batch_norm_rows() -> Iterator[list[str]]:
    for name, dtype in DTYPES.items():
        for label, layout in LAYOUTS.items():
            times = [
                milliseconds(batch_norm_calls(dtype, layout, *shape), 5) for shape in NORM_SHAPES
            ]
            ours, eager = (sum(ms[side] for ms in times) for side in ("siluet", "eager"))
            yield [f"BatchNorm + SiLU, {name}, {label}", f"{ours:.2f}", f"{eager / ours:.2f}×", ""]


def dropout_rows() -> Iterator[list[str]]:
    arrays = normal(2, 16384, 4096, dtype=torch.bfloat16)
    ours = both_ways(partial(st.alpha_dropout, p=0.1, training=True, activation="selu"), *arrays)
    eager = both_ways(lambda x: F.alpha_dropout(F.selu(x), 0.1, True), *arrays)
    yield ["SELU + AlphaDropout, bfloat16", *ratios({"siluet": ours, "eager": eager}), ""]


def norm_row(
    title: str, ours: Callable[..., Any], theirs: Callable[..., Any], *arrays: torch.Tensor
) -> list[str]:
    torch.compiler.reset()
    sides = {"siluet": ours, "eager": theirs, "compiled": torch.compile(theirs, dynamic=False)}
    calls = {side: replayed(both_ways(function, *arrays)) for side, function in sides.items()}
    return [title, *ratios(calls)]


def group_norm_rows() -> Iterator[list[str]]:
    for shape in ((16, 128, 256, 256), (64, 640, 32, 32)):
        for label, layout in LAYOUTS.items():
            images = (normal(*shape, dtype=torch.bfloat16).to(memory_format=layout) for _ in "gx")
            yield norm_row(
                f"GroupNorm + SiLU, {' × '.join(map(str, shape))}, {label}",
                lambda x, w, b: st.group_norm_act(x, 32, w, b),
                lambda x, w, b: F.silu(F.group_norm(x, 32, w, b)),
                *images,
                *normal(2, shape[1], dtype=torch.bfloat16),
            )


def row_norm_rows() -> Iterator[list[str]]:
    after_sum = Norm(IDENTITY, Kind.RMS, 1e-6, 1, Join.ADD_THEN_NORM)
    for name, rows, width in (
        ("bfloat16", 16384, 4096),
        ("bfloat16", 65536, 768),
        ("float32", 65536, 768),
    ):
        grad, x, other = normal(3, rows, width, dtype=DTYPES[name])
        weight, bias = normal(2, width, dtype=DTYPES[name])
        title = f"{name}, {rows} × {width}"
        yield norm_row(
            f"LayerNorm + GELU, {title}",
            lambda x, w, b: st.layer_norm_act(x, w.shape, w, b, activation="gelu"),
            lambda x, w, b: F.gelu(F.layer_norm(x, w.shape, w, b)),
            *(grad, x, weight, bias),
        )
        yield norm_row(
            f"LayerNorm, {title}",
            lambda x, w, b: st.layer_norm_act(x, w.shape, w, b, activation="identity"),
            lambda x, w, b: F.layer_norm(x, w.shape, w, b),
            *(grad, x, weight, bias),
        )
        yield norm_row(
            f"Residual + RMSNorm, {title}",
            lambda x, y, w: normalize_by_kernel(x, w, None, y, after_sum)[0],
            lambda x, y, w: F.rms_norm(x + y, w.shape, w, 1e-6),
            *(grad, x, other, weight),
        )


def through_doors(model: Any, step_of: Callable[[Any], Call]) -> list[str]:
    """Eager's milliseconds, and how many times as fast the step is through each door."""
    torch.compiler.reset()
    compiled = torch.compile(copy.deepcopy(model), backend="siluet")
    models = {"eager": model, "patch": st.patch(copy.deepcopy(model)), "back end": compiled}
    steps = {side: step_of(m) for side, m in models.items()}
    eager, *ours = milliseconds(steps, rounds=5, repeats=2).values()
    return [f"{eager:.1f}", *(f"{eager / ms:.2f}×" for ms in ours)]


def model_rows() -> Iterator[list[str]]:
    from torchvision.models import get_model
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.backends.cudnn.benchmark = True
    for name in ("efficientnet_b0", "resnet50"):
        for label, layout in LAYOUTS.items():
            model = get_model(name).to("cuda", memory_format=layout)
            images = normal(BATCH, 3, 224, 224, dtype=torch.float32).to(memory_format=layout)
            step_of = partial(classifier_step, images=images, autocast=True)
            yield [f"{name}, {label}", *through_doors(model, step_of)]

    config = LlamaConfig(
        vocab_size=2048,
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=8,
        use_cache=False,
    )
    with torch.device("cuda"):
        llama, tokens = LlamaForCausalLM(config).bfloat16(), torch.randint(2048, (8, 2048))
    yield [
        "LLaMA",
        *through_doors(llama, lambda m: training_step(m, lambda: m(tokens, labels=tokens).loss)),
    ]


def print_bandwidths() -> None:
    columns = [bandwidth_cells(dtype) for dtype in DTYPES.values()]
    print_table(
        "Bytes a second, forward / backward, as a share of a device copy's",
        ["", *DTYPES],
        ([name, *(column[name] for column in columns)] for name in columns[0]),
    )


def print_blocks() -> None:
    blocks = swiglu_rows, batch_norm_rows, group_norm_rows, row_norm_rows, dropout_rows
    print_table(
        "Forward and backward: siluet's ms, and each peer's time as a multiple of that",
        ["", "siluet", "Eager", "torch.compile"],
        (row for rows in blocks for row in rows()),
    )


def print_models() -> None:
    print_table("A training step", ["", "Eager, ms", "`patch`", "Back end"], model_rows())


def main() -> None:
    tables = {"bandwidths": print_bandwidths, "blocks": print_blocks, "models": print_models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in parser.parse_args().only:
        tables[name]()


if __name__ == "__main__":
    main()
