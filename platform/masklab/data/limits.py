"""The most that a table may hold. docs/data.md lists these."""

import pyarrow as pa
import pyarrow.compute as pc

from masklab.errors import DataError

MIB, GIB = 2**20, 2**30

MAX_COLUMNS = 100_000
MAX_CLASSES = 1000
MAX_CELL_BYTES = MIB
MAX_ROW_BYTES = 16 * MIB  # of a text file, dropped columns included
MAX_UNPACKED_BYTES = 500 * GIB  # of one packed file
MAX_WHOLE_BYTES = 2 * GIB  # of a form that can only be read in one go, such as a workbook
# Real tables pack 3 to 100 times. One that packs far better is filler, and would fill the disk.
MAX_PACKING, ANY_PACKING_BELOW = 500, 64 * MIB


def check_columns(n_columns: int, source: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise DataError(
            f"{source} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "Export fewer or, if its rows lie in columns, transpose it."
        )


def check_cells(name: str, text: pa.Array) -> None:
    if text.nbytes <= MAX_CELL_BYTES:
        return
    if (longest := pc.max(pc.binary_length(text)).as_py() or 0) > MAX_CELL_BYTES:
        raise DataError(
            f"Column {name!r} has a cell of {longest:,} bytes, and the limit is "
            f"{MAX_CELL_BYTES // MIB} MiB. Pass --drop {name!r}, or look for an unclosed quote."
        )


def row_too_long(source: str) -> DataError:
    return DataError(
        f"{source} has a line of over {MAX_ROW_BYTES // MIB} MiB, which is the limit. "
        "Check that it is a table, with a row on each line."
    )


def check_unpacked(unpacked: int, packed: int, source: str) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        fault = f"more than {MAX_UNPACKED_BYTES // GIB} GiB"
    elif unpacked > max(ANY_PACKING_BELOW, MAX_PACKING * packed):
        fault = f"more than {MAX_PACKING} times its size"
    else:
        return
    raise DataError(
        f"{source} unpacks to {fault}, which is the limit. If it is a table, unpack it first."
    )


def check_whole(n_bytes: int, source: str) -> None:
    if n_bytes > MAX_WHOLE_BYTES:
        raise DataError(
            f"{source} must be read in one go, and is over the {MAX_WHOLE_BYTES // GIB} GiB limit "
            "for that. Save it as CSV, JSON Lines or unpacked Parquet."
        )
