"""Delimited text to pieces of text cells. Types are settled later, over whole columns."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from masklab.data.limits import MAX_ROW_BYTES, check_columns, row_too_long
from masklab.data.schema import TableOptions
from masklab.data.sources import pieces
from masklab.data.sources.header import find_header, title_notes
from masklab.data.sources.lines import LINE_END, Text, to_utf8
from masklab.data.sources.pieces import Cells, Opened, Piece, Spool
from masklab.errors import DataError, first_line

SEPARATORS = ("\t", ";", "|", ",")  # a tie goes to the earlier, as commas also mark decimals
LINES_TO_SNIFF = 200
ROWS_TO_TRUST = 8  # that must follow a line break for it to be taken for a row's end
BYTES_PER_COLUMN = 2**14  # parsed in one step, which should stay in the cache
_COUNT = re.compile(r"\(\d+ rows?( affected)?\)")  # a database's last line
_END = "\x1e"  # marks a row added to each block. If it is swallowed, a quote was left open


@dataclass(frozen=True, kw_only=True)
class Layout:
    source: str
    header: tuple[str, ...]
    separator: str
    encoding: str | None = None
    is_padded: bool = False  # whether spaces stand between a separator and a quote
    n_bytes: int = 0  # through the header
    n_lines: int = 0
    types: tuple[pa.DataType, ...] | None = None  # where they are known; else all are text


def open_delimited(text: Text, options: TableOptions) -> Opened:
    layout, n_titles = _sniff(text, options)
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


def _reader(lines: Iterable[str], separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    if separator == " ":
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _sniff(text: Text, options: TableOptions) -> tuple[Layout, int]:
    """The layout, and the number of title lines above the header."""
    source = text.content.file.label
    n_mark = len(codecs.BOM_UTF8) * text.head.startswith(codecs.BOM_UTF8)
    raw_lines = text.head[n_mark:].splitlines(keepends=True)[:LINES_TO_SNIFF]
    decoded = to_utf8(b"".join(raw_lines), text.encoding, source)[0].decode()
    lines = list(io.StringIO(decoded, newline=""))
    if not decoded.strip():
        raise DataError(f"{source} is empty. Export the table again, with a header line.")
    if max(map(len, raw_lines)) > MAX_ROW_BYTES:
        raise row_too_long(source)
    try:
        separator = _separator(lines, options.separator)
        width, _ = _usual_width(lines, separator)
        check_columns(width, source)
        reader = _reader(lines, separator)
        rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise DataError(f"Cannot read {source}: {error}. Look for an unclosed quote.") from error
    if width < 2:
        raise DataError(
            f"{source} has only one column. Separate columns by commas, semicolons, tabs or '|', "
            "or name the separator with --separator."
        )
    if not (rows := [(row, n_lines) for row, n_lines in rows if any(row)]):
        raise DataError(f"{source} is empty. Export the table again, with a header line.")
    index = find_header([row for row, _ in rows], width, options.target)
    header, n_lines = rows[index]
    if options.no_header:
        header, n_lines, index = [f"column_{n + 1}" for n in range(width)], 0, 0
    check_columns(len(header), source)
    if len(header) == width - 1 and any(row[-1] for row, _ in rows[index + 1 :]):
        numbers = [row[0] for row, _ in rows[index + 1 :]]
        is_quoted = lines[rows[-1][1] - 1].startswith('"') and all(map(str.isdigit, numbers))
        if is_quoted or numbers == [str(number + 1) for number in range(len(numbers))]:
            header = ["", *header]  # R's write.table gives its row numbers no heading
    layout = Layout(
        source=source,
        header=(*header, *[""] * (width - len(header))),  # rows may end in a separator
        separator=separator,
        encoding=text.encoding,
        is_padded=len(_unpadded(decoded.encode(), separator)) < len(decoded.encode()),
        n_bytes=n_mark + sum(map(len, raw_lines[:n_lines])),
        n_lines=n_lines,
    )
    return layout, index


def _separator(lines: list[str], named: str | None) -> str:
    if named is None:
        fits = {option: _fit(lines, option) for option in SEPARATORS}
        best = max(fits, key=lambda option: fits[option])
        # Spaces occur in any text, so they separate only if nothing else does, and in every line.
        n_filled = sum(bool(line.strip()) for line in lines)
        return " " if not fits[best] and _fit(lines, " ") >= n_filled - 1 > 0 else best
    separator = {"\\t": "\t", "tab": "\t", "space": " "}.get(named, named)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
        raise DataError(f"--separator {named!r} is not one plain character, 'tab' or 'space'.")
    return separator


def _usual_width(lines: list[str], separator: str) -> tuple[int, int]:
    """The commonest number of fields in a row, and how many rows have it."""
    widths = Counter(len(row) for row in _reader(lines, separator) if row)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _fit(lines: list[str], separator: str) -> int:
    try:
        width, n_rows = _usual_width(lines, separator)
    except csv.Error:
        return 0
    return n_rows if width > 1 else 0


def _find_cut(layout: Layout, window: bytes) -> int | None:
    """A line break inside quotes is followed by rows that are not as wide as the header."""
    n_lines = max(LINES_TO_SNIFF, len(window) // 1000)
    ends = [end.end() for end in itertools.islice(LINE_END.finditer(window), n_lines)]
    lines = [window[start:end].decode("latin-1") for start, end in itertools.pairwise(ends)]
    for index in range(len(lines)):
        reader = _reader((lines[i] for i in range(index, len(lines))), layout.separator)
        try:
            rows = list(itertools.islice(filter(None, reader), ROWS_TO_TRUST + 1))
        except csv.Error:
            continue
        rows = rows[:-1] or rows  # the window may end within the last
        is_whole = sum(line.count('"') for line in lines[index : index + reader.line_num]) % 2 == 0
        if rows and is_whole and all(len(row) == len(layout.header) for row in rows):
            return ends[index]
    return None


def _unpadded(block: bytes, separator: str) -> bytes:
    """Without the spaces that Arrow would take for empty fields, or for a field's start."""
    padding = r"^ +| +(?=[ \r\n]|\Z)" if separator == " " else f'(?<={re.escape(separator)}) +(?=")'
    return re.sub(f'("[^"]*")|{padding}'.encode(), rb"\1", block, flags=re.MULTILINE)


def _read_block(read: Callable[[], bytes], layout: Layout, is_first: bool) -> Cells:
    block, notes = to_utf8(read(), layout.encoding, layout.source)
    separator, width = layout.separator, len(layout.header)
    if separator == " " or layout.is_padded:
        block = _unpadded(block, separator)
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
        if not row.text.replace(layout.separator, "").strip(" \t\x1a") or _COUNT.fullmatch(
            row.text
        ):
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
        if (
            pc.max(pc.count_substring(cells, layout.separator)).as_py() or 0
        ) >= rows.num_columns - 1:
            return [
                f"A cell of {name!r} spans lines that look like rows. If they are, a quote in "
                f"{layout.source} is not closed."
            ]
    return []
