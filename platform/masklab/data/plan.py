"""How a table's raw columns become typed ones, the same for every piece of it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.cells import Notation, Reading, as_text, convert, without_infinities
from masklab.data.dates import calendar
from masklab.data.schema import ROW_ID, Schema, TypedTable
from masklab.errors import DataError


@dataclass(frozen=True, kw_only=True)
class Plan:
    schema: Schema
    readings: dict[str, Reading]  # of the columns that are kept
    notation: Notation = Notation()  # noqa: RUF009 (frozen)
    notes: tuple[str, ...] = ()

    def apply(
        self, raw: pa.Table, only: Collection[str] | None = None
    ) -> tuple[pa.Table, Counter[str]]:
        """Typed rows, with text as dictionaries, and each column's count of infinite values."""
        schema, columns, n_infinite = self.schema, {}, Counter[str]()
        found = dict(zip(raw.column_names, raw.columns, strict=True))
        for name, reading in self.readings.items():
            if only is not None and name not in only:
                continue
            # A piece of JSON Lines may never mention a column.
            cells = flat(name, found[name]) if name in found else pa.nulls(len(raw), pa.string())
            columns[name] = convert(name, cells, reading, self.notation)
            if reading.kind == "number":
                columns[name], n_infinite[name] = without_infinities(columns[name])
        if schema.task != "regression" and self.readings[schema.target].kind != "text":
            labels = columns[schema.target].dictionary_encode()
            words = as_text(labels.dictionary, ())
            columns[schema.target] = pa.DictionaryArray.from_arrays(labels.indices, words)
        for name, (date, unit) in schema.parsing.calendar.items():
            if only is None:
                columns[name] = calendar(columns[date], unit)
        return pa.table(columns), +n_infinite

    @property
    def time_is_date(self) -> bool:
        time = self.readings.get(self.schema.roles.time or "")
        return time is not None and time.kind == "date"

    def typed(self, rows: pa.Table, notes: tuple[str, ...] = ()) -> TypedTable:
        return TypedTable(
            rows=rows, schema=self.schema, notes=notes, time_is_date=self.time_is_date
        )


def flat(name: str, column: pa.ChunkedArray) -> pa.Array:
    """A column in one block, once it is seen to hold plain values."""
    if name == ROW_ID:
        raise DataError(f"The column name {name!r} is reserved. Rename it, or pass --drop {name}.")
    values = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    kind = values.type
    if pa.types.is_nested(kind):
        raise DataError(
            f"Column {name!r} holds lists or records, not plain values. Pass --drop {name!r}."
        )
    if pa.types.is_duration(kind):
        return pc.divide(
            values.cast(pa.duration("us"), safe=False)
            .cast(pa.int64())
            .cast(pa.float64(), safe=False),
            86_400e6,
        )  # days
    if pa.types.is_string_view(kind) or pa.types.is_null(kind):
        return values.cast(pa.large_string())
    try:
        # Whether bytes are text depends on every cell.
        (values if "binary" in str(kind) else values[:1]).cast(pa.large_string())
    except pa.ArrowException:
        raise DataError(
            f"Column {name!r} holds {kind}, not plain values. Pass --drop {name!r}."
        ) from None
    return values


def check_values(rows: pa.Table, schema: Schema, *, is_whole: bool = True) -> None:
    """Refuse a time, a weight or a target that cannot be used."""
    roles = schema.roles
    for flag, name in (
        ("time", roles.time),
        ("weight", roles.weight),
        ("split-column", roles.split_column),
    ):
        if name and (n_gaps := rows[name].null_count):
            raise DataError(
                f"--{flag}: {name!r} is empty in {'' if is_whole else 'at least '}{n_gaps:,} rows. "
                "Fill or remove those rows."
            )
    if roles.weight and (pc.min(rows[roles.weight]).as_py() or 0) < 0:
        raise DataError(
            f"--weight: {roles.weight!r} has negative values. Weights must be 0 or more."
        )
    lowest = pc.min(rows[schema.target]).as_py() if schema.log_target else None
    if lowest is not None and lowest <= 0:
        raise DataError(
            f"--log-target needs values above 0, and {schema.target!r} goes down to {lowest:g}. "
            "Leave the flag out."
        )


def infinity_notes(n_infinite: Counter[str]) -> tuple[str, ...]:
    return tuple(
        f"{name!r} has {count:,} infinite values, read as gaps."
        for name, count in n_infinite.items()
    )
