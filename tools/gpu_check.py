"""Everything that needs a GPU, after `make gpu-check` has built it. Ends with one table."""

import subprocess
import sys
import time

PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/torch"]
# Only siluet's kernels are checked, each array in an allocation of its own.
SANITIZER = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1", "compute-sanitizer", "--error-exitcode=1"]
SANITIZER += ["--kernel-name=kns=siluet", "--report-api-errors=no"]

STEPS = {
    "Every input within the contract": [sys.argv[1]],
    "PyTorch tests": [*PYTEST, "-k", "cuda", "--numprocesses=8"],
    "compute-sanitizer: memcheck": [*SANITIZER, *PYTEST, "-k", "cuda and test_functions"],
    "compute-sanitizer: racecheck": [
        *SANITIZER,
        "--tool=racecheck",
        *PYTEST,
        "-k",
        "cuda and test_functions and norm and dtype1",
    ],
    "Benchmark": [sys.executable, "benchmarks/gpu.py"],
}


def main() -> int:
    rows, failed = [], False
    for name, command in STEPS.items():
        start = time.monotonic()
        status = subprocess.run(command, check=False).returncode
        failed |= status != 0
        rows.append(f"| {name} | {'FAILED' if status else 'ok'} | {time.monotonic() - start:.0f} |")
    print("\n| Check | Result | Seconds |\n| --- | --- | --- |", *rows, sep="\n")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
