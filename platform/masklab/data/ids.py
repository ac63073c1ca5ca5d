"""Columns that name a row rather than describe it."""

import re

import numpy as np

from masklab.data.samples import Samples
from masklab.data.schema import ROW_ID
from masklab.data.tally import Figures
from masklab.errors import listed

MIN_ROWS = 20
DISTINCT_TEXT, DISTINCT_NUMBERS = 0.9, 0.99  # shares of the rows that have a value
MIN_REPEATS_MISSED = 8
MIN_KEY_DIGITS = 8
_KEY_NAME = re.compile(r"(?i:(^|[\W_])(id|key|nbr|index)($|[\W_]))|[a-z](Id|ID|Key)$")


def id_warnings(samples: Samples, figures: Figures) -> list[str]:
    schema, found = samples.schema, {}
    order = np.argsort(np.concatenate([samples.train[ROW_ID], samples.val[ROW_ID]]))
    for name in schema.numeric:
        if name not in schema.parsing.dates:
            column = samples.column(name)
            if share := _key_share(name, np.concatenate([column.train, column.val]), order):
                found[name] = share
    for name in schema.categorical:
        counted = figures.columns[name]
        n_seen, n_distinct = figures.n_rows - counted.n_gaps, counted.n_distinct or 0
        if n_seen >= MIN_ROWS and n_distinct > DISTINCT_TEXT * n_seen:
            found[name] = n_distinct / n_seen
    entries = [f"{name!r} ({share:.0%} distinct)" for name, share in found.items()]
    finding = "Different in nearly every row, like an id (see --id and --drop)"
    return [f"{finding}: {listed(entries)}."] if entries else []


def _key_share(name: str, values: np.ndarray, file_order: np.ndarray) -> float:
    """The share of distinct values if they are a counter or a key, and else 0."""
    if (values > np.floor(values)).any():
        return 0.0
    values = values[file_order]
    values = values[~np.isnan(values)]
    distinct = np.unique(values)
    if len(values) < MIN_ROWS or len(distinct) < DISTINCT_NUMBERS * len(values):
        return 0.0
    # Amounts over a wide range are distinct too, so it takes one more sign.
    low, median, high = distinct[[0, len(distinct) // 2, -1]].tolist()
    is_even = 0.25 < (median - low) / (high - low) < 0.75
    counts_up = np.mean(values[1:] > values[:-1]) > 0.95
    n_digits = len(str(int(high)))
    is_padded = low > 0 and len(str(int(low))) == n_digits >= MIN_KEY_DIGITS
    n_chance_repeats = (5 / (distinct[5:] - distinct[:-5])).sum() / 2  # were they drawn freely
    never_repeats = n_chance_repeats >= MIN_REPEATS_MISSED * (1 + len(values) - len(distinct))
    is_key = _KEY_NAME.search(name) or never_repeats or (is_even and (counts_up or is_padded))
    return len(distinct) / len(values) if is_key else 0.0
