"""The engine's training steps, beside PyTorch's from the same weights."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from siluet._catalog import resolve
from siluet._core import network as engine

NORMS = {"none": lambda _: nn.Identity(), "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
STEPS, RATE, DECAY = 20, 0.01, 0.1


def stored(model):
    """The tensors in the engine's order."""
    for module in model:
        for name in ("weight", "bias", "running_mean", "running_var"):
            if (tensor := getattr(module, name, None)) is not None:
                yield tensor.detach().t().flatten()


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize(
    ("activation", "norm"), [(nn.SELU, "none"), (nn.GELU, "batch"), (nn.SiLU, "layer")]
)
def test_steps_match_pytorch(activation, norm, classifies):
    hidden = [[nn.Linear(a, b), NORMS[norm](b), activation()] for a, b in ((9, 150), (150, 20))]
    model = nn.Sequential(*hidden[0], *hidden[1], nn.Linear(20, 3))
    x, y = torch.randn(300, 9), torch.randint(3, (300,)) if classifies else torch.randn(300, 3)
    f, normalization = resolve(activation.__name__.lower(), {}), getattr(engine.Normalization, norm)
    shape = engine.Architecture(
        9, np.zeros((0, 8), np.float32), [150, 20], 3, classifies, f, normalization
    )
    shape.smoothing = 0.1
    network = engine.Network(shape)
    network.parameters[:] = torch.cat([*stored(model)])

    options, ours, theirs = engine.Training(), [], []
    options.max_epochs, options.rate, options.weight_decay, options.averaging = (
        STEPS,
        RATE,
        DECAY,
        0,
    )
    options.batch_size, options.input_scaling = len(x), 0
    table = x.numpy(), y.float().numpy(), np.float32([])
    network.train(
        *table, np.uint32([]), np.uint32([]), options, lambda p: not ours.append(p.training_loss)
    )

    optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=DECAY)
    for step in range(STEPS):
        done = (step + 0.5) / STEPS
        optimizer.param_groups[0]["lr"] = RATE * min(20 * done, (1 + math.cos(math.pi * done)) / 2)
        optimizer.zero_grad()
        loss = (nn.CrossEntropyLoss(label_smoothing=0.1) if classifies else nn.MSELoss())(
            model(x), y
        )
        loss.backward()
        optimizer.step()
        theirs.append(loss.item())
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    # Behind BatchNorm a bias has only rounding for a gradient, which Adam scales up to a full step.
    if norm != "batch":
        np.testing.assert_allclose(network.parameters, torch.cat([*stored(model)]), atol=1e-4)
