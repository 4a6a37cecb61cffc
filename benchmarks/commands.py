"""The command line from start to exit, beside scripts that do the same work."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tables import FOLDER
from timing import interleaved, print_table

APPLY = "import numpy as np; x = np.load('x.npy'); np.save('y.npy', x / (1 + np.exp(-x)))"
FIT = """import pickle, pandas as pd, sklearn.neural_network as nn, sklearn.preprocessing as pre
table = pd.read_csv('{}', header=None)
model = nn.MLPClassifier((256,) * 3, max_iter=1).fit(pre.scale(table.iloc[:, :8]), table[8])
pickle.dump(model, open('peer.pickle', 'wb'))"""
PREDICT = """import pickle, pandas as pd, sklearn.preprocessing as pre
x = pre.scale(pd.read_csv('{}', header=None).iloc[:, :8])
pd.DataFrame(pickle.load(open('peer.pickle', 'rb')).predict_proba(x)).to_csv('peer.csv')"""
ONE_EPOCH = "--target 9 --max-epochs 1 --n-networks 1 -o model"


def cases(folder: Path) -> dict[str, tuple[str, str]]:
    np.save(folder / "x.npy", np.random.default_rng(0).standard_normal(1 << 26, np.float32))
    found = {
        "`eval`, beside importing NumPy": ("eval silu 1", "import numpy"),
        "`apply`, 64 Mi elements": ("apply silu x.npy -o y.npy", APPLY),
    }
    rows = np.loadtxt(FOLDER / "HTRU_2.csv", delimiter=",")
    for copies in (1, 100):
        name, size = f"{copies}.csv", f"{copies * len(rows):,} rows"
        # Copies of a row would be kept together, so each gets a little noise.
        table = np.tile(rows, (copies, 1))
        table[:, :8] *= np.random.default_rng(0).normal(1, 0.001, (len(table), 8))
        np.savetxt(folder / name, table, "%.10g", ",")
        found[f"`fit`, one epoch, {size}"] = f"fit {name} {ONE_EPOCH}", FIT.format(name)
        found[f"`predict`, {size}"] = f"predict model {name} -o out.csv", PREDICT.format(name)
    return found


def row(folder: Path, label: str, command: str, script: str) -> list[str]:
    run = partial(subprocess.run, cwd=folder, check=True, capture_output=True)
    calls = {
        "ours": partial(run, [sys.executable, "-m", "siluet", *command.split()]),
        "theirs": partial(run, [sys.executable, "-c", script]),
    }
    ours, theirs = interleaved(calls, rounds=1).values()
    return [label, f"{ours:.2f}", f"{theirs / ours:.2f}×"]


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        rows = (row(Path(name), label, *sides) for label, sides in cases(Path(name)).items())
        print_table("Seconds, and the script's time over ours", ["", "siluet", "Script"], rows)
