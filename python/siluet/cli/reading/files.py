"""A file's bytes, and DuckDB kept to its own files."""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    if not path.is_file():  # a pipe could not be read twice
        raise ValueError(f"{path} {'is not a regular file' if path.exists() else 'does not exist'}")
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from None


@contextmanager
def database(path: Path) -> Iterator[tuple[Any, Path]]:
    """A connection, and a plain name for it to read: it takes users' names for globs and columns."""
    offline: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with TemporaryDirectory() as folder, duckdb.connect(config=offline) as connection:
        try:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield connection, Path(folder) / "table"
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(f"{folder}/table", path.name)
            raise ValueError(f"cannot read {path}: {cause}") from None
