"""`predict` and `info` as a pipeline uses them."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from support import run_python

QUICK = "--hidden", 16, "--max-epochs", 20, "--n-networks", 1
X = np.random.default_rng(0).normal(size=200).round(2)


def fit(cli, y, *options, **columns):
    pd.DataFrame({"x": X, **columns, "y": y}).to_csv("table.csv", index=False)
    cli("fit", "table.csv", "--target", "y", "-o", "model", *QUICK, *options)


def predict(cli, *options, text=None, **expected):
    if text is not None:
        Path("table.csv").write_text(text)
    return cli("predict", "model", "table.csv", *options, **expected)


def table(out):
    return pd.read_csv(io.StringIO(out))


def test_a_row_of_missing_values_has_a_prediction(cli):
    fit(cli, X, other=X[::-1])
    remarks = "Column 'x' has 1 newly missing.\nColumn 'other' has 1 newly missing.\n"
    lines = predict(cli, text="x,other\n1,2\n,\n\n0,1\n,\n", remarks=remarks).splitlines()
    assert lines[::3] == predict(cli, text="x,other\n0,1\n").splitlines()
    assert len(lines) == 4


def test_the_marks_for_missing_are_saved(cli):
    fit(cli, X, "--na", -999, other=np.where(X > 1, -999, X))
    assert predict(cli, text="x,other\n1,-999.0\n") == predict(cli, text="x,other\n1,\n")
    assert "marked -999" in cli("info", "model")


def test_kept_columns_come_through_unchanged_and_stay_text(cli):
    ids = ["007", "1" * 25, 'a "b", c', "", "1.50", "=cmd()", "-5", "Ünï"] * 25
    fit(cli, np.where(X > 0, "a;=1+1", "b"), "--ignore", "id", id=ids)
    out = predict(cli, "--keep", "ID", "--keep", "y")
    header, *rows = csv.reader(io.StringIO(out))
    assert header[:3] == ["id", "y", "prediction"]
    assert [row[0] for row in rows] == [f"'{i}" if i == "=cmd()" else i for i in ids]
    for text in (out, predict(cli)):
        cells = [cell for row in csv.reader(io.StringIO(text), delimiter=";") for cell in row]
        assert not any(cell.startswith("=") for cell in cells)
    assert {*table(predict(cli)).prediction} == {"a;=1+1", "b"}


def test_a_threshold(cli):
    fit(cli, np.where(X > 0, "yes", "no"))
    for option, label in (("0.9", "yes"), ("no=0.9", "no")):
        out = table(predict(cli, "--threshold", option, "--threads", 1))
        assert ((out.prediction == label) == (out[f"probability_{label}"] >= 0.9)).all()
    assert "from 0 to 1" in predict(cli, "--threshold", 30, fails=True)
    assert "no class 'maybe'" in predict(cli, "--threshold", "maybe=0.5", fails=True)
    fit(cli, X)
    assert "needs classes" in predict(cli, "--threshold", 0.5, fails=True)


def test_classes_that_are_numbers_have_an_expected_value(cli):
    fit(cli, np.digitize(X, [0, 1]) * 2)
    out = table(predict(cli))
    expected = 2 * out.probability_2 + 4 * out.probability_4
    np.testing.assert_allclose(out.expected_value, expected, rtol=1e-6)
    assert "name one" in predict(cli, "--threshold", 0.5, fails=True)


def test_changes_are_counted_and_a_recoded_column_is_refused(cli):
    fit(cli, X, flag=["yes", "no"] * 100)
    remarks = "Column 'x' has 2 values outside the training range.\n"
    remarks += "Column 'flag' has 1 unseen level, such as 'Y'; 1 newly missing.\n"
    predict(cli, text="x,flag\n9,YES\n-9,Y\n0,\n", remarks=remarks)
    error = predict(cli, "-o", "out.csv", text="x,flag\n" + "0,Y\n1,N\n" * 40, fails=True)
    assert "column 'flag'" in error
    assert not Path("out.csv").exists()
    assert predict(cli, "--ignore", "flag") == predict(
        cli, text="x,flag\n" + "0,\n1,\n" * 40, remarks=None
    )


def test_info_describes_a_model(cli):
    fit(cli, X > 0, colour=["red", "blue"] * 100)
    out = " ".join(cli("info", "model").split())
    for words in ("y (classification, 2 classes: False, True)", "2 levels, blue, red", "AUC"):
        assert words in out
    assert f"x number {X.min():g} to {X.max():g}" in out
    assert json.loads(cli("info", "model", "--json"))["networks"] == 1


def test_fit_and_predict_import_only_what_they_use(cli):
    fit(cli, X)
    for command in ("fit table.csv --target y --hidden 4 -o model", "predict model table.csv"):
        result = run_python("-X", "importtime", "-m", "siluet", *command.split())
        modules = {line.split()[-1] for line in result.stderr.splitlines()}
        assert result.returncode == 0
        assert "pyarrow" in modules
        assert not {"pandas.core", "sklearn", "scipy", "matplotlib", "joblib"} & modules


def test_closed_standard_output_is_named(cli):
    fit(cli, X)
    command = f"'{sys.executable}' -m siluet predict model table.csv >&-"
    result = subprocess.run(command, shell=True, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (1, "siluet: error: standard output is closed\n")


def processes_in(session):
    """The seconds of processor time of each that is still alive."""
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if int(fields[3]) == session and fields[0] != "Z":
            found.append(int(fields[11]) / os.sysconf("SC_CLK_TCK"))
    return found


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two workers")
def test_terminating_compare_ends_its_workers(cli):
    fit(cli, X)
    words = f"compare table.csv --target y --max-epochs {10**8} --patience {10**8} --threads 2"
    command, environment = (
        [sys.executable, "-m", "siluet"],
        os.environ | {"SILUET_NUM_THREADS": "2"},
    )
    with subprocess.Popen(
        [*command, *words.split()], start_new_session=True, env=environment
    ) as job:
        try:
            wait_until(lambda: sum(seconds > 1.5 for seconds in processes_in(job.pid)) >= 2)
            job.terminate()
            assert job.wait(60) == 128 + signal.SIGTERM
            wait_until(lambda: not processes_in(job.pid))
        except BaseException:
            os.killpg(job.pid, signal.SIGKILL)
            raise
