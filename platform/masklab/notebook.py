"""`masklab.compare` on a data frame, with a result that shows itself in a notebook."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from markupsafe import Markup

from masklab.config import check_name
from masklab.data.catalog import name_for_file
from masklab.data.frames import to_table
from masklab.data.prepared import find_dataset
from masklab.data.schema import TableOptions
from masklab.errors import ConfigError, MaskLabError, RunError, suggest
from masklab.experiments.board import Board
from masklab.experiments.leaderboard import Leaderboard, build_leaderboard
from masklab.report import tables
from masklab.report.files import csv_rows, write_report
from masklab.storage import Location, open_store

if TYPE_CHECKING:
    from masklab.shipping.predictor import Predictor


@dataclass(frozen=True, repr=False)
class Comparison:
    leaderboard: Leaderboard
    dataset: str  # its name in the store

    @property
    def _board(self) -> Board:
        return next(iter(self.leaderboard.datasets.values()))

    @property
    def verdict(self) -> str | None:
        return self._board.verdict.headline if self._board.verdict else None

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method, as in leaderboard.csv."""
        header, *rows = csv_rows(self.leaderboard)
        return pd.DataFrame(rows, columns=header).drop(columns=["dataset", "origin"])

    def report(self, folder: str | Path) -> None:
        write_report(self.leaderboard, Location.parse(folder))

    def export(
        self, folder: str | Path, method: str = "best", *, onnx: bool = False
    ) -> "Predictor":
        from masklab.shipping.export import choose_sweep, export_sweep
        from masklab.shipping.predictor import Predictor

        dataset = find_dataset(open_store(self.leaderboard.store), self.dataset)
        if not dataset or dataset.info.fingerprint != self._board.fingerprint:
            raise ConfigError(f"{self.dataset} now names another table. Compare this one again.")
        export_sweep(dataset, choose_sweep(dataset, method), Location.parse(folder), onnx=onnx)
        return Predictor.load(folder)

    def _frames(self) -> list[tuple[tables.TextTable, pd.DataFrame]]:
        found = tables.all_tables(self.leaderboard)
        return [(table, pd.DataFrame(table.rows, columns=table.header)) for table in found]

    def __repr__(self) -> str:
        parts = [
            "\n".join(
                [f"{table.title}: {table.subtitle}", frame.to_string(index=False), *table.notes]
            )
            for table, frame in self._frames()
        ]
        return "\n\n".join(filter(None, [self.verdict, *parts]))

    def _repr_html_(self) -> str:
        parts = [Markup("<p><b>{}</b></p>").format(self.verdict or "")]
        for table, frame in self._frames():
            parts.append(Markup("<p>{}: {}</p>").format(table.title, table.subtitle))
            parts.append(Markup(frame.to_html(index=False, border=0)))
            parts += [Markup("<p><small>{}</small></p>").format(note) for note in table.notes]
        return "".join(parts)


def compare(
    frame: Any,
    target: str,
    *,
    methods: str | Sequence[str] | None = None,
    minutes: float | None = None,
    trials: int | None = None,
    seeds: int | None = None,
    config: Mapping[str, Any] | None = None,
    metric: str | None = None,
    reference: str | Path | None = None,
    workers: int | None = None,
    gpus: float | None = None,
    name: str = "frame",
    store: str | Path | None = None,
    **table_options: Any,
) -> Comparison:
    """`masklab compare` on a frame of pandas or Polars, which is stored under `name`.

    `table_options` are the command's, such as time="opened" or drop=["note"]. It runs in a
    process of its own, so that Ray leaves nothing behind in this one.
    """
    known = [field.name for field in fields(TableOptions)]
    for key in table_options.keys() - set(known):
        raise ConfigError(f"compare has no option {key!r}. {suggest(key, known)}")
    check_name(name, of="dataset")
    location, options = (
        open_store(str(store) if store else None),
        TableOptions(target=target, **table_options),
    )
    flags = {
        "methods": methods if isinstance(methods, str | None) else ",".join(methods),
        **{"minutes": minutes, "trials": trials, "seeds": seeds, "workers": workers, "gpus": gpus},
        **{"metric": metric, "reference": reference, "store": location.uri},
    }
    words = [f"--{flag}={value}" for flag, value in flags.items() if value is not None]
    words += [f"--set={k}={'null' if x is None else x}" for k, x in (config or {}).items()]
    with tempfile.TemporaryDirectory(prefix="masklab-") as folder:
        (file := Location(folder) / f"{name}.parquet").write_table(to_table(frame))
        _run(["compare", file.uri, "--json", *options.words(), *words])
    name, reference = name_for_file(file.uri), str(reference) if reference else None
    ranking = build_leaderboard(location, [name], options.split, metric=metric, reference=reference)
    return Comparison(ranking, name)


def _run(words: list[str]) -> None:
    """A method that fails is no error here, so long as others are ranked: the result says so."""
    paths = os.pathsep.join(
        filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    )
    with tempfile.TemporaryFile() as result:
        process = subprocess.Popen(
            [sys.executable, "-m", "masklab", *words],
            stdout=result,
            stderr=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": paths, "PYTHONIOENCODING": "utf-8"},
            encoding="utf-8",
        )
        last = ""
        try:
            for line in process.stderr or ():
                if not (last := line.strip() or last).startswith(("Error: ", "trial ")):
                    print(line, end="", file=sys.stderr)
            process.wait()
        finally:
            process.terminate()
            process.communicate()
        if process.returncode and not result.tell():
            kind = MaskLabError if process.returncode == 2 else RunError
            raise kind(last.removeprefix("Error: "))
