"""A task over a file of any size, a piece at a time."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from masklab.data.schema import TableOptions
from masklab.data.sources.files import Source, open_rows
from masklab.data.sources.pieces import Piece
from masklab.errors import DataError
from masklab.shipping.folders import Packed
from masklab.shipping.output import check_output, writing
from masklab.shipping.predictor import Predictor
from masklab.shipping.tasks import Seen, Task, run
from masklab.storage import Location

ABSENT_FLAG = "--absent-as-gaps"

Results = Iterable[tuple[pa.Table, Seen]]


def on_piece(task: Task, predictor: Predictor, piece: Piece) -> Iterator[tuple[pa.Table, Seen]]:
    raw, notes = piece.read()
    for table, seen in run(task, predictor, raw) if len(raw) else ():
        yield table, replace(seen, notes=(*notes, *seen.notes))


@dataclass(frozen=True)
class Remote:
    """A task that travels to a worker, and loads its model there once."""

    task: Task
    files: Packed
    options: TableOptions
    device: str

    @cached_property
    def _predictor(self) -> Predictor:
        return for_file(Predictor.of_packed(self.files, device=self.device), self.options)

    def __call__(self, piece: Piece) -> Results:
        return on_piece(self.task, self._predictor, piece)


def for_file(predictor: Predictor, options: TableOptions) -> Predictor:
    return predictor.with_notation(decimal=options.decimal, date_order=options.dates)


@dataclass(frozen=True)
class FileJob:
    predictor: Predictor
    source: Source
    out: Location | None
    absent_as_gaps: bool

    @classmethod
    def open(
        cls,
        predictor: Predictor,
        file: str,
        options: TableOptions,
        out: Location | None,
        *,
        absent_as_gaps: bool,
    ) -> "FileJob":
        """Refuses whatever can be seen without reading the rows."""
        if out:
            check_output(out)
        # One of the model's columns shows which line is the header, and which sheet to read.
        hint = predictor.columns[0] if len(predictor.columns) > 1 else None
        reading = replace(
            options, target=hint, decimal=options.decimal or predictor.schema.parsing.decimal
        )
        levels = [word for words in predictor.parser.words.values() for word in words]
        source = open_rows(file, reading, [*predictor.columns, predictor.schema.target], levels)
        if out and any(_is_same(out, part.file.location) for part in source.parts):
            raise DataError(f"--out {out} is the input, which it would replace. Name another file.")
        job = cls(for_file(predictor, options), source, out, absent_as_gaps)
        for part in source.parts:
            if part.names is not None:
                job._check(part.names, part.file.label)
        return job

    def finish(self, results: Results, on_rows: Callable[[int], None]) -> tuple[Seen, list[str]]:
        """Write the results as they come. Returns warnings too."""
        seen = Seen()
        with writing(self.out) if self.out else nullcontext() as writer:
            for table, own in results:
                if writer:
                    writer.write(table)
                on_rows((seen := seen + own).n_rows)
            if not seen.n_rows:
                raise self.source.no_rows()
            # Each row of JSON names its own columns, so only now is an absent one known.
            parts = [part.names for part in self.source.parts if part.names is not None]
            absent = [
                note
                for names in parts or [list(seen.names)]
                for note in self._check(names, self.source.label)
            ]
        warnings = [*absent, *seen.notes, *seen.drift_warnings(self.predictor)]
        if writer and writer.n_guarded:
            warnings.append(
                f"{writer.n_guarded:,} cells begin like formulas, so they got a ' before them. "
                "A .parquet file keeps them as they are."
            )
        return seen, list(dict.fromkeys(warnings))

    def _check(self, names: Iterable[str], label: str) -> list[str]:
        return self.predictor.parser.check_columns(
            sorted(names), label, absent_as_gaps=self.absent_as_gaps, flag=ABSENT_FLAG
        )


def _is_same(one: Location, other: Location) -> bool:
    return one == other or (
        one.is_local and os.path.realpath(one.path) == os.path.realpath(other.path)
    )
