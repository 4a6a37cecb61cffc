"""How numbers, dates and missing values are spelled."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

MISSING = frozenset(["", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "\\n", "?"])

# These could be categories, but not beside numbers or dates.
MISSING_QUANTITY = frozenset(
    [
        "none",
        "nil",
        "missing",
        "nat",
        "-",
        "--",
        "–",
        "—",
        ".",
        "#div/0!",
        "#value!",
        "#num!",
        "#ref!",
        "#null!",
    ]
)

_UNITS = re.compile(r"^([+-]?) ?[$€£¥₩₹] ?| ?[$€£¥₩₹円원%]$")
_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{2,3}})*[{group} '’]\d{{3}})(?:[{mark}]\d*)?|[{mark}]\d+)"
        r"(?:e[+-]?\d+)?|[+-]?inf(?:inity)?",
        re.IGNORECASE | re.ASCII,
    )
    for mark, group in (".,", ",.")
}


def folded(text: str) -> str:
    """The same for spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _bare(text: str) -> str:
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if text.startswith("(") and text.endswith(")"):  # an accountant's minus
        text = f"-{text[1:-1]}"
    return _UNITS.sub(r"\1", text)


def marks_that_read(text: str) -> str:
    """The decimal marks under which the text is a number."""
    bare = _bare(text)
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(bare))


def to_number(text: str, mark: str) -> float:
    """NaN if it is none."""
    bare = _bare(text)
    if not _NUMBERS[mark].fullmatch(bare):
        return np.nan
    digits = re.sub(f"[{'.,'.replace(mark, '')} '’]", "", bare).replace(mark, ".")
    return float(digits) / (100 if text.endswith("%") else 1)


_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?![\d./])")
_DATE = re.compile(
    rf"{_YEAR_LAST.pattern}|\d{{4}}[./-] ?\d\d?[./-] ?\d|\d{{4}}-(?:0\d|1[012])$|(?:[a-z]{{3,9}},? )?"
    rf"(?:\d\d?(?:st|nd|rd|th|\.)?[ /-]?{_MONTH},?[ /-]?\d\d|{_MONTH}[ /-](?:\d\d?(?:st|nd|rd|th)?,?[ /-]\d\d|\d{{4}}))",
    re.IGNORECASE,
)


def _western(text: str) -> str:
    return re.sub(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]", r"\1-\2-\3 ", text).strip()


def is_date(text: str) -> bool:
    return bool(_DATE.match(_western(text)))


def orders_that_read(text: str) -> set[str]:
    """Whether the day may come first, and whether the month may."""
    match = _YEAR_LAST.match(text)
    if not match:
        return {"dmy", "mdy"}
    return {order for order, month in (("dmy", match[3]), ("mdy", match[1])) if int(month) <= 12}


def depends_on_order(text: str) -> bool:
    match = _YEAR_LAST.match(text)
    return bool(match and int(match[1]) != int(match[3]))


def to_dates(texts: Iterable[str], order: str) -> Any:
    """In UTC where they name a zone; NaT for what is no date."""

    def month_first(text: str) -> str | None:
        if not is_date(text) or order not in orders_that_read(text):
            return None
        if match := _YEAR_LAST.match(text):
            month, day = match.group(3, 1) if order == "dmy" else match.group(1, 3)
            return f"{month}/{day}/{text[match.end(3) + 1 :].lstrip()}"
        return _western(text)

    dates = pd.to_datetime(
        pd.Index([*map(month_first, texts)], object), format="mixed", errors="coerce", utc=True
    )
    return dates.tz_convert(None).to_numpy("datetime64[us]")
