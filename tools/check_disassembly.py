"""Checks the CUDA kernels' machine code for wide accesses and local memory, and counts its loops.

check_disassembly.py OBJECT...

It needs cuobjdump and nvdisasm on the PATH.
"""

import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

LANES = 8  # bfloat16 elements in a pack
# An H100 issues 132 × 128 instructions a cycle at 1.6 GHz under load, and moves 3 TB/s.
INSTRUCTIONS_PER_BYTE = 132 * 128 * 1.6e9 / 3e12
# The arrays that a kernel moves, by a part of its name.
ARRAYS = {
    r"Elementwise.*DirectionE0.*NoDropout": ("activation", 2),
    r"Elementwise.*DirectionE1.*NoDropout": ("activation, backward", 3),
    r"Elementwise.*DirectionE0.*Masked": ("dropout", 2),
    r"Elementwise.*DirectionE1.*Masked": ("dropout, backward", 3),
    r"Gated.*DirectionE0": ("gated", 3),
    r"Gated.*DirectionE1": ("gated, backward", 5),
    r"Apply.*Plane": ("BatchNorm, NCHW", 2),
    r"Apply.*Column": ("BatchNorm, channels-last", 2),
    r"Apply.*Team": ("GroupNorm, NCHW", 2),
    r"InputGradient.*Team": ("GroupNorm's input gradient, NCHW", 3),
    r"InputGradient.*Plane": ("BatchNorm's input gradient, NCHW", 3),
    r"InputGradient.*Column": ("BatchNorm's input gradient, channels-last", 3),
}
# These branch on the join several times, so the ways round their loops would mix joins.
UNCOUNTED = r"Layer(Forward|Backward)Body"


def run(tool: str, *arguments: str | Path, cwd: str | None = None) -> str:
    return subprocess.run(
        [tool, *arguments], cwd=cwd, check=True, capture_output=True, text=True
    ).stdout


def kernels(objects: list[str]) -> Iterator[tuple[str, str, list[str]]]:
    """The architecture, the name, and the instructions and labels of each kernel."""
    with TemporaryDirectory() as folder:
        for name in objects:
            run("cuobjdump", "-xelf", "all", Path(name).resolve(), cwd=folder)
        for cubin in sorted(Path(folder).iterdir()):
            for section in run("nvdisasm", "-c", cubin).split("\n.text.")[1:]:
                lines = re.findall(
                    r"^(?:\s+/\*[0-9a-f]+\*/\s+(.*;)|(\.L\w+):)", section, re.MULTILINE
                )
                yield cubin.suffixes[-2][1:], section.partition(":")[0], [a or b for a, b in lines]


def loop_length(code: list[str], choose: Callable[[list[int]], int]) -> int:
    """The shortest or the longest way round the loop, with wide accesses and ordinary values."""
    labels = {line: i for i, line in enumerate(code) if line.startswith(".L")}
    store = next(i for i, line in enumerate(code) if "STG.E.128" in line)

    @cache
    def to_store(i: int, loaded: bool) -> int | None:
        line = code[i]
        if i == store:
            return 1 if loaded else None
        ends = re.match(r"(BRA|BRX|EXIT)\b(?!.*P\d)", line)
        if re.search(r"CALL.*\$|[LS][DT]G\.E\.U16", line):
            return None
        targets = re.findall(r"\.L\w+", line) if re.search(r"\b(BRA|BRX|CALL)\b", line) else []
        nexts = [labels[target] for target in targets] + ([] if ends else [i + 1])
        ways = [to_store(n, loaded or "LDG.E.128" in line) for n in nexts]
        found = [way for way in ways if way is not None]
        return choose(found) + (line not in labels) if found else None

    length = to_store(store + 1, False)
    assert length is not None
    return length


def main() -> int:
    sys.setrecursionlimit(20_000)
    faults, rows = [], []
    for architecture, name, code in kernels(sys.argv[1:]):
        text = "\n".join(code)
        kind = next((kind for pattern, kind in ARRAYS.items() if re.search(pattern, name)), None)
        stores = kind or re.search(UNCOUNTED, name)
        needed = ["LDG.E.128", "STG.E.128"] if stores else ["LDG.E.128"] * ("PartialSums" in name)
        faults += [
            f"{name} has no {instruction}" for instruction in needed if instruction not in text
        ]
        if re.search(r"\b(LDL|STL)\b", text):
            faults.append(f"{name} uses local memory")
        if kind and "siluet_dtype3" in name and not faults:
            fewest, most = (loop_length(code, choose) / LANES for choose in (min, max))
            limit = INSTRUCTIONS_PER_BYTE * 2 * kind[1]
            rows.append(f"| {kind[0]} | {architecture} | {fewest:.0f} | {most:.0f} | {limit:.0f} |")
    print("| bfloat16, instructions an element | | Fewest | Most | Memory limit |")
    print("| --- | --- | --- | --- | --- |", *sorted(rows), *faults, sep="\n")
    return 1 if faults or not rows else 0


if __name__ == "__main__":
    sys.exit(main())
