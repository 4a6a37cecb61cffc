import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


def check_writable(path: Path) -> None:
    if not path.resolve().parent.is_dir():
        raise OSError(f"cannot write {path}: its folder does not exist")
    if path.exists():
        if not path.is_file():  # a device or a pipe must stay what it is
            raise OSError(f"cannot write {path}: it is not a regular file")
        if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise OSError(f"cannot write {path}: it is read-only")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole. A failure leaves the old one."""
    check_writable(path)
    target = path.resolve()
    draft = target.with_name(f".siluet-{secrets.token_hex(8)}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
