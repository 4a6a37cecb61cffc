"""Times of day and durations, such as 18:30, 6:30:15 pm or 2 days 06:30:00, in seconds."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from siluet.table.cells import Floats
from siluet.table.columns.quantity import floats_of, groups_of

_CLOCK = (
    r"(?i)^(?:(?P<days>-?\d+) days?,? \+?)?"
    r"(?P<hours>\d{1,4}):(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-6]\d(?:[.,]\d+)?))?"
    r" ?(?:(?P<half>[ap])\.?m\.?)?"
    r" ?(?:Z|[A-Z]{1,3}T|UTC)?(?:(?P<sign>[+-])(?P<zone_hours>\d\d?):?(?P<zone_minutes>\d\d)?)?$"
)


def seconds_of(texts: pa.Array) -> Floats:
    """In UTC where a text has an offset. NaN for what is no time."""
    groups = groups_of(texts, _CLOCK)
    half, sign = pc.utf8_lower(groups.pop("half")), groups.pop("sign")
    n = {name: floats_of(pc.replace_substring(t, ",", "."), "0") for name, t in groups.items()}
    morning, afternoon = (np.asarray(pc.equal(half, c).fill_null(False)) for c in "ap")
    hours = np.where(morning | afternoon, n["hours"] % 12 + 12 * afternoon, n["hours"])
    is_west = np.asarray(pc.equal(sign, "-").fill_null(False))
    offset = np.where(is_west, -1, 1) * (n["zone_hours"] * 60 + n["zone_minutes"])
    return np.asarray(((n["days"] * 24 + hours) * 60 + n["minutes"] - offset) * 60 + n["seconds"])
