"""From a file, a folder or a glob, here or on S3, to the files that make up a table."""

import glob
import os
import re
from collections import Counter
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.fs as pafs

from masklab.errors import DataError, first_line, some, suggest
from masklab.storage import Location

PACKED_ENDINGS = (".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz")
TABLE_ENDINGS = (
    *(".csv", ".tsv", ".txt", ".parquet", ".pq", ".arrow", ".feather", ".ipc"),
    *(".xlsx", ".xlsm", ".xls", ".ods", ".jsonl", ".ndjson", ".json", *PACKED_ENDINGS),
)
_WILDCARD = re.compile(r"[*?\[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    location: Location
    label: str  # as it is named to the user
    size: int
    partition: dict[str, str] = field(default_factory=dict)  # from folders such as year=2024


def find_files(source: str) -> tuple[list[File], list[str]]:
    """The files in the order of their names, and notes on that choice."""
    place = Location.parse(source)
    try:
        found = place.filesystem.get_file_info(place.path)
        if found.is_file:
            return [File(place, source, found.size)], []
        if found.type == pafs.FileType.Directory:
            root, entries = place.path.rstrip("/"), _list(place, place.path)
        elif wildcard := _WILDCARD.search(source.removeprefix("s3://")):
            n_pattern = len(source.removeprefix("s3://").rstrip("/")) - wildcard.start()
            root = place.path[: len(place.path) - n_pattern].rpartition("/")[0]
            entries = _match(place, root, place.path[len(root) + 1 :])
        else:
            raise _absent(place, source)
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot reach {source}: {first_line(error)}. Check the path and your access to it."
        ) from error
    sizes = {entry.path[len(root) + 1 :]: entry.size for entry in entries if entry.is_file}
    if any("_delta_log" in PurePosixPath(name).parts for name in sizes):
        raise DataError(
            f"{source} is a Delta table, whose files include old versions. Export it as Parquet."
        )
    names = sorted((name for name in sizes if not _is_hidden(name)), key=_natural)
    tables, notes = _tables(names, source) if found.type != pafs.FileType.NotFound else (names, [])
    # Spark writes an empty file for an empty partition.
    if not (tables := [name for name in tables if sizes[name]]):
        raise DataError(f"No table is in {source}. Check the path.")
    prefix = "" if place.is_local else "s3://"
    files = [
        File(Location(f"{prefix}{root}/{name}"), name, sizes[name], _partition(name))
        for name in tables
    ]
    plural = "s" * (len(files) > 1)
    return files, [f"Read from {len(files):,} file{plural}: {some(tables, limit=3)}.", *notes]


def _list(place: Location, folder: str, *, deep: bool = True) -> list[pafs.FileInfo]:
    selector = pafs.FileSelector(folder, recursive=deep, allow_not_found=True)
    return list(place.filesystem.get_file_info(selector))


def _match(place: Location, root: str, pattern: str) -> list[pafs.FileInfo]:
    if place.is_local:
        paths = glob.glob(f"{glob.escape(root)}/{pattern}", recursive=True)
        return list(place.filesystem.get_file_info(paths))
    names = ((e.path[len(root) + 1 :], e) for e in _list(place, root, deep="/" in pattern))
    return [
        entry
        for name, entry in names
        if fnmatchcase(name, pattern.replace("**/", "*"))
        and ("**" in pattern or name.count("/") == pattern.count("/"))
    ]


def _tables(names: list[str], source: str) -> tuple[list[str], list[str]]:
    tables = [name for name in names if name.lower().endswith(TABLE_ENDINGS)]
    tables = tables or [name for name in names if not PurePosixPath(name).suffix]
    endings = Counter(PurePosixPath(name).suffix.lower() for name in tables)
    if len(endings) > 1:
        raise DataError(
            f"{source} holds files of several kinds: {some(sorted(endings))}. Choose some with a "
            f"glob in quotes, such as '{source.rstrip('/')}/**/*{endings.most_common(1)[0][0]}'."
        )
    others = sorted(set(names) - set(tables))
    return tables, [f"Not read as tables: {some(others, limit=3)}."] if others else []


def _is_hidden(name: str) -> bool:
    """Markers and checksums of the tools that write folders, and Excel's lock files."""
    parts = PurePosixPath(name).parts
    return any(part.startswith((".", "_", "~$")) and "=" not in part for part in parts)


def _natural(name: str) -> list[str | int]:
    """So that part-2 comes before part-10."""
    return [int(bit) if index % 2 else bit for index, bit in enumerate(re.split(r"(\d+)", name))]


def _partition(name: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in PurePosixPath(name).parts[:-1])
    return {
        unquote(key): "" if value == _HIVE_NULL else unquote(value)
        for key, equals, value in pairs
        if key and equals
    }


def _absent(place: Location, source: str) -> DataError:
    folder = Path(place.path).parent
    if place.is_local and os.path.exists(place.path):
        return DataError(f"{source} is a pipe or a device, which cannot be read twice. Save it.")
    nearby = [path.name for path in folder.iterdir()] if place.is_local and folder.is_dir() else []
    hint = suggest(Path(source).name, nearby, limit=8) if nearby else "Check the path."
    return DataError(f"There is no file {source}. {hint}")
