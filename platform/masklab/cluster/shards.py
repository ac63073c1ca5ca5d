"""Encoded shards as a source for Ray Data. Its readers import this module, so it loads no torch."""

import logging
import random
from collections.abc import Iterator
from functools import partial

import pyarrow as pa
import ray.data
from ray.data.block import BlockMetadata

from masklab.storage import Location


def read_shards(files: list[Location], *, readers: int, seed: int | None) -> ray.data.Dataset:
    """With a seed, every pass takes the files in a new order.

    The readers reserve no CPU. Else they would wait for ever, without an error, once workers held
    them all: on a cluster that has shrunk, or that another job shares. `read_parquet` cannot do
    so, as it samples the files in tasks that take a CPU each.
    """
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = ray.data.read_datasource(
        _Shards(files, seed),
        num_cpus=0,
        compute=ray.data.TaskPoolStrategy(size=readers),
        override_num_blocks=len(files),  # else it cuts shards up, and each piece costs a message
    )
    dataset.context.execution_options.preserve_order = True  # so that a seed repeats
    return dataset


def _read(file: Location) -> Iterator[pa.Table]:
    yield file.read_table()


class _Shards(ray.data.Datasource):
    def __init__(self, files: list[Location], seed: int | None) -> None:
        super().__init__()
        self._files, self._seed = files, seed

    def get_name(self) -> str:
        return "Shards"

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(
        self,
        parallelism: int,
        per_task_row_limit: int | None = None,
        data_context: ray.data.DataContext | None = None,
    ) -> list[ray.data.ReadTask]:
        files = list(self._files)
        if self._seed is not None:
            n_passes = data_context._execution_idx if data_context else 0
            random.Random(f"{self._seed}/{n_passes}").shuffle(files)
        unknown = BlockMetadata(num_rows=None, size_bytes=None, exec_stats=None, input_files=None)
        return [ray.data.ReadTask(partial(_read, file), unknown) for file in files]
