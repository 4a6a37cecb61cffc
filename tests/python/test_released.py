"""What release 0.1.0 stored predicts as it did then."""

import io
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from siluet.tabular import load

FOLDER = Path(__file__).with_name("release_0_1_0")
ROWS = pd.read_csv(FOLDER / "rows.csv")
EXPECTED = pd.read_csv(FOLDER / "expected.csv").assign(
    command=pd.read_csv(FOLDER / "command_expected.csv").prediction
)


@pytest.mark.parametrize(
    "name", ["classifier.model", "regressor.model", "regressor.pickle", "command.model"]
)
def test_it_predicts_as_recorded_and_survives_another_save(cli, name):
    path = FOLDER / name
    model = pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else load(path)
    model.save("again")
    for each in (model, load("again"), pickle.loads(pickle.dumps(model))):
        x = ROWS[ROWS.columns[::-1]]
        predicted = each.predict_proba(x)[:, 0] if "class" in name else each.predict(x)
        np.testing.assert_allclose(predicted, EXPECTED[path.stem], rtol=1e-4)
    written = pd.read_csv(io.StringIO(cli("predict", "again", FOLDER / "rows.csv")))
    np.testing.assert_allclose(written.iloc[:, int("class" in name)], predicted, rtol=1e-6)


def test_the_command_lines_model_still_knows_its_table(cli):
    model = FOLDER / "command.model"
    ROWS.to_csv("bare.csv", header=False, index=False)
    assert cli("predict", model, "bare.csv") == cli("predict", model, FOLDER / "rows.csv")
    rmse = np.sqrt(np.mean((EXPECTED.command - ROWS.price) ** 2))
    assert f"RMSE: {rmse:.4g}"[:-1] in cli("score", model, "bare.csv")
    assert "Target: price (regression)" in cli("info", model)
