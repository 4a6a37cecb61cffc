"""Whole models on two threads, through the back end and `patch`, beside eager and other compilers.

models.py [--no-page-faults] [--inductor]

Inductor takes minutes to compile each model.
"""

import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torchvision.models import get_model

import siluet.torch as st
from timing import Call, interleaved, print_table
from workloads import LAYOUTS, classifier_step, remove_page_faults, saved_mebibytes, training_step

os.environ["YOLO_OFFLINE"] = "true"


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
    """As in Ultralytics' trainer, the loss is not compiled."""
    boxes = torch.tensor([[0.5, 0.5, 0.3, 0.4]]).repeat(len(images), 1)
    batch = {"batch_idx": torch.arange(len(images)), "cls": boxes[:, :1] * 0, "bboxes": boxes}
    return training_step(model, lambda: model.loss(batch, model(images))[0].sum())


Workload = tuple[Callable[[], Any], Callable[..., Call], tuple[int, ...]]


def classifier(name: str, batch: int, height: int = 224, width: int = 224) -> Workload:
    return partial(get_model, name), classifier_step, (batch, 3, height, width)


VISION: dict[str, Workload] = {
    "EfficientNet-B0, batch 16": classifier("efficientnet_b0", 16),
    "MobileNetV3-Large, batch 16": classifier("mobilenet_v3_large", 16),
    "YOLO11n, batch 4": (yolo, detector_step, (4, 3, 640, 640)),
}
NOT_TUNED_TO = {
    "MobileNetV2, batch 5 of 193 × 161": classifier("mobilenet_v2", 5, 193, 161),
    "EfficientNetV2-S, batch 3 of 171²": classifier("efficientnet_v2_s", 3, 171, 171),
    "MNASNet, batch 64 of 72²": classifier("mnasnet1_0", 64, 72, 72),
}


def compiled(model: Any, **options: bool) -> Any:
    return torch.compile(model, backend="siluet", dynamic=False, options=options)


DOORS: dict[str, Callable[[Any], Any]] = {
    "Eager": lambda model: model,
    "Back end": compiled,
    "`patch`": st.patch,
}


def ratios(seconds: Sequence[float]) -> list[str]:
    """The first time in ms, and as a multiple of each other one."""
    return [f"{seconds[0] * 1e3:.4g}", *(f"{seconds[0] / other:.2f}×" for other in seconds[1:])]


def training_rows(with_inductor: bool) -> Iterator[list[str]]:
    for name, (make, step, shape) in (VISION | NOT_TUNED_TO).items():
        torch.compiler.reset()
        model, images = make(), torch.rand(shape)
        calls: dict[tuple[str, str], Call] = {}
        for label, layout in LAYOUTS.items():
            model, images = model.to(memory_format=layout), images.to(memory_format=layout)
            calls |= {(label, how): step(DOORS[how](deepcopy(model)), images) for how in DOORS}
        if with_inductor and name in VISION:  # It works channels-last in either case.
            calls["", "Inductor"] = step(torch.compile(deepcopy(model), dynamic=False), images)
        seconds = interleaved(calls, rounds=9)
        for label in LAYOUTS:
            cells = ratios([time for (of, _), time in seconds.items() if of in (label, "")])
            yield [f"{name}, {label}", *cells, ""][:5]


def inference(model: Any, *inputs: Any) -> Call:
    return partial(torch.inference_mode()(model.eval().__call__), *inputs)


def onnx_runtime(model: Any, images: torch.Tensor) -> Call:
    program = torch.onnx.export(model.eval(), (images,), verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString(), options)
    return partial(session.run, None, {session.get_inputs()[0].name: images.numpy()})


def inference_rows() -> Iterator[list[str]]:
    for name, (make, _, shape) in VISION.items():
        torch.compiler.reset()
        model, image = make(), torch.rand(1, *shape[1:])
        calls = [inference(door(deepcopy(model)), image) for door in DOORS.values()]
        calls.append(onnx_runtime(model, image))
        # Each side's threads spin for a while after its turn, and are slow to wake.
        seconds = interleaved(dict(enumerate(calls)), rounds=15, pause=0.1, turn=0.2)
        yield [f"{name.partition(',')[0]}, one image", *ratios(list(seconds.values()))]

    from transformers import LlamaForCausalLM

    llama, token = LlamaForCausalLM(llama_config()), torch.ones(1, 1, dtype=torch.int64)
    sides = {how: inference(DOORS[how](deepcopy(llama)), token) for how in DOORS}
    times = list(interleaved(sides).values())
    yield ["LLaMA of SmolLM2-135M's shape, one token", *ratios(times), ""]


SAVERS = DOORS | {
    "Back end, recomputing": partial(compiled, recompute=True),
    "`patch`, recomputing": partial(st.patch, recompute=True),
}
MLP = "LLaMA MLP, 576 × 1536, 8,192 tokens"


def process_mebibytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10


def mebibytes(name: str, how: str) -> tuple[float, float]:
    """What one step saves for backward, and how far it raises a new process's resident size."""
    if name == MLP:
        from transformers.models.llama.modeling_llama import LlamaMLP

        model = SAVERS[how](LlamaMLP(llama_config()))
        call = training_step(model, lambda: model(torch.rand(8192, 576)).sum())
    else:
        make, step, shape = VISION[name]
        model = SAVERS[how](make().to(memory_format=torch.channels_last))
        call = step(model, torch.rand(shape).to(memory_format=torch.channels_last))
    torch.compile(torch.neg, backend="eager")(torch.ones(1))  # Dynamo's imports take memory too.
    before = process_mebibytes("VmRSS")
    saved = saved_mebibytes(call, model)
    return saved, process_mebibytes("VmHWM") - before


def memory_rows() -> Iterator[list[str]]:
    for name in (*VISION, MLP):
        with multiprocessing.get_context("spawn").Pool(2, maxtasksperchild=1) as pool:
            runs = pool.map(partial(mebibytes, name), SAVERS, chunksize=1)
        for what, (plain, *others) in zip(("saved", "peak"), zip(*runs, strict=True), strict=True):
            yield [f"{name}, {what}", f"{plain:.0f}", *(f"{x / plain:.2f}×" for x in others)]


def main() -> None:
    torch.set_num_threads(2)
    if "--no-page-faults" in sys.argv:
        remove_page_faults(8 << 30)
    else:
        print_table("MiB saved for backward, and peak resident", ["", *SAVERS], memory_rows())
    title = "the eager time in ms, and as a multiple of each side's"
    rows = training_rows("--inductor" in sys.argv)
    print_table(f"A training step: {title}", ["", *DOORS, "Inductor"], rows)
    print_table(f"Inference: {title}", ["", *DOORS, "ONNX Runtime"], inference_rows())


if __name__ == "__main__":
    main()
