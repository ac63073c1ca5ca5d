"""From a job to a committed record, in whichever process the job lands."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch

from masklab.data.encoded import Encoded
from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows, Rows, TuningData
from masklab.errors import Diverged, NewerFormat, StoreOutage
from masklab.methods import find_method
from masklab.runs.bundle import Bundle
from masklab.runs.curves import Curves
from masklab.runs.environment import environment
from masklab.runs.job import PROCESS_DIED as PROCESS_DIED
from masklab.runs.job import Job as Job
from masklab.runs.job import explain as explain
from masklab.runs.job import make_job as make_job
from masklab.runs.job import split_label as split_label
from masklab.runs.spec import RunRecord, artifacts
from masklab.training.checkpoints import Checkpoints
from masklab.training.context import Context, Progress
from masklab.training.world import World

T = TypeVar("T")


class Stopped(BaseException):
    """Raised by a `report` to end a run. Whoever stopped it writes its record."""


def cells_held(dataset: PreparedDataset, *, pooled: bool) -> int:
    """The size of what a run trains on, with the pooled part if it may use one."""
    n_unlabelled = dataset.rows["unlabelled"] * len(dataset.schema.features)
    return 2 * dataset.n_cells + n_unlabelled if pooled and n_unlabelled else dataset.n_cells


class Here:
    """This process as the place of runs, with `gpus` of a GPU. A cluster's Crew is its like."""

    def __init__(self, gpus: float = 0.0) -> None:
        self._world = World(device=torch.device("cuda" if gpus else "cpu"), gpu_share=gpus or 1)
        self.is_sound = True  # after running out of memory, a new process does better

    def fit(self, job: Job, report: Callable[[Progress], None]) -> RunRecord:
        record = fit_here(job, report, self._world)
        self.is_sound = record.stopped_by != "interruption"
        return record

    def call(self, function: Callable[[World], T]) -> T:
        return function(self._world)

    def load(self, job: Job) -> None:
        """Read now what the job would read first."""
        _rows_in_memory(job.encoded, job.parts, job.max_rows)

    def close(self) -> None:
        _rows_in_memory.cache_clear()


def fit_here(
    job: Job, report: Callable[[Progress], None] = lambda _: None, world: World | None = None
) -> RunRecord:
    """Fit in this process, with the table in memory. A failure is a record too."""
    world = world or World()
    try:
        rows = _rows_in_memory(job.encoded, job.parts, job.max_rows)
        record = fit(job, *rows, world=world, report=report)
    except (StoreOutage, NewerFormat):
        raise
    except Exception as error:
        # Its traceback holds the run's memory, which may be what is lacking.
        return job.settle_failure(error.with_traceback(None), environment=environment(world))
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
        if world.rank:
            return None
        return job.commit("pruned", stopped_by="clock", environment=environment(world))
    method = find_method(job.spec.method).configure(job.spec.config)
    data, reporting = tuning_data(job, train, val, pooled), 0.0
    curves = job.tracking.open_curves(job.spec) if job.tracking and not world.rank else Curves([])

    checkpoints = _checkpoints(job, world)

    def for_record() -> dict[str, Any]:
        return {
            "environment": environment(world) | {"threads": str(job.threads)},
            "resumed_step": checkpoints.resumed_step if checkpoints else None,
            "notes": [*(checkpoints.faults if checkpoints else ()), *curves.faults.values()],
        }

    def timed_report(progress: Progress) -> None:
        nonlocal reporting
        reporting -= time.perf_counter()
        figures = {**progress.figures, "wait_seconds": waited()}
        progress = replace(progress, figures=figures, for_record=for_record())
        curves.add(progress)
        report(progress)
        reporting += time.perf_counter()

    context = Context(
        seed=job.spec.seed,
        world=world,
        threads=job.threads,
        deadline=job.deadline,
        n_rows_after=job.n_rows_after,
        report=timed_report,
        checkpoints=checkpoints,
    )
    fit_started = time.perf_counter()
    try:
        model, outcome = method.fit(data, context)
    except BaseException as error:
        curves.close("FAILED" if isinstance(error, Exception) else "KILLED")
        raise
    fit_seconds = time.perf_counter() - fit_started - reporting
    curves.close("FINISHED")
    wait_seconds = max(world.gather(waited()))
    if not np.isfinite(outcome.validation.values).all():
        raise Diverged("The model predicts values that are not finite. Lower its learning rate.")
    if world.rank:
        return None

    folder = artifacts(dataset.store, job.spec, job.attempt)
    Bundle(job.spec, method, data.preprocessor, model).save(folder / "model", environment(world))
    (folder / "validation.parquet").write_table(outcome.validation.to_arrow(dataset.schema))
    keys = dict.fromkeys(key for entry in outcome.history for key in entry)
    history = pa.table({key: [entry.get(key) for entry in outcome.history] for key in keys})
    (folder / "history.parquet").write_table(history)
    earlier = checkpoints.seconds_before if checkpoints else 0.0
    return job.commit(
        "done",
        validation=outcome.validation.score(dataset.schema),
        steps=outcome.steps,
        stopped_by=outcome.stopped_by,
        seconds=earlier + time.time() - started,
        fit_seconds=earlier + fit_seconds,
        wait_seconds=wait_seconds,
        predict_seconds=outcome.predict_seconds,
        diagnostics={key: x for key, x in outcome.diagnostics.items() if np.isfinite(x)},
        sample=", ".join(filter(None, [_label_note(job), method.sample_note(data.n_train)]))
        or None,
        **for_record(),
    )


def _label_note(job: Job) -> str | None:
    n_rows = job.dataset.rows["train"]
    return f"had {job.n_labelled:,} of {n_rows:,} labels" if job.n_labelled < n_rows else None


def _checkpoints(job: Job, world: World) -> Checkpoints | None:
    if job.tracking is None:
        return None
    return Checkpoints(
        job.tracking.checkpoints,
        world,
        inputs=job.encoded.folder.name,
        seconds=job.tracking.checkpoint_seconds,
        takes_hurried=job.deadline is not None,
    )


def warm_up(world: World) -> None:
    """Load what every run needs, before its clock starts."""
    import_module("tensorboardX")
    environment(world)


def tuning_data(job: Job, train: Rows, val: Rows, pooled: Rows | None = None) -> TuningData:
    n_rows = job.dataset.rows
    return TuningData(
        preprocessor=Preprocessor.load(job.encoded.folder),
        train=train,
        val=val,
        n_train=job.n_labelled,
        n_val=n_rows["val"],
        unlabelled=pooled,
        n_unlabelled=n_rows["train"] + n_rows["unlabelled"] if pooled else 0,
    )


@lru_cache(maxsize=2)  # a reused trial actor reads the table once
def _rows_in_memory(
    encoded: Encoded, parts: tuple[str, ...], max_rows: int | None = None
) -> tuple[Rows, ...]:
    return tuple(MemoryRows(encoded.read(p, max_rows if p == parts[0] else None)) for p in parts)
