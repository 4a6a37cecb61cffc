"""Small models that several tests share."""

import torch
from torch import nn

import siluet.torch as st


class Conv(nn.Module):
    def __init__(self, channels, size=1):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, size, padding=size // 2, bias=False)
        self.bn = nn.BatchNorm2d(channels)
        self.act = nn.SiLU()

    def forward(self, x):
        return self.act(self.bn(self.conv(x)))


class Mlp(nn.Module):
    def __init__(self, size):
        super().__init__()
        self.gate_proj, self.up_proj = nn.Linear(size, 40), nn.Linear(size, 40)
        self.down_proj, self.act_fn = nn.Linear(40, size), nn.SiLU()

    def forward(self, hidden):
        return self.down_proj(self.act_fn(self.gate_proj(hidden)) * self.up_proj(hidden))


def network():
    return nn.Sequential(
        Conv(8),
        nn.Sequential(
            nn.Conv2d(8, 8, 1, bias=False), nn.BatchNorm2d(8, momentum=None), nn.Mish(inplace=True)
        ),
        nn.GroupNorm(2, 8),
        nn.ELU(0.5),
        Mlp(16),
        nn.ReLU(inplace=True),
        nn.LayerNorm(16),
        nn.GELU("tanh"),
        nn.Linear(16, 16),
        nn.SELU(),
    )


def images(device="cpu"):
    return torch.randn(4, 8, 16, 16, device=device)


def own_modules():
    return nn.Sequential(
        st.ConvBlock(8, 8, 3),
        st.BatchNormAct(8, activation="gelu", options={"approximate": "tanh"}),
        st.GroupNormAct(2, 8),
        st.LayerNormAct(16, activation="elu"),
        st.RMSNormAct(16),
        st.SwiGLUFeedForward(16, 24),
        st.Swish(1.5),
        st.GELU("sigmoid"),
        st.AlphaDropout(0.0),
    )
