"""A sweep: search on validation rows, choose, rerun over seeds, and only then score test rows."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from masklab.config import digest
from masklab.data.prepared import PreparedDataset
from masklab.errors import ConfigError, MaskLabError, RunError, SettingsClash
from masklab.experiments.budget import Budget, Cost
from masklab.experiments.results import Final, SweepResult, Trial
from masklab.experiments.spaces import Point, Space
from masklab.methods.base import Method
from masklab.metrics import merit
from masklab.runs.fit import Job, make_job
from masklab.runs.spec import RunRecord, new_attempt

DEFAULT_SEEDS = 3


@dataclass(frozen=True, kw_only=True)
class Request:
    method: type[Method[Any]]
    dataset: PreparedDataset
    space: Space
    trials: int
    seeds: int = DEFAULT_SEEDS
    minutes: float | None = None
    search_minutes: float | None = None  # after which no trial starts; it cuts no run short
    name: str | None = None
    score_test: bool = True

    @property
    def n_trials(self) -> int:
        return int(min(self.trials, self.space.grid_size))

    @property
    def sweep_id(self) -> str:
        data = [self.dataset.info.fingerprint, self.dataset.split]
        return digest(
            [*data, self.method.name, self.method.version, self.space.to_json(), self.name]
        )

    def job(self, point: Point, *, seed: int = 0, threads: int = 1) -> Job:
        method = self.method.configure(
            self.space.fixed | point, dataset=self.dataset.info.name, source="trial"
        )
        return make_job(self.dataset, method, seed=seed, threads=threads)


class Runner(Protocol):
    """Where runs happen. masklab.cluster has the one on Ray."""

    slots: int
    threads: int

    def search(self, sweep: "Sweep") -> None:
        """Run trials for as long as `sweep.next_job` gives any, and hand in each record."""

    def fit(self, jobs: list[Job], *, hard_stop: float = math.inf) -> list[RunRecord]: ...

    def score(
        self, dataset: PreparedDataset, records: list[RunRecord]
    ) -> list[dict[str, float]]: ...


class Sweep:
    """The driver's state. Its clock starts when it is made."""

    def __init__(
        self, request: Request, runner: Runner, watch: Callable[["Sweep"], None] = lambda _: None
    ) -> None:
        self.request, self.runner, self.watch = request, runner, watch
        self.started = time.time()
        self.phase = "searching"
        self.n_trials = request.n_trials
        self.trials: list[Trial] = []  # in the order in which they ended
        self.best: RunRecord | None = None
        self._attempt = new_attempt()
        self._n_started = 0
        self._first_has_ended = False
        self._first_attempt: str | None = None
        self._costs: dict[str, Cost] = {}  # of the trials that ran to their end, by attempt
        self._budget = None
        if request.minutes is not None:
            end = self.started + 60 * request.minutes
            self._budget = Budget(end=end, seeds=request.seeds, slots=runner.slots)

    def __getstate__(self) -> dict[str, Any]:
        # Ray Tune pickles what its searcher holds, and these hold the terminal and actors.
        return vars(self) | {"watch": None, "runner": None}

    @property
    def share_done(self) -> float:
        minutes = min(self.request.minutes or math.inf, self.request.search_minutes or math.inf)
        by_clock = (time.time() - self.started) / (60 * minutes)
        return min(1.0, max(len(self.trials) / self.n_trials, by_clock))

    @property
    def must_stop(self) -> bool:
        if self._budget is None:
            return False
        keep_seeds = self._first_has_ended
        return time.time() > self._budget.hard_stop(self._best_cost, keep_seeds=keep_seeds)

    def next_job(self, sample: Callable[[], Point]) -> Job | None:
        """The next trial, or None if the search is over. `sample` may be called more than once."""
        while self._n_started < self.n_trials:
            deadline, now, is_first = None, time.time(), self._first_attempt is None
            if not is_first and now > self.started + 60 * (self.request.search_minutes or math.inf):
                return None
            if self._budget and is_first:
                deadline = self._budget.search_end(None)
            elif self._budget:
                finished = [cost.fit for cost in self._costs.values()]
                deadline = self._budget.trial_deadline(now, self._best_cost, finished)
                if deadline is None:
                    return None
            self._n_started += 1
            point = sample()
            try:
                job = self.request.job(point, threads=self.runner.threads)
            except SettingsClash as error:
                config = self.request.space.fixed | point
                self.trials.append(
                    Trial(run=None, config=config, status="failed", error=str(error))
                )
                continue
            self._first_attempt = self._first_attempt or job.attempt
            # The first trial may use all the time, so it must leave some to score its own model.
            n_rows_after = self._n_test_rows if is_first else 0
            return replace(job, deadline=deadline, n_rows_after=n_rows_after, optional=not is_first)
        return None

    def hand_in(self, record: RunRecord) -> None:
        self.trials.append(Trial.of(record))
        self._first_has_ended |= record.attempt == self._first_attempt
        if record.status == "done":
            self._costs[record.attempt] = Cost(
                fit=record.seconds,
                scoring=record.predict_seconds
                * self._n_test_rows
                / self.request.dataset.rows["val"],
            )
            if self.best is None or self.merit(record.validation) > self.merit(
                self.best.validation
            ):
                self.best = record
        self.watch(self)

    def merit(self, validation: dict[str, float]) -> float:
        metric = self.request.dataset.schema.metric
        return merit(metric, validation[metric])

    def run(self) -> SweepResult:
        """A sweep that fails is stored too, so that the leaderboard can say so."""
        try:
            self.runner.search(self)
            finals = self._finals(self._choose())
        except MaskLabError as error:
            self._commit([], error=str(error))
            raise
        return self._commit(finals)

    @property
    def _n_test_rows(self) -> int:
        return self.request.dataset.rows["test"] if self.request.score_test else 0

    @property
    def _best_cost(self) -> Cost | None:
        return self._costs[self.best.attempt] if self.best else None

    def _choose(self) -> RunRecord:
        request = self.request
        if self.best is None:
            errors = [trial.error for trial in self.trials if trial.error]
            if errors:
                raise RunError(
                    f"No trial of {request.method.name} finished. The first: {errors[0]}"
                )
            raise ConfigError(
                f"No trial of {request.method.name} finished in "
                f"{60 * (request.minutes or 0):.0f} s. "
                "Raise --minutes, or choose a smaller model with --set."
            )
        choice = request.dataset.store / "sweeps" / request.sweep_id / f"best.{self._attempt}.json"
        choice.write_document(Trial.of(self.best))
        return self.best

    def _finals(self, best: RunRecord) -> list[Final]:
        request, budget = self.request, self._budget
        deadlines: list[float | None] = [None] * (request.seeds - 1)
        if budget:
            deadlines = [*budget.rerun_deadlines(time.time(), self._costs[best.attempt])]
        jobs = [
            replace(
                request.job(best.spec.config, seed=seed, threads=self.runner.threads),
                deadline=deadline,
            )
            for seed, deadline in enumerate(deadlines, start=1)
        ]
        self._enter("rerunning the best settings")
        records = [best, *self.runner.fit(jobs, hard_stop=budget.end if budget else math.inf)]
        done = [record for record in records if record.status == "done"]
        scores = {}
        if request.score_test:
            self._enter("scoring the test rows")
            keys = [record.key for record in done]
            scores = dict(zip(keys, self.runner.score(request.dataset, done), strict=True))
        return [Final(record=record, test=scores.get(record.key)) for record in records]

    def _enter(self, phase: str) -> None:
        self.phase = phase
        self.watch(self)

    def _commit(self, finals: list[Final], error: str | None = None) -> SweepResult:
        request, dataset = self.request, self.request.dataset
        result = SweepResult(
            sweep=request.sweep_id,
            attempt=self._attempt,
            name=request.name or request.method.name,
            method=request.method.name,
            dataset=dataset.info.name,
            fingerprint=dataset.info.fingerprint,
            split=dataset.split,
            space=request.space.to_json(),
            minutes=request.minutes,
            search_minutes=request.search_minutes,
            seeds_wanted=request.seeds,
            trials=self.trials,
            best=Trial.of(self.best) if self.best else None,
            finals=finals,
            seconds=time.time() - self.started,
            finished=time.time(),
            error=error,
        )
        result.write(dataset.store)
        return result
