"""A table as pieces that can each be read alone, in any process and in bounded memory."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import pyarrow as pa

from masklab.data.cells import spelt
from masklab.data.limits import MIB
from masklab.storage import Location

PIECE_BYTES = 48 * MIB  # of text
PIECE_CELLS = 8_000_000

Cells = tuple[pa.Table, list[str]]  # raw rows, and notes on how they were read
Read = Callable[[], Cells]  # it must pickle


def stretch(n_columns: int) -> int:
    """A wide table gets larger pieces, as every column of every piece has a fixed cost."""
    return 1 if n_columns < 250 else 2 if n_columns < 2500 else 3


@dataclass(frozen=True)
class Piece:
    read: Read
    fullness: float  # its size over that of a full piece


@dataclass(frozen=True)
class Spool:
    """Where bytes wait that workers cannot take from the source. Without a folder, in memory."""

    folder: Location | None = None
    takes_all: bool = False  # if the workers cannot see this machine's files

    def must_hold(self, file: Location) -> bool:
        return self.takes_all and file.is_local

    def hold(self, content: bytes | pa.Buffer) -> Callable[[], bytes]:
        if self.folder is None:
            return partial(bytes, content)
        file = self.folder / f"{uuid.uuid4().hex}.lz4"
        file.write_bytes(pa.compress(content, "lz4", asbytes=True), durable=False)
        return partial(_read_held, file, len(content))

    def hold_rows(self, rows: pa.Table) -> Read:
        if self.folder is None:
            return lambda: (rows, [])
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, rows.schema) as writer:
            writer.write_table(rows)
        return partial(_read_held_rows, self.hold(sink.getvalue()))


def _read_held(file: Location, size: int) -> bytes:
    return bytes(pa.decompress(file.read_bytes(), size, "lz4", asbytes=True))


def _read_held_rows(held: Callable[[], bytes]) -> Cells:
    return pa.ipc.open_stream(held()).read_all(), []


@dataclass(frozen=True, kw_only=True)
class Opened:
    """One file, of which only the start has been read."""

    names: list[str] | None  # None where each row names its own columns
    n_rows: int  # an estimate
    n_bytes: int  # unpacked; an estimate
    pieces: Callable[[Spool], Iterable[Piece]]
    notes: list[str] = field(default_factory=list)
    commas_likely: bool = False  # as decimal marks


def then(piece: Piece, step: Callable[[pa.Table], Cells]) -> Piece:
    return replace(piece, read=partial(_read_then, piece.read, step))


def _read_then(read: Read, step: Callable[[pa.Table], Cells]) -> Cells:
    rows, notes = read()
    rows, more = step(rows)
    return rows, notes + more


def filled(pieces: Iterable[Piece]) -> Iterator[Piece]:
    """Join small pieces, so that a folder of many small files gives few shards."""
    waiting: list[Piece] = []
    for piece in pieces:
        if waiting and sum(other.fullness for other in waiting) + piece.fullness > 1:
            yield joined(waiting)
            waiting = []
        waiting.append(piece)
    if waiting:
        yield joined(waiting)


def joined(pieces: list[Piece]) -> Piece:
    if len(pieces) == 1:
        return pieces[0]
    return Piece(partial(_read_all, pieces), sum(piece.fullness for piece in pieces))


def _read_all(pieces: list[Piece]) -> Cells:
    parts = [piece.read() for piece in pieces]
    tables = [dict(zip(rows.column_names, rows.columns, strict=True)) for rows, _ in parts]
    columns = {
        name: stack_columns(
            [
                table[name] if name in table else pa.nulls(len(rows))
                for table, (rows, _) in zip(tables, parts, strict=True)
            ]
        )
        for name in dict.fromkeys(name for table in tables for name in table)
    }
    return pa.table(columns), [note for _, notes in parts for note in notes]


def stack_columns(parts: Sequence[pa.Array | pa.ChunkedArray]) -> pa.ChunkedArray:
    """One column from its parts. Where their types differ, it takes one that holds them all."""
    kinds = {part.type for part in parts if part.null_count < len(part)} or {parts[0].type}
    if nested := [kind for kind in kinds if pa.types.is_nested(kind)]:
        return pa.chunked_array([pa.nulls(sum(map(len, parts)), nested[0])])  # never used
    if len(kinds) == 1:
        (kind,) = kinds
    elif all(pa.types.is_integer(kind) for kind in kinds) and pa.uint64() not in kinds:
        kind = pa.int64()
    elif all(pa.types.is_integer(kind) or pa.types.is_floating(kind) for kind in kinds):
        kind = pa.float64()
    else:
        kind = pa.large_string()
    chunks: list[pa.Array] = []
    for part in parts:
        if part.null_count == len(part) and part.type != kind:
            part = pa.nulls(len(part), kind)
        part = spelt(part) if kind == pa.large_string() else part.cast(kind, safe=False)
        chunks += part.chunks if isinstance(part, pa.ChunkedArray) else [part]
    return pa.chunked_array(chunks, kind)
