"""One piece of a large table to its shards, and all shards to their place in the store."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa

from masklab.data.hashing import hash_cells, mix
from masklab.data.inference import as_plain_text
from masklab.data.plan import Plan
from masklab.data.prepared import (
    PREPARATION_VERSION,
    SAMPLE_ROWS,
    PreparedDataset,
    write_shard,
)
from masklab.data.schema import ROW_ID, Origin, Schema
from masklab.data.sides import SIDES, Sides
from masklab.data.sources.pieces import Piece, Read, Spool
from masklab.data.tally import FIGURES_FILE, Figures, Tally
from masklab.errors import DataError, StoreError
from masklab.storage import Location

SKETCH_SIZE = 4096  # distinct values are counted exactly up to this, and within 2% beyond
SAMPLE_CELLS, LEAST_SAMPLE_ROWS = 16_000_000, 5000
SAMPLED = ("train", "val")

Task = tuple[int, Piece, int, list[np.ndarray]]  # its number, its first row, its sides by split
Samples = dict[tuple[str, str], list[Read]]  # by split and part


@dataclass(frozen=True, kw_only=True)
class Written:
    """What is learnt from writing pieces. It adds up."""

    sums: np.ndarray  # of hashes, for each column and then each split
    tallies: list[Tally]  # by split
    samples: Samples
    labels: frozenset[str]
    n_infinite: Counter[str]
    notes: tuple[str, ...]

    def __add__(self, other: "Written") -> "Written":
        return Written(
            sums=self.sums + other.sums,
            tallies=[a + b for a, b in zip(self.tallies, other.tallies, strict=True)],
            samples={
                key: self.samples.get(key, []) + other.samples.get(key, [])
                for key in self.samples | other.samples
            },
            labels=self.labels | other.labels,
            n_infinite=self.n_infinite + other.n_infinite,
            notes=tuple(dict.fromkeys(self.notes + other.notes)),
        )

    @classmethod
    def total(cls, parts: Iterable["Written"]) -> "Written":
        return reduce(cls.__add__, parts)


@dataclass(frozen=True)
class Sharder:
    plan: Plan
    folder: Location
    spool: Spool
    sample_shares: dict[str, dict[str, float]]  # by split, then by part

    @classmethod
    def of(cls, plan: Plan, scratch: Location, splits: list[Sides]) -> "Sharder":
        n_rows = SAMPLE_CELLS // len(plan.schema.features)
        n_rows = min(SAMPLE_ROWS, max(LEAST_SAMPLE_ROWS, n_rows))
        shares = {s.name: {part: n_rows / s.n_rows[part] for part in SAMPLED} for s in splits}
        return cls(plan, scratch / "shards", Spool(scratch / "samples"), shares)

    def write(self, task: Task) -> Written:
        index, piece, start, sides = task
        schema = self.plan.schema
        raw, notes = piece.read()
        if len(raw) != len(sides[0]):
            raise DataError("The table changed while it was being read. Prepare it again.")
        rows, n_infinite = self.plan.apply(raw)
        del raw
        row_ids = np.arange(start, start + len(rows))
        # A sum over rows is the same however the table is cut, so any copy of it agrees.
        places = mix(row_ids.astype(np.uint64)) | np.uint64(1)
        sums = [hash_cells(column) @ places for column in rows.columns]
        sums += [mix(side.astype(np.uint64)) @ places for side in sides]
        rows = rows.append_column(ROW_ID, pa.array(row_ids))
        drawn = mix(places) / 2.0**64  # for each row, a number from 0 to 1
        samples: Samples = {}
        tallies = [
            self._write_split(split, index, rows, side, drawn, samples)
            for split, side in zip(self.sample_shares, sides, strict=True)
        ]
        target = rows[schema.target].chunk(0)
        return Written(
            sums=np.array(sums, dtype=np.uint64),
            tallies=tallies,
            samples=samples,
            labels=frozenset(
                () if schema.task == "regression" else target.unique().drop_null().to_pylist()
            ),
            n_infinite=n_infinite,
            notes=tuple(notes),
        )

    def _write_split(
        self,
        split: str,
        index: int,
        rows: pa.Table,
        side: np.ndarray,
        drawn: np.ndarray,
        samples: Samples,
    ) -> Tally:
        """Adds its share to `samples`."""
        schema, folder, trained = self.plan.schema, self.folder / split, rows[:0]
        for part, code in SIDES.items():
            positions = np.flatnonzero(side == code)
            if not len(positions):
                continue
            if part in ("train", "unlabelled"):  # so that any run of its rows is a fair sample
                positions = np.random.default_rng(index).permutation(positions)
                shard = rows.take(positions)
            else:
                shard = rows if len(positions) == len(rows) else rows.take(positions)
            trained = shard if part == "train" else trained
            # Parquet would store a whole dictionary, with the values of the other parts' rows.
            plain = shard if len(shard) == len(rows) else as_plain_text(shard)
            write_shard(folder, part, index, plain, schema.target)
            if part in SAMPLED:
                chosen = positions[drawn[positions] < self.sample_shares[split][part]]
                sample = as_plain_text(rows.take(np.sort(chosen)))
                samples[split, part] = [self.spool.hold_rows(sample)]
        return Tally.of(schema, trained, sketch_size=SKETCH_SIZE)

    def finish(self, written: Written) -> None:
        """Store what `describe` and preprocessing would else need a pass over the shards for."""
        for split, tally in zip(self.sample_shares, written.tallies, strict=True):
            folder = self.folder / split
            (folder / FIGURES_FILE).write_document(tally.finish())
            for part in SAMPLED:
                sample = pa.concat_tables(read()[0] for read in written.samples[split, part])
                order = np.random.default_rng(0).permutation(len(sample))
                (folder / "sample" / f"{part}.parquet").write_table(sample.take(order))


def fingerprint(schema: Schema, origin: Origin, written: Written) -> str:
    header = f"{PREPARATION_VERSION} {origin} {schema.model_dump_json(exclude_defaults=True)}"
    return hashlib.sha256(header.encode() + written.sums.astype("<u8").tobytes()).hexdigest()[:16]


def move_into_place(shards: Location, dataset: PreparedDataset) -> None:
    """If the store has these very rows already, and whole, they stay: a job may be reading them."""
    home = dataset.store / "tables" / dataset.info.fingerprint
    if not ((home / "dataset.json").exists() and all(map(_is_whole, dataset.folds))):
        home.remove_folder()
        shards.move_folder(home)


def _is_whole(dataset: PreparedDataset) -> bool:
    counts = dataset.rows | {"sealed": dataset.rows["test"]}
    try:
        for part in SAMPLED:
            dataset.sample(part)
        (dataset.folder / FIGURES_FILE).read_document(Figures)
        return all(sum(map(len, dataset.shards(part))) == n for part, n in counts.items())
    except StoreError:
        return False
