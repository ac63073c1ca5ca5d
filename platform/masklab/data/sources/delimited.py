"""Delimited text to a table of text cells. Types are settled later, over whole columns."""

import codecs
import csv
import io
import itertools
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from masklab.errors import DataError, first_line

SEPARATORS = ("\t", ";", "|", ",")  # a tie goes to the earlier, as commas also mark decimals
LINES_TO_SNIFF = 200


def read_delimited(
    content: bytes, source: str, *, target: str | None
) -> tuple[pa.Table, list[str]]:
    """The cells under their header, and notes on whatever was skipped."""
    notes: list[str] = []
    text = _decode(content, source, notes)
    lines = list(itertools.islice(io.StringIO(text[:10_000_000], newline=""), LINES_TO_SNIFF))
    try:
        separator = max(SEPARATORS, key=lambda option: _fit(lines, option))
        header, n_title_lines, n_lines = _find_header(lines, separator, source, target)
    except csv.Error as error:
        raise DataError(f"Cannot read {source}: {error}. Look for an unclosed quote.") from error
    if n_title_lines:
        notes.append(f"The {n_title_lines} lines above the header are skipped.")
    body = text[sum(map(len, lines[:n_lines])) :]
    if not body.strip():
        raise DataError(f"{source} has a header but no rows. Export the table again.")
    cells = _read_cells(body, separator, len(header), source, n_lines)

    columns = []
    for position, (name, values) in enumerate(zip(header, cells.columns, strict=True), start=1):
        if name and name != "Unnamed: 0":
            columns.append((name, values))
        elif pc.any(pc.not_equal(values, "")).as_py():
            if position > 1:
                raise DataError(f"Column {position} of {source} has values but no name. Name it.")
            notes.append("The first column has no name, so it is skipped as a row index.")
    table = pa.table([values for _, values in columns], [name for name, _ in columns])
    return table.replace_schema_metadata({"separator": separator}), notes


def _decode(content: bytes, source: str, notes: list[str]) -> str:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
        notes.append("The file is not UTF-8, so it is read as Windows-1252.")
    if not text.strip():
        raise DataError(f"{source} is empty. Export the table again, with a header line.")
    if "\0" in text[:100_000] or text.lstrip()[:2] in ('{"', "[{", "{\n", "[\n"):
        raise DataError(f"{source} is neither delimited text nor Parquet. Save it as one of those.")
    return text


def _usual_width(lines: list[str], separator: str) -> tuple[int, int]:
    """The commonest number of fields in a row, and how many rows have it."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator) if row)
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def _fit(lines: list[str], separator: str) -> int:
    try:
        width, n_rows = _usual_width(lines, separator)
    except csv.Error:
        return 0
    return n_rows if width > 1 else 0


def _find_header(
    lines: list[str], separator: str, source: str, target: str | None
) -> tuple[list[str], int, int]:
    """The header, the number of title lines above it, and the number of lines through it."""
    width, _ = _usual_width(lines, separator)
    if width < 2:
        raise DataError(
            f"{source} has only one column. Separate columns by commas, semicolons, tabs or '|'."
        )
    reader = csv.reader(lines, delimiter=separator)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    rows = [(row, n_lines) for row, n_lines in rows if any(row)]
    if not rows:
        raise DataError(f"{source} is empty. Export the table again, with a header line.")
    wanted = (target or "").strip().casefold()
    n_filled = [sum(map(bool, row)) for row, _ in rows]
    wide = [i for i, count in enumerate(n_filled) if count > max(1, width // 2)] or [0]
    naming = [i for i in wide[:10] if wanted and wanted in map(str.casefold, rows[i][0])]
    index = (naming or wide)[0]
    header, n_lines = rows[index]
    if len(header) < width:  # rows may end in a separator that the header lacks
        header += [""] * (width - len(header))
    return header, index, n_lines


def _read_cells(body: str, separator: str, width: int, source: str, n_skipped: int) -> pa.Table:
    ragged: list[pacsv.InvalidRow] = []

    def on_ragged(row: pacsv.InvalidRow) -> str:
        if not row.text.replace(separator, "").strip(" \t\x1a"):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(position) for position in range(width)]
    try:
        cells = pacsv.read_csv(
            pa.BufferReader(body.encode()),
            pacsv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 24),
            pacsv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pacsv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise DataError(f"Cannot read {source}: {first_line(error)}") from error
        row = ragged[0]
        raise DataError(
            f"Row {row.number + n_skipped} of {source} has {row.actual_columns} fields and the "
            f"header has {width}: {row.text[:60]!r}. Correct or remove it; a field that holds "
            f"{separator!r} needs quotes."
        ) from error
    filled = pa.scalar(False)
    for values in cells.columns:
        filled = pc.or_(filled, pc.not_equal(pc.utf8_trim_whitespace(values), ""))
    return cells.filter(filled)
