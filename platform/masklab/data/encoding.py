"""Fitting preprocessing to a stored dataset and writing its encoded shards, a shard at a time."""

import math
from functools import partial

import numpy as np

from masklab.data.arrays import Arrays, to_arrow
from masklab.data.pool import Pool
from masklab.data.prepared import CELLS_PER_SHARD, PreparedDataset
from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.vocabulary import Levels, commonest
from masklab.storage import Location

MAX_COUNTING_TASKS = 32
MAX_MIXED = 256  # shards that one mixed shard draws on, as each costs a read

Runs = list[tuple[Location, int, int]]  # of rows: a file, the first, and the one past the last


def fit(dataset: PreparedDataset, encoding: Encoding, pool: Pool) -> Preprocessor:
    names = dataset.schema.categorical
    n_tasks = min(len(names), MAX_COUNTING_TASKS if len(dataset.files("train")) > 1 else 1)
    groups = [names[index::n_tasks] for index in range(n_tasks)]
    levels: dict[str, Levels] = {}
    count = partial(_count, dataset, encoding.max_categories)
    for found in pool.map(count, groups, "counting categories"):
        levels |= found
    return Preprocessor.of(dataset.schema, levels, dataset.sample("train"), encoding)


def _count(dataset: PreparedDataset, n_words: int, names: tuple[str, ...]) -> dict[str, Levels]:
    return commonest(dataset.shards("train", names), names, n_words)


def write_in_order(
    preprocessor: Preprocessor, files: list[Location], folder: Location, pool: Pool
) -> None:
    write = partial(_transform, preprocessor, folder)
    list(pool.map(write, list(enumerate(files)), "encoding"))


def _transform(preprocessor: Preprocessor, folder: Location, task: tuple[int, Location]) -> None:
    index, file = task
    _write(preprocessor.transform(file.read_table()), folder, index)


def _write(arrays: Arrays, folder: Location, index: int) -> None:
    (folder / f"{index:05}.parquet").write_table(to_arrow(arrays))


def write_mixed(
    preprocessor: Preprocessor,
    files: list[Location],
    folder: Location,
    pool: Pool,
    *,
    store: Location,
    with_target: bool,
) -> None:
    """Shuffle across shards, which must each be shuffled within.

    Each is first stored as rows of equal length, so that any run of them can be read alone. A mixed
    shard then takes its run from every one.
    """
    with pool.scratch(store) as scratch:
        places = [scratch / f"{index}.rows" for index in range(len(files))]
        store_rows = partial(_store_rows, preprocessor, with_target)
        stored = list(pool.map(store_rows, list(zip(files, places, strict=True)), "encoding"))
        n_groups = math.ceil(len(files) / MAX_MIXED)
        tasks: list[tuple[int, Runs]] = []
        for group in range(n_groups):
            sizes = [n_rows for n_rows, _ in stored[group::n_groups]]
            n_shards = math.ceil(sum(sizes) * len(preprocessor.schema.features) / CELLS_PER_SHARD)
            for shard in range(n_shards := min(n_shards, max(sizes))):
                runs = [
                    (place, size * shard // n_shards, size * (shard + 1) // n_shards)
                    for place, size in zip(places[group::n_groups], sizes, strict=True)
                ]
                tasks.append((len(tasks), runs))
        list(pool.map(partial(_mix, stored[0][1], folder), tasks, "shuffling"))


def _store_rows(
    preprocessor: Preprocessor, with_target: bool, task: tuple[Location, Location]
) -> tuple[int, np.dtype]:
    file, place = task
    shard = file.read_table()
    arrays = preprocessor.transform(
        shard if with_target else shard.drop_columns(preprocessor.schema.target)
    )
    rows = np.empty(len(shard), [(key, a.dtype, a.shape[1:]) for key, a in arrays.items()])
    for key, array in arrays.items():
        rows[key] = array
    place.write_bytes(rows.tobytes(), durable=False)
    return len(rows), rows.dtype


def _mix(row: np.dtype, folder: Location, task: tuple[int, Runs]) -> None:
    index, runs = task
    content = b"".join(
        place.read_range(start * row.itemsize, (end - start) * row.itemsize)
        for place, start, end in runs
    )
    rows = np.frombuffer(content, row)
    order = np.random.default_rng(index).permutation(len(rows))
    _write({key: rows[key][order] for key in row.names or ()}, folder, index)
