"""Seeded random tables: what is written is what is read, however the file is cut."""

import csv
import io
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from unittest import mock

import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st
from test_forms import FORMS

from masklab.data.cells import GAPS
from masklab.data.column_types import settle_notation, settle_type
from masklab.data.dates import calendar, parse_dates
from masklab.data.schema import TableOptions
from masklab.data.sources import lines, pieces
from masklab.data.sources.files import read_file
from masklab.data.witnesses import witnesses
from masklab.errors import DataError


def read(content, piece_bytes=10**6):
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(pieces, "PIECE_BYTES", piece_bytes),
        mock.patch.object(lines, "_WINDOWS", (300, 10**6)),
    ):
        (file := Path(folder) / "table").write_bytes(content)
        return read_file(str(file), TableOptions(target="y", task="binary"))


numbers = st.none() | st.floats(
    allow_nan=False, allow_infinity=False, min_value=-1e15, max_value=1e15
)
words = st.text('ab é,;|\t"\n', max_size=8).map(lambda text: f"w{text}w")


@given(
    st.lists(st.tuples(numbers, words), min_size=2, max_size=60),
    st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("|", ",")]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.integers(20, 400),
)
@example([(None, "w;\n;w")] * 2, (",", "."), "\n", "utf-8", 400)
def test_delimited_text_reads_back(rows, marks, ending, encoding, piece_bytes):
    (separator, decimal), rows = marks, [(0.5, "first"), *rows]
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=ending)
    writer.writerow(["x", "word", "y"])
    for index, (x, word) in enumerate(rows):
        writer.writerow(["" if x is None else repr(x).replace(".", decimal), word, index % 2])
    found = read(text.getvalue().encode(encoding), piece_bytes).rows
    assert list(zip(found["x"].to_pylist(), found["word"].to_pylist(), strict=True)) == rows


@given(st.sampled_from(sorted(FORMS)), st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(form, data):
    content = FORMS[form]
    start = data.draw(st.integers(0, len(content) - 1))
    for damaged in (content[:start], content[:start] + b'"\xff\n' + content[start + 3 :]):
        with suppress(DataError):
            assert 0 < len(read(damaged).rows) <= 91


ODD = [
    "007",
    "1,5",
    "1,234",
    "1.234",
    "2.5",
    "n/a",
    "None",
    "word",
    "$3",
    "1e5",
    "13/01/2020",
    " 4 ",
]


def verdict(cells):
    try:
        notation = settle_notation({"x": cells}, TableOptions(), GAPS, commas_likely=False)
        reading = settle_type("x", cells, notation)
    except DataError:
        return "refused"
    return notation, reading.kind, reading.strips_point


@given(
    st.sampled_from(["{}", "{}.25", "{},25", "1.{:03}", "w{}", "01/02/1{:03}"]),
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from(ODD)), max_size=5),
    st.integers(0, 1000),
)
def test_witnesses_of_the_parts_decide_as_all_cells_would(form, oddities, cut):
    cells = [form.format(number) for number in range(1000)]
    for position, odd in oddities:
        cells[position] = odd
    column = pa.array(cells)
    parts = [witnesses("x", part, GAPS) for part in (column[:cut], column[cut:])]
    few = witnesses("x", pa.concat_arrays(parts), GAPS)
    assert len(few) < 400
    assert verdict(few) == verdict(column)


@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2060, 1, 1)),
    st.sampled_from(["%Y-%m-%dT", "%d/%m/%Y ", "%d.%m.%Y ", "%d%b%y:", "%b %d, %Y, "]),
    st.sampled_from(["%H:%M:%S", "%I:%M:%S %p"]),
)
def test_a_date_reads_back_with_its_calendar(moment, date_form, clock_form):
    moment = moment.replace(microsecond=0)
    days = parse_dates("x", pa.array([moment.strftime(date_form + clock_form)]), "dmy", 2060)
    assert round(days[0].as_py() * 86_400) == (moment - datetime(1970, 1, 1)).total_seconds()
    found = [calendar(days, unit)[0].as_py() for unit in ("month", "weekday", "hour")]
    assert found == [moment.month, moment.weekday(), moment.hour]
