"""Names that a release had and masklab itself no longer uses. Their old modules still give them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from masklab.data.cells import convert, without_infinities
from masklab.data.column_types import (
    MAX_LEVELS_COMPARED,
    MAX_STRAYS,
    MIN_QUANTITY_LEVELS,
    find_twins,
    settle_notation,
    settle_type,
)
from masklab.data.limits import MAX_CLASSES
from masklab.data.plan import infinity_notes
from masklab.data.schema import DecimalMark, TableOptions
from masklab.data.sides import LEFT_OUT, MIN_ROWS
from masklab.data.sources.delimited import open_delimited
from masklab.data.sources.files import Part
from masklab.data.sources.layout import SEPARATORS
from masklab.data.sources.lines import Text
from masklab.data.sources.packing import Content
from masklab.data.sources.paths import File
from masklab.data.sources.pieces import Spool, joined
from masklab.data.target import MAX_GUESSED_CLASSES
from masklab.storage import Location

__all__ = [
    "LEFT_OUT",
    "MAX_CLASSES",
    "MAX_GUESSED_CLASSES",
    "MAX_LEVELS_COMPARED",
    "MAX_STRAYS",
    "MIN_QUANTITY_LEVELS",
    "MIN_ROWS",
    "SEPARATORS",
    "find_twins",
]

RESERVED: tuple[str, ...] = ()  # every dataset of the papers is built in


@dataclass(frozen=True)
class Column:
    values: pa.Array
    kind: str
    note: str | None = None


def settle_decimal(
    columns: dict[str, pa.Array], gaps: Iterable[str], *, commas_likely: bool
) -> DecimalMark:
    any_order = TableOptions(dates="dmy")
    return settle_notation(columns, any_order, tuple(gaps), commas_likely=commas_likely).decimal


def read_column(
    name: str,
    values: pa.Array,
    *,
    gaps: tuple[str, ...],
    decimal: DecimalMark,
    as_number: bool = False,
) -> Column:
    notation = settle_notation(
        {name: values}, TableOptions(decimal=decimal), gaps, commas_likely=False
    )
    reading = settle_type(name, values, notation, as_number=as_number)
    typed = convert(name, values, reading, notation)
    if reading.kind == "text":
        return Column(typed.dictionary_decode(), "text", reading.note)
    typed, n_infinite = without_infinities(typed)
    return Column(typed, reading.kind, *infinity_notes(+Counter({name: n_infinite})))


def count_levels(shards: Iterable[pa.Table], names: Iterable[str]) -> dict[str, Counter[str]]:
    levels: dict[str, Counter[str]] = {name: Counter() for name in names}
    for shard in shards:
        for name, counts in levels.items():
            counts.update(shard[name].drop_null().to_pylist())
    return levels


def read_delimited(
    content: bytes, source: str, *, target: str | None
) -> tuple[pa.Table, list[str]]:
    with TemporaryDirectory() as folder:
        (path := Path(folder) / "table").write_bytes(content)
        file = File(Location.parse(path), source, len(content))
        opened = open_delimited(Text.of(Content(file), None), TableOptions(target=target))
        rows, notes = joined(list(Part(file, opened, True).pieces(Spool()))).read()
    columns = [column.fill_null("").cast(pa.large_string()) for column in rows.columns]
    metadata = {"separator": ";"} if opened.commas_likely else None
    return pa.table(columns, rows.column_names, metadata=metadata), opened.notes + notes
