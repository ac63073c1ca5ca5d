"""A user's own table, in any form, as one file or many."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, pairwise

import pyarrow as pa

from masklab.data.inference import assign_roles, infer, matching
from masklab.data.limits import MIB, check_columns
from masklab.data.schema import PART, TableOptions, TypedTable
from masklab.data.sides import check_options
from masklab.data.sources import columnar, workbook
from masklab.data.sources.delimited import open_delimited
from masklab.data.sources.header import BlankRows, column_names, tidy, without_totals
from masklab.data.sources.lines import Text
from masklab.data.sources.packing import Content
from masklab.data.sources.paths import File, find_files
from masklab.data.sources.pieces import (
    PIECE_BYTES,
    Cells,
    Opened,
    Piece,
    Spool,
    filled,
    joined,
    stretch,
    then,
)
from masklab.data.sources.records import is_json, open_json
from masklab.errors import DataError, some

# Past any of these a table is prepared piece by piece.
LARGE_CELLS, LARGE_ROWS, LARGE_BYTES = 50_000_000, 4_000_000, 512 * MIB


@dataclass(frozen=True)
class Part:
    file: File
    opened: Opened
    is_for_people: bool = False  # if so, it may have blank rows, repeated headers and totals
    blank_rows: BlankRows = "skip"
    levels: Collection[str] = ()

    @property
    def names(self) -> list[str] | None:
        if self.opened.names is None:
            return None
        own = column_names(self.opened.names, self.file.label)
        return list(dict.fromkeys([*own, *self.file.partition]))

    def pieces(self, spool: Spool) -> Iterator[Piece]:
        step = partial(
            tidy,
            source=self.file.label,
            is_for_people=self.is_for_people,
            blank_rows=self.blank_rows,
        )
        for piece, following in pairwise(chain(self.opened.pieces(spool), [None])):
            assert piece is not None
            piece = then(piece, step)
            if following is None and self.is_for_people:
                piece = then(piece, partial(without_totals, levels=self.levels))
            yield then(piece, partial(_with_constants, self.file.partition))


@dataclass(frozen=True)
class Source:
    """A table whose files have been found and opened, but not read."""

    label: str
    parts: list[Part]
    options: TableOptions
    notes: list[str]

    @property
    def is_large(self) -> bool:
        opened = [part.opened for part in self.parts]
        n_rows = sum(file.n_rows for file in opened)
        return (
            n_rows > LARGE_ROWS
            or n_rows * len(opened[0].names or ()) > LARGE_CELLS
            or sum(file.n_bytes for file in opened) > LARGE_BYTES
        )

    @property
    def commas_likely(self) -> bool:
        return any(part.opened.commas_likely for part in self.parts)

    def pieces(self, spool: Spool) -> Iterator[Piece]:
        return filled(piece for part in self.parts for piece in part.pieces(spool))

    def share_in(self, pieces: list[Piece]) -> float:
        """About how much of it these pieces are."""
        n_bytes = sum(part.opened.n_bytes for part in self.parts)
        return min(
            1.0,
            len(pieces)
            * PIECE_BYTES
            * stretch(len(self.parts[0].opened.names or ()))
            / max(1, n_bytes),
        )

    def no_rows(self) -> DataError:
        return DataError(f"{self.label} has a header but no rows. Export the table again.")

    def read(self) -> TypedTable:
        """All of it, in memory."""
        raw, notes = joined(list(self.pieces(Spool()))).read()
        if not len(raw):
            raise self.no_rows()
        raw = raw.replace_schema_metadata({"separator": ";"} if self.commas_likely else None)
        return infer(raw, self.options, tuple(dict.fromkeys(self.notes + notes)))


def read_file(source: str, options: TableOptions) -> TypedTable:
    return open_source(source, options).read()


def open_source(source: str, options: TableOptions) -> Source:
    check_options(options)
    files, notes = find_files(source)
    parts = [_open(file, options, options.member) for file in files]
    if options.test_file:
        test_files, _ = find_files(options.test_file)
        if shared := {file.location for file in files} & {file.location for file in test_files}:
            raise DataError(
                f"{shared.pop()} is in both the table and --test-file. Leave it out of one."
            )
        tests = [_open(file, options, None) for file in test_files]
        parts = [*(_as("train", part) for part in parts), *(_as("test", part) for part in tests)]
        options = replace(options, split_column=PART)
    if (names := parts[0].names) is not None:
        assign_roles(names, options)  # a wrong flag is told before any row is read
    for part in parts[1:]:
        _check_alike(parts[0], part, options)
    notes += [note for part in parts for note in part.opened.notes]
    return Source(source, parts, options, notes)


def open_rows(
    source: str, options: TableOptions, known: Collection[str] = (), levels: Collection[str] = ()
) -> Source:
    """A table that need not have a target: rows to score, or their scores.

    With only `known` columns, a blank row may be a real one, and its place is its only key.
    Likewise a last row that begins with "Average", if that is among the categories' `levels`.
    """
    files, notes = find_files(source)
    parts = [_open(file, options, options.member) for file in files]
    parts = [
        replace(p, blank_rows="keep" if {*(p.names or ())} <= {*known} else "tell", levels=levels)
        for p in parts
    ]
    return Source(source, parts, options, notes + [n for part in parts for n in part.opened.notes])


def _open(file: File, options: TableOptions, member: str | None) -> Part:
    content = Content.of(file, member)
    start, _ = content.head(8)
    if content.archive == "workbook" or start.startswith(workbook.OLD_EXCEL):
        sheet = None if content.member else member
        return Part(file, workbook.open_workbook(content, replace(options, member=sheet)), True)
    if member and not content.member:
        raise DataError(
            f"--member picks a file in an archive or a workbook's sheet, and {file.label} is "
            "neither. Leave it out."
        )
    if start.startswith(columnar.PARQUET):
        part = Part(file, columnar.open_parquet(content))
    elif start.startswith((columnar.ARROW_FILE, columnar.ARROW_STREAM)):
        part = Part(file, columnar.open_arrow(content))
    elif is_json((text := Text.of(content, options.encoding)).head):
        part = Part(file, open_json(text, options.decimal or "."))
    else:
        part = Part(file, open_delimited(text, options), True)
    check_columns(len(part.names or ()), file.label)
    return part


def _as(side: str, part: Part) -> Part:
    return replace(part, file=replace(part.file, partition=part.file.partition | {PART: side}))


def _with_constants(constants: dict[str, str], rows: pa.Table) -> Cells:
    for name, value in constants.items():
        if name not in rows.column_names:
            rows = rows.append_column(name, pa.repeat(value, len(rows)))
    return rows, []


def _check_alike(first: Part, other: Part, options: TableOptions) -> None:
    if first.names is None or other.names is None:
        return
    for has, lacks in ((first, other), (other, first)):
        names, present = has.names or [], set(lacks.names or ())
        present |= {name for wanted in options.drop for name in matching(wanted, names)}
        if absent := [name for name in names if name not in present]:
            fix = "The files of one table need the same columns, or --drop for those that differ."
            if options.test_file and matching(options.target or "", absent):
                fix = "Test rows need their target, to be scored."
            raise DataError(
                f"{lacks.file.label} lacks {some(absent, limit=5)}, "
                f"which {has.file.label} has. {fix}"
            )
