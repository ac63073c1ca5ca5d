"""How a delimited text file is laid out, judged from its first lines."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from masklab.data.limits import MAX_ROW_BYTES, check_columns, row_too_long
from masklab.data.schema import TableOptions
from masklab.data.sources.header import find_header
from masklab.data.sources.lines import Text, to_utf8
from masklab.errors import DataError

SEPARATORS = ("\t", ";", "|", ",")  # a tie goes to the earlier, as commas also mark decimals
LINES_TO_SNIFF = 200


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


def sniff(text: Text, options: TableOptions) -> tuple[Layout, int]:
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
        reader = split_rows(lines, separator)
        rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise DataError(f"Cannot read {source}: {error}. Look for an unclosed quote.") from error
    if width < 2 and options.target:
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
        is_padded=len(unpadded(decoded.encode(), separator)) < len(decoded.encode()),
        n_bytes=n_mark + sum(map(len, raw_lines[:n_lines])),
        n_lines=n_lines,
    )
    return layout, index


def split_rows(lines: Iterable[str], separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    if separator == " ":
        lines = (line.strip(" \r\n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def unpadded(block: bytes, separator: str) -> bytes:
    """Without the spaces that Arrow would take for empty fields, or for a field's start."""
    padding = r"^ +| +(?=[ \r\n]|\Z)" if separator == " " else f'(?<={re.escape(separator)}) +(?=")'
    return re.sub(f'("[^"]*")|{padding}'.encode(), rb"\1", block, flags=re.MULTILINE)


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
    """The commonest number of fields in a row, and how many lines such rows take.

    Lines, since a wrong separator makes several rows of one whose cells have line breaks.
    """
    reader, n_before = split_rows(lines, separator), 0
    n_rows: Counter[int] = Counter()
    n_lines: Counter[int] = Counter()
    for row in reader:
        if row:
            n_rows[len(row)] += 1
            n_lines[len(row)] += reader.line_num - n_before
        n_before = reader.line_num
    width = max(n_rows, key=lambda width: (n_rows[width], width), default=0)
    return width, n_lines[width]


def _fit(lines: list[str], separator: str) -> int:
    try:
        width, n_lines = _usual_width(lines, separator)
    except csv.Error:
        return 0
    return n_lines if width > 1 else 0
