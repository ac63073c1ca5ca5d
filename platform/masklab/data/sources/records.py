"""JSON Lines, and a JSON list of records."""

import codecs
import datetime
import json
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from masklab.data.limits import check_columns
from masklab.data.sources import pieces
from masklab.data.sources.lines import Text, next_line, to_utf8
from masklab.data.sources.pieces import Cells, Opened, Piece, Spool
from masklab.errors import DataError

_MOMENTS = {datetime.date, datetime.datetime}
_FIX = 'Write one object for each row, such as {"age": 30, "default": 0}.'


def is_json(head: bytes) -> bool:
    start = b"".join(head[:200].removeprefix(codecs.BOM_UTF8).split())
    return start.startswith((b'{"', b"[{", b"{}"))


def open_json(text: Text, decimal: str = ".") -> Opened:
    source = text.content.file.label
    is_list = text.head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")

    def cut(spool: Spool) -> Iterator[Piece]:
        if is_list:
            yield Piece(
                partial(
                    _read_list, spool.hold(text.content.whole()), text.encoding, source, decimal
                ),
                1,
            )
            return
        for block in text.blocks(0, pieces.PIECE_BYTES, next_line, spool):
            read = partial(_read_lines, block.read, text.encoding, source, block.is_first, decimal)
            yield Piece(read, block.size / pieces.PIECE_BYTES)

    return Opened(names=None, n_rows=text.n_lines(), n_bytes=text.n_bytes, pieces=cut)


def _read_list(read: Callable[[], bytes], encoding: str | None, source: str, decimal: str) -> Cells:
    content, notes = to_utf8(read().removeprefix(codecs.BOM_UTF8), encoding, source)
    try:
        return _table(json.loads(content), source, decimal), notes
    except (ValueError, RecursionError) as error:
        raise DataError(f"{source} is not whole JSON: {error}. Export it again.") from error


def _read_lines(
    read: Callable[[], bytes],
    encoding: str | None,
    source: str,
    is_first: bool,
    decimal: str,
) -> Cells:
    content, notes = to_utf8(read(), encoding, source)
    records = []
    for number, line in enumerate(content.splitlines(), start=1):
        try:
            records += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            place = f"Line {number}" if is_first else "A line"
            raise DataError(
                f"{place} of {source} is not a whole JSON object: "
                f"{line[:60].decode(errors='replace')!r}. {_FIX}"
            ) from error
    return _table(records, source, decimal), notes


def _table(records: list[Any], source: str, decimal: str) -> pa.Table:
    if not all(isinstance(record, dict) for record in records):
        raise DataError(f"{source} holds JSON that is not a row. {_FIX}")
    names = dict.fromkeys(name for record in records for name in record)
    check_columns(len(names), source)
    try:
        rows = pa.table(
            {name: column_of([row.get(name) for row in records], decimal) for name in names}
        )
    except UnicodeError as error:
        raise DataError(f"{source} holds half of a character. Export it again.") from error
    if len(records) == 1 and any(pa.types.is_nested(kind) for kind in rows.schema.types):
        raise DataError(f"{source} holds one JSON document, not rows. {_FIX}")
    return rows


def column_of(cells: Sequence[Any], decimal: str = ".") -> pa.Array:
    """Typed if all cells agree. Else text, so that the usual rules for text decide."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds & {list, dict}:
        return pa.nulls(len(cells), pa.list_(pa.null()))  # refused unless it is dropped
    if kinds and kinds <= _MOMENTS:
        moments = [cell and datetime.datetime(*cell.timetuple()[:6]) for cell in cells]
        return pa.array(moments, pa.timestamp("us"))
    if kinds <= {int, float} or kinds in ({bool}, {str}):
        try:
            return pa.array(cells, from_pandas=True)
        except (OverflowError, pa.ArrowInvalid):  # whole numbers too long to be amounts
            pass
    return pa.array(
        [None if cell is None else cell_text(cell, decimal) for cell in cells], pa.string()
    )


def cell_text(cell: Any, decimal: str = ".") -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell)
