"""Whole models on two threads, patched beside unpatched.

models.py [--no-page-faults]
"""

import copy
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

import siluet.torch as st
from timing import Call, interleaved, print_table
from workloads import LAYOUTS, classifier_step, remove_page_faults, saved_mebibytes, training_step

os.environ["YOLO_OFFLINE"] = "true"


def efficientnet() -> Any:
    from torchvision.models import efficientnet_b0

    return efficientnet_b0()


def yolo() -> Any:
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo11n.yaml", verbose=False)
    model.args = get_cfg()
    return model


def llama_config() -> Any:
    from transformers import LlamaConfig

    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9}
    return LlamaConfig(num_hidden_layers=30, num_key_value_heads=3, **sizes)


def detector_step(model: Any, images: torch.Tensor) -> Call:
    boxes = torch.tensor([[0.5, 0.5, 0.3, 0.4]]).repeat(len(images), 1)
    batch = {
        "img": images,
        "batch_idx": torch.arange(len(images)),
        "cls": boxes[:, :1] * 0,
        "bboxes": boxes,
    }
    return training_step(model, lambda: model(batch)[0].sum())


VISION: dict[str, tuple[Callable[[], Any], Callable[..., Call], tuple[int, ...]]] = {
    "EfficientNet-B0, batch 16": (efficientnet, classifier_step, (16, 3, 224, 224)),
    "YOLO11n, batch 4": (yolo, detector_step, (4, 3, 640, 640)),
}


def ratio(model: Any, make_call: Callable[[Any], Call], rounds: int, **options: bool) -> list[str]:
    patched = st.patch(copy.deepcopy(model), **options)
    calls = {"patched": make_call(patched), "plain": make_call(model)}
    ours, theirs = interleaved(calls, rounds).values()
    return [f"{ours * 1e3:.4g}", f"{theirs / ours:.2f}×"]


def inference(model: Any, *inputs: Any) -> Call:
    return partial(torch.inference_mode()(model.eval().__call__), *inputs)


def speed_rows() -> Iterator[list[str]]:
    for name, (make, step, shape) in VISION.items():
        for label, layout in LAYOUTS.items():
            model, images = (
                make().to(memory_format=layout),
                torch.rand(shape).to(memory_format=layout),
            )
            train = partial(step, images=images)
            yield [f"{name}, training, {label}", *ratio(model, train, 15)]
            if layout is torch.channels_last:
                yield ["The same with `recompute=True`", *ratio(model, train, 9, recompute=True)]
            label = f"{name.partition(',')[0]}, inference on one image, {label}"
            yield [label, *ratio(model, lambda m, image=images[:1]: inference(m, image), 61)]  # type: ignore[misc]

    from transformers import LlamaForCausalLM

    llama = LlamaForCausalLM(llama_config())
    token = torch.ones(1, 1, dtype=torch.int64)
    yield [
        "LLaMA of SmolLM2-135M's shape, one token",
        *ratio(llama, lambda m: inference(m, token), 41),
    ]

    x = torch.randn(64)
    ours, theirs = interleaved({f: partial(f, x) for f in (st.silu, F.silu)}, 201).values()
    yield ["`silu` on 64 elements", f"{ours * 1e3:.4f}", f"{theirs / ours:.2f}×"]


PATCHES: dict[str, Callable[[Any], Any]] = {
    "Unpatched": lambda model: model,
    "Patched": st.patch,
    "With `recompute=True`": partial(st.patch, recompute=True),
    "The back end, with it": partial(torch.compile, backend="siluet", options={"recompute": True}),
}
MLP = "LLaMA MLP, 576 × 1536, 8,192 tokens"


def process_mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10


def mebibytes(name: str, how: str) -> tuple[float, float]:
    """What one step saves for backward, and how far it raises a new process's resident size."""
    if name == MLP:
        from transformers.models.llama.modeling_llama import LlamaMLP

        model = PATCHES[how](LlamaMLP(llama_config()))
        call = training_step(model, lambda: model(torch.rand(8192, 576)).sum())
    else:
        make, step, shape = VISION[name]
        model = PATCHES[how](make()).to(memory_format=torch.channels_last)
        call = step(model, torch.rand(shape).to(memory_format=torch.channels_last))
    torch.compile(torch.neg, backend="eager")(torch.ones(1))  # Dynamo's imports take memory too.
    before = process_mebibytes("VmRSS")
    saved = saved_mebibytes(call, model)
    return saved, process_mebibytes("VmHWM") - before


def memory_rows() -> Iterator[list[str]]:
    for name in (*VISION, MLP):
        with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
            runs = pool.map(partial(mebibytes, name), PATCHES, chunksize=1)
        for what, (plain, *others) in zip(("saved", "peak"), zip(*runs, strict=True), strict=True):
            yield [f"{name}, {what}", f"{plain:.0f}", *(f"{x / plain:.2f}×" for x in others)]


def main() -> None:
    torch.set_num_threads(2)
    if "--no-page-faults" in sys.argv:
        remove_page_faults(5 << 30)
    else:
        print_table("MiB saved for backward, and peak resident", ["", *PATCHES], memory_rows())
    print_table(
        "Patched ms, and the unpatched time as a multiple of that",
        ["", "Patched", "Unpatched"],
        speed_rows(),
    )


if __name__ == "__main__":
    main()
