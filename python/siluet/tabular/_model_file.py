"""The model file: safetensors, with one JSON document as its metadata. See docs/model-format.md."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from siluet._files import replacing

VERSION = 1
_MOST_BYTES = 1200 << 20  # the most parameters, and safetensors' largest header


def _checksum(document: str, tensors: dict[str, Any]) -> str:
    digest = hashlib.sha256(document.encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name], "<f4"))
    return digest.hexdigest()


def write(path: str | os.PathLike[str], document: dict[str, Any], tensors: dict[str, Any]) -> None:
    text = json.dumps(document, default=lambda value: value.tolist())
    metadata = {"siluet_format": str(VERSION), "model": text, "sha256": _checksum(text, tensors)}
    content = safetensors.numpy.save(tensors, metadata)
    with replacing(Path(path)) as file:
        file.write(content)


def damaged(path: str | os.PathLike[str], cause: object) -> ValueError:
    return ValueError(f"{path} is damaged or truncated, or is not a siluet model: {cause}")


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any]]:
    if Path(path).stat().st_size > _MOST_BYTES or not Path(path).is_file():
        raise damaged(path, f"a model is a regular file of at most {_MOST_BYTES >> 20} MiB")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            version = int(metadata["siluet_format"])
            tensors = {name: file.get_tensor(name) for name in file.keys() if version == VERSION}  # noqa: SIM118
        if version == VERSION and metadata["sha256"] == _checksum(metadata["model"], tensors):
            return json.loads(metadata["model"]), tensors
    except KeyError as key:
        raise damaged(path, f"its metadata has no {key}") from None
    except (RecursionError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from None
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, which needs a newer siluet; this one reads up to {VERSION}"
        )
    raise damaged(path, "its checksum is wrong")
