"""A table as people save it gives the predictions of the clean one, or a message that says why."""

import csv
import gzip
import io
import json
from datetime import date, timedelta
from functools import partial
from operator import methodcaller
from pathlib import Path

import duckdb
import numpy as np
import pytest
import xlsxwriter

from support import shared_path

QUICK = "--hidden", 8, "--max-epochs", 2, "--n-networks", 1
HEADER = ["città", "price", "day", "count", "label"]
DATE_FORMS = ["%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y 00:00", "%b %d, %Y", "%d-%b-%y"]
DATE_FORMS += ["%Y年%m月%d日", "%Y. %m. %d."]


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
    table = "read_csv('clean.csv', types = {label: TEXT})"
    duckdb.execute(f"COPY (FROM {table}) TO 'copy' (FORMAT parquet)")
    return Path("copy").read_bytes()


def workbook(sheets=("data",)):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"default_date_format": "d/m/yy"}) as book:
        for number, name in enumerate(sheets):
            sheet = book.add_worksheet(name)
            for i, row in enumerate([HEADER, *records()[number:]]):
                sheet.write_row(2 + i, 1, row)
    return file.getvalue()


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
    "empty rows": lambda: text().replace("yes\n", "yes\n\n  \n") + " , ,,,\n,,,,\n",
    "apostrophes": lambda: text(quotechar="'", quoting=csv.QUOTE_ALL),
    "a workbook": workbook,
    "empty columns": lambda: "".join(f",{line},,\n" for line in text().splitlines()),
    "padding": lambda: text(cell=lambda cell: f" {cell}\xa0 "),
    "capitals": lambda: text([name.upper() for name in HEADER]).replace("Genève", "GENÈVE", 3),
    "a trailing minus": lambda: text(number=lambda x: f"{abs(x)}{'-' * (x < 0)}"),
    **{mark: partial(text, missing=mark) for mark in ("NA", "?", "#N/A", "-")},
    **{form: partial(text, day=methodcaller("strftime", form)) for form in DATE_FORMS},
}

# Each with what is said of the lines that are not data.
FRAMED = {
    "a title": ("Sales, by city\nExported 2024-05-01\n\n" + text(), "lines 1, 2 for a title"),
    "a padded title": ("Sales,,,,\nOf:,2024-05-01,,,\n,,,,\n" + text(), "lines 1, 2 for a title"),
    "Excel's hint": ("sep=;\n" + text(delimiter=";"), "line 1 for a title"),
    "a total": (text() + "Total,510000.5,,480,\n", "line 122 for a total or a footnote"),
    "a footer": (
        text() + "Total (all),510000.5,,480,\nAverage,4250,,4,\n\nSource: the ledger\n",
        "lines 122, 123, 125 for a total or a footnote",
    ),
    "two files joined": (
        text(rows=records()[:60]) + text(rows=records()[60:]),
        "line 62 for a repeat of the header",
    ),
}


def write(name, content):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


@pytest.fixture
def fit(cli):
    def run(content, *options, target="label", name="table.csv", fails=False):
        command = "fit", write(name, content), "--target", target, "-o", "model", "--json"
        out = cli(*command, *QUICK, *options, fails=fails)
        return out if fails else json.loads(out)

    return run


@pytest.fixture
def predict(cli):
    def run(content, **expected):
        return cli("predict", "model", write("other.csv", content), **expected)

    return run


@pytest.fixture
def clean(fit, predict):
    fit(text(), name="clean.csv")
    return predict(text())


def names(facts):
    return [column["name"] for column in facts["columns"]]


def uses(facts):
    return [column["use"] for column in facts["columns"]]


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_each_form_trains_and_predicts_as_the_clean_one(fit, predict, clean, form):
    assert predict(form()) == clean
    assert fit(form())["rows"] == 120
    assert predict(text()) == clean


@pytest.mark.parametrize(("content", "remark"), FRAMED.values(), ids=FRAMED)
def test_lines_that_are_not_data_are_left_out_and_named(cli, predict, clean, content, remark):
    assert predict(content, remarks=f"Took {remark}.\n") == clean
    assert remark in cli("fit", "other.csv", "--target", "label", "-o", "model", *QUICK)
    assert predict(text()) == clean


@pytest.mark.parametrize(
    "first", ["Bern,,,,", "Bern,,,,yes", ",5,,,", "#1,5,2024-01-01,1,no", "Total,5,,1,no"]
)
def test_an_odd_first_row_is_still_data(fit, predict, first):
    for header, target in (("", 5), (",".join(HEADER) + "\n", "label")):
        content = f"{header}{first}\n{text(None)}"
        assert fit(content, target=target)["rows"] == 121
        assert len(predict(content, remarks=None).splitlines()) == 1 + 121


def test_a_category_named_total_is_data(fit):
    assert fit(text(rows=records(("Shell", "BP", "Total"))))["rows"] == 120


@pytest.mark.parametrize("header", ["country,2019,2020,2021", "0,1,2,3", "country,,,"])
def test_a_header_may_be_numbers_or_have_gaps(fit, header):
    rows = [f"{'ab'[i % 2]},{i}.5,{i}.1,{i}.2" for i in range(30)]
    facts = fit("\n".join([header, *rows]), target=header.split(",")[0])
    assert (facts["rows"], facts["file"]["header"]) == (30, True)


def test_a_few_rows_of_words_are_not_taken_for_a_header(fit, predict):
    rows = [f"{'abc'[i % 3]}x,{'pq'[i % 2]}x,{'uvwz'[i % 4]}x\n" for i in range(36)]
    fit("one,two,label\n" + "".join(rows))
    everything = predict("".join(rows)).splitlines()
    assert len(everything) == 1 + 36
    for count in (1, 2):
        assert predict("".join(rows[:count])).splitlines() == everything[: 1 + count]


@pytest.mark.parametrize("dialect", [{}, {"delimiter": ";", "number": german}])
def test_without_a_header_columns_go_by_position(fit, predict, clean, dialect):
    assert predict(text(None, **dialect)) == clean
    assert fit(text(None, **dialect), target=5)["rows"] == 120
    assert predict(text(None, [row[:4] for row in records()], **dialect)) == clean
    assert predict(text(None, records()[:1])).splitlines() == clean.splitlines()[:2]
    assert "needs 4 or, with the target, 5" in predict("1,2\n3,4\n", fails=True)


def test_with_a_header_columns_go_by_name(predict, clean):
    assert predict(text([*HEADER[3::-1], "extra"], [[*r[3::-1], 1] for r in records()])) == clean
    assert predict(text().splitlines()[0]).splitlines() == clean.splitlines()[:1]
    error = predict(text().replace("price", "prize"), fails=True)
    assert "lacks the model's column 'price': did you mean 'prize'" in error


def test_columns_keep_the_types_that_they_had_in_training(fit, predict):
    rows = records(("007", "7", "x"))
    assert fit(text(rows=rows))["mixed_columns"] == ["città"]
    assert predict(text(rows=rows[:2])).splitlines() == predict(text(rows=rows)).splitlines()[:3]


def test_decimals_follow_the_training_table_only_where_the_separator_does(fit, predict, clean):
    one_row = "Zürich;1,250;2024-06-01;1\n"
    assert "--decimal" in predict(one_row, fails=True)
    fit(text(delimiter=";", number=german))
    assert predict(one_row) == predict("Zürich,1.25,2024-06-01,1\n")


def test_a_spreadsheet_error_in_a_numeric_target_is_no_class(fit):
    facts = fit(with_line(9, "Bern,1,2024-01-01,#DIV/0!,no"), target="count")
    assert (facts["classes"], facts["rows_without_target"]) == (list(range(9)), 1)


@pytest.mark.parametrize(
    ("header", "encoding"),
    [
        ("都市 価格 日付 個数 結果", "cp932"),
        ("город цена дата число итог", "cp1251"),
        ("도시 가격 날짜 개수 결과", "cp949"),
        *((f"a {name} c d e", "cp1252") for name in ("£", "€", "m²", "°C", "São", "Hämäläinen")),
    ],
)
def test_names_survive_their_encoding(fit, header, encoding):
    content = text(header.split(), records(header.split()[:3]))
    for stored in (content, content.encode(encoding)):
        assert names(fit(stored, target=5)) == header.split()


def test_a_name_is_no_pattern_and_a_folder_no_column(fit):
    write("a=1/t1.csv", text())
    write("clean.csv", text())
    for content in (text(), parquet()):
        facts = fit(content, name="a=1/t[1]*'.csv")
        assert (facts["rows"], names(facts)) == (120, HEADER)


def test_a_sheet_is_chosen_by_name_or_number(fit, predict):
    book = workbook(["North", "South"])
    for options, rows in (((), 120), (("--sheet", "south"), 119), (("--sheet", 2), 119)):
        assert fit(book, *options)["rows"] == rows
    assert "it has 'North', 'South'" in fit(book, "--sheet", "West", fails=True)
    assert "is not a workbook" in fit(text(), "--sheet", 1, fails=True)
    fit(book)
    predict(book, remarks="Took the sheet 'North', not 1 other; see --sheet.\n")


@pytest.mark.parametrize("form", ["UTF-16", "gzip", "Parquet", "a workbook"])
def test_standard_input_is_read_as_a_file_is(cli, clean, monkeypatch, form):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(FORMS[form]())))
    assert cli("predict", "model", "-") == clean


def test_signs_without_words_are_western(fit):
    content = text(["a", *HEADER[1:]], records("abc"), number=lambda x: f"£{x:,.2f}")
    facts = fit(content.encode("cp1252"))
    assert (facts["file"]["encoding"], uses(facts)[1]) == ("cp1252", "number")


def test_a_letter_far_down_still_shows_the_encoding(fit):
    content = text(rows=records("abc") * 100 + records())
    assert fit(content.encode("cp1252"))["file"]["encoding"] == "cp1252"


def test_a_table_against_the_saved_order_is_refused_only_if_it_matters(fit, predict, clean):
    american, british = (text(day=methodcaller("strftime", f)) for f in ("%m/%d/%Y", "%d/%m/%Y"))
    fit(american)
    assert "--date-order" in predict(british, fails=True)
    for day, iso in (("03/04/2024", "2024-03-04"), ("25/04/2024", "2024-04-25")):
        assert predict(f"Zürich,5,{day},1\n") == predict(f"Zürich,5,{iso},1\n")


def test_options_override_detection(fit):
    def ambiguous(x):
        return f"{x / 1e4:.3f}".replace("0.", "1,")

    content = text(delimiter="~", missing="-999,0", number=ambiguous).encode("cp850")
    options = "--encoding cp850 --separator ~ --decimal , --na -999 --categorical count --ignore 3"
    assert [tuple(column.values()) for column in fit(content, *options.split())["columns"]] == [
        ("città", "category", "3 levels"),
        ("price", "number", "7 missing"),
        ("day", "unused", "as asked"),
        ("count", "category", "9 levels"),
        ("label", "target", ""),
    ]
    options = "--no-header --categorical 2 --categorical 3 --categorical 4"
    assert fit(text(), *options.split(), target=5)["rows"] == 121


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
        (with_line(9, "Bern,12O,,1,no"), "line 9: '12O' in column 'price' is not a number"),
        (with_line(9, "Bern,1,2024-02-30,1,no"), "line 9: '2024-02-30' in column 'day' is not a"),
        (text(rows=records("abc")).replace("no\n", '"no\n', 1), "a quote opens and is never"),
        (with_line(9, '"Bern,1,,1,no\nBern,2,,1,no\n"Basel,3,,1,no'), "line 9: a quote opens"),
        (with_line(9, '"Bern,1,,1,no\n' + "Bern,2,,1,no\n" * 5 + 'A",3,,1,no'), "down to line 15"),
        ("#1,5,1,no\n" + text(None), "line 1: it has 4 cells, but the other rows have 5"),
        (with_line(9, "Be\0rn,1,,1,no"), "line 9 has a NUL"),
        (text(rows=records("abc"), delimiter=" "), "only one column; if it has more, give --sep"),
        (text(day=lambda day: day.strftime("%m/01/%Y")), "--date-order"),
        (text(delimiter=";", number=lambda x: f"{int(x) % 8000 + 1000:,}"), "--decimal"),
        (text().replace("label", "labels"), "did you mean 'labels'"),
        (text().replace("yes", "no"), "one class only"),
        (text().splitlines()[0], "no data rows"),
        ("\n ,\n", "is empty"),
        (gzip.compress(text().encode())[:-20], "truncated"),
        (b"PAR1\x15\x00" + bytes(50), "cannot read table.csv"),
        (b"PK\x03\x04" + bytes(50), "cannot read table.csv as a workbook"),
        (bytes(range(256)) + bytes(50), "not CSV"),
        (gzip.compress(b"x" * (1 << 25), 1), "line 1: it has over"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and len(value) < 60 else "",
)
def test_names_what_it_cannot_read(fit, content, cause):
    assert cause in fit(content, fails=True)
    assert not Path("model").exists()


def test_a_long_table_is_judged_whole_and_streamed_in_order(cli, fit, monkeypatch):
    monkeypatch.setattr("siluet.table.grid._CHUNK_CELLS", 3000)
    lines = [
        f"{i % 50},{i if i > 9000 else ''},{i % 3 if i < 5000 else 'abc'[i % 3]},{i % 50 + 0.5}"
        for i in range(12000)
    ]
    facts = fit("\n".join(["x,late,code,y", *lines]), "--max-epochs", 10, target="y")
    assert uses(facts) == ["number", "number", "category", "target"]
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
    assert (facts["rows"], facts["task"]) == (rows, task)
    assert (uses(facts).count("category"), uses(facts).count("unused")) == (categories, 0)
    assert len(cli("predict", "model", "table.csv").splitlines()) == rows + 1
