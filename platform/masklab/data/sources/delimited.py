"""Delimited text to pieces of text cells. Types are settled later, over whole columns."""

import csv
import itertools
import re
from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from masklab.data import moved
from masklab.data.schema import TableOptions
from masklab.data.sources import pieces
from masklab.data.sources.header import title_notes
from masklab.data.sources.layout import LINES_TO_SNIFF, Layout, sniff, split_rows, unpadded
from masklab.data.sources.lines import LINE_END, Text, to_utf8
from masklab.data.sources.pieces import Cells, Opened, Piece, Spool
from masklab.errors import DataError, first_line

ROWS_TO_TRUST = 8  # that must follow a line break for it to be taken for a row's end
BYTES_PER_COLUMN = 2**14  # parsed in one step, which should stay in the cache
_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")  # a database's last line
_END = "\x1e"  # marks a row added to each block. If it is swallowed, a quote was left open


def open_delimited(text: Text, options: TableOptions) -> Opened:
    layout, n_titles = sniff(text, options)
    return opened(text, layout, title_notes(n_titles))


def opened(text: Text, layout: Layout, notes: list[str]) -> Opened:
    def cut(spool: Spool) -> Iterator[Piece]:
        usual = pieces.PIECE_BYTES * pieces.stretch(len(layout.header))
        for block in text.blocks(layout.n_bytes, usual, partial(_find_cut, layout), spool):
            read = partial(_read_block, block.read, layout, block.is_first)
            yield Piece(read, block.size / usual)

    return Opened(
        names=list(layout.header),
        n_rows=text.n_lines(),
        n_bytes=text.n_bytes,
        pieces=cut,
        notes=notes,
        commas_likely=layout.separator == ";",
    )


def _find_cut(layout: Layout, window: bytes) -> int | None:
    """A line break inside quotes is followed by rows that are not as wide as the header."""
    n_lines = max(LINES_TO_SNIFF, len(window) // 1000)
    ends = [end.end() for end in itertools.islice(LINE_END.finditer(window), n_lines)]
    lines = [window[start:end].decode("latin-1") for start, end in itertools.pairwise(ends)]
    for index in range(len(lines)):
        reader = split_rows((lines[i] for i in range(index, len(lines))), layout.separator)
        try:
            rows = list(itertools.islice(filter(None, reader), ROWS_TO_TRUST + 1))
        except csv.Error:
            continue
        rows = rows[:-1] or rows  # the window may end within the last
        is_whole = sum(line.count('"') for line in lines[index : index + reader.line_num]) % 2 == 0
        if rows and is_whole and all(len(row) == len(layout.header) for row in rows):
            return ends[index]
    return None


def _read_block(read: Callable[[], bytes], layout: Layout, is_first: bool) -> Cells:
    block, notes = to_utf8(read(), layout.encoding, layout.source)
    separator, width = layout.separator, len(layout.header)
    if separator == " " or layout.is_padded:
        block = unpadded(block, separator)
    has_quotes = b'"' in block
    checks_quotes = has_quotes and layout.types is None
    if checks_quotes:
        block += f"\n{_END}{separator * (width - 1)}\n".encode()
    rows = _parse(block, layout, has_quotes, is_first)
    if checks_quotes:
        if not len(rows) or rows.column(0)[-1].as_py() != _END:
            raise DataError(f"A quote in {layout.source} is never closed. Close or remove it.")
        rows = rows[:-1]
        notes += _several_lines(rows, layout) if block.count(b"\n") > len(rows) + 2 else []
    return rows.rename_columns(layout.header), notes


def _parse(
    block: bytes,
    layout: Layout,
    has_quotes: bool,
    is_first: bool,
    *,
    at_once: bool = False,
    escaped: bool = False,
) -> pa.Table:
    ragged: list[pacsv.InvalidRow] = []

    def on_ragged(row: pacsv.InvalidRow) -> str:
        is_blank = not row.text.replace(layout.separator, "").strip(" \t\x1a")
        if is_blank or _COUNT.fullmatch(row.text):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(position) for position in range(len(layout.header))]
    types = dict(zip(names, layout.types or [pa.string()] * len(names), strict=True))
    step = len(block) + 2 if at_once else BYTES_PER_COLUMN * max(64, len(names))
    try:
        return pacsv.read_csv(
            pa.BufferReader(block if re.search(rb"[^\r\n]", block) else b" \n"),
            pacsv.ReadOptions(column_names=names, use_threads=False, block_size=step),
            pacsv.ParseOptions(
                delimiter=layout.separator,
                quote_char=has_quotes and '"',
                escape_char=escaped and "\\",
                newlines_in_values=has_quotes,
                invalid_row_handler=on_ragged,
            ),
            pacsv.ConvertOptions(
                column_types=types,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid as error:
        if not (ragged or at_once):  # a row may be longer than a step
            return _parse(block, layout, has_quotes, is_first, at_once=True, escaped=escaped)
        if not escaped and b'\\"' in block:  # as Spark writes a quote within a field
            return _parse(block, layout, has_quotes, is_first, at_once=True, escaped=True)
        if not ragged:
            raise DataError(
                f"Cannot read {layout.source}: {first_line(error)}. Check that it is whole."
            ) from error
        row = ragged[0]
        place = f"Row {row.number + layout.n_lines}" if is_first else "A row"
        fix = f"Correct or remove it; a field that holds {layout.separator!r} needs quotes."
        if _END in row.text:
            fix = "It opens a quote that is never closed."
        raise DataError(
            f"{place} of {layout.source} has {row.actual_columns} fields and the header has "
            f"{len(names)}: {row.text[:60].partition(_END)[0]!r}. {fix}"
        ) from error


def _several_lines(rows: pa.Table, layout: Layout) -> list[str]:
    """Two stray quotes make one cell of all the rows between them."""
    for name, column in zip(layout.header, rows.columns, strict=True):
        cells = column.filter(pc.match_substring(column, "\n"))
        most_separators = pc.max(pc.count_substring(cells, layout.separator)).as_py() or 0
        if most_separators >= rows.num_columns - 1:
            return [
                f"A cell of {name!r} spans lines that look like rows. If they are, a quote in "
                f"{layout.source} is not closed."
            ]
    return []


__getattr__ = moved("SEPARATORS", "read_delimited")
