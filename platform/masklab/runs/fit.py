"""From a job to a committed record, in whichever process the job lands."""

import platform
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, lru_cache
from importlib import metadata
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch

import masklab
from masklab.data.encoded import PARTS, POOLED, Encoded, encode
from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows, Rows, TuningData
from masklab.errors import MaskLabError, RunError, first_line
from masklab.methods import find_method
from masklab.methods.base import Method
from masklab.runs.bundle import Bundle
from masklab.runs.spec import (
    RunRecord,
    RunSpec,
    Status,
    artifacts,
    new_attempt,
    record_file,
    run_id,
)
from masklab.training.context import Context, Progress
from masklab.training.world import World

PROCESS_DIED = "its process died, perhaps for lack of memory"

T = TypeVar("T")


class Stopped(BaseException):
    """Raised by a `report` to end a run. Whoever stopped it writes its record."""


@dataclass(frozen=True, kw_only=True)
class Job:
    """One attempt at a run: all that a worker needs to be told."""

    spec: RunSpec
    dataset: PreparedDataset
    encoded: Encoded
    parts: tuple[str, ...] = PARTS  # of `encoded`, in the order in which `fit` takes them
    threads: int = 1
    deadline: float | None = None  # as time.time()
    n_rows_after: int = 0
    optional: bool = True  # if so, and it starts after its deadline, it does not train at all
    attempt: str = field(default_factory=new_attempt)

    def commit(self, status: Status, **fields: Any) -> RunRecord:
        record = RunRecord(
            spec=self.spec,
            attempt=self.attempt,
            dataset=split_label(self.dataset),
            status=status,
            **fields,
        )
        record_file(self.dataset.store, self.spec, self.attempt).write_document(record)
        return record

    def settle(self, status: Status, **fields: Any) -> RunRecord:
        """The worker's record, or the given one if it was stopped or lost before it wrote any."""
        file = record_file(self.dataset.store, self.spec, self.attempt)
        return file.read_document(RunRecord) if file.exists() else self.commit(status, **fields)


def split_label(dataset: PreparedDataset) -> str:
    """The label of one split, which says which fold it is."""
    return f"{dataset.label}, {dataset.split}" if len(dataset.info.splits) > 1 else dataset.label


def cells_held(dataset: PreparedDataset, *, pooled: bool) -> int:
    """The size of what a run trains on, with the pooled part if it may use one."""
    n_unlabelled = dataset.rows["unlabelled"] * len(dataset.schema.features)
    return 2 * dataset.n_cells + n_unlabelled if pooled and n_unlabelled else dataset.n_cells


def make_job(dataset: PreparedDataset, method: Method[Any], *, seed: int, threads: int) -> Job:
    """Runs on the driver, which alone preprocesses and loads text models."""
    identity = run_id(
        fingerprint=dataset.info.fingerprint,
        split=dataset.split,
        method=method.name,
        version=method.version,
        changed=method.config.model_dump(mode="json", exclude_defaults=True),
        seed=seed,
    )
    spec = RunSpec(
        run_id=identity,
        fingerprint=dataset.info.fingerprint,
        split=dataset.split,
        method=method.name,
        method_version=method.version,
        config=method.config.model_dump(mode="json"),
        seed=seed,
    )
    pools = method.uses_unlabelled and dataset.rows["unlabelled"]
    return Job(
        spec=spec,
        dataset=dataset,
        encoded=encode(dataset, method.encoding()),
        parts=(*PARTS, POOLED) if pools else PARTS,
        threads=threads,
    )


class Here:
    """This process as the place of runs, with `gpus` of a GPU. A cluster's Crew is its like."""

    def __init__(self, gpus: float = 0.0) -> None:
        self._world = World(device=torch.device("cuda" if gpus else "cpu"), gpu_share=gpus or 1)

    def fit(self, job: Job, report: Callable[[Progress], None]) -> RunRecord:
        return fit_here(job, report, self._world)

    def call(self, function: Callable[[World], T]) -> T:
        return function(self._world)

    def load(self, job: Job) -> None:
        """Read now what the job would read first."""
        _rows_in_memory(job.encoded, job.parts)
        _versions()

    def close(self) -> None:
        _rows_in_memory.cache_clear()


def fit_here(
    job: Job, report: Callable[[Progress], None] = lambda _: None, world: World | None = None
) -> RunRecord:
    """Fit in this process, with the table in memory. A failure is a record too."""
    try:
        rows = _rows_in_memory(job.encoded, job.parts)
        record = fit(job, *rows, world=world or World(), report=report)
    except Exception as error:
        return job.commit("failed", error=explain(error))
    assert record is not None
    return record


def fit(
    job: Job,
    train: Rows,
    val: Rows,
    pooled: Rows | None = None,
    *,
    world: World,
    report: Callable[[Progress], None],
    waited: Callable[[], float] = lambda: 0.0,
) -> RunRecord | None:
    """Fit on this worker's rows. The first worker alone saves the model and commits a record."""
    started, dataset = time.time(), job.dataset
    if job.optional and job.deadline and max(world.gather(started)) > job.deadline:
        # One step of training would pass for a result.
        return job.commit("pruned", stopped_by="clock") if world.rank == 0 else None
    method = find_method(job.spec.method).configure(job.spec.config)
    data, reporting = tuning_data(job, train, val, pooled), 0.0

    def timed_report(progress: Progress) -> None:
        nonlocal reporting
        reporting -= time.perf_counter()
        report(progress)
        reporting += time.perf_counter()

    context = Context(
        seed=job.spec.seed,
        world=world,
        threads=job.threads,
        deadline=job.deadline,
        n_rows_after=job.n_rows_after,
        report=timed_report,
    )
    fit_started = time.perf_counter()
    model, outcome = method.fit(data, context)
    fit_seconds = time.perf_counter() - fit_started - reporting
    wait_seconds = max(world.gather(waited()))
    if not np.isfinite(outcome.validation.values).all():
        raise RunError("The model predicts values that are not finite. Lower its learning rate.")
    if world.rank:
        return None

    environment = _versions() | {"device": world.device.type, "workers": str(world.size)}
    folder = artifacts(dataset.store, job.spec, job.attempt)
    Bundle(job.spec, method, data.preprocessor, model).save(folder / "model", environment)
    (folder / "validation.parquet").write_table(outcome.validation.to_arrow(dataset.schema))
    keys = dict.fromkeys(key for entry in outcome.history for key in entry)
    history = pa.table({key: [entry.get(key) for entry in outcome.history] for key in keys})
    (folder / "history.parquet").write_table(history)
    return job.commit(
        "done",
        validation=outcome.validation.score(dataset.schema),
        steps=outcome.steps,
        stopped_by=outcome.stopped_by,
        seconds=time.time() - started,
        fit_seconds=fit_seconds,
        wait_seconds=wait_seconds,
        predict_seconds=outcome.predict_seconds,
        diagnostics={key: x for key, x in outcome.diagnostics.items() if np.isfinite(x)},
        environment=environment,
    )


def tuning_data(job: Job, train: Rows, val: Rows, pooled: Rows | None = None) -> TuningData:
    n_rows = job.dataset.rows
    return TuningData(
        preprocessor=Preprocessor.load(job.encoded.folder),
        train=train,
        val=val,
        n_train=n_rows["train"],
        n_val=n_rows["val"],
        unlabelled=pooled,
        n_unlabelled=n_rows["train"] + n_rows["unlabelled"] if pooled else 0,
    )


def explain(error: BaseException) -> str:
    kind = "" if isinstance(error, MaskLabError) else f"{type(error).__name__}: "
    return kind + first_line(error)


@lru_cache(maxsize=2)  # a reused trial actor reads the table once
def _rows_in_memory(encoded: Encoded, parts: tuple[str, ...]) -> tuple[Rows, ...]:
    return tuple(MemoryRows(encoded.read(part)) for part in parts)


@cache
def _versions() -> dict[str, str]:
    versions = {"masklab": masklab.__version__, "python": platform.python_version()}
    for library in ("torch", "xgboost", "xgboost-cpu", "lightgbm", "catboost"):
        for found in metadata.distributions(name=library):
            versions[library] = found.version
    return versions
