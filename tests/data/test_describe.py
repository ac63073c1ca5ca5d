"""The figures and warnings of `describe`."""

import pickle

import numpy as np
import pyarrow as pa
import pytest

from masklab.data.schema import Schema
from masklab.data.tally import Figures, Tally

SCHEMA = Schema(numeric=("a", "b"), categorical=("c",), target="y", task="binary")
ROWS = pa.table(
    {
        "a": [1e308, 1e308, None, None, 1e308],
        "b": [1.0, None, None, None, -4.0],
        "c": ["x", "y", "x", None, "z"],
        "y": ["no", "no", "yes", "no", "no"],
    }
)


@pytest.mark.parametrize("cut", range(6))
@pytest.mark.parametrize("as_dictionary", [False, True])
def test_tallies_add_up_wherever_the_rows_are_cut(cut, as_dictionary):
    rows = ROWS.set_column(2, "c", ROWS["c"].dictionary_encode()) if as_dictionary else ROWS
    first, rest = (Tally.of(SCHEMA, part, sketch_size=4) for part in (rows[:cut], rows[cut:]))
    assert first.finish().columns["c"].n_distinct == [0, 1, 2, 2, 2, 3][cut]
    figures = (first + pickle.loads(pickle.dumps(rest))).finish()
    a, b, c = figures.columns.values()
    assert (a.n_gaps, a.mean, b.mean, b.lowest, b.highest) == (2, 1e308, -1.5, -4, 1)
    assert (c.n_gaps, c.n_distinct, c.is_estimate) == (1, 3, False)
    assert list(figures.rows_by_gaps.values()) == [2, 0, 1, 2]
    assert (figures.n_rows, figures.classes) == (5, {"no": 4, "yes": 1})
    for found in (figures, first.finish()):
        assert Figures.model_validate_json(found.model_dump_json()) == found


def test_a_sketch_estimates_many_distinct_values():
    rows = ROWS.take(np.zeros(30_000, int)).set_column(
        2, "c", pa.array(np.arange(30_000) % 20_000).cast(pa.string())
    )
    first, rest = (Tally.of(SCHEMA, part, sketch_size=1024) for part in (rows[:9000], rows[9000:]))
    column = (first + rest).finish().columns["c"]
    assert column.is_estimate
    assert column.n_distinct == pytest.approx(20_000, rel=0.1)
    assert Tally.of(SCHEMA, rows).finish().columns["c"].n_distinct == 20_000
