"""What a column is taken for, and what its cells become, alike from a file and from Python."""

import json
import warnings
from datetime import UTC, date, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from siluet.table.application import Application
from siluet.table.frame import from_dataframe
from siluet.table.schema import Hints, Schema
from siluet.tabular import SNNClassifier, SNNRegressor, TableWarning, load
from support import assert_same, messy_table, run_python

QUICK = "--hidden", 8, "--max-epochs", 3, "--n-networks", 1
SAME = {"hidden_layer_sizes": 8, "max_epochs": 3, "n_networks": 1, "random_state": 0}
DAYS = pd.Series(pd.date_range("2021-01-01", periods=60, freq="7D"))


def read(cells, name="a", asked=None):
    """The column, and the values of `asked` or else of its own cells."""
    frame = from_dataframe(pd.DataFrame({name: cells}))
    schema = Schema.from_json(json.loads(json.dumps(Schema.infer(frame, Hints()).to_json())))
    if asked is not None:
        frame = from_dataframe(asked if hasattr(asked, "columns") else pd.DataFrame({name: asked}))
    return schema.inputs[name], next(iter(Application(schema, Hints()).values(frame)), None)


def seconds(*fields):
    return datetime(*fields, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *[(text, -0.045) for text in ("(4.5%)", "4.5%-", "-4.5 %", "−4.5％")],
        ("4.5％", 0.045),
        ("(7)%", -0.07),
        (" $-   ", 0),
        *[(text, -7) for text in ("$(7.00)", "($7.00)", "-$7", "$-7", "7-", "EUR -7")],
        *[(text, 32370) for text in ("US$32,370.00", "32.370,00 €", "32 370", "32'370", "32.37k")],
        ("Rs.1,23,456", 123456),
        ("8,73M", 8.73e6),
        ("１２", 12),
        ("1e3", 1000),
    ],
)
def test_an_amount(text, value):
    column, values = read([text, *(f"{i}.5" for i in range(30))])
    assert (column.kind, values[0]) == ("number", pytest.approx(value, rel=1e-15))


@pytest.mark.parametrize(
    ("text", "fields"),
    [
        ("2024-01-31T18:30:15.25", (2024, 1, 31, 18, 30, 15, 250000)),
        ("2024-01-31 18:30:00-05:00", (2024, 1, 31, 23, 30)),
        ("2024-01-31T18:30Z", (2024, 1, 31, 18, 30)),
        ("1/31/2024 12:05 AM", (2024, 1, 31, 0, 5)),
        ("Wed, 31 Jan 2024 6:30:00 pm GMT", (2024, 1, 31, 18, 30)),
        ("Wed Jan 31 18:30:00 2024", (2024, 1, 31, 18, 30)),
        ("Sept. 3rd, 2024", (2024, 9, 3)),
        ("March 2024", (2024, 3, 1)),
        ("45322", (2024, 1, 31)),
    ],
)
def test_a_date(text, fields):
    assert read(DAYS, asked=[text])[1][0] == seconds(*fields)


def test_two_digit_years_are_not_put_far_ahead_and_the_choice_is_saved():
    this_year = date.today().year
    births = range(this_year - 98, this_year - 18)
    column, values = read([f"9/14/{year % 100:02}" for year in births])
    assert (values.tolist(), column.last_year) == ([seconds(y, 9, 14) for y in births], this_year)
    dues = range(this_year - 5, this_year + 6)
    assert read([f"9/14/{year % 100:02}" for year in dues])[1].tolist() == [
        seconds(year, 9, 14) for year in dues
    ]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("a", ["Marketing 2023", "Marketing 2024", "Maybe 2024"] * 20, "category"),
        ("a", [f"{hour:02}.00.00" for hour in range(24)] * 3, "category"),
        ("a", [f"{year}-{(year + 1) % 100:02}" for year in range(2000, 2020)] * 3, "category"),
        ("a", [*map(str, range(100, 130)), "A1", "B2", "C3", "D4"] * 3, "category"),
        ("a", ["1", "2", "3", "4", "5", "6", "7+"] * 9, "category"),
        ("a", ["1B", "2B", "3B"] * 20, "category"),
        ("a", [*map(str, range(18, 90)), "unknown", "unknown"], "number"),
        ("a", [f"{hour}:{minute}" for hour in range(24) for minute in (10, 40)], "number"),
        ("a", [10**18 + 1, 10**18 + 2] * 30, "category"),
        ("a", [str(10**19 + 1), str(10**19 + 2), ""] * 20, "category"),
        ("date", range(44197, 44257), "date"),
        ("orderDate", DAYS.dt.strftime("%Y%m%d").astype(int), "date"),
        ("update_count", range(44197, 44257), "number"),
        ("sales_to_date", range(44197, 44257), "number"),
        ("Day", range(44197, 44257), "date"),
        ("a", [f"{sign}{i}" for i in range(20) for sign in "$€"] * 2, "category"),
        ("a", ["AA", "Aa", "aa"] * 20, "category"),
        ("date", range(60), "number"),
    ],
)
def test_a_kind_that_does_not_fit_gives_way(name, cells, kind):
    assert read(cells, name)[0].kind == kind


def test_a_doubtful_cell_is_read_as_it_would_be_alone_or_not_at_all():
    assert read(range(30), asked=["1,250", "2.5"])[1].tolist() == [1250, 2.5]
    with pytest.raises(ValueError, match="'1,250' in column 'a' has decimals or thousands"):
        read(range(30), asked=["1,250", "2,5"])


def test_a_unit_is_read_and_another_is_refused():
    weights = [f"{60 + i}.5 kg" for i in range(30)]
    assert read(weights, asked=["72.5 kg", "80", "81kg"])[1].tolist() == [72.5, 80, 81]
    with pytest.raises(ValueError, match="holds numbers, but has '160 lb'"):
        read(weights, asked=["160 lb"])
    prices = [f"${i}" for i in range(30)]
    assert read(prices, asked=["USD 5", "6"])[1].tolist() == [5, 6]
    with pytest.raises(ValueError, match="holds numbers, but has '¥500'"):
        read(prices, asked=["¥500"])


def test_only_declared_categories_keep_their_case_apart():
    cells = ["AA", "Aa", "Aa", "bb"] * 9
    assert read(cells)[0].levels == ["Aa", "bb"]
    assert read(pd.Categorical(cells))[0].levels == ["AA", "Aa", "bb"]


def test_a_code_that_a_float_has_rounded_is_no_known_level():
    assert read([10**18, 10**18 + 3] * 20, asked=[10**18 + 3, None])[1].tolist() == [2, -1]


def test_far_more_missing_cells_than_in_training_are_counted():
    frame = pd.DataFrame({"x": [np.nan, *range(99)], "other": np.arange(100) % 7})
    model = SNNRegressor(**SAME).fit(frame, frame.other)
    model.predict(frame[:1])
    with pytest.warns(TableWarning, match="'x' has 99 newly missing"):
        model.predict(frame.assign(x=None))


@pytest.mark.parametrize("frequency", ["D", "M", "Q"])
def test_periods_in_parquet_are_dates(cli, frequency):
    periods = pd.Series(pd.period_range("2021-01-01", periods=60, freq=frequency))
    fit(cli, {"when": periods.dt.start_time, "y": np.arange(60) / 7})
    pd.DataFrame({"when": periods}).to_parquet("periods")
    expected = cli("predict", "model", "table.csv")
    assert cli("predict", "model", "periods") == expected
    assert run_python("-m", "siluet", "predict", "model", "periods").stdout == expected


@pytest.mark.parametrize(
    ("trained", "asked"),
    [
        ([1.2, 3.4], np.float32([1.2, 3.4])),
        ([1.2, 3.4], np.float32([1.2, 3.4]).astype(float)),
        ([b"elm", b"oak"], ["elm", "oak"]),
        (pd.to_datetime(["2023-01-01", "2023-02-01"]), ["2023-01-01", "2023-02-01T00:00:00"]),
        (["New York", "Oslo"], ["new  york", " OSLO"]),
        ([False, True], [0.0, 1.0]),
        (["01", "02"], [1, 2]),
        ([2**60 + 1, 2**60 + 2], pl.DataFrame({"a": [2**60 + 1, 2**60 + 2, None]})),
        ([str(2**70), str(2**70 + 1)], pl.DataFrame({"a": [2**70, 2**70 + 1]}, {"a": pl.Int128})),
        (["a", "b"], pl.DataFrame({"a": ["a", "b"]}, {"a": pl.Categorical})),
        (pd.interval_range(0, 2), pd.interval_range(0, 2).astype(str)),
    ],
)
def test_a_level_is_known_in_any_type(trained, asked):
    assert read(pd.Categorical(trained).repeat(20), asked=asked)[1][:2].tolist() == [0, 1]


def test_a_file_and_its_dataframe_give_the_same_model(cli):
    frame, y = messy_table(300)
    frame["day"] = frame.day.dt.strftime("%m/%d/%Y")
    frame["veneer"] = ["None", "stone", "NA", "brick"] * 75
    frame["price"] = [f"${1000 * value:,.2f}" for value in y]
    frame.assign(y=y).to_csv("table.csv")
    cli("fit", "table.csv", "--target", "y", "-o", "model", *QUICK)
    written = np.float64(cli("predict", "model", "table.csv").split()[1:])
    table = pd.read_csv("table.csv")
    with pytest.warns(TableWarning, match=r"'remark' \(left out as free text\)"):
        model = SNNRegressor(**SAME).fit(table.drop(columns="y"), table.y)
    assert [c.kind for c in model.columns_] == [c.kind for c in load("model").columns_]
    assert_same(model.predict(table), load("model").predict(table))
    assert_same(model.predict(pl.scan_csv("table.csv")), model.predict(table))
    assert_same(written, model.predict(table))
    one_by_one = [model.predict(table[i : i + 1])[0] for i in range(20)]
    assert_same(np.array(one_by_one), model.predict(table)[:20])


def test_columns_are_matched_by_name_and_those_left_out_may_be_absent():
    frame, y = messy_table(100)
    with pytest.warns(TableWarning, match="customer_id"):
        model = SNNRegressor(**SAME).fit(frame, y)
    fewer = frame[["is_new", "day", "colour", "size"]].rename(columns=str.upper).assign(extra=1)
    assert_same(model.predict(fewer), model.predict(frame))
    with pytest.raises(ValueError, match="lacks the model's column 'size': did you mean 'sizes'"):
        model.predict(frame.rename(columns={"size": "sizes"}))


def test_a_changed_input_is_counted_in_one_warning_or_refused():
    frame = pd.DataFrame({"flag": ["yes", "no"] * 50, "x": np.arange(100.0)})
    model = SNNClassifier(**SAME).fit(frame, frame.x > 50)
    changed = frame.copy()
    changed.loc[:2, "flag"], changed.loc[:1, "x"], changed.loc[9, "x"] = "maybe", np.nan, 1e4
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.predict(frame.assign(x=frame.x + 0.5))
        model.predict(changed)
    (warning,) = caught
    assert (warning.filename, str(warning.message)) == (
        __file__,
        "X differs from the training table: 'flag' has 3 unseen levels, such as 'maybe'. "
        "'x' has 2 newly missing; 1 value outside the training range.",
    )
    with pytest.raises(ValueError, match=r"column 'flag' has 'Y' .* in 100 of 100 cells"):
        model.predict(frame.assign(flag=["Y", "N"] * 50))


def test_arrays_of_any_byte_order_and_subclasses_with_fewer_parameters():
    class Narrow(SNNRegressor):
        def __init__(self, width=8):
            super().__init__(**SAME | {"hidden_layer_sizes": width})
            self.width = width

    x = np.random.default_rng(0).normal(size=(50, 2))
    swapped = x.astype(">f8")
    assert_same(
        Narrow().fit(swapped, swapped[:, 0]).predict(pd.DataFrame(swapped)),
        SNNRegressor(**SAME).fit(x, x[:, 0]).predict(x),
    )


def test_parquet_keeps_its_meaning(cli):
    Path("job=7").mkdir()
    waits = np.arange(60).astype("m8[s]")
    for unit in ("ns", "us"):
        columns = {
            "wait": waits.astype(f"m8[{unit}]"),
            "x": np.arange(60) % 2,
            "X": np.arange(60.0),
        }
        pq.write_table(pa.table(columns), f"job=7/{unit}")
    facts = json.loads(cli("fit", "job=7/ns", "--target", "X", "-o", "model", "--json", *QUICK))
    assert [(c["name"], c["use"]) for c in facts["columns"]] == [
        ("wait", "number"),
        ("x", "number"),
        ("X", "target"),
    ]
    assert cli("predict", "model", "job=7/us") == cli("predict", "model", "job=7/ns")


def fit(cli, table, *options, target="y", **expected):
    pd.DataFrame(table).to_csv("table.csv", index=False)
    return cli("fit", "table.csv", "--target", target, "-o", "model", *QUICK, *options, **expected)


@pytest.mark.parametrize("rows", [60, 101])
def test_row_numbers_are_seen_in_the_tables_own_order(cli, rows):
    table = {"": range(rows), " ": range(1900, 1900 + rows), "y": np.arange(rows) % 7 / 2}
    columns = json.loads(fit(cli, table, "--json"))["columns"]
    assert [column["use"] for column in columns] == ["unused", "number", "target"]


def test_a_target_on_every_second_row_is_judged_whole(cli):
    y = np.where(np.arange(4002) % 2, np.arange(4002) / 7, np.nan)
    facts = json.loads(fit(cli, {"x": np.arange(4002) % 9, "y": y}, "--json"))
    assert (facts["task"], facts["rows_without_target"]) == ("regression", 2001)


@pytest.mark.parametrize("labels", [["0", "1", "2"], ["a", "b", "c"]])
def test_a_spreadsheet_error_is_no_class_under_either_task(cli, labels):
    table = {"x": range(40), "y": [*labels, "#DIV/0!"] * 10}
    facts = json.loads(fit(cli, table, "--task", "classification", "--json"))
    assert [*map(str, facts["classes"])] == labels


def test_none_is_a_class_in_any_case(cli):
    table = {"x": range(40), "y": ["none", "none", "None", "mild"] * 10}
    facts = json.loads(fit(cli, table, "--json"))
    assert (facts["classes"], facts["rows_without_target"]) == (["mild", "none"], 0)


def test_where_the_values_cannot_tell_the_task_the_summary_says_so(cli):
    x = np.arange(300)
    assert "--task regression" in fit(cli, {"x": x, "y": x % 4})
    assert "--task classification" in fit(cli, {"x": x, "y": 100 + x % 25})
    assert "--task" not in fit(cli, {"x": x, "y": x % 2}) + fit(cli, {"x": x, "y": x / 7})


def test_words_among_numbers_are_named(cli):
    ages = [*map(str, range(18, 90)), "unknown", "Unknown"]
    mixed = [f"{i}.5" if i % 9 else f"see note {i}" for i in range(74)]
    out = " ".join(fit(cli, {"age": ages, "mixed": mixed, "y": np.arange(74) / 3}).split())
    assert "age number 2 missing, took 'unknown' for missing" in out
    assert "a mix of numbers and text, 'see note 0' in line 2 is not a number" in out
    assert len(cli("predict", "model", "table.csv").splitlines()) == 75
