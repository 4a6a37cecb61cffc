"""The engine's training steps, beside PyTorch's from the same weights."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from siluet._catalog import resolve
from siluet._core import network as engine

NORMS = {"none": lambda _: nn.Identity(), "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
STEPS, RATE, DECAY, SMOOTHING = 20, 0.01, 0.1, 0.1


def stored(model):
    """The tensors in the engine's order."""
    for module in model:
        for name in ("weight", "bias", "running_mean", "running_var"):
            if (tensor := getattr(module, name, None)) is not None:
                yield tensor.detach().t().flatten()


def engine_copy_of(model, activation, norm, classifies):
    f, normalization = resolve(activation, {}), getattr(engine.Normalization, norm)
    no_features = np.zeros((0, 8), np.float32)
    shape = engine.Architecture(9, no_features, [150, 20], 3, classifies, f, normalization)
    shape.smoothing = SMOOTHING
    network = engine.Network(shape)
    network.parameters[:] = torch.cat([*stored(model)]).numpy()
    return network


def train_in_engine(network, x, y):
    """Each step's loss."""
    options = engine.Training()
    options.max_epochs, options.batch_size = STEPS, len(x)
    options.rate, options.weight_decay = RATE, DECAY
    options.averaging = options.input_scaling = 0
    losses = []

    def record(progress):
        losses.append(progress.training_loss)
        return True

    no_weights, no_rows = np.float32([]), np.uint32([])
    network.train(x.numpy(), y.float().numpy(), no_weights, no_rows, no_rows, options, record)
    return losses


def train_in_pytorch(model, x, y, loss_of):
    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=DECAY)
    losses = []
    for step in range(STEPS):
        done = (step + 0.5) / STEPS
        optimizer.param_groups[0]["lr"] = RATE * min(20 * done, (1 + math.cos(math.pi * done)) / 2)
        optimizer.zero_grad()
        loss = loss_of(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize(
    ("activation", "norm"), [(nn.SELU, "none"), (nn.GELU, "batch"), (nn.SiLU, "layer")]
)
def test_steps_match_pytorch(activation, norm, classifies):
    hidden = [[nn.Linear(a, b), NORMS[norm](b), activation()] for a, b in ((9, 150), (150, 20))]
    model = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(20, 3))
    network = engine_copy_of(model, activation.__name__.lower(), norm, classifies)
    x, y = torch.randn(300, 9), torch.randint(3, (300,)) if classifies else torch.randn(300, 3)
    loss_of = nn.CrossEntropyLoss(label_smoothing=SMOOTHING) if classifies else nn.MSELoss()

    ours, theirs = train_in_engine(network, x, y), train_in_pytorch(model, x, y, loss_of)
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    # Behind BatchNorm a bias has only rounding for a gradient, which Adam scales up to a full step.
    if norm != "batch":
        np.testing.assert_allclose(network.parameters, torch.cat([*stored(model)]), atol=1e-4)
