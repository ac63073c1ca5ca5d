"""Training a study's models over seeds. A run that the store has is never done again."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from masklab.experiments.heldout import recall
from masklab.experiments.ledger import has_its_model
from masklab.runs.job import Job, make_job
from masklab.runs.spec import RunRecord, new_attempt, whole_runs
from masklab.runs.tracking import Restarts
from masklab.studies.measures import Measure
from masklab.studies.plan import Plan

log = logging.getLogger("masklab")

OnEnd = Callable[[RunRecord], None]


class Workers(Protocol):
    """Where a study's work happens. masklab.cluster has the one on Ray."""

    def fit(self, jobs: list[Job], on_end: OnEnd) -> list[RunRecord]: ...

    def measure(self, measures: Sequence[Measure]) -> list[Any]: ...


@dataclass(frozen=True)
class Trained:
    plan: Plan
    records: list[list[list[RunRecord]]]  # by arm, seed and fold

    def done(self, arm: int) -> list[list[RunRecord]]:
        """Of the seeds that finished on every fold."""
        return [seed for seed in self.records[arm] if all(r.status == "done" for r in seed)]


def train(
    plans: list[Plan],
    workers: Workers,
    *,
    fresh: bool = False,
    on_progress: Callable[[int, int], None] = lambda *_: None,
) -> list[Trained]:
    """Studies that share a model share its runs. `on_progress` gets those ended, and all to do."""
    jobs: dict[str, Job] = {}

    def run_ids(plan: Plan, arm: int, seed: int) -> list[str]:
        ids = []
        for fold, method in zip(plan.folds, plan.methods[arm], strict=True):
            job = make_job(fold, method, seed=seed, threads=1)
            name = f"study-{plan.study.name}"
            job = job.tracked(name=name, role=f"{method.name}, seed {seed}", lineage="study")
            ids.append(jobs.setdefault(job.spec.run_id, job).spec.run_id)
        return ids

    wanted = [
        [[run_ids(p, arm, seed) for seed in range(p.study.seeds)] for arm in range(len(p.arms))]
        for p in plans
    ]
    records = {} if fresh else {run: r for run, job in jobs.items() if (r := _stored(job))}
    waiting = [job for run, job in jobs.items() if run not in records]
    for job in waiting if fresh else ():
        assert job.tracking is not None
        job.tracking.checkpoints.remove_folder()
    log.info("%d runs, of which %d are in the store.", len(jobs), len(records))
    records |= _until_they_end(waiting, workers, on_progress)
    return [
        Trained(plan, [[[records[run] for run in seed] for seed in arm] for arm in runs])
        for plan, runs in zip(plans, wanted, strict=True)
    ]


def _stored(job: Job) -> RunRecord | None:
    """The latest, so that a repeat of --fresh shows the same. No score has a say in that."""
    store = job.dataset.store
    found = reversed(list(whole_runs(store, job.spec)))
    return next((record for record in found if has_its_model(store, record)), None)


def _until_they_end(
    jobs: list[Job], workers: Workers, on_progress: Callable[[int, int], None]
) -> dict[str, RunRecord]:
    records: dict[str, RunRecord] = {}
    restarts, n_runs = Restarts(), len(jobs)

    def on_end(record: RunRecord) -> None:
        records[record.spec.run_id] = record
        on_progress(len(records), n_runs)

    while jobs:
        ended = zip(jobs, workers.fit(jobs, on_end), strict=True)
        jobs = []
        for job, record in ended:
            if job.tracking and restarts.allow(job.tracking, record):
                log.warning("  %s is interrupted, and will go on: %s", job.title, record.error)
                jobs.append(replace(job, attempt=new_attempt()))
    return records


def measured(measures: list[Measure], workers: Workers) -> list[Any]:
    figures = {measure.file: recall(measure.file) for measure in measures}
    if left := {m.file: m for m in measures if figures[m.file] is None}:
        figures |= zip(left, workers.measure(list(left.values())), strict=True)
    return [figures[measure.file] for measure in measures]
