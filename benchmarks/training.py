"""Trains EfficientNet-B0 on scikit-learn's handwritten digits, with and without the back end.

All runs start from the same weights and see the same batches. Eager mode in channels-last shows how
far rounding alone takes two runs apart.
"""

import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torchvision.models import efficientnet_b0

from timing import print_table

EPOCHS, BATCH, SIDE, TRAINING_IMAGES = 4, 32, 64, 1408


def digits() -> tuple[torch.Tensor, torch.Tensor]:
    data = load_digits()
    images = torch.tensor(data.images, dtype=torch.float32)[:, None] / 8 - 1
    enlarged = F.interpolate(images, SIDE, mode="bilinear").repeat(1, 3, 1, 1)
    return enlarged, torch.tensor(data.target)


def train(model: Any, images: torch.Tensor, labels: torch.Tensor) -> list[str]:
    optimizer = torch.optim.AdamW(model.parameters())
    steps = TRAINING_IMAGES // BATCH
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, EPOCHS * steps)
    losses, start = [], time.perf_counter()
    for _ in range(EPOCHS):
        for batch in torch.randperm(TRAINING_IMAGES).split(BATCH):
            loss = F.cross_entropy(model(images[batch]), labels[batch], label_smoothing=0.1)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
    seconds = time.perf_counter() - start
    with torch.no_grad():
        guesses = model.eval()(images[TRAINING_IMAGES:]).argmax(1)
    accuracy = (guesses == labels[TRAINING_IMAGES:]).float().mean()
    marks = losses[0], losses[4], sum(losses[-steps:]) / steps
    return [*(f"{loss:.5f}" for loss in marks), f"{accuracy:.1%}", f"{seconds:.0f}"]


def rows() -> Iterator[list[str]]:
    images, labels = digits()
    for name in ("Eager", "Eager, channels-last", "Back end"):
        torch.manual_seed(0)
        model = efficientnet_b0(num_classes=10, dropout=0)  # siluet's dropout has other masks.
        if name == "Back end":
            model.compile(backend="siluet")
        layout = torch.channels_last if "channels" in name else torch.contiguous_format
        model.to(memory_format=layout)
        yield [name, *train(model, images.contiguous(memory_format=layout), labels)]


if __name__ == "__main__":
    torch.set_num_threads(2)
    header = ["", "First loss", "Fifth", "Last epoch's", "Held-out accuracy", "Seconds"]
    print_table("Training on digits", header, rows())
