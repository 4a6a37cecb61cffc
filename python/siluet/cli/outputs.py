"""Checks an output before the work that would fill it."""

from pathlib import Path

from siluet._files import check_writable


def check_output(output: Path | None, *inputs: Path | None) -> None:
    if output is None:
        return
    for source in inputs:
        if source and source.exists() and output.exists() and output.samefile(source):
            raise ValueError(f"cannot write {output}: it is the input {source}")
    check_writable(output)
