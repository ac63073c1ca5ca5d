"""What a column is, judged from its witnesses, and what the user should hear of that."""

import unicodedata

import pyarrow as pa
import pyarrow.compute as pc

from masklab.data import dates
from masklab.data.cells import (
    CODE,
    DIGITS,
    Notation,
    Reading,
    all_match,
    as_text,
    bare,
    is_moment,
    is_number,
    is_text,
    number_pattern,
)
from masklab.data.schema import DecimalMark, TableOptions
from masklab.data.witnesses import N_FIRST
from masklab.errors import DataError

# So few odd cells among so many numbers are more likely slips than codes, so the user is asked.
MAX_STRAYS, MIN_QUANTITY_LEVELS = 3, 20
MAX_LEVELS_COMPARED = 10_000


def settle_notation(
    columns: dict[str, pa.Array],
    options: TableOptions,
    gaps: tuple[str, ...],
    *,
    commas_likely: bool,
) -> Notation:
    cells = {
        name: bare(as_text(values, gaps)).drop_null()
        for name, values in columns.items()
        if is_text(values)
    }
    dated = {name: words for name, words in cells.items() if _are_dates(words)}
    decimal, note = (
        (options.decimal, None) if options.decimal else _settle_decimal(cells, commas_likely)
    )
    return Notation(
        gaps=gaps,
        decimal=decimal,
        note=note,
        latest_year=options.latest_year,
        date_order=options.dates or dates.settle_order(dated),
    )


def _are_dates(cells: pa.Array, pattern: str = dates.DATE) -> bool:
    cells = cells.drop_null()
    # The first test spares most columns the compiling of a long pattern.
    return bool(len(cells)) and not all_match(cells[:1], DIGITS) and all_match(cells, pattern)


def _settle_decimal(
    columns: dict[str, pa.Array], commas_likely: bool
) -> tuple[DecimalMark, str | None]:
    """The file's decimal mark, from the columns that can be read in one way only.

    Without such a column 1.658 is a fraction, unless the file is from where commas mark decimals.
    """
    evidence: dict[DecimalMark, str] = {}
    doubtful: dict[str, str] = {}
    for name, cells in columns.items():
        marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
        if not len(marked):
            continue
        marks: tuple[DecimalMark, ...] = (".", ",")
        fits = [mark for mark in marks if all_match(cells, number_pattern(mark))]
        example = f"{marked[0].as_py()!r} in column {name!r}"
        if len(fits) == 1:
            evidence[fits[0]] = example
        elif fits:
            doubtful["," if "," in marked[0].as_py() else "."] = example
        elif len(marked) > MIN_QUANTITY_LEVELS:
            _check_one_mark(name, cells)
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
    if doubtful and not evidence:
        return ".", f"The dot in {doubtful['.']} is read as a decimal point. See --decimal."
    return next(iter(evidence), "."), None


def _check_one_mark(name: str, cells: pa.Array) -> None:
    point, comma = (pc.match_substring_regex(cells, number_pattern(mark)) for mark in (".", ","))
    if not pc.or_(point, comma).false_count:
        examples = [cells.filter(pc.invert(fits))[0].as_py() for fits in (comma, point)]
        raise DataError(
            f"Column {name!r} mixes decimal marks: {examples[0]!r} and {examples[1]!r}. "
            f"Write its numbers in one way, or keep it as text with --categorical {name!r}."
        )


def text_reading(values: pa.Array, gaps: tuple[str, ...], note: str | None = None) -> Reading:
    strips_point = all_match(as_text(values, gaps, strip_point=False), DIGITS)
    return Reading("text", note, strips_point=strips_point)


def settle_type(
    name: str,
    values: pa.Array,
    notation: Notation,
    *,
    as_number: bool = False,
    is_time: bool = False,
) -> Reading:
    gaps = notation.gaps
    if is_moment(values):
        return Reading("date", has_clock=has_clock(dates.days(values)))
    if is_number(values):
        return Reading("number")
    if not (is_text(values) or as_number):  # booleans and declared categories
        return text_reading(values, gaps)
    words = as_text(values, gaps).unique().drop_null()
    cells = bare(words)
    if cells.null_count == len(cells):
        return text_reading(values, gaps)
    fits = pc.match_substring_regex(cells, number_pattern(notation.decimal))
    if not fits.false_count:
        codes = cells.filter(pc.match_substring_regex(cells, CODE))
        if len(codes) and not as_number:
            return text_reading(values, gaps, _explain_codes(name, codes, len(cells)))
        return Reading("number", _explain_gap_words(name, words, cells))
    if as_number:
        word = words.filter(pc.invert(fits))[0].as_py()
        raise DataError(
            f"--numeric: {name!r} holds {word!r}. If that marks a gap, pass --missing {word!r}."
        )
    if _are_dates(cells, dates.DATE_OR_MONTH if is_time else dates.DATE):
        is_timed = has_clock(
            dates.parse_dates(name, cells, notation.date_order, notation.latest_year)
        )
        return Reading("date", _explain_gap_words(name, words, cells), has_clock=is_timed)
    note = (
        _explain_strays(name, words, fits, "numbers")
        or _explain_strays(name, words, pc.match_substring_regex(cells, dates.DATE), "dates")
        or _explain_twins(name, words)
        or _explain_gap_levels(name, values, words)
    )
    return text_reading(values, gaps, note)


def has_clock(days: pa.Array) -> bool:
    return bool((days.drop_null().to_numpy() % 1 > 0).any())


def _explain_codes(name: str, codes: pa.Array, n_levels: int) -> str:
    example = codes[0].as_py()
    if len(codes) <= MAX_STRAYS and n_levels > MIN_QUANTITY_LEVELS:
        raise DataError(
            f"Column {name!r} holds numbers, but {example!r} looks like a code. "
            f"Pass --numeric {name!r} or --categorical {name!r}."
        )
    return f"{name!r} is read as categories: it holds codes such as {example!r}. See --numeric."


def _explain_gap_words(name: str, words: pa.Array, cells: pa.Array) -> str | None:
    gap_words = words.filter(cells.is_null()).to_pylist()
    return f"{gap_words[0]!r} is read as a gap in {name!r}." if gap_words else None


def _explain_gap_levels(name: str, raw: pa.Array, words: pa.Array) -> str | None:
    """Among abbreviations NA may be North America, and among words None may be a gap."""
    levels = words.to_pylist()
    if "NA" in raw.to_pylist() and "NA" not in levels and all_match(words, "^[A-Z]{2,5}$"):
        return f"'NA' in {name!r} is read as a gap. If it is a level, pass --not-missing NA."
    if kept := words.filter(bare(words).is_null()).to_pylist():
        return f"{kept[0]!r} is kept as a category (else pass --missing {kept[0]!r}) in {name!r}."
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


def _explain_strays(name: str, cells: pa.Array, fits: pa.Array, what: str) -> str | None:
    """Stop where a few words would turn a measured quantity into categories."""
    strays, first = cells.filter(pc.invert(fits)), fits[:N_FIRST]
    if fits.true_count <= len(strays) and first.true_count <= first.false_count:
        return None
    example = strays[0].as_py()
    if len(strays) <= MAX_STRAYS and fits.true_count > MIN_QUANTITY_LEVELS:
        raise DataError(
            f"Column {name!r} holds {what}, but also {example!r}. If that marks a gap, pass "
            f"--missing {example!r}; if the column holds codes, pass --categorical {name!r}."
        )
    return f"{name!r} is read as categories: beside {what} it holds text such as {example!r}."
