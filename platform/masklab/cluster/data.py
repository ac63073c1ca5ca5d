"""Rows that Ray Data brings from the encoded shards to Ray Train workers."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, TypeAlias

import ray

from masklab.cluster.placement import Placement
from masklab.cluster.prefetch import Prefetcher
from masklab.data.arrays import Arrays, from_arrow, join
from masklab.data.rows import MemoryRows, Rows, StreamedRows
from masklab.runs.fit import Job

if TYPE_CHECKING:
    import ray.data

    # One worker's share of a part: blocks to keep, a stream, or None for what it kept last time.
    Share: TypeAlias = list[tuple[ray.ObjectRef, range]] | ray.data.DataIterator | None

CELLS_PER_BLOCK = 16_000_000  # of a stream, shuffled together
READERS_PER_GPU = 2


class Dealer:
    """Shares a job's rows among the workers of one crew, and knows what they have kept."""

    def __init__(self, placement: Placement) -> None:
        self._placement = placement
        self._kept: set[tuple[str, str]] = set()  # by folder and part
        self._ahead: dict[str, list[dict[str, Share]]] = {}  # by attempt

    def prepare(self, job: Job) -> None:
        """Start the processes that the job's streams need, while its workers are starting too."""
        _start_ray_data(job)
        self._ahead = {job.attempt: self._share(job)}

    def deal(self, job: Job) -> list[dict[str, Share]]:
        """One entry for each worker, which must get it."""
        shares, self._ahead = self._ahead.get(job.attempt) or self._share(job), {}
        folder = job.encoded.folder.uri
        self._kept = {(folder, part) for part in job.parts if self._keeps(job, part)}
        return shares

    def _keeps(self, job: Job, part: str) -> bool:
        if part != "val":
            return self._placement.keeps_rows
        # They are read many times an epoch.
        return self._placement.can_keep(job.dataset.rows["val"] * len(job.dataset.schema.features))

    def _share(self, job: Job) -> list[dict[str, Share]]:
        """Rows to train on are shared equally, for equal steps. That drops rows, so "val" isn't."""
        n_workers = self._placement.workers
        shares: list[dict[str, Share]] = [dict.fromkeys(job.parts) for _ in range(n_workers)]
        for part in job.parts:
            if (job.encoded.folder.uri, part) not in self._kept:
                splits = (_read_once if self._keeps(job, part) else _stream)(
                    job, part, self._placement
                )
                for share, split in zip(shares, splits, strict=True):
                    share[part] = split
        return shares


def _dataset(job: Job, part: str, placement: Placement, *, shuffled: bool) -> ray.data.Dataset:
    from masklab.cluster.shards import read_shards

    readers = placement.workers * (READERS_PER_GPU if placement.gpus else 1)
    seed = job.spec.seed if shuffled else None
    return read_shards(job.encoded.files(part), readers=readers, seed=seed)


def _start_ray_data(job: Job) -> None:
    """Ray Data's processes start with its first work: better now, than with a worker waiting."""
    from masklab.cluster.shards import read_shards

    read_shards(job.encoded.files("val")[-1:], readers=1, seed=None).materialize()


def _read_once(job: Job, part: str, placement: Placement) -> list[Share]:
    whole = _dataset(job, part, placement, shuffled=False).materialize()
    bundles = list(whole.iter_internal_ref_bundles())
    blocks = [block for bundle in bundles for block in bundle.block_refs]
    sizes = [meta.num_rows or 0 for bundle in bundles for meta in bundle.metadata]
    return [
        [(blocks[index], rows) for index, rows in share]
        for share in deal_rows(sizes, placement.workers, equally=part != "val")
    ]


def deal_rows(sizes: list[int], n_workers: int, *, equally: bool) -> list[list[tuple[int, range]]]:
    """For each worker, its blocks' numbers and its rows of each."""
    n_rows = sum(sizes) - (sum(sizes) % n_workers if equally else 0)
    starts = list(itertools.accumulate(sizes, initial=0))
    shares = []
    for rank in range(n_workers):
        first, end = n_rows * rank // n_workers, n_rows * (rank + 1) // n_workers
        own = [
            range(max(0, first - at), min(n, end - at))
            for at, n in zip(starts, sizes, strict=False)
        ]
        shares.append([(index, rows) for index, rows in enumerate(own) if rows])
    return shares


def _stream(job: Job, part: str, placement: Placement) -> list[Share]:
    from masklab.cluster.backpressure import wait_for_workers

    dataset = _dataset(job, part, placement, shuffled=part != "val")
    wait_for_workers(dataset.context, placement.workers)
    return [*dataset.streaming_split(placement.workers, equal=part != "val")]


class Larder:
    """A worker's rows. Those that fit are kept for its next job on the same preprocessing."""

    def __init__(self) -> None:
        self._kept: dict[str, Rows] = {}
        self._streams: list[Prefetcher] = []
        self._loading = 0.0

    def open(self, job: Job, shares: dict[str, Share]) -> list[Rows]:
        started = time.perf_counter()
        self._kept = {part: self._kept[part] for part, share in shares.items() if share is None}
        rows = dict(self._kept)
        for part, share in shares.items():
            if isinstance(share, list):
                blocks = [from_arrow(ray.get(ref).slice(own.start, len(own))) for ref, own in share]
                kept = MemoryRows(join(blocks)) if blocks else StreamedRows(list)
                rows[part] = self._kept[part] = kept
            elif share is not None:
                size = max(1, CELLS_PER_BLOCK // len(job.dataset.schema.features))
                self._streams.append(Prefetcher(partial(_blocks, share, size)))
                rows[part] = StreamedRows(self._streams[-1].blocks)
        self._loading = time.perf_counter() - started
        return [rows[part] for part in job.parts]

    def waited(self) -> float:
        """Seconds spent waiting for rows since `open` was called."""
        return self._loading + sum(stream.waited for stream in self._streams)

    def close_streams(self) -> None:
        while self._streams:
            self._streams.pop().close()


def _blocks(stream: ray.data.DataIterator, size: int) -> Iterator[Arrays]:
    return map(from_arrow, stream.iter_batches(batch_size=size, batch_format="pyarrow"))
