"""How numbers, dates and missing values are spelled."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

MISSING = frozenset(["", "na", "n/a", "#n/a", "n.a.", "<na>", "nan", "null", "\\n", "?"])

# These could be categories, but not beside numbers or dates.
_PLACEHOLDERS = {"none", "nil", "missing", "nat", "-", "--", "–", "—", "."}
_SPREADSHEET_ERRORS = {"#div/0!", "#value!", "#num!", "#ref!", "#null!", "#name?"}
MISSING_QUANTITY = MISSING | _PLACEHOLDERS | _SPREADSHEET_ERRORS


def folded(text: str) -> str:
    """The same for spellings that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _number_pattern(mark: str, grouping: str) -> re.Pattern[str]:
    # Indian groups have two digits, but for the last.
    grouped = rf"[1-9]\d{{0,2}}(?:[{grouping}]\d{{2,3}})*[{grouping}]\d{{3}}"
    digits = rf"(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+"
    return re.compile(rf"[+-]?(?:(?:{digits})(?:e[+-]?\d+)?|inf|infinity)", re.I | re.ASCII)


_GROUPING = {".": ", '’", ",": ". '’"}  # by the decimal mark
_NUMBERS = {mark: _number_pattern(mark, grouping) for mark, grouping in _GROUPING.items()}
_PLAIN = {mark: str.maketrans(mark, ".", grouping) for mark, grouping in _GROUPING.items()}
_UNITS = re.compile(r"^([+-]?) ?[$€£¥₩₹] ?| ?[$€£¥₩₹円원%]$")


def _bare(text: str) -> str:
    """Without a currency, and with an accountant's minus, (5) or 5-, in front."""
    text = unicodedata.normalize("NFKC", text).replace("−", "-")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    elif text.endswith("-"):
        text = f"-{text[:-1]}"
    return _UNITS.sub(r"\1", text)


def marks_that_read(text: str) -> str:
    """The decimal marks under which the text is a number."""
    bare = _bare(text)
    return "".join(mark for mark, pattern in _NUMBERS.items() if pattern.fullmatch(bare))


def is_number(text: str) -> bool:
    return bool(marks_that_read(text))


def to_number(text: str, mark: str) -> float:
    """NaN if it is none."""
    bare = _bare(text)
    if not _NUMBERS[mark].fullmatch(bare):
        return np.nan
    number = float(bare.translate(_PLAIN[mark]))
    return number / 100 if text.endswith("%") else number


_WEEKDAY = r"(?:[a-z]{3,9},? )?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_YEAR_LAST = re.compile(r"(\d\d?)([./-]) ?(\d\d?)\2 ?(?:\d{4}|\d\d)(?![\d./])")
_EAST_ASIAN = re.compile(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일]")
_DATE_STARTS = [
    _YEAR_LAST.pattern,  # 31/01/2024
    _EAST_ASIAN.pattern,  # 2024年1月31日
    r"\d{4}[./-] ?\d\d?[./-] ?\d",  # 2024-01-31
    r"\d{4}-(?:0\d|1[012])$",  # 2024-01
    rf"{_WEEKDAY}{_DAY}[ /-]?{_MONTH},?[ /-]?\d\d",  # 31-Jan-24
    rf"{_WEEKDAY}{_MONTH}[ /-]{_DAY},?[ /-]\d\d",  # Jan 31, 2024
    rf"{_MONTH}[ /-]\d{{4}}",  # January 2024
]
_DATE = re.compile("|".join(_DATE_STARTS), re.I)


def is_date(text: str) -> bool:
    return bool(_DATE.match(text))


def orders_that_read(text: str) -> set[str]:
    """Whether the day may come first, and whether the month may."""
    match = _YEAR_LAST.match(text)
    if not match:
        return {"dmy", "mdy"}
    return {order for order, month in (("dmy", match[3]), ("mdy", match[1])) if int(month) <= 12}


def depends_on_order(text: str) -> bool:
    match = _YEAR_LAST.match(text)
    return bool(match and int(match[1]) != int(match[3]))


def _unambiguous(text: str, order: str) -> str | None:
    """Spelled so that pandas cannot choose another order, as it would for 13/01."""
    if not is_date(text) or order not in orders_that_read(text):
        return None
    if match := _YEAR_LAST.match(text):
        month, day = match.group(3, 1) if order == "dmy" else match.group(1, 3)
        return f"{month}/{day}/{text[match.end(3) + 1 :].lstrip()}"
    return _EAST_ASIAN.sub(r"\1-\2-\3 ", text).strip()


def to_dates(texts: Iterable[str], order: str) -> Any:
    """In UTC where they name a zone; NaT for what is no date."""
    spelled = pd.Index([_unambiguous(text, order) for text in texts], object)
    dates = pd.to_datetime(spelled, format="mixed", errors="coerce", utc=True)
    return dates.tz_convert(None).to_numpy("datetime64[us]")
