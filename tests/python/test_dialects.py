"""A table that another library wrote reads back cell for cell."""

import csv
import io
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from siluet.table.layout import Expected
from siluet.table.read import Format, open_table

NAMES = ["number", "words", "more", "last"]
PIECES = [*",;|\t'\"\\ \n#", "\r\n", "\\N", "C:\\temp", "'80s", "é", "結果", "1,5", "x", "drivin'"]
CELLS = st.lists(st.sampled_from(PIECES), max_size=4).map(lambda pieces: f"a{''.join(pieces)}")
ROWS = st.lists(st.tuples(CELLS, CELLS | st.none(), CELLS), min_size=2, max_size=25)


def by_pandas(table, separator, quotes_all, ending):
    quoting = csv.QUOTE_ALL if quotes_all else csv.QUOTE_MINIMAL
    options = {"sep": separator, "quoting": quoting, "lineterminator": ending}
    table.to_csv("table", index=False, **options)


def by_polars(table, separator, quotes_all, ending):
    style = "always" if quotes_all else "necessary"
    options = {"separator": separator, "quote_style": style, "line_terminator": ending}
    pl.from_pandas(table).write_csv("table", **options)


def by_duckdb(table, separator, quotes_all, ending):
    quoting = ", FORCE_QUOTE *" * quotes_all
    options = f"FORMAT csv, DELIMITER '{separator}', NEW_LINE '{ending}'{quoting}"
    with duckdb.connect() as connection:
        connection.register("cells", table)
        connection.execute(f"COPY cells TO 'table' ({options})")


def cells_in(path):
    with open_table(Path(path), Format(), Expected({"last"}, (), {""})) as source:
        frame = source.whole()
    return frame.names, [*zip(*(c.texts().to_pylist() for c in frame.columns), strict=True)]


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("write", [by_pandas, by_polars, by_duckdb])
@settings(
    derandomize=True,
    max_examples=80,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(ROWS, st.sampled_from(",;\t|"), st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_any_ordinary_dialect(write, rows, separator, quotes_all, ending):
    rows = [(f"{i}.5", *row) for i, row in enumerate(rows)]
    write(pd.DataFrame(rows, columns=NAMES, dtype="string"), separator, quotes_all, ending)
    assert cells_in("table") == (NAMES, [tuple(cell or "" for cell in row) for row in rows])


def test_an_apostrophe_is_a_letter():
    titles = [f"film {i}" for i in range(200)]
    titles[20], titles[120], titles[3], titles[4] = "'80s", "drivin'", "'Jaws'", "Smith, John"
    csv.writer(text := io.StringIO()).writerows(
        [["last", "n"], *zip(titles, range(200), strict=True)]
    )
    Path("table").write_text(text.getvalue())
    assert [title for title, _ in cells_in("table")[1]] == titles


def test_a_backslash_escapes_only_a_quote():
    Path("table").write_text('n,last\n1,"say \\"hi\\", twice"\n2,C:\\temp\n3,\\N\n')
    assert [cell for _, cell in cells_in("table")[1]] == ['say "hi", twice', "C:\\temp", "\\N"]


def test_lines_are_counted_through_cells_of_several_and_across_chunks(monkeypatch):
    monkeypatch.setattr("siluet.table.grid._CHUNK_CELLS", 1)
    rows = "".join(f'{i},"two\nlines"\n\n,\n' for i in range(400))
    Path("table").write_text(f"n,last\n{rows}Total,5\n,\n")
    with open_table(Path("table"), Format(), Expected({"last"}, (), {""})) as source:
        lines = [line for frame in source.frames() for line in frame.lines]
    assert lines == [line for i in range(400) for line in (2 + 4 * i, 5 + 4 * i)][:-1]
    assert source.facts["total_lines"] == [1602]
