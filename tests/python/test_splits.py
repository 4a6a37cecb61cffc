"""Scores that can be believed: what is held out, and how it is measured."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn import metrics

from siluet.tabular import SNNClassifier, SNNRegressor, compare, load
from siluet.tabular._rows import Rows
from siluet.tabular._splits import Splits, folds_of

pytestmark = pytest.mark.filterwarnings("ignore::siluet.tabular.TableWarning")

MEMORIZING = {"hidden_layer_sizes": (64, 64), "n_networks": 2, "random_state": 0}
QUICK = "--hidden", 16, "--max-epochs", 10
SETTINGS = SimpleNamespace(validation_fraction=0.15, early_stopping=True, n_networks=5)
RANDOM = np.random.default_rng(0)
NOISE, COINS = RANDOM.normal(size=(400, 8)), RANDOM.integers(2, size=400)


def all_splits(rows, classifies, given=0):
    random = np.random.default_rng(0)
    splits = Splits(SETTINGS, rows, classifies, given, random)
    return [*map(splits.__getitem__, range(5)), *folds_of(rows, classifies, given, 4, random)[1]]


@pytest.mark.parametrize("classifies", [True, False])
@pytest.mark.parametrize("kind", ["random", "group", "time", "both", "given"])
def test_no_copy_group_or_later_time_is_on_both_sides(kind, classifies):
    random = np.random.default_rng(1)
    origin = random.integers(400, size=900)
    groups = random.integers(40, size=900) if kind in ("group", "both") else None
    times = random.integers(50, size=900) * 1.0 if kind in ("time", "both") else None
    y = COINS[origin] if classifies else NOISE[origin, 0]
    rows = Rows([*NOISE[origin].T], y, groups=groups, times=times)
    if kind == "both":
        rows = Rows(rows.values, y, groups=groups, times=times + 60 * groups)
    for training, held_out in all_splits(rows, classifies, given=100 * (kind == "given")):
        assert len(held_out) >= 25
        assert not {*origin[training]} & {*origin[held_out]}
        assert groups is None or not {*groups[training]} & {*groups[held_out]}
        assert times is None or rows.times[training].max() < rows.times[held_out].min()
        assert kind != "given" or training.max() < 800 <= held_out.min()


def test_repeated_noise_scores_as_noise_even_under_different_ids():
    x = pd.DataFrame(np.tile(NOISE, (3, 1))).rename(columns=str).assign(id=range(1200))
    validation = SNNClassifier(**MEMORIZING).fit(x, y := np.tile(COINS, 3)).validation_
    assert (validation.rows, validation.networks, validation.repeats) == (180, 2, 800)
    assert validation.score < 0.65
    result = compare(SNNClassifier(32, random_state=0), x, y, ["selu", "relu"], folds=2)
    assert max(entry.means["auc"] for entry in result.entries) < 0.6


def test_copies_whose_targets_differ_a_little_are_still_copies():
    x, random = np.tile(NOISE, (4, 1)), np.random.default_rng(0)
    labels = np.tile(COINS, 4) ^ (random.random(1600) < 0.2)
    assert SNNClassifier(**MEMORIZING).fit(x, labels).validation_.score < 0.62
    values = np.tile(random.normal(size=400), 4) + random.normal(scale=0.01, size=1600)
    validation = SNNRegressor(**MEMORIZING).fit(x, values).validation_
    assert validation.score > 0.9 * validation.constant_guess


@pytest.mark.parametrize("noise", [0, 0.2])
def test_rows_that_are_alike_by_chance_are_still_learned_from(noise):
    random = np.random.default_rng(0)
    level, of_level = random.integers(60, size=4000), random.integers(2, size=60)
    x = pd.DataFrame({"level": pd.Categorical(level)})
    if noise:
        x = x.assign(name=x.level.map("n{}".format), code=x.level.map("c{}".format))
    model = SNNClassifier(**MEMORIZING).fit(x, of_level[level] ^ (random.random(4000) < noise))
    assert model.score(x, of_level[level]) == 1
    assert model.validation_.is_coarse
    assert model.validation_.score == pytest.approx(1 - noise, abs=0.04)


def test_groups_keep_a_model_from_scoring_by_recognizing_them():
    groups = np.arange(1200) % 400
    x = NOISE[groups] + np.random.default_rng(0).normal(scale=0.01, size=(1200, 8))
    model = SNNClassifier(**MEMORIZING)
    assert model.fit(x, COINS[groups]).validation_.score > 0.85
    assert model.fit(x, COINS[groups], groups=[f"g{g}" for g in groups]).validation_.score < 0.65


def test_groups_and_times_come_in_many_types():
    model, number = SNNRegressor(4, max_epochs=1, random_state=0), np.arange(400) // 20
    frame = pd.DataFrame({"n": number, "quarter": pd.Period("2020Q1") + number})
    for groups in (frame[["n"]], [(n, "a") for n in number], frame.quarter):
        assert model.fit(NOISE, COINS, groups=groups).validation_.rows == 60
    for times in (frame.quarter, frame.n.astype("category"), [*frame.quarter.dt.start_time]):
        assert model.fit(NOISE, COINS, times=times).validation_.rows == 60
    with pytest.raises(ValueError, match="groups must have one value for each of the 400 rows"):
        model.fit(NOISE, COINS, groups="n")


@pytest.mark.parametrize("classes", [2, 4])
def test_the_scores_of_classes_are_scikit_learns(classes):
    y = np.digitize(NOISE[:, 0] + NOISE[:, 1], np.linspace(-1, 1, classes - 1))
    x = NOISE[:, [0, 2]]
    model = SNNClassifier(16, random_state=0).fit(x[:300], y[:300], X_val=x[300:], y_val=y[300:])
    ours, p, y = model.validation_, model.predict_proba(x[300:]), y[300:]
    auc = metrics.roc_auc_score(y, p[:, 1] if classes == 2 else p, multi_class="ovr")
    assert (ours.rows, ours.split) == (100, "given")
    assert [ours.score, ours.auc, ours.log_loss, *ours.recall.values()] == pytest.approx(
        [
            metrics.accuracy_score(y, p.argmax(1)),
            auc,
            metrics.log_loss(y, p),
            *metrics.recall_score(y, p.argmax(1), average=None),
        ]
    )


@pytest.fixture
def wings(cli):
    table = pd.DataFrame({"angle": NOISE[:, 0], "lift": 2 * NOISE[:, 0], "drag": 100 * NOISE[:, 1]})
    table = table.assign(day=pd.date_range("2024-01-01", periods=400), wing=np.arange(400) % 20)
    table[:300].to_csv("table.csv", index=False)
    table[300:].to_csv("later.csv", index=False, sep=";", decimal=",")
    return table


def test_several_targets_are_scored_one_by_one_on_another_file(cli, wings):
    targets = "--target", "lift", "--target", "drag"
    out = cli("fit", "table.csv", *targets, "--validation", "later.csv", "-o", "model", *QUICK)
    errors = load("model").predict(wings[300:]) - wings[["lift", "drag"]][300:]
    expected = np.sqrt((errors**2).mean())
    assert f"RMSE of drag: {expected.drag:,.6g} on the 100 rows given for validation" in out
    assert "gaps" not in out
    scores = json.loads(cli("score", "model", "later.csv", "--json"))
    assert [ours for ours, _ in scores["by_target"]] == pytest.approx(expected.tolist())
    swapped = cli("score", "model", "later.csv", "--json", *targets[2:], *targets[:2])
    assert json.loads(swapped) == scores
    assert cli("predict", "model", "table.csv").startswith("prediction_lift,prediction_drag\n")


def test_the_summary_says_what_was_held_out(cli, wings):
    fit = "fit", "table.csv", "--target", "lift", "-o", "model", *QUICK
    out = cli(*fit)
    assert "on 45 held-out rows for each of 5 networks" in out
    assert "among the training rows in 'day'" in out
    out = cli(*fit, "--time", "day")
    assert "on the latest 45 rows" in out
    assert "among" not in out
    assert "45 held-out rows of whole groups" in cli(*fit, "--group", "wing")
    out = cli(*fit, "--group", "wing", "--time", "day")
    assert "groups that begin latest" in out
    assert "among the training rows" in out
    assert "cannot be the group" in cli(*fit, "--group", "lift", fails=True)
    assert "wing" not in load("model").feature_names_in_
    assert "only once" in cli(*fit, "--group", "wing", "--group", "day", fails=True)
    assert "a split already" in cli(*fit, "--time", "day", "--validation", "later.csv", fails=True)
    assert "every training row is a copy" in cli(*fit, "--validation", "table.csv", fails=True)


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (("--group", "wing"), "folds of whole groups"),
        (("--time", "day"), "each later than"),
        (("--validation", "later.csv"), "rows given for validation"),
    ],
)
def test_compare_takes_the_same_splits(cli, wings, option, words):
    options = "--target", "lift", "--activations", "selu,relu", "--folds", 2, "--threads", 1
    assert words in cli("compare", "table.csv", *options, *option, *QUICK)


def test_score_counts_a_new_class_as_wrong_and_takes_a_model_from_python(cli):
    x = pd.DataFrame({"x": NOISE[:, 0]})
    model = SNNClassifier(16, random_state=0).fit(x, y := (x.x > 0).rename("is_up"))
    model.save("model")
    x.assign(is_up=["maybe"] * 10 + [None] * 10 + [*y[20:]]).to_csv("table.csv", index=False)
    scores = json.loads(cli("score", "model", "table.csv", "--json"))
    assert scores["score"] == pytest.approx(model.score(x[20:], y[20:]) * 380 / 390)
    assert len(scores["remarks"]) == 2
    Path("table.csv").write_text(Path("table.csv").read_text().replace("is_up", "answer"))
    assert "lacks the model's column 'is_up'" in cli("score", "model", "table.csv", fails=True)
    assert "Recall: False" in cli("score", "model", "table.csv", "--target", "answer")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_compare_runs_on_a_back_end_that_cannot_stream():
    arguments = SNNRegressor(4, max_epochs=1, random_state=0), NOISE, NOISE[:, 0], ["selu", "relu"]
    with parallel_config("multiprocessing", n_jobs=2):
        parallel = compare(*arguments, folds=2)
    assert parallel == compare(*arguments, folds=2)


def test_the_default_rate_survives_thousands_of_correlated_columns():
    random = np.random.default_rng(0)
    factors = random.normal(size=(250, 3))
    x = factors @ random.normal(size=(3, 5000)) + random.normal(scale=0.05, size=(250, 5000))
    model = SNNRegressor(n_networks=1, random_state=0).fit(x[:150], factors[:150, 0])
    assert model.score(x[150:], factors[150:, 0]) > 0.9
