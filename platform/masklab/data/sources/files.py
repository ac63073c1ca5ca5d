"""A user's own file: delimited text or Parquet, plain or in a zip or gzip."""

import gzip
import io
import zipfile
import zlib
from collections import Counter
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from masklab.data.inference import infer
from masklab.data.schema import TableOptions, TypedTable
from masklab.data.sources.delimited import read_delimited
from masklab.errors import DataError, first_line, suggest
from masklab.storage import Location


def read_file(source: str, options: TableOptions) -> TypedTable:
    content = _unpack(_fetch(source), source, options.member)
    notes: list[str] = []
    if content.startswith(b"PAR1"):
        raw = _read_parquet(content, source)
    else:
        raw, notes = read_delimited(content, source, target=options.target)
    if not len(raw):
        raise DataError(f"{source} has a header but no rows. Export the table again.")
    names = [name.strip() for name in raw.column_names]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{source} has two columns named {repeated[0]!r}. Rename one of them.")
    return infer(
        raw.rename_columns(names).replace_schema_metadata(raw.schema.metadata),
        options,
        tuple(notes),
    )


def _fetch(source: str) -> bytes:
    file = Location.parse(source)
    if not file.exists():
        folder = Path(file.path).parent
        nearby = [p.name for p in folder.iterdir()] if file.is_local and folder.is_dir() else []
        hint = suggest(Path(source).name, nearby, limit=8) if nearby else "Check the path."
        raise DataError(f"There is no file {source}. {hint}")
    if not file.filesystem.get_file_info(file.path).is_file:
        raise DataError(f"{source} is a folder. Name one CSV or Parquet file.")
    return file.read_bytes()


def _unpack(content: bytes, source: str, member: str | None) -> bytes:
    try:
        if content.startswith(b"PK\x03\x04"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return archive.read(_choose_member(archive.namelist(), source, member))
        if member:
            raise DataError(f"--member picks a file in a zip, and {source} is none. Leave it out.")
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except (zipfile.BadZipFile, OSError, EOFError, RuntimeError, zlib.error) as error:
        raise DataError(
            f"Cannot unpack {source}: {first_line(error)}. Download or pack it again."
        ) from error


def _choose_member(entries: list[str], source: str, member: str | None) -> str:
    if "xl/workbook.xml" in entries:
        raise DataError(f"{source} is an Excel workbook. Save the sheet as CSV.")
    files = [
        entry
        for entry in entries
        if not entry.endswith("/") and not PurePosixPath(entry).name.startswith(".")
    ]
    fitting = [file for file in files if member in (None, file, PurePosixPath(file).name)]
    if len(fitting) != 1:
        raise DataError(f"Pick one file of {source} with --member. {suggest(member or '', files)}")
    return fitting[0]


def _read_parquet(content: bytes, source: str) -> pa.Table:
    try:
        table = pq.ParquetFile(pa.BufferReader(content)).read()
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"{source} is a damaged Parquet file: {first_line(error)} Export it again."
        ) from error
    # pandas stores an unnamed index under this name; row numbers are no feature.
    return table.drop_columns([n for n in table.column_names if n.startswith("__index_level_")])
