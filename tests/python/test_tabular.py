import os
import pickle
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.datasets import load_diabetes, load_digits
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from siluet.tabular import SNNClassifier, SNNRegressor
from support import assert_same, messy_table, run_python

SMALL = {"hidden_layer_sizes": (32, 32), "n_networks": 1, "random_state": 0}


@parametrize_with_checks([SNNClassifier(), SNNRegressor()])
def test_scikit_learns_checks(estimator, check):
    assert check(estimator) is None


def test_pipelines_and_grid_searches():
    x, y = load_diabetes(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), SNNRegressor(**SMALL))
    search = GridSearchCV(pipeline, {"snnregressor__learning_rate": [1e-7, "auto"]}, cv=3).fit(x, y)
    assert search.best_params_ == {"snnregressor__learning_rate": "auto"}
    assert search.best_score_ > 0.3


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation": "relu", "normalization": "batch"},
        {"activation": "gelu", "normalization": "layer"},
        {"dropout": 0.05},
    ],
    ids=str,
)
def test_reads_digits(options):
    x, y = load_digits(return_X_y=True)
    assert cross_val_score(SNNClassifier(**SMALL, **options, bins=0), x, y, cv=2).mean() > 0.88


def test_each_kind_of_column_is_learned_from():
    frame, y = messy_table(3000)
    model = SNNRegressor(**SMALL).fit(frame[:2500], y[:2500])
    kinds = dict(zip(frame, (getattr(c, "reason", c.kind) for c in model.columns_), strict=True))
    assert kinds == {
        "customer_id": "an identifier",
        "size": "number",
        "colour": "category",
        "day": "date",
        "is_new": "category",
        "same": "constant",
        "remark": "free text",
        "nothing": "empty",
    }
    assert model.score(frame[2500:], y[2500:]) > 0.97


def test_other_dtypes_for_the_same_values_give_the_same_predictions():
    frame, y = messy_table(200)
    model = SNNRegressor(**SMALL).fit(frame, y)
    as_text = frame.astype(str).mask(frame.isna())
    for other in (
        frame.convert_dtypes(),
        frame.astype({"colour": "category"}),
        frame.astype(object),
        as_text,
    ):
        assert_same(model.predict(other), model.predict(frame))
    assert_same(SNNRegressor(**SMALL).fit(as_text, y).predict(frame), model.predict(frame))


def test_what_training_never_saw_gives_finite_predictions():
    frame, y = messy_table(200)
    model = SNNRegressor(**SMALL).fit(frame, y)
    strange = frame[:4].assign(
        size=[np.inf, -1e308, np.nan, 0], colour=["mauve", None, 3, ""], day=None
    )
    assert ((y.min() <= model.predict(strange)) & (model.predict(strange) <= y.max())).all()
    with pytest.raises(ValueError, match="column 'size' holds numbers, but has 'big'"):
        model.predict(frame.assign(size="big"))
    check_dataframe_column_names_consistency("SNNRegressor", model)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_any_scale_of_inputs_and_targets(scale):
    x = np.random.default_rng(0).normal(size=(300, 2))
    predicted = SNNRegressor(**SMALL).fit(scale * x, scale * x[:, 0]).predict(scale * x)
    assert np.abs(predicted / scale - x[:, 0]).mean() < 0.1


def test_held_out_rows_do_not_reach_the_preprocessing():
    x = np.arange(200.0).reshape(-1, 1) ** 2
    centres = [
        SNNRegressor(**SMALL, early_stopping=on, max_epochs=1).fit(x, x[:, 0]).columns_[0].centre
        for on in (False, True)
    ]
    assert centres[0] == np.median(x) != centres[1]


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("classes", [2, 3])
def test_probabilities_are_calibrated(classes, early_stopping):
    random = np.random.default_rng(0)
    x = random.normal(size=(20_000, classes))
    truth, y = softmax(3 * x, axis=1), (3 * x + random.gumbel(size=x.shape)).argmax(axis=1)
    predicted = (
        SNNClassifier(**SMALL, early_stopping=early_stopping, max_epochs=15)
        .fit(x, y)
        .predict_proba(x)
    )
    assert np.abs(predicted - truth).mean() < 0.02
    assert predicted[truth < 0.005].mean() < 0.01


def test_learned_scales_quieten_useless_columns():
    x = np.random.default_rng(0).normal(size=(2000, 40))
    y = np.sin(2 * x[:, 0]) * x[:, 1]
    scaled, plain = (
        SNNRegressor(**SMALL, input_scaling=rate).fit(x[:1000], y[:1000]).score(x[1000:], y[1000:])
        for rate in (20, 0)
    )
    assert scaled > plain + 0.1


def test_class_and_sample_weights():
    x, y = np.zeros((400, 1)), np.arange(400) % 4 == 0
    model = SNNClassifier(**SMALL, early_stopping=False, learning_rate=0.01, weight_decay=0)
    assert model.fit(x, y).predict_proba(x)[0, 1] == pytest.approx(0.25, abs=0.02)
    assert model.fit(x, y, 1e-60 * (1 + 8 * y)).predict_proba(x)[0, 1] == pytest.approx(
        0.75, abs=0.02
    )
    model.set_params(class_weight="balanced")
    assert model.fit(x, y).predict_proba(x)[0, 1] == pytest.approx(0.5, abs=0.02)


def test_the_seed_and_not_the_threads_decides_the_model():
    x, y = load_digits(return_X_y=True)
    one, three, other = (
        SNNClassifier(max_epochs=2, batch_size=256, dropout=0.1, n_jobs=jobs, random_state=seed)
        .fit(x, y)
        .predict_proba(x)
        for jobs, seed in ((1, 0), (3, 0), (1, 1))
    )
    assert_same(one, three)
    assert not np.array_equal(one, other)


def test_a_fitted_model_outlives_changes_to_its_parameters():
    frame, y = messy_table(100)
    model = SNNRegressor(**SMALL).fit(frame, y)
    expected = model.predict(frame)
    assert_same(
        pickle.loads(pickle.dumps(model.set_params(hidden_layer_sizes=3))).predict(frame), expected
    )


def test_a_callback_and_ctrl_c_stop_the_training():
    x, y = np.random.default_rng(0).normal(size=(2, 4000, 1))
    model = SNNRegressor(8, max_epochs=10**8, patience=10**8)
    assert model.fit(x, y, on_epoch=lambda epoch: epoch.epoch < 3).n_iter_ == 3
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):  # within the first epoch, which would take minutes
        model.set_params(hidden_layer_sizes=(1024,) * 4, batch_size=1).fit(
            np.tile(x, (9, 1)), np.tile(y, (9, 1))
        )


X = np.random.default_rng(0).normal(size=(200, 2))


@pytest.mark.parametrize(
    ("model", "x", "y", "cause"),
    [
        (SNNClassifier(), X, ["a"] * 200, "one class only, 'a'"),
        (SNNClassifier(), X[:0], [], "0 sample"),
        (SNNClassifier(), pd.DataFrame({"a": []}), [], "0 rows"),
        (SNNClassifier(), X[:3], ["a", np.nan, "b"], "missing .* at index 1"),
        (SNNClassifier(), X[:3], pd.Series(["a", "b", None], dtype="category"), "missing"),
        (SNNClassifier(), np.ones((10**6, 1)), np.arange(10**6), "the limit is 10000"),
        (SNNRegressor(), X[:3], [1, np.inf, 2], "infinite"),
        (SNNRegressor(learning_rate=30), X, X[:, 0], "diverged .* lower the learning rate"),
        (SNNRegressor(10**9), X, X[:, 0], "from 1 to 65536"),
        (SNNRegressor((60000, 60000)), X, X[:, 0], "the limit is 268435456"),
        (SNNRegressor((4000,) * 2, n_networks=99), X, X[:, 0], "number of parameters"),
        (SNNRegressor(activation="sellu"), X, X[:, 0], "unknown activation"),
        (SNNRegressor(normalization="group"), X, X[:, 0], "choose from"),
        (SNNRegressor(dropout=1), X, X[:, 0], "below 1"),
        (
            SNNRegressor(),
            pd.DataFrame({"a": [*map(str, range(199)), "1O"]}),
            X[:, 0],
            "holds numbers, but has '1O'",
        ),
    ],
)
def test_names_what_it_refuses(model, x, y, cause):
    with pytest.raises(ValueError, match=cause):
        model.fit(x, y)
    assert not model.__sklearn_is_fitted__()


def test_a_million_rows_take_at_most_twice_their_codes():
    script = """
import re, numpy as np, pathlib
from siluet.tabular import SNNClassifier
def peak():
    return 1024 * int(re.findall(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[0])
x = np.random.default_rng(0).standard_normal((10**6, 8), np.float32)
y = x[:, 0] > 0
model = SNNClassifier(16, max_epochs=1).fit(x[:200], y[:200])
before = peak()
model.fit(x, y)
print((peak() - before) / x.nbytes)
"""
    assert float(run_python("-c", script).stdout) <= 2
