"""Rows that Ray Data streams from the encoded shards into Ray Train workers."""

from collections.abc import Iterator
from typing import Any

import ray.data
import ray.train

from masklab.cluster.backpressure import wait_for_workers
from masklab.data.arrays import Arrays, from_arrow, join
from masklab.data.rows import MemoryRows, Rows, StreamedRows
from masklab.runs.fit import Job

CELLS_PER_BLOCK = 16_000_000  # of a stream, shuffled together


def read_datasets(job: Job) -> dict[str, ray.data.Dataset]:
    return {
        part: ray.data.read_parquet(
            [file.path for file in job.encoded.files(part)],
            filesystem=job.encoded.folder.filesystem,
            partitioning=None,  # a folder named a=b is no column
            shuffle=ray.data.FileShuffleConfig(seed=job.spec.seed) if part != "val" else None,
        )
        for part in job.parts
    }


class ExactValidation(ray.train.DataConfig):
    """Rows to train on are shared equally, for equal steps. That drops rows, so "val" is not."""

    def configure(
        self, datasets: dict[str, ray.data.Dataset], world_size: int, *_: Any, **__: Any
    ) -> list[dict[str, ray.data.DataIterator]]:
        shares: list[dict[str, ray.data.DataIterator]] = [{} for _ in range(world_size)]
        for part, dataset in datasets.items():
            dataset.context.execution_options.preserve_order = True  # so that a seed repeats
            wait_for_workers(dataset.context, world_size)
            splits = dataset.streaming_split(world_size, equal=part != "val")
            for share, split in zip(shares, splits, strict=True):
                share[part] = split
        return shares


def worker_rows(job: Job, part: str, *, keep: bool) -> Rows:
    shard = ray.train.get_dataset_shard(part)
    n_columns = len(job.dataset.schema.features)

    def blocks() -> Iterator[Arrays]:
        size = max(1, CELLS_PER_BLOCK // n_columns)
        return map(from_arrow, shard.iter_batches(batch_size=size, batch_format="pyarrow"))

    if not keep:
        return StreamedRows(blocks)
    kept = list(blocks())  # each further pass would cost seconds of Ray Data's start-up
    return MemoryRows(join(kept)) if kept else StreamedRows(list)
