"""Current models with random weights, and an input for each.

Widths are those of small published models. The language models have a few layers and a vocabulary
of 2,048, so that their blocks take the share of a step that they have at full depth.
"""

import os
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

os.environ["YOLO_OFFLINE"] = "true"


class Example(NamedTuple):
    model: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


def _images(model: Any, batch: int, size: int = 224) -> Example:
    return Example(model, (torch.rand(batch, 3, size, size),), {})


def _torchvision(name: str, batch: int) -> Example:
    from torchvision.models import get_model

    model = get_model(name)
    for head in getattr(model, "heads", ()):  # ViT's starts at zero, and would pass no gradient.
        head.reset_parameters()
    return _images(model, batch)


def _timm(name: str, batch: int) -> Example:
    import timm

    return _images(timm.create_model(name), batch)


def _yolo() -> Example:
    from ultralytics.nn.tasks import DetectionModel

    return _images(DetectionModel("yolo11n.yaml", verbose=False), 4, 448)


def _language_model(kind: str, batch: int = 4, tokens: int = 256, **settings: Any) -> Example:
    import transformers

    usual = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 4}
    usual |= {"num_attention_heads": 9, "num_key_value_heads": 3, "head_dim": 64}
    usual |= {"vocab_size": 2048, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **usual | settings)
    is_causal = kind != "modernbert"
    make = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForMaskedLM
    return Example(make.from_config(config), (torch.randint(3, 2048, (batch, tokens)),), {})


def _unet() -> Example:
    from diffusers import UNet2DConditionModel

    model = UNet2DConditionModel(block_out_channels=(64, 128, 256, 256), cross_attention_dim=256)
    inputs = torch.randn(4, 4, 32, 32), torch.randint(1000, (4,)), torch.randn(4, 77, 256)
    return Example(model, inputs, {})


def _vae() -> Example:
    from diffusers import AutoencoderKL

    blocks = {
        "down_block_types": ("DownEncoderBlock2D",) * 3,
        "up_block_types": ("UpDecoderBlock2D",) * 3,
    }
    return _images(AutoencoderKL(block_out_channels=(32, 64, 128), **blocks), 4, 128)


def _dit() -> Example:
    from diffusers import DiTTransformer2DModel

    model = DiTTransformer2DModel(num_attention_heads=6, attention_head_dim=64, num_layers=6)
    labels = torch.randint(1000, (4,))
    return Example(model, (torch.randn(4, 4, 32, 32), labels), {"class_labels": labels})


_mamba = partial(_language_model, "mamba", 4, 16, intermediate_size=1152, num_hidden_layers=2)
_EXPERTS = {"num_hidden_layers": 2, "num_experts_per_tok": 2}

ZOO: dict[str, Callable[[], Example]] = {
    "EfficientNet-B0, torchvision": partial(_torchvision, "efficientnet_b0", 8),
    "EfficientNet-B0, timm": partial(_timm, "efficientnet_b0", 8),
    "ResNet-50, torchvision": partial(_torchvision, "resnet50", 8),
    "ResNet-50, timm": partial(_timm, "resnet50", 8),
    "DenseNet-121, torchvision": partial(_torchvision, "densenet121", 4),
    "DenseNet-121, timm": partial(_timm, "densenet121", 4),
    "ConvNeXt-T, torchvision": partial(_torchvision, "convnext_tiny", 2),
    "ConvNeXt-T, timm": partial(_timm, "convnext_tiny", 2),
    "ViT-B/32, torchvision": partial(_torchvision, "vit_b_32", 4),
    "ViT-S/16, timm": partial(_timm, "vit_small_patch16_224", 4),
    "EVA02-S, timm": partial(_timm, "eva02_small_patch14_224", 2),
    "YOLO11n": _yolo,
    "LLaMA": partial(_language_model, "llama"),
    "Gemma 3": partial(_language_model, "gemma3_text"),
    "Phi-3": partial(_language_model, "phi3"),
    "Mixtral": partial(_language_model, "mixtral", **_EXPERTS),
    "Qwen3-MoE": partial(
        _language_model, "qwen3_moe", num_hidden_layers=2, num_experts=32, moe_intermediate_size=224
    ),
    "gpt-oss": partial(
        _language_model, "gpt_oss", num_hidden_layers=2, num_local_experts=16, intermediate_size=576
    ),
    "ModernBERT": partial(
        _language_model, "modernbert", intermediate_size=864, cls_token_id=1, sep_token_id=2
    ),
    "Mamba": _mamba,
    # Transformers otherwise takes another algorithm for the scan whenever it is compiled.
    "Mamba, `use_associative_scan=False`": partial(_mamba, use_associative_scan=False),
    "UNet, diffusers": _unet,
    "VAE, diffusers": _vae,
    "DiT, diffusers": _dit,
}
