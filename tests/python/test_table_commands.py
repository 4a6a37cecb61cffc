import base64
import csv
import io
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

from siluet.tabular import SNNRegressor, load
from siluet.tabular._comparison import Fold, rank
from support import messy_table, run_python

QUICK = "--hidden", "2x16", "--max-epochs", 20, "--n-networks", 1
FIT = "fit", "table.csv", "-o", "model", *QUICK
COMPARE = "compare", "table.csv", "--folds", 4, *QUICK


@pytest.fixture(autouse=True)
def _table(tmp_path):
    frame, y = messy_table(400)
    frame.assign(y=y).to_csv(tmp_path / "table.csv", index=False)


def svg_text(content):
    return " ".join(ElementTree.fromstring(content).itertext())


def plot_in(page):
    return svg_text(base64.b64decode(re.findall(r'src="[^"]*base64,([^"]+)', page)[0]))


def test_fit_says_what_it_did_and_predict_agrees_with_the_estimator(cli):
    out = cli(*FIT, "--target", "Y")
    for expected in (
        "Read 400 rows and 9 columns",
        "regression",
        r"customer_id +left out +an identifier",
        r"remark +left out +free text",
        "a constant guess gets",
    ):
        assert re.search(expected, out)
    cli("predict", "model", "table.csv", "-o", "out.csv")
    expected = load("model").predict(messy_table(400)[0])
    np.testing.assert_allclose(pd.read_csv("out.csv").prediction, expected)
    assert load("model").hidden_layer_sizes == (16, 16)


def test_the_task_can_be_chosen_and_rows_without_a_target_are_counted(cli):
    facts = json.loads(cli(*FIT, "--target", "colour", "--json"))
    assert (facts["rows"], facts["task"]) == (400, "classification")
    assert facts["classes"] == ["blue", "green", "red"]
    assert facts["rows_without_target"] == messy_table(400)[0].colour.isna().sum()
    table = pd.read_csv(io.StringIO(cli("predict", "model", "table.csv", remarks=None)))
    assert len(table) == 400
    assert (table.iloc[:, 1:].idxmax(axis=1) == "probability_" + table.prediction).all()
    error = cli(*FIT, "--target", "colour", "--task", "regression", fails=True)
    assert "'colour' is not a number" in error
    assert "too many to be classes" in cli(*FIT, "--target", "remark", fails=True)


def test_predict_takes_a_model_from_python(cli):
    x = np.random.default_rng(0).normal(size=(50, 2))
    model = SNNRegressor(4, max_epochs=1).fit(x, x)
    model.save("model")
    np.savetxt("x.csv", x, delimiter=",")
    predicted = pd.read_csv(io.StringIO(cli("predict", "model", "x.csv")))
    np.testing.assert_allclose(predicted, model.predict(x))


def test_no_command_overwrites_its_input(cli):
    cli(*FIT, "--target", "y")
    Path("link").symlink_to("table.csv")
    before = [Path(name).read_bytes() for name in ("table.csv", "model")]
    for command in (
        (*FIT, "--target", "y", "-o", "link"),
        ("predict", "model", "table.csv", "-o", "./model"),
        (*COMPARE, "--target", "y", "--report", "table.csv"),
        ("diagnose", "model", "link", "--report", "model"),
    ):
        assert "it is the input" in cli(*command, fails=True)
    assert "folder does not exist" in cli(*FIT, "--target", "y", "-o", "no/model", fails=True)
    assert before == [Path(name).read_bytes() for name in ("table.csv", "model")]


@pytest.mark.parametrize(
    ("failure", "message"), [(KeyboardInterrupt, "interrupted"), (MemoryError, "out of memory")]
)
def test_a_stopped_run_leaves_the_old_output(cli, monkeypatch, failure, message):
    def stop(*_):
        raise failure

    cli(*FIT, "--target", "y")
    Path("out.csv").write_text("precious")
    monkeypatch.setattr("siluet.cli.writing.lines_of", stop)
    assert message in cli("predict", "model", "table.csv", "-o", "out.csv", fails=True)
    assert sorted(path.name for path in Path().iterdir()) == ["model", "out.csv", "table.csv"]
    assert Path("out.csv").read_text() == "precious"


def test_names_and_labels_stay_text(cli):
    name, labels = "<b>結果 [red]$x^$\x1b[2J", ["=1+1", "-5", "@a\x1b[2J"]
    pd.DataFrame({"x": np.arange(90) % 3, name: labels * 30}).to_csv("table.csv", index=False)
    options = "--target", 2, "--activations", "selu,relu", "--n-jobs", 1, "--report", "page"
    printed = cli(*FIT, "--target", 2) + cli(*COMPARE, *options)
    assert printed.count(r"<b>結果 [red]$x^$\x1b[2J") == 3
    page = Path("page").read_text()
    assert "<b>" not in page
    assert "<b>結果 [red]$x^$" in plot_in(page)
    assert not re.search("https?:|<script|<link", page)
    rows = list(csv.reader(cli("predict", "model", "table.csv").splitlines()))
    assert [row[0] for row in rows[1:4]] == ["'=1+1", "-5", r"'@a\x1b[2J"]


@pytest.mark.filterwarnings("ignore:`apply_async`:DeprecationWarning")  # joblib 1.5 to itself
def test_compare_tells_a_real_difference_and_gives_the_same_on_a_dask_cluster(cli):
    x = np.random.default_rng(0).normal(size=600)
    pd.DataFrame({"x": x, "y": np.abs(x)}).to_csv("table.csv", index=False)
    command = *COMPARE, "--target", "y", "--bins", 0, "--json"
    command += "--activations", "identity", "ReLU+LayerNorm", "gelu"
    local = json.loads(cli(*command))
    assert (local["ranking"][-1]["name"], local["ranking"][-1]["verdict"]) == ("identity", "worse")
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    options["processes"] = False
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        assert json.loads(cli(*command, "--dask", cluster.scheduler_address)) == local
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) > 0


def test_candidates_that_differ_by_chance_are_rarely_told_apart():
    def conclusion(scores):
        results = {str(i): [Fold({"auc": s}, 1.0) for s in row] for i, row in enumerate(scores)}
        return rank(results, "auc").conclusion

    trials = np.random.default_rng(0).normal(size=(200, 6, 5))
    false_alarms = ["every difference is within noise" not in conclusion(t) for t in trials]
    assert np.mean(false_alarms) <= 0.05
    trials[0, 2] += 20
    assert conclusion(trials[0]).startswith("2 is better than all")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ((*FIT, "--target", "y", "--hidden", 10**9), "from 1 to 65536"),
        ((*FIT, "--target", "y", "--hidden", f"{10**9}x8"), "layers"),
        ((*FIT, "--target", "y", "--class-weight", "balanced"), "needs classes"),
        ((*COMPARE, "--target", "y", "--folds", 10**9), "the number of folds"),
        (("diagnose", "--hidden", 8, "--depth", 2), "either --hidden"),
        (("plot", "silu", "--range", 0, 1e308), "must rise"),
    ],
)
def test_absurd_options_are_refused(cli, command, cause):
    assert cause in cli(*command, fails=True)


def test_a_report_may_be_a_picture(cli):
    cli("diagnose", "--depth", 2, "--report", "signal.png")
    assert Path("signal.png").read_bytes().startswith(b"\x89PNG")


def test_diagnose(cli):
    assert "healthy" in cli("diagnose")
    assert "use AlphaDropout" in cli("diagnose", "--dropout", 0.1, "--dropout-kind", "plain")
    exploding = "--depth", 20, "--init-gain", 1e5
    facts = json.loads(cli("diagnose", *exploding, "--json", "--report", "page"))
    assert (len(facts["layers"]), facts["layers"][-1]["variance"]) == (21, None)
    for words in ("Dead units", "20 layers of selu"):
        assert words in plot_in(Path("page").read_text())
    dying = json.loads(cli("diagnose", "--activation", "relu", "--init-gain", 1.2, "--json"))
    variance, depth = re.search(r"to (\S+) in layer (\d+)", dying["problems"]["variance"]).groups()
    assert variance == f"{dying['layers'][int(depth)]['variance']:.3g}"
    assert "rate" not in dying["problems"]["dead units"]
    cli(*FIT, "--target", "y")
    assert len(json.loads(cli("diagnose", "model", "table.csv", "--json"))["layers"]) == 3
    assert "has its own" in cli("diagnose", "model", "table.csv", "--depth", 2, fails=True)
    assert "from 1 to 65536" in cli("diagnose", "--width", 10**9, fails=True)


def test_plot_marks_the_minima(cli):
    cli("plot", "silu", "gelu-tanh", "selu", "relu", "-o", "curves.svg", "--range", -1000, 1000)
    legend = svg_text(Path("curves.svg").read_text())
    assert "silu, minimum −0.2785 at −1.28" in legend
    assert legend.count("minimum") == 2
    cli("plot", "silu")
    assert Path("activations.png").read_bytes().startswith(b"\x89PNG")


def test_help_and_eval_load_no_slow_library_and_a_missing_one_is_named():
    script = """
import sys
from siluet.cli import main
main(["eval", "silu", "1"])
assert not {"pandas", "sklearn", "pyarrow", "rich", "matplotlib", "scipy"} & set(sys.modules)
sys.modules["chardet"] = None
main(["fit", "t", "--target", "1", "-o", "m"])
"""
    error = run_python("-c", script).stderr
    assert error == "siluet: error: siluet fit needs chardet: pip install 'siluet[cli]'\n"
