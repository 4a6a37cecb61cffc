"""The trainer beside PyTorch and scikit-learn on HTRU2, and its product beside oneDNN's."""

import warnings
from collections.abc import Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from torch import nn

import native
from siluet.tabular import SNNClassifier
from tables import TABLES
from timing import interleaved, print_table
from workloads import remove_page_faults

BATCH, EPOCHS, THREADS = 256, 16, 2
SHAPES = {"4 × 128": (128,) * 4, "8 × 256": (256,) * 8}
PRODUCTS = ((256, 128, 128), (128, 256, 256), (256, 256, 256), (256, 512, 512), (512, 576, 1536))


def pytorch_fit(x: Any, y: Any, widths: tuple[int, ...]) -> nn.Module:
    layers = [
        m for shape in pairwise((x.shape[1], *widths)) for m in (nn.Linear(*shape), nn.SELU())
    ]
    model = nn.Sequential(*layers, nn.Linear(widths[-1], 2))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    x, y = torch.from_numpy(x), torch.from_numpy(y)
    for _ in range(EPOCHS):
        for rows in torch.randperm(len(x)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    return model


def training_rows() -> Iterator[list[str]]:
    frame, y = TABLES["HTRU2"].read()
    x, y = scale(frame).astype(np.float32), y.copy()
    bulk = np.tile(x, (8, 1))
    for name, widths in SHAPES.items():
        ours = partial(
            SNNClassifier,
            widths,
            batch_size=BATCH,
            max_epochs=EPOCHS,
            early_stopping=False,
            n_jobs=THREADS,
        )
        default, plain = ours(), ours(bins=0)
        theirs = MLPClassifier(widths, batch_size=BATCH, max_iter=EPOCHS, n_iter_no_change=EPOCHS)
        fits = {
            "default": partial(default.fit, x, y),
            "plain": partial(plain.fit, x, y),
            "PyTorch": partial(pytorch_fit, x, y, widths),
            "scikit-learn": partial(theirs.fit, x, y),
        }
        seconds = interleaved(fits, rounds=5, pause=0.2)
        model = torch.inference_mode()(pytorch_fit(x, y, widths).__call__)
        predictions = {
            "default": partial(default.predict_proba, bulk),
            "plain": partial(plain.predict_proba, bulk),
            "whole": lambda model=model: model(torch.from_numpy(bulk)).softmax(1),
            "in parts": lambda model=model: torch.cat(
                [*map(model, torch.from_numpy(bulk).split(1024))]
            ).softmax(1),
        }
        predicting = interleaved(predictions, rounds=5, pause=0.05)  # type: ignore[arg-type]
        for side, label in (("default", name), ("plain", f"{name}, `bins=0`")):
            yield [
                label,
                f"{seconds[side] / EPOCHS * 1e3:.1f}",
                *(f"{seconds[peer] / seconds[side]:.1f}×" for peer in ("PyTorch", "scikit-learn")),
                f"{min(predicting['whole'], predicting['in parts']) / predicting[side]:.1f}×",
            ]


def product_rows() -> Iterator[list[str]]:
    for rows, inputs, outputs in PRODUCTS:
        x, weight = torch.randn(rows, inputs), torch.randn(inputs, outputs)
        outs = torch.empty(2, rows, outputs)
        ours, theirs = (
            native.Job(f"{side}_product", rows, inputs, outputs, x, weight, out)
            for side, out in zip(("siluet", "onednn"), outs, strict=True)
        )
        seconds = interleaved({"ours": ours, "theirs": theirs})
        torch.testing.assert_close(*outs, rtol=1e-4, atol=1e-3)
        rate = 2e-9 * rows * inputs * outputs / seconds["ours"]
        yield [
            f"{rows} × {inputs} × {outputs}",
            f"{rate:.0f}",
            f"{seconds['theirs'] / seconds['ours']:.2f}×",
        ]


def main() -> None:
    warnings.simplefilter("ignore", ConvergenceWarning)
    remove_page_faults()
    native.set_threads(1)
    title = "The product on one thread: GFLOP/s, and oneDNN's time over ours"
    print_table(title, ["Rows × inputs × outputs", "siluet", "oneDNN"], product_rows())
    torch.set_num_threads(THREADS)
    header = ["", "ms an epoch", "PyTorch", "scikit-learn", "PyTorch, predicting"]
    print_table("siluet's time, and each peer's as a multiple of that", header, training_rows())


if __name__ == "__main__":
    main()
