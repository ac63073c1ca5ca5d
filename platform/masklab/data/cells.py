"""From the cells of one column, as people write them, to gaps, numbers, dates or text."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from masklab.data import moved
from masklab.data.dates import days, parse_dates
from masklab.data.schema import DateOrder, DecimalMark

GAPS = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "#N/A", "\\N")
# Beside numbers these can only be gaps. Beside words they may be real levels.
GAPS_AMONG_NUMBERS = (
    *("none", "na", "n/a", "n.a.", "nan", "null", "nat", "missing"),
    *("-", "--", "\u2013", "\u2014", ".", "#div/0!", "#value!", "#num!", "#null!", "#ref!"),
)

CODE = r"^(0\d+|\d{19,}|\d+[eE]\d{3,})$"  # would lose digits, or overflow, as a number
DIGITS = r"^-?\d+(\.\d+)?$"
_UNIT = r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$"
_THIN_MARKS = "[ '\u2019\u00a0\u202f]"
_CELLS_TO_TRY = 64


def number_pattern(decimal: DecimalMark) -> str:
    point, comma = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(\d+|[1-9]\d{{0,2}}(({comma}|{_THIN_MARKS})\d{{3}})+)"
    return rf"^[-+]?(({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How a whole file writes its cells."""

    gaps: tuple[str, ...] = GAPS
    decimal: DecimalMark = "."
    date_order: DateOrder | None = None
    latest_year: int | None = None  # that two digits can stand for
    note: str | None = None


@dataclass(frozen=True)
class Reading:
    """What a column is, as settled over the whole file."""

    kind: Literal["number", "date", "text"]
    note: str | None = None
    strips_point: bool = False  # of text: 1.0 is "1", as pandas writes codes with gaps so
    has_clock: bool = False  # of dates


def _blank(values: pa.Array, where: pa.Array) -> pa.Array:
    if not pc.any(where).as_py():
        return values
    return pc.if_else(where, pa.scalar(None, values.type), values)


def all_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(text, pattern), min_count=0).as_py())


def _is_ascii(text: pa.Array) -> bool:
    return bool(pc.all(pc.string_is_ascii(text), min_count=0).as_py())


def is_text(values: pa.Array) -> bool:
    kind = values.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_number(values: pa.Array) -> bool:
    kind = values.type
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def is_moment(values: pa.Array) -> bool:
    return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)


def gap_tokens(missing: tuple[str, ...], not_missing: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(token for token in GAPS if token not in not_missing) + missing


def spelt(values: pa.Array) -> pa.Array:
    """As text. A whole number is spelt alike whatever its type, for ids to match across files."""
    text = values.cast(pa.large_string())
    if not pa.types.is_floating(values.type):
        return text
    numbers = values.cast(pa.float64())
    is_whole = pc.and_(pc.equal(pc.floor(numbers), numbers), pc.less(pc.abs(numbers), 2.0**63))
    return pc.if_else(is_whole, numbers.cast(pa.int64(), safe=False).cast(text.type), text)


def as_text(
    values: pa.Array, gaps: Iterable[str] = GAPS, *, strip_point: bool | None = None
) -> pa.Array:
    """Cells as trimmed text with gaps as nulls. Among numbers alone, 1.0 becomes "1"."""
    text = pc.utf8_trim_whitespace(spelt(values))
    if not _is_ascii(text):
        text = pc.utf8_normalize(text, form="NFC")  # "é" as one code point or two
    tokens = pa.array(list(gaps), text.type)
    text = _blank(text, pc.is_in(text, tokens))
    if all_match(text.unique(), DIGITS) if strip_point is None else strip_point:
        text = pc.replace_substring_regex(text, r"\.0$", "")
        text = _blank(text, pc.is_in(text, tokens))
    return text


def bare(text: pa.Array) -> pa.Array:
    """Without currency or percent signs, and without what stands for a gap among numbers."""
    text = _blank(text, pc.is_in(pc.utf8_lower(text), pa.array(GAPS_AMONG_NUMBERS, text.type)))
    if not _is_ascii(text):
        text = pc.replace_substring(pc.utf8_normalize(text, form="NFKC"), "\u2212", "-")
    return pc.replace_substring_regex(text, _UNIT, r"\1")


def convert(name: str, values: pa.Array, reading: Reading, notation: Notation) -> pa.Array:
    """Any part of a column, as float64 (a date is days since 1970) or a dictionary of text."""
    if reading.kind == "text":
        return _levels(values, notation.gaps, reading.strips_point)
    if is_moment(values):
        return days(values)
    numbers = plain_numbers(values, notation) if reading.kind == "number" else None
    if numbers is None:
        encoded = values.cast(pa.large_string()).dictionary_encode()  # parse each cell once
        cells = bare(as_text(encoded.dictionary, notation.gaps, strip_point=False))
        if reading.kind == "date":
            return parse_dates(name, cells, notation.date_order, notation.latest_year).take(
                encoded.indices
            )
        thousands = "," if notation.decimal == "." else r"\."
        cells = pc.replace_substring_regex(cells, rf"{thousands}|{_THIN_MARKS}|^\+", "")
        numbers = pc.replace_substring(cells, ",", ".").cast(pa.float64()).take(encoded.indices)
    tokens = [float(token) for token in notation.gaps if re.fullmatch(r"[-+]?\d+\.?\d*", token)]
    if tokens:  # a float32 column holds -999.9 only roughly
        kind = values.type if pa.types.is_floating(values.type) else pa.float64()
        numbers = _blank(numbers, pc.is_in(numbers, pa.array(tokens).cast(kind).cast(pa.float64())))
    return _blank(numbers, pc.is_nan(numbers))


def without_infinities(numbers: pa.Array) -> tuple[pa.Array, int]:
    finite = _blank(numbers, pc.is_inf(numbers))
    return finite, finite.null_count - numbers.null_count


def plain_numbers(values: pa.Array, notation: Notation) -> pa.Array | None:
    """The usual case, at ten times the speed: cells that Arrow can read as they stand."""
    if is_number(values):
        return values.cast(pa.float64(), safe=False)
    if is_text(values) and notation.decimal == ".":
        values = _blank(values, pc.is_in(values, pa.array(notation.gaps, values.type)))
        with suppress(pa.ArrowInvalid):
            values[:_CELLS_TO_TRY].cast(pa.float64())  # failing on every cell is slow
            return values.cast(pa.float64())
    return None


def _levels(values: pa.Array, gaps: tuple[str, ...], strip_point: bool) -> pa.DictionaryArray:
    if not pa.types.is_dictionary(values.type):
        values = (values if is_text(values) else spelt(values)).dictionary_encode()
    words = as_text(values.dictionary, gaps, strip_point=strip_point)
    if words.equals(values.dictionary.cast(words.type)):
        return pa.DictionaryArray.from_arrays(values.indices.cast(pa.int32()), words, safe=False)
    merged = words.dictionary_encode()
    return pa.DictionaryArray.from_arrays(merged.indices.take(values.indices), merged.dictionary)


__getattr__ = moved(
    "Column",
    "MAX_LEVELS_COMPARED",
    "MAX_STRAYS",
    "MIN_QUANTITY_LEVELS",
    "find_twins",
    "read_column",
    "settle_decimal",
)
