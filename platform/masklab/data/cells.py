"""From the cells of one column, as people write them, to gaps, numbers, dates or text."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.schema import DecimalMark
from masklab.errors import DataError

GAPS = ("", "?", "NA", "N/A", "n/a", "NaN", "nan", "NAN", "NULL", "null", "<NA>", "#N/A", "\\N")
# Beside numbers these can only be gaps. Beside words they may be real levels.
GAPS_AMONG_NUMBERS = ("none", "na", "null", "nat", "-", "--", "\u2013", "\u2014", ".", "#div/0!")

# So few odd cells among so many numbers are more likely slips than codes, so the user is asked.
MAX_STRAYS, MIN_QUANTITY_LEVELS = 3, 20
MAX_LEVELS_COMPARED = 10_000

_UNIT = r"^([-+]?)[$€£¥] ?| ?[$€£¥%]$"
_THIN_MARKS = "[ '\u2019\u00a0\u202f]"
_CODE = r"^(0\d+|\d{19,}|\d+[eE]\d{3,})$"  # would lose digits, or overflow, as a number
_ISO_DATE = r"^\d{4}[-/]\d\d?[-/]\d\d?([T ]\d\d?:\d\d(:\d\d(\.\d+)?)? ?(Z|[-+]\d\d:?\d\d)?)?$"


def _number_pattern(decimal: DecimalMark) -> str:
    point, comma = (r"\.", ",") if decimal == "." else (",", r"\.")
    whole = rf"(\d+|[1-9]\d{{0,2}}(({comma}|{_THIN_MARKS})\d{{3}})+)"
    return rf"^[-+]?(({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"


@dataclass(frozen=True)
class Column:
    values: pa.Array  # float64 for a number or a date (days since 1970), else text
    kind: Literal["number", "date", "text"]
    note: str | None = None


def _blank(values: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, values.type), values)


def _all(flags: pa.Array) -> bool:
    return bool(pc.all(flags, min_count=0).as_py())


def is_text(values: pa.Array) -> bool:
    kind = values.type
    return pa.types.is_string(kind) or pa.types.is_large_string(kind)


def gap_tokens(missing: tuple[str, ...], not_missing: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(token for token in GAPS if token not in not_missing) + missing


def as_text(values: pa.Array, gaps: Iterable[str] = GAPS) -> pa.Array:
    """Cells as trimmed text with gaps as nulls. The number 1.0 becomes "1"."""
    text = pc.utf8_trim_whitespace(values.cast(pa.large_string()))
    if not _all(pc.string_is_ascii(text)):
        text = pc.utf8_normalize(text, form="NFC")  # "é" as one code point or two
    tokens = pa.array(list(gaps), text.type)
    text = _blank(text, pc.is_in(text, tokens))
    if _all(pc.match_substring_regex(text.unique(), r"^-?\d+(\.\d+)?$")):
        text = pc.replace_substring_regex(text, r"\.0$", "")  # pandas writes codes with gaps so
        text = _blank(text, pc.is_in(text, tokens))
    return text


def _bare(text: pa.Array) -> pa.Array:
    """Without currency or percent signs, and without what stands for a gap among numbers."""
    text = _blank(text, pc.is_in(pc.utf8_lower(text), pa.array(GAPS_AMONG_NUMBERS, text.type)))
    text = pc.replace_substring(pc.utf8_normalize(text, form="NFKC"), "\u2212", "-")
    return pc.replace_substring_regex(text, _UNIT, r"\1")


def settle_decimal(
    columns: dict[str, pa.Array], gaps: Iterable[str], *, commas_likely: bool
) -> DecimalMark:
    """The file's decimal mark, from the columns that can be read in one way only.

    Without such a column 1.658 is a fraction, unless the file is from where commas mark decimals.
    """
    evidence: dict[DecimalMark, str] = {}
    doubtful: dict[str, str] = {}
    for name, values in columns.items():
        if not is_text(values):
            continue
        cells = _bare(as_text(values.unique(), gaps)).drop_null()
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        if not len(marked):
            continue
        marks: tuple[DecimalMark, ...] = (".", ",")
        fits = [m for m in marks if _all(pc.match_substring_regex(cells, _number_pattern(m)))]
        example = f"{marked[0].as_py()!r} in column {name!r}"
        if len(fits) == 1:
            evidence[fits[0]] = example
        elif fits:
            doubtful["," if "," in marked[0].as_py() else "."] = example
    if len(evidence) == 2:
        raise DataError(
            f"The file mixes decimal marks: {evidence['.']} and {evidence[',']}. "
            "Choose one with --decimal, or keep a column as text with --categorical."
        )
    if not evidence and ("," in doubtful or (doubtful and commas_likely)):
        raise DataError(
            f"The mark in {next(iter(doubtful.values()))} could stand for decimals or thousands. "
            "Name the file's decimal mark: --decimal . or --decimal ,"
        )
    return next(iter(evidence), ".")


def read_column(
    name: str,
    values: pa.Array,
    *,
    gaps: tuple[str, ...],
    decimal: DecimalMark,
    as_number: bool = False,
) -> Column:
    """Settle a column's type over all of its cells."""
    kind = values.type
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return Column(_days(values), "date")
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return _finite(name, values.cast(pa.float64(), safe=False), gaps)
    text = as_text(values, gaps)
    if not (is_text(values) or as_number):  # booleans and declared categories
        return Column(text, "text")

    encoded = text.dictionary_encode()  # each distinct cell is parsed once
    cells = _bare(encoded.dictionary)
    is_number = pc.match_substring_regex(cells, _number_pattern(decimal))
    if cells.null_count == len(cells):
        return Column(text, "text")
    if _all(is_number):
        codes = cells.filter(pc.match_substring_regex(cells, _CODE))
        if len(codes) and not as_number:
            return Column(text, "text", _explain_codes(name, codes, len(cells)))
        thousands = "," if decimal == "." else r"\."
        plain = pc.replace_substring_regex(cells, rf"{thousands}|{_THIN_MARKS}|^\+", "")
        numbers = pc.replace_substring(plain, ",", ".").cast(pa.float64())
        return _finite(name, numbers.take(encoded.indices), gaps)
    if as_number:
        word = encoded.dictionary.filter(pc.invert(is_number))[0].as_py()
        raise DataError(
            f"--numeric: {name!r} holds {word!r}. If that marks a gap, pass --missing {word!r}."
        )
    if _all(pc.match_substring_regex(cells, _ISO_DATE)):
        return Column(_parse_dates(name, cells).take(encoded.indices), "date")
    words = encoded.dictionary
    note = _explain_strays(name, words, is_number) or _explain_twins(name, words)
    return Column(text, "text", note or _explain_na(name, values, words))


def _explain_codes(name: str, codes: pa.Array, n_levels: int) -> str:
    example = codes[0].as_py()
    if len(codes) <= MAX_STRAYS and n_levels > MIN_QUANTITY_LEVELS:
        raise DataError(
            f"Column {name!r} holds numbers, but {example!r} looks like a code. "
            f"Pass --numeric {name!r} or --categorical {name!r}."
        )
    return f"{name!r} is read as categories: it holds codes such as {example!r}. See --numeric."


def _explain_na(name: str, raw: pa.Array, words: pa.Array) -> str | None:
    """Among abbreviations, NA may be North America."""
    dropped = "NA" in raw.unique().to_pylist() and "NA" not in words.to_pylist()
    if dropped and _all(pc.match_substring_regex(words, "^[A-Z]{2,5}$")):
        return f"'NA' in {name!r} is read as a gap. If it is a level, pass --not-missing NA."
    return None


def find_twins(words: pa.Array) -> tuple[str, str] | None:
    """Two levels that differ only in case, width or a final full stop."""
    seen: dict[str, str] = {}
    for word in words[:MAX_LEVELS_COMPARED].to_pylist():
        key = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        if len(key) > 1 and seen.setdefault(key, word) != word:
            return seen[key], word
    return None


def _explain_twins(name: str, words: pa.Array) -> str | None:
    twins = find_twins(words)
    return twins and f"{name!r} holds both {twins[0]!r} and {twins[1]!r}, kept as two categories."


def _explain_strays(name: str, cells: pa.Array, is_number: pa.Array) -> str | None:
    """Stop where a few words would turn a measured quantity into categories."""
    strays = cells.filter(pc.invert(is_number))
    n_numbers = pc.sum(is_number).as_py()
    if n_numbers <= len(strays):
        return None
    example = strays[0].as_py()
    if len(strays) <= MAX_STRAYS and n_numbers > MIN_QUANTITY_LEVELS:
        raise DataError(
            f"Column {name!r} holds numbers, but also {example!r}. If that marks a gap, pass "
            f"--missing {example!r}; if the column holds codes, pass --categorical {name!r}."
        )
    return f"{name!r} is read as categories: beside numbers it holds text such as {example!r}."


def _finite(name: str, numbers: pa.Array, gaps: tuple[str, ...]) -> Column:
    sentinels = [float(token) for token in gaps if re.fullmatch(r"[-+]?\d+\.?\d*", token)]
    is_sentinel = pc.is_in(numbers, pa.array(sentinels, pa.float64()))
    n_infinite = pc.sum(pc.is_inf(numbers)).as_py()
    note = f"{name!r} has {n_infinite:,} infinite values, read as gaps." if n_infinite else None
    return Column(
        _blank(numbers, pc.or_(pc.invert(pc.is_finite(numbers)), is_sentinel)), "number", note
    )


def _days(moments: pa.Array) -> pa.Array:
    microseconds = moments.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return pc.divide(microseconds.cast(pa.float64(), safe=False), 86_400e6)


def _parse_dates(name: str, cells: pa.Array) -> pa.Array:
    import pandas as pd

    text = cells.to_pandas()
    moments = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
    if len(wrong := text[moments.isna() & text.notna()]):
        raise DataError(
            f"Column {name!r} holds dates, but {wrong.iloc[0]!r} is not one. "
            f"Correct it, or pass --missing {wrong.iloc[0]!r}."
        )
    return _days(pa.array(moments))
