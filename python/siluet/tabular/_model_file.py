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

VERSION = 2
_MOST_BYTES = 1200 << 20  # the most parameters, and safetensors' largest header
_MOST_DOCUMENT_BYTES = 32 << 20  # parsed, it may take 25 times as much


class _NewerVersionError(Exception):
    pass


def _checksum(document: str, tensors: dict[str, Any]) -> str:
    digest = hashlib.sha256(document.encode())
    for name in sorted(tensors):
        digest.update(np.ascontiguousarray(tensors[name], "<f4").data)
    return digest.hexdigest()


def _check_size(document: str) -> None:
    if len(document) > _MOST_DOCUMENT_BYTES:
        most = _MOST_DOCUMENT_BYTES >> 20
        raise ValueError(f"a model's names, labels and notes may take at most {most} MiB")


def _plain(value: Any) -> Any:
    if not isinstance(value, (np.ndarray, np.generic)):
        raise TypeError(f"a model file holds only what JSON can, and not {value!r}")
    return value.tolist()


def write(path: str | os.PathLike[str], document: dict[str, Any], tensors: dict[str, Any]) -> None:
    text = json.dumps(document, default=_plain)
    _check_size(text)
    metadata = {"siluet_format": str(VERSION), "model": text, "sha256": _checksum(text, tensors)}
    content = safetensors.numpy.save(tensors, metadata)
    with replacing(Path(path)) as file:
        file.write(content)


def damaged(path: str | os.PathLike[str], cause: object) -> ValueError:
    return ValueError(f"{path} is damaged or truncated, or is not a siluet model: {cause!s:.300}")


def _contents(file: Any) -> tuple[Any, dict[str, Any], int]:
    metadata = file.metadata() or {}
    version, names = int(metadata["siluet_format"]), file.keys()
    if version > VERSION:
        raise _NewerVersionError(version)
    if version < 1 or any(file.get_slice(name).get_dtype() != "F32" for name in names):
        raise ValueError("it is not of a known version, with float32 tensors")
    _check_size(metadata["model"])
    tensors = {name: file.get_tensor(name) for name in names}
    if metadata["sha256"] != _checksum(metadata["model"], tensors):
        raise ValueError("its checksum is wrong")
    return json.loads(metadata["model"]), tensors, version


def read(path: str | os.PathLike[str]) -> tuple[Any, dict[str, Any], int]:
    """The document, the tensors and the format's version."""
    if Path(path).stat().st_size > _MOST_BYTES or not Path(path).is_file():
        raise damaged(path, f"a model is a regular file of at most {_MOST_BYTES >> 20} MiB")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _contents(file)
    except _NewerVersionError as version:
        raise ValueError(
            f"{path} has format version {version}, which needs a newer siluet; "
            f"this one reads up to {VERSION}"
        ) from None
    except KeyError as key:
        raise damaged(path, f"its metadata has no {key}") from None
    except (RecursionError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise damaged(path, error) from None
