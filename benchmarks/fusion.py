"""What the back end and `patch` fuse in each model of the zoo, and what a training step gains.

fusion.py [--no-page-faults] [PART OF A NAME]...
"""

import copy
import sys
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

import siluet.torch as st
from timing import Call, interleaved, print_table
from workloads import remove_page_faults, saved_mebibytes, training_step
from zoo import ZOO, Example


def step_of(model: Any, example: Example) -> Call:
    def loss() -> Any:
        outputs = tree_leaves(model(*example.args, **example.kwargs))
        return sum(x.square().mean() for x in outputs if getattr(x, "requires_grad", False))

    return training_step(model, loss)


def measure(example: Example) -> list[str]:
    torch.compiler.reset()
    eager = example.model.train()
    compiled = torch.compile(copy.deepcopy(eager), backend="siluet")
    patched = st.patch(copy.deepcopy(eager))
    steps = {model: step_of(model, example) for model in (eager, compiled, patched)}

    start = time.perf_counter()
    steps[compiled]()
    first_step = time.perf_counter() - start
    seconds = interleaved(steps, rounds=9)
    saved = {model: saved_mebibytes(step, model) for model, step in steps.items()}
    cells = [f"{seconds[eager] * 1e3:.0f}"]
    for model in (compiled, patched):
        share = st.report(model, *example.args, **example.kwargs).share or 0
        cells += [f"{1 - share:.1%}", f"{saved[model] / saved[eager]:.2f}×"]
        cells += [f"{seconds[eager] / seconds[model]:.2f}×"]
    return [*cells, f"{first_step - seconds[compiled]:.0f}"]


def rows(parts: list[str]) -> Iterator[list[str]]:
    for name, make in ZOO.items():
        if not parts or any(part in name for part in parts):
            yield [name, *measure(make())]


def main() -> None:
    torch.set_num_threads(2)
    if "--no-page-faults" in sys.argv:
        sys.argv.remove("--no-page-faults")
        remove_page_faults(5 << 30)
    doors = [
        f"{door}: {what}" for door in ("Back end", "`patch`") for what in ("left", "saved", "speed")
    ]
    print_table(
        "A training step, beside eager",
        ["", "Eager, ms", *doors, "Compiling, s"],
        rows(sys.argv[1:]),
    )


if __name__ == "__main__":
    main()
