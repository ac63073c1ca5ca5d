"""A sheet of an Excel or OpenDocument workbook."""

import io
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from masklab.data.limits import check_columns
from masklab.data.schema import TableOptions
from masklab.data.sources.header import find_header, title_notes
from masklab.data.sources.packing import Content
from masklab.data.sources.pieces import Opened, Piece, Spool
from masklab.data.sources.records import cell_text, column_of
from masklab.errors import DataError, first_line, some, suggest

OLD_EXCEL = b"\xd0\xcf\x11\xe0"
ROWS_TO_SNIFF = 200

Grid = list[list[Any]]  # rows that are not blank; an empty cell is ""


def open_workbook(content: Content, options: TableOptions) -> Opened:
    source = content.file.label
    sheets = _sheets(content, options.member)
    headers = {name: _header(grid, options.target) for name, grid in sheets.items()}
    wanted = (options.target or "").strip().casefold()
    fitting = [name for name in sheets if wanted in map(str.casefold, headers[name][1])]
    if not sheets:
        raise DataError(f"{source} is empty. Export the table again, with a header line.")
    if len(sheets) > 1 and len(fitting) != 1:
        raise DataError(f"Pick one sheet of {source} with --member. {suggest('', sheets)}")
    name = (fitting or list(sheets))[0]
    index, header = headers[name]
    check_columns(len(header), source)
    body = sheets[name][index + 1 :]
    columns = [
        column_of(
            [None if row[position] == "" else row[position] for row in body], options.decimal or "."
        )
        for position in range(len(header))
    ]
    rows = pa.table(columns, header)
    notes = title_notes(index)
    if others := [other for other in sheets if other != name]:
        notes.append(f"The sheet {name!r} is read, and not {some(others)}. See --member.")

    def cut(spool: Spool) -> Iterator[Piece]:
        yield Piece(spool.hold_rows(rows), 1)

    return Opened(names=header, n_rows=len(rows), n_bytes=rows.nbytes, pieces=cut, notes=notes)


def _sheets(content: Content, member: str | None) -> dict[str, Grid]:
    from python_calamine import CalamineError, CalamineWorkbook

    source = content.file.label
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(content.whole()))
        if member and member not in book.sheet_names:
            raise DataError(
                f"--member: {source} has no sheet {member!r}. {suggest(member, book.sheet_names)}"
            )
        grids = {
            name: [
                row for row in book.get_sheet_by_name(name).to_python() if row.count("") < len(row)
            ]
            for name in ([member] if member else book.sheet_names)
        }
    except CalamineError as error:
        raise DataError(
            f"Cannot read the workbook {source}: {first_line(error).rstrip('.')}. "
            "Save it again, without a password."
        ) from error
    return {name: grid for name, grid in grids.items() if grid}


def _header(grid: Grid, target: str | None) -> tuple[int, list[str]]:
    rows = [[cell_text(cell).strip() for cell in row] for row in grid[:ROWS_TO_SNIFF]]
    index = find_header(rows, max(sum(map(bool, row)) for row in rows), target)
    return index, rows[index]
