"""A table as people save it gives the predictions of the clean one, or a message that says why."""

import csv
import gzip
import io
import json
from datetime import date, timedelta
from pathlib import Path

import duckdb
import numpy as np
import pytest

from support import shared_path

QUICK = "--hidden", 8, "--max-epochs", 2, "--n-networks", 1
HEADER = ["città", "price", "day", "count", "label"]


def records(city=("Zürich", "Genève", "#3, rue")):
    random = np.random.default_rng(0)
    return [
        [
            city[i % 3],
            None if i % 17 == 5 else round(random.uniform(-500, 9000), 2),
            date(2024, 1, 1) + timedelta(int(random.integers(300))),
            int(random.integers(9)),
            "yes" if random.random() < 0.5 else "no",
        ]
        for i in range(120)
    ]


def text(header=HEADER, rows=None, number=str, day=str, missing="", cell=str, **dialect):
    def spelled(value):
        spell = {float: number, date: day, type(None): lambda _: missing}.get(type(value), str)
        return cell(spell(value))

    file = io.StringIO()
    lines = ([*map(spelled, row)] for row in [header, *(rows or records())] if row)
    csv.writer(file, **{"lineterminator": "\n"} | dialect).writerows(lines)
    return file.getvalue()


def german(x):
    return f"{x:,}".translate(str.maketrans(",.", ".,"))


def parquet():
    duckdb.execute(
        "COPY (FROM read_csv('clean.csv', types = {label: TEXT})) TO 'copy' (FORMAT parquet)"
    )
    return Path("copy").read_bytes()


FORMS = {
    "tabs": lambda: text(delimiter="\t"),
    "semicolons and decimal commas": lambda: text(delimiter=";", number=german),
    "quoted decimal commas": lambda: text(number=german),
    "money": lambda: text(number=lambda x: f"${x:,.2f}" if x > 0 else f"(${-x:,.2f})"),
    "all quoted, CRLF": lambda: text(quoting=csv.QUOTE_ALL, lineterminator="\r\n"),
    "bare CR": lambda: text(lineterminator="\r"),
    "BOM": lambda: text().encode("utf-8-sig"),
    "UTF-16": lambda: text().encode("utf-16"),
    "Windows-1252": lambda: text().encode("cp1252"),
    "gzip": lambda: gzip.compress(text().encode()),
    "Parquet": parquet,
    "gzipped Parquet": lambda: gzip.compress(parquet()),
    "a title": lambda: "Sales, by city\nExported 2024-05-01\n\n" + text(),
    "a padded title": lambda: "Sales,,,,\nExported:,2024-05-01,,,\n,,,,\n" + text(),
    "Excel's hint": lambda: "sep=;\n" + text(delimiter=";"),
    "empty rows": lambda: text().replace("yes\n", "yes\n\n , ,,,\n"),
    "empty columns": lambda: "".join(f",{line},,\n" for line in text().splitlines()),
    "padding": lambda: text(cell=lambda cell: f" {cell}\xa0 "),
    "capitals": lambda: text([name.upper() for name in HEADER]).replace("Genève", "GENÈVE", 3),
    **{mark: lambda mark=mark: text(missing=mark) for mark in ("NA", "?", "#N/A", "-")},
    **{
        form: lambda form=form: text(day=lambda day: day.strftime(form))
        for form in (
            "%d/%m/%Y",
            "%m/%d/%y",
            "%d.%m.%Y 00:00",
            "%b %d, %Y",
            "%d-%b-%y",
            "%Y年%m月%d日",
            "%Y. %m. %d.",
        )
    },
}


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.fixture
def fit(cli):
    def run(content, *options, target="label", name="table.csv", fails=False):
        out = cli(
            "fit",
            write(name, content),
            "--target",
            target,
            "-o",
            "model",
            "--json",
            *QUICK,
            *options,
            fails=fails,
        )
        return out if fails else json.loads(out)

    return run


@pytest.fixture
def clean(cli, fit):
    fit(text(), name="clean.csv")
    return cli("predict", "model", "clean.csv")


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_trains_and_predicts_as_the_clean_one(cli, fit, clean, form):
    assert cli("predict", "model", write("other", form())) == clean
    assert fit(form())["rows"] == 120
    assert cli("predict", "model", "clean.csv") == clean


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "number": german}])
def test_without_a_header_columns_go_by_position(cli, fit, clean, dialect):
    assert cli("predict", "model", write("bare", text(None, **dialect))) == clean
    assert fit(text(None, **dialect), target=5)["rows"] == 120
    assert (
        cli(
            "predict",
            "model",
            write("no target", text(None, [row[:4] for row in records()], **dialect)),
        )
        == clean
    )
    assert (
        cli("predict", "model", write("one row", text(None, records()[:1]))).splitlines()
        == clean.splitlines()[:2]
    )
    assert "needs 4 or, with the target, 5" in cli(
        "predict", "model", write("few", "1,2\n3,4\n"), fails=True
    )


def test_with_a_header_columns_go_by_name_and_keep_their_types(cli, fit, clean):
    reordered = text([*HEADER[3::-1], "extra"], [[*row[3::-1], 1] for row in records()])
    assert cli("predict", "model", write("reordered", reordered)) == clean
    assert (
        cli("predict", "model", write("header", text().splitlines()[0]))
        == clean.splitlines(True)[0]
    )
    error = cli("predict", "model", write("renamed", text().replace("price", "prize")), fails=True)
    assert "lacks the model's column 'price': did you mean 'prize'" in error

    fit(text(rows=records(("007", "7", "x"))))
    everything = cli("predict", "model", "table.csv").splitlines()
    assert (
        cli(
            "predict", "model", write("digits", text(rows=records(("007", "7", "x"))[:2]))
        ).splitlines()
        == everything[:3]
    )


@pytest.mark.parametrize(
    ("names", "encoding"),
    [("都市 価格 日付 個数 結果", "cp932"), ("도시 가격 날짜 개수 결과", "cp949")],
)
def test_japanese_and_korean(fit, names, encoding):
    content = text(names.split(), records(names.split()[:3]))
    for stored in (content, content.encode(encoding)):
        assert [
            c["name"] for c in fit(stored, target=names.split()[-1])["columns"]
        ] == names.split()


def test_a_name_is_no_pattern_and_a_folder_no_column(fit):
    write("a=1/t1.csv", text())
    for content in (text(), (write("clean.csv", text()), parquet())[1]):
        facts = fit(content, name="a=1/t[1]*'.csv")
        assert (facts["rows"], len(facts["columns"])) == (120, 5)


def test_options_override_detection(fit):
    content = text(
        delimiter="~", missing="-999", number=lambda x: f"{x / 1e4:.3f}".replace("0.", "1,")
    ).encode("cp850")
    facts = fit(
        content,
        "--encoding",
        "cp850",
        "--separator",
        "~",
        "--decimal",
        ",",
        "--na",
        "-999",
        "--categorical",
        "count",
        "--ignore",
        3,
    )
    uses = {c["name"]: (c["use"], c["note"]) for c in facts["columns"]}
    assert (uses["price"], uses["day"], uses["count"][0]) == (
        ("number", "7 missing"),
        ("unused", "as asked"),
        "category",
    )
    assert uses["città"] == ("category", "3 levels")
    assert (
        fit(
            text(rows=records()[:1] * 2 + records()[1:9]),
            "--no-header",
            "--categorical",
            2,
            "--categorical",
            3,
            "--categorical",
            4,
            target=5,
        )["rows"]
        == 11
    )


def with_line(number, line):
    lines = text().splitlines()
    lines[number - 1 : number] = [line]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (with_line(50, "Bern,1,2024-01-01"), "line 50: it has 3 cells, but the header has 5"),
        (with_line(2, "Bern,1,2024-01-01,1,no,1"), "line 2: it has 6 cells"),
        (with_line(122, "Bern,1,2024-01-01,1,no,1,2,3"), "line 122: it has 8 cells"),
        (
            with_line(9, "Bern,12O,2024-01-01,1,no"),
            "line 9: '12O' in column 'price' is not a number",
        ),
        (
            with_line(9, "Bern,1,2024-02-30,1,no"),
            "line 9: '2024-02-30' in column 'day' is not a date",
        ),
        (
            text(rows=records("abc")).replace("no\n", '"no\n', 1),
            "a quote opens and is never closed",
        ),
        (text(day=lambda day: day.strftime("%m/01/%Y")), "--date-order"),
        (text(delimiter=";", number=lambda x: f"{int(x) % 8000 + 1000:,}"), "--decimal"),
        (text().replace("label", "labels"), "did you mean 'labels'"),
        (text().replace("yes", "no"), "one class only"),
        (text().splitlines()[0], "no data rows"),
        ("\n ,\n", "is empty"),
        (gzip.compress(text().encode())[:-20], "truncated"),
        (b"PAR1\x15\x00" + bytes(50), "cannot read table.csv"),
        (b"PK\x03\x04" + bytes(50), "save the table as CSV"),
        (bytes(range(256)) + bytes(50), "not CSV"),
        (gzip.compress(b"x" * (1 << 25), 1), "line 1: it has over"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and len(value) < 60 else "",
)
def test_names_what_it_cannot_read(fit, content, cause):
    assert cause in fit(content, fails=True)
    assert not Path("model").exists()


def test_a_long_table_is_judged_whole_and_streamed_in_order(cli, fit, monkeypatch):
    monkeypatch.setattr("siluet.cli.reading.sources._CHUNK_CELLS", 3000)
    lines = [
        f"{i % 50},{i if i > 9000 else ''},{i % 3 if i < 5000 else 'abc'[i % 3]},{i % 50 + 0.5}"
        for i in range(12000)
    ]
    facts = fit("\n".join(["x,late,code,y", *lines]), "--max-epochs", 10, target="y")
    assert [column["use"] for column in facts["columns"]] == [
        "number",
        "number",
        "category",
        "target",
    ]
    predicted = np.float64(cli("predict", "model", "table.csv").split()[1:])
    assert np.corrcoef(predicted, np.arange(12000) % 50)[0, 1] > 0.99


@pytest.mark.parametrize(
    ("file", "target", "rows", "task", "categories"),
    [
        ("HTRU_2.csv", 9, 17898, "classification", 0),
        ("adult.data", 15, 32561, "classification", 8),
        ("letter-recognition.data", 1, 20000, "classification", 0),
        ("winequality-red.csv", "quality", 1599, "classification", 0),
        ("bank.csv", "y", 4521, "classification", 9),
        ("housing.csv", "median_house_value", 20640, "regression", 1),
        ("penguins.csv", "species", 344, "classification", 2),
    ],
)
def test_public_tables(cli, fit, file, target, rows, task, categories):
    facts = fit(shared_path(f"data/tables/{file}").read_bytes(), target=target)
    uses = [column["use"] for column in facts["columns"]]
    assert (facts["rows"], facts["task"], uses.count("category"), uses.count("unused")) == (
        rows,
        task,
        categories,
        0,
    )
    assert len(cli("predict", "model", "table.csv").splitlines()) == rows + 1
