import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn.datasets import load_breast_cancer

from siluet.tabular import SNNClassifier, SNNRegressor, TableWarning, fixed_point, moments_after
from support import messy_table


@pytest.mark.parametrize("dropout", [0, 0.1])
def test_selu_holds_through_64_layers(dropout):
    diagnosis = SNNRegressor((512,) * 64, dropout=dropout, random_state=0).diagnose()
    assert len(diagnosis.layers) == 65
    for layer in diagnosis.layers:
        assert abs(layer.mean) < 0.05
        assert 0.9 <= layer.variance <= 1.1
    if dropout:  # it keeps the variance, but so much of it drowns the gradient
        assert "less dropout" in diagnosis.problems.pop("vanishing gradient")
    assert diagnosis.problems == {}


@pytest.mark.parametrize(
    ("options", "problems"),
    [
        ({"init_gain": 2**0.5}, {"initialization", "variance"}),
        ({"init_gain": 0.75}, {"initialization", "variance"}),
        ({"dropout": 0.1, "dropout_kind": "plain"}, {"dropout", "variance"}),
        ({"activation": "sigmoid"}, {"vanishing gradient"}),
        ({"activation": "relu"}, {"dead units"}),
        ({"normalization": "layer"}, {"normalization"}),
        ({"init_gain": 1e5}, {"variance", "exploding gradient"}),
    ],
)
def test_exposes_what_breaks_the_signal(options, problems):
    diagnosis = SNNRegressor((128,) * 32, random_state=0, **options).diagnose()
    assert problems <= set(diagnosis.problems)
    assert all(advice in str(diagnosis) for advice in diagnosis.problems.values())


@pytest.mark.parametrize(
    ("model", "data"),
    [(SNNClassifier, load_breast_cancer(return_X_y=True)), (SNNRegressor, messy_table(1000))],
)
@pytest.mark.filterwarnings("ignore:Not every column")
def test_the_default_model_starts_self_normalizing_and_stays_healthy(model, data):
    model = model(random_state=0, n_networks=1).fit(*data)
    start = model.diagnose(*data, initial=True)
    assert all(abs(layer.mean) < 0.05 and 0.85 < layer.variance < 1.15 for layer in start.layers)
    assert start.problems == model.diagnose(*data).problems == {}


def test_notices_rows_unlike_the_training_rows():
    x, y = load_breast_cancer(return_X_y=True)
    with pytest.warns(TableWarning, match="outside the training range"):
        assert "inputs" in SNNClassifier(8, max_epochs=1).fit(x, y).diagnose(100 * x).problems


def test_the_map_agrees_with_scipy():
    density = stats.norm(0.3, 2**0.5).pdf

    def swish(z):
        return z * special.expit(1.5 * z)

    def expected(power):
        return integrate.quad(lambda z: swish(z) ** power * density(z), -20, 20)[0]

    exact = expected(1), expected(2) - expected(1) ** 2
    np.testing.assert_allclose(moments_after("swish", 0.3, 2, beta=1.5), exact, rtol=1e-7)
    np.testing.assert_allclose(fixed_point("selu"), (0, 1), atol=1e-6)
