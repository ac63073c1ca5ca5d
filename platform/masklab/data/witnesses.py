"""The few cells of a column that decide its type.

A column's witnesses are its first distinct cells, and some of every other shape that it holds. The
witnesses of its parts' witnesses will do for the whole, so that no table need fit in memory.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data import dates
from masklab.data.cells import (
    CODE,
    DIGITS,
    as_text,
    bare,
    is_moment,
    is_number,
    is_text,
    number_pattern,
)
from masklab.data.limits import MAX_CLASSES, check_cells

N_FIRST = 200
PER_SHAPE = 32  # more than any count that a decision compares with
_ROWS_TO_TRY = 2000
_NUMBERS = (number_pattern("."), number_pattern(","))
_NO_WORD = "|".join([*_NUMBERS, dates.DATE_OR_MONTH])
_SHAPES = (*_NUMBERS, "[.,]", CODE)
_DATE_SHAPES = (dates.DATE, dates.DATE_OR_MONTH, dates.EITHER_ORDER, dates.MIDNIGHT)
_WHOLE = r"-?(0|[1-9]\d{0,17})"


def witnesses(
    name: str, values: pa.Array, gaps: tuple[str, ...], *, n_words: int = N_FIRST
) -> pa.Array:
    """They have the column's own type. Of a column of words, `n_words` are kept."""
    if is_number(values):
        return values.drop_null()[:_ROWS_TO_TRY].unique()[:N_FIRST]
    if is_moment(values):
        moments = values.drop_null()
        past_midnight = moments.filter(dates.days(moments).to_numpy() % 1 > 0)
        return pa.concat_arrays([moments[:1], past_midnight[:1]])
    if not is_text(values):  # booleans and declared categories
        plain = values.cast(pa.large_string())
        return witnesses(name, plain, gaps, n_words=n_words).dictionary_encode()
    check_cells(name, values)
    cells = values[:_ROWS_TO_TRY].unique().drop_null()
    if len(cells) > PER_SHAPE and _n_words(cells[:N_FIRST], gaps) > PER_SHAPE:
        # No later cell can make it anything but text.
        return values[: 10 * n_words].unique().drop_null()[:n_words]
    if len(cells) < 2 * N_FIRST:  # finding all distinct cells pays only if they are few
        cells = values = values.unique()
    first = cells.drop_null()[:N_FIRST]
    if len(first) < N_FIRST:
        return first
    rest = values.filter(pc.invert(pc.match_substring_regex(values, _nothing_new(first)))).unique()
    if not len(rest):
        return first
    return pa.concat_arrays([first, _some_of_each_shape(rest, gaps)]).unique()


def target_witnesses(name: str, values: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
    """Also every class, and twice if it has more than one row."""
    cells, counts = pc.value_counts(values.drop_null()).flatten()
    most = 2 * MAX_CLASSES  # a class may have several spellings
    kept = cells.take(np.repeat(np.arange(len(cells))[:most], counts.to_numpy()[:most].clip(max=2)))
    if len(cells) <= most or not is_text(values):
        return kept
    return pa.concat_arrays([kept, witnesses(name, values, gaps)])


def _n_words(cells: pa.Array, gaps: tuple[str, ...]) -> int:
    cells = cells.filter(pc.invert(pc.match_substring_regex(cells, DIGITS)))
    if len(cells) <= PER_SHAPE:
        return 0
    cells = bare(as_text(cells, gaps, strip_point=False))
    return int(pc.match_substring_regex(cells, _NO_WORD).false_count)


def _nothing_new(first: pa.Array) -> str:
    """A pattern for the plain numbers that could not change what `first` shows."""

    def n_matches(pattern: str) -> int:
        return int(pc.match_substring_regex(first, pattern).true_count)

    for mark in (r"\.", ","):
        plain = rf"^{_WHOLE}({mark}\d+)?$"
        if n_matches(rf"^{_WHOLE}{mark}(\d\d?|\d{{4,}})$") and n_matches(plain) > PER_SHAPE:
            return plain
    return rf"^{_WHOLE}$" if n_matches(rf"^{_WHOLE}$") > PER_SHAPE else "^$"


def _some_of_each_shape(cells: pa.Array, gaps: tuple[str, ...]) -> pa.Array:
    text = as_text(cells, gaps, strip_point=False)
    stripped = bare(text)
    tests = [text.is_null(), stripped.is_null(), pc.match_substring_regex(text, DIGITS)]
    tests += [pc.match_substring_regex(stripped, pattern) for pattern in _SHAPES]
    if pc.or_(tests[3], tests[4]).false_count:
        patterns = (*_DATE_SHAPES, *dates.PROOF.values())
        tests += [pc.match_substring_regex(stripped, pattern) for pattern in patterns]
    flags = np.stack([test.fill_null(False).to_numpy(zero_copy_only=False) for test in tests])
    shapes = 2 ** np.arange(len(tests)) @ flags
    kept = [np.flatnonzero(shapes == shape)[:PER_SHAPE] for shape in np.unique(shapes)]
    return cells.take(np.sort(np.concatenate(kept)))
