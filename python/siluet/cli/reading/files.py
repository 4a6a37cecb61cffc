"""A file's bytes and lines, and DuckDB kept to its own files."""

import gzip
import io
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
from charset_normalizer import from_bytes

LONGEST_LINE = 1 << 24

_DOUBLE_BYTE_WORD = re.compile(rb"(?<![A-Za-z])(?:[\x81-\xff][\x40-\xff]){2}")
_BLOCK_BYTES = 1 << 18
_NOT_A_TABLE = "is not CSV, TSV or Parquet, or needs --encoding"


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    if not path.exists():
        raise ValueError(f"{path} does not exist")
    if not path.is_file():  # a pipe could not be read twice
        raise ValueError(f"{path} is not a regular file")
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None


def _is_wide(sample: bytes) -> bool:
    """In UTF-16, every digit and separator has a zero byte."""
    return sample.count(0) > len(sample) / 20


def _telling_bytes(file: Any) -> bytes:
    """The first cells that are not ASCII: among thousands of digits, they would be outvoted."""
    while block := file.read(_BLOCK_BYTES):
        if _is_wide(block):  # UTF-16 cannot be split on single bytes
            return bytes(block[:4096])
        if not block.isascii():
            cells = re.split(rb"[,;\t\r\n]", block + file.readline(LONGEST_LINE))
            return b" ".join(cell for cell in cells if not cell.isascii())
    return b""


def _candidates(sample: bytes) -> list[str]:
    """Given more, charset-normalizer takes "°C" for Korean and "£5" for Japanese, even in UTF-8."""
    if _is_wide(sample):
        return ["utf_16", "utf_16_le", "utf_16_be"]
    if sample.decode(errors="ignore").encode() == sample:
        return ["utf_8"]
    if _DOUBLE_BYTE_WORD.search(sample):
        return ["cp1252", "cp932", "cp949"]
    return ["cp1252"]


def detect_encoding(path: Path) -> str:
    with open_bytes(path) as file:
        sample = _telling_bytes(file)
    best = from_bytes(sample, cp_isolation=_candidates(sample), threshold=math.inf).best()
    if best is None:
        raise ValueError(f"{path} {_NOT_A_TABLE}")
    return best.encoding.replace("_", "-")


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_bytes(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
        try:
            for number, line in enumerate(iter(partial(text.readline, LONGEST_LINE), ""), 1):
                if len(line) == LONGEST_LINE:
                    raise ValueError(f"{path}, line {number}: it has over {len(line)} characters")
                if "\0" in line:
                    raise ValueError(f"{path} {_NOT_A_TABLE}: line {number} has a NUL character")
                yield line.lstrip("\ufeff")  # files joined end to end have a BOM each
        except UnicodeError as error:
            cause = f"it is not all {encoding} ({error})"
            raise ValueError(f"{path} {_NOT_A_TABLE}: {cause}") from None


@contextmanager
def database(path: Path) -> Iterator[tuple[duckdb.DuckDBPyConnection, Path]]:
    """A connection, and a plain name to give it: it finds globs and columns in users' names."""
    offline: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
    }
    with TemporaryDirectory() as folder, duckdb.connect(config=offline) as connection:
        stand_in = Path(folder) / "table"
        try:
            connection.execute("SET enable_progress_bar = false; SET TimeZone = 'UTC'")
            yield connection, stand_in
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(stand_in), path.name)
            raise ValueError(f"cannot read {path}: {cause}") from None
