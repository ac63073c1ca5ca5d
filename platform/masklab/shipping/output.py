"""A CSV or Parquet file that is written piece by piece, and appears whole or not at all."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
import pyarrow.fs as pafs
import pyarrow.parquet as pq

from masklab.data.cells import is_text
from masklab.errors import DataError, StoreError, first_line
from masklab.report.formats import csv_text
from masklab.storage import Location, check_folder

ENDINGS = (".csv", ".parquet", ".pq")
# What a spreadsheet would run. A number, or a lone sign, it would not.
_FORMULA, _NUMBER = r"^\s*[=+@-]\s*\S", r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?%?\s*$"


def check_output(file: Location) -> None:
    if not file.name.lower().endswith(ENDINGS):
        raise DataError(f"--out {file.name} must end in .csv or .parquet, which sets its form.")
    if file.is_local and os.path.isdir(file.path):
        raise DataError(f"--out {file} is a folder. Name a file.")
    check_folder(Location(file.uri.rpartition("/")[0] or "/"), flag="--out")


class Writer:
    def __init__(self, path: Path, is_csv: bool, stack: ExitStack) -> None:
        self._path, self._is_csv, self._stack = path, is_csv, stack
        self._writer: Any = None
        self._schema: pa.Schema | None = None
        self.n_guarded = 0  # cells that got a quote before them

    def write(self, table: pa.Table) -> None:
        table = pa.table(list(map(self._column, table.columns)), table.column_names)
        if self._schema is None:
            self._schema = table.schema
            self._writer = self._stack.enter_context(self._open(table.schema))
        try:
            self._writer.write_table(_as(table, self._schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, KeyError) as error:
            raise DataError(
                f"Later rows have other columns or types than the first: {first_line(error)}. "
                "Make them alike, or score each file by itself."
            ) from error

    def _open(self, schema: pa.Schema) -> Any:
        if not self._is_csv:
            return pq.ParquetWriter(self._path, schema, compression="zstd")
        for name in (each.name for each in schema if pa.types.is_nested(each.type)):
            raise DataError(f"CSV cannot hold the lists or records of {name!r}. Write .parquet.")
        file = self._stack.enter_context(self._path.open("wb"))
        file.write(csv_text([schema.names]).encode())
        return pacsv.CSVWriter(file, schema, write_options=pacsv.WriteOptions(include_header=False))

    def _column(self, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if pa.types.is_null(column.type):
            column = column.cast(pa.string())
        if not (self._is_csv and is_text(column)):
            return column
        if not pc.any(risky := pc.match_substring_regex(column, _FORMULA)).as_py():
            return column
        risky = pc.and_not(risky, pc.match_substring_regex(column, _NUMBER))
        self.n_guarded += pc.sum(risky).as_py()
        return pc.if_else(risky, pc.utf8_replace_slice(column, 0, 0, "'"), column)


def _as(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Pieces of JSON Lines, or the files of a folder, may differ."""
    if new := set(table.column_names) - set(schema.names):
        raise KeyError(new.pop())
    present = set(table.column_names)
    columns = [table[name] if name in present else pa.nulls(len(table)) for name in schema.names]
    return pa.table(columns, schema.names).cast(schema)


@contextmanager
def writing(file: Location) -> Iterator[Writer]:
    folder = Path(file.path).parent if file.is_local else Path(tempfile.gettempdir())
    draft = folder / f".{uuid.uuid4().hex}.tmp"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        draft.touch()
        with ExitStack() as stack:
            yield Writer(draft, file.name.lower().endswith(".csv"), stack)
        if file.is_local:
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(file.path)
        else:
            _upload(draft, file)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else first_line(error)
        raise StoreError(
            f"Cannot write {file}: {cause}. Check its permissions and free space."
        ) from error
    finally:
        if draft.exists():
            draft.unlink()


def _upload(draft: Path, file: Location) -> None:
    """Under another name first, since a stream that breaks off still commits what it has."""
    staged = Location(f"{file.uri.rpartition('/')[0]}/{draft.name}")
    try:
        pafs.copy_files(str(draft), staged.path, destination_filesystem=file.filesystem)
        file.filesystem.copy_file(staged.path, file.path)
    finally:
        staged.remove()
