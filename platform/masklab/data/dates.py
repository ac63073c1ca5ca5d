"""Dates as people write them, to days since 1970 and the calendar features of those."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.schema import DateOrder
from masklab.errors import DataError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NAME = rf"(?P<m>(?i:(?:{'|'.join(_MONTHS)})[a-z]*))\.?"
_YEAR = r"(?P<y>\d{4}|\d\d)"
_DAY, _MONTH = r"(?:0?[1-9]|[12]\d|3[01])", r"(?:0?[1-9]|1[0-2])"
_CLOCK = (
    r"(?:(?:T|,? +|:)(?P<hour>\d\d?)(?P<rest>:\d\d(?::\d\d(?:\.\d+)?)?)"
    r" ?(?P<half>(?i:[ap]m))? ?(?:(?P<zone>Z|[-+]\d\d(?::?\d\d)?)|UTC)?)?$"
)
_PLAIN_FORMS = (
    r"^(?P<y>\d{4})[-/.](?P<m>\d\d?)[-/.](?P<d>\d\d?)" + _CLOCK,
    r"^(?P<d>\d\d?)\.(?P<m>\d\d?)\.(?P<y>\d{4})" + _CLOCK,
    r"^(?P<d>0[1-9]|[12]\d|3[01])\.(?P<m>0[1-9]|1[0-2])\.(?P<y>\d\d)" + _CLOCK,
    rf"^(?P<d>\d\d?)[-/ ]?{_NAME}[-/ ]?{_YEAR}" + _CLOCK,
    rf"^{_NAME} (?P<d>\d\d?),? (?P<y>\d{{4}})" + _CLOCK,
)
# Written day first, though either order occurs. 10-12-14 is more often a code than a date.
_EITHER_FORMS = (
    rf"^(?P<d>\d\d?)/(?P<m>\d\d?)/{_YEAR}" + _CLOCK,
    r"^(?P<d>\d\d?)-(?P<m>\d\d?)-(?P<y>\d{4})" + _CLOCK,
)
_MONTH_FORM = r"^(\d{4})[-/](0[1-9]|1[0-2])$"
# A two-digit year between these could be a birth date as well as a due date, so the user is asked.
_LATEST_YEAR, _EARLIEST_YEAR = 2040, 1969

EITHER_ORDER = (
    rf"^(?:(?:{_DAY}/{_MONTH}|{_MONTH}/{_DAY})/{_YEAR}|(?:{_DAY}-{_MONTH}|{_MONTH}-{_DAY})-\d{{4}})"
    + _CLOCK
)
DATE = "|".join([*_PLAIN_FORMS, EITHER_ORDER])
DATE_OR_MONTH = f"{DATE}|{_MONTH_FORM}"  # 2010-11 may be a season, so only --time takes it
PROOF: dict[DateOrder, str] = {
    "dmy": r"^(1[3-9]|[2-9]\d)[-/]\d\d?[-/]",
    "mdy": r"^\d\d?[-/](1[3-9]|[2-9]\d)[-/]",
}
MIDNIGHT = r"^[^:]*$|^[^:]*[T :](0?0:00(:00(\.0+)?)?Z?|12:00(:00)? ?(?i:am))$"


def settle_order(columns: dict[str, pa.Array]) -> DateOrder | None:
    """From any day past the 12th in the file's columns of dates. None if it does not matter."""
    evidence: dict[DateOrder, str] = {}
    doubtful = None
    for name, cells in columns.items():
        cells = cells.filter(pc.match_substring_regex(cells, EITHER_ORDER))
        if len(cells):
            doubtful = f"{cells[0].as_py()!r} in column {name!r}"
        for order, pattern in PROOF.items():
            if len(proofs := cells.filter(pc.match_substring_regex(cells, pattern))):
                evidence[order] = f"{proofs[0].as_py()!r} in column {name!r}"
    if len(evidence) == 2:
        raise DataError(
            f"The file has dates with the day first ({evidence['dmy']}) and with the month first "
            f"({evidence['mdy']}). Write them in one way, or keep them as text with --categorical."
        )
    if doubtful and not evidence:
        raise DataError(
            f"The date {doubtful} could have its day or its month first. "
            "Say which: --dates dmy or --dates mdy"
        )
    return next(iter(evidence), None)


def days(moments: pa.Array) -> pa.Array:
    microseconds = moments.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return pc.divide(microseconds.cast(pa.float64(), safe=False), 86_400e6)


def parse_dates(
    name: str, cells: pa.Array, order: DateOrder | None, latest_year: int | None = None
) -> pa.Array:
    import pandas as pd

    left = pc.replace_substring_regex(cells.cast(pa.string()), _MONTH_FORM, r"\1-\2-01")
    iso = pa.nulls(len(cells), pa.string())
    for form in (*_PLAIN_FORMS, *_EITHER_FORMS):
        if iso.null_count > cells.null_count:
            swap = order == "mdy" and form in _EITHER_FORMS
            found = pc.extract_regex(left, form)
            field = dict(zip(found.type.names, found.flatten(), strict=True))
            field["y"] = _whole_years(name, cells, field["y"], latest_year)
            iso = pc.coalesce(iso, _as_iso(field, swap))
    parsed = pd.to_datetime(iso.to_pandas(), format="ISO8601", utc=True, errors="coerce")
    moments = pa.array(parsed)
    if len(wrong := cells.filter(pc.and_(moments.is_null(), cells.is_valid()))):
        cell = wrong[0].as_py()
        raise DataError(
            f"Column {name!r} holds dates, but {cell!r} is not one. Correct it, or pass "
            f"--missing {cell!r}; if the column holds codes, pass --categorical {name!r}."
        )
    return days(moments)


def _whole_years(name: str, cells: pa.Array, written: pa.Array, latest: int | None) -> pa.Array:
    is_short, year = pc.equal(pc.utf8_length(written), 2), written.cast(pa.int32())
    last = latest or _LATEST_YEAR
    whole = pc.add(
        year, pc.if_else(pc.greater(year, last % 100), last // 100 * 100 - 100, last // 100 * 100)
    )
    if not latest and len(
        doubtful := cells.filter(pc.and_(is_short, pc.less(whole, _EARLIEST_YEAR)))
    ):
        raise DataError(
            f"The date {doubtful[0].as_py()!r} in column {name!r} could be in either century. "
            "Name the latest year that two digits can stand for, as in --latest-year 2030."
        )
    return pc.if_else(is_short, whole, year)


def _as_iso(field: dict[str, pa.Array], swap: bool) -> pa.Array:
    day, month = (field["m"], field["d"]) if swap else (field["d"], field["m"])
    named = pc.index_in(pc.utf8_lower(pc.utf8_slice_codeunits(month, 0, 3)), pa.array(_MONTHS))
    month = pc.coalesce(pc.add(named, 1).cast(pa.string()), month)
    hour, half = pc.utf8_lpad(field["hour"], 1, "0").cast(pa.int32()), pc.utf8_lower(field["half"])
    hour = pc.if_else(pc.and_(pc.equal(hour, 12), pc.not_equal(half, "")), 0, hour)
    hour = pc.if_else(pc.and_(pc.equal(half, "pm"), pc.less(hour, 12)), pc.add(hour, 12), hour)
    rest = pc.if_else(pc.equal(field["rest"], ""), ":00", field["rest"])

    def padded(part: pa.Array, width: int = 2) -> pa.Array:
        return pc.utf8_lpad(part.cast(pa.string()), width, "0")

    date = pc.binary_join_element_wise(padded(field["y"], 4), padded(month), padded(day), "-")
    return pc.binary_join_element_wise(date, "T", padded(hour), rest, field["zone"], "")


def calendar(day_numbers: pa.Array, unit: str) -> pa.Array:
    """The "month" (from 1), "weekday" (Monday is 0) or "hour". Unlike a date, they recur."""
    seconds = np.round(day_numbers.fill_null(0.0).to_numpy() * 86_400).astype(np.int64)
    if unit == "month":
        values = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    else:
        values = (seconds // 86_400 + 3) % 7 if unit == "weekday" else seconds // 3600 % 24
    gaps = day_numbers.is_null().to_numpy(zero_copy_only=False)
    return pa.array(values.astype(np.float64), mask=gaps)
