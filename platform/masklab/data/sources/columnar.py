"""Parquet and Arrow files."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from masklab.data.limits import MIB
from masklab.data.sources import pieces
from masklab.data.sources.packing import Content
from masklab.data.sources.pieces import Cells, Opened, Piece, Spool
from masklab.errors import DataError, first_line

PARQUET = b"PAR1"
ARROW_FILE, ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"
# In nanoseconds, Spark's 9999-12-31 would overflow.
_parquet = partial(pq.ParquetFile, coerce_int96_timestamp_unit="us")


@contextmanager
def _file(content: Content, form: str) -> Iterator[pa.NativeFile]:
    location = content.file.location
    try:
        if content.is_packed:
            yield pa.BufferReader(content.whole())
        elif location.is_local and form == "Arrow":  # a batch may be as large as the file
            yield pa.memory_map(location.path)
        else:
            with location.filesystem.open_input_file(location.path) as file:
                yield file
    except (pa.ArrowException, OSError) as error:
        raise DataError(
            f"{content.file.label} is a damaged {form} file: {first_line(error).rstrip('.')}. "
            "Export it again."
        ) from error


def open_parquet(content: Content) -> Opened:
    with _file(content, "Parquet") as file:
        reader = _parquet(file)
        names, metadata = reader.schema_arrow.names, reader.metadata
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    n_bytes = sum(group.total_byte_size for group in groups)
    rows_per_piece = _rows_per_piece(len(names), n_bytes / max(1, metadata.num_rows))

    def cut(spool: Spool) -> Iterator[Piece]:
        fits = all(group.num_rows <= 2 * rows_per_piece for group in groups)
        if fits and content.is_plain and not spool.must_hold(content.file.location):
            for index, group in enumerate(groups):
                yield Piece(partial(_read_group, content, index), group.num_rows / rows_per_piece)
            return
        with _file(content, "Parquet") as file:
            reader = _parquet(file, buffer_size=MIB // 16, pre_buffer=False)
            yield from _held(reader.iter_batches(rows_per_piece), rows_per_piece, spool)

    return Opened(names=names, n_rows=metadata.num_rows, n_bytes=n_bytes, pieces=cut)


def _read_group(content: Content, index: int) -> Cells:
    with _file(content, "Parquet") as file:
        return _parquet(file).read_row_group(index), []


def open_arrow(content: Content) -> Opened:
    with _file(content, "Arrow") as file:
        schema, batches, n_batches = _batches(file)
        first = next(batches, None)
        n_batches = n_batches or (file.size() / file.tell() if first else 0)
    n_rows, n_bytes = (
        int(n_batches * n) for n in ((len(first), first.nbytes) if first else (0, 0))
    )
    rows_per_piece = _rows_per_piece(len(schema), n_bytes / max(1, n_rows))

    def cut(spool: Spool) -> Iterator[Piece]:
        with _file(content, "Arrow") as file:
            yield from _held(_batches(file)[1], rows_per_piece, spool)

    return Opened(names=schema.names, n_rows=n_rows, n_bytes=n_bytes, pieces=cut)


def _batches(file: pa.NativeFile) -> tuple[pa.Schema, Iterator[pa.RecordBatch], float]:
    """A stream does not say how many batches it has."""
    is_stream = file.read(len(ARROW_STREAM)) == ARROW_STREAM
    file.seek(0)
    if is_stream:
        stream = pa.ipc.open_stream(file)
        return stream.schema, iter(stream), 0
    reader = pa.ipc.open_file(file)
    n_batches = reader.num_record_batches
    return reader.schema, map(reader.get_batch, range(n_batches)), n_batches


def _rows_per_piece(n_columns: int, bytes_per_row: float) -> int:
    by_bytes = 2 * pieces.PIECE_BYTES / max(1.0, bytes_per_row)
    return max(
        1, int(pieces.stretch(n_columns) * min(pieces.PIECE_CELLS / max(1, n_columns), by_bytes))
    )


def _held(batches: Iterable[pa.RecordBatch], rows_per_piece: int, spool: Spool) -> Iterator[Piece]:
    for batch in batches:
        for start in range(0, len(batch), rows_per_piece):
            rows = pa.table(batch.slice(start, rows_per_piece))
            yield Piece(spool.hold_rows(rows), len(rows) / rows_per_piece)
