"""A sweep: search on validation rows, choose, rerun over seeds, and only then score test rows."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, Protocol

from masklab.data.prepared import PreparedDataset
from masklab.errors import (
    ConfigError,
    MaskLabError,
    Replaced,
    RunError,
    SettingsClash,
    StoreError,
)
from masklab.experiments.budget import Budget, Cost
from masklab.experiments.lease import Driver, Lease, driver_file
from masklab.experiments.ledger import Entry, Ledger, choose_ledger
from masklab.experiments.request import DEFAULT_SEEDS as DEFAULT_SEEDS
from masklab.experiments.request import Request as Request
from masklab.experiments.results import Final, SweepResult, Trial
from masklab.experiments.roster import Roster
from masklab.experiments.spaces import Point
from masklab.runs.job import Job, split_label
from masklab.runs.presence import Process
from masklab.runs.spec import RunRecord, new_attempt

log = logging.getLogger("masklab")


class Runner(Protocol):
    """Where runs happen. masklab.cluster has the one on Ray."""

    slots: int
    threads: int

    def search(self, sweep: "Sweep") -> None:
        """Run trials until none is running and `sweep.next_job` gives none. Hand in each record."""

    def fit(self, jobs: list[Job], *, hard_stop: float = math.inf) -> list[RunRecord]: ...

    def score(
        self, dataset: PreparedDataset, records: list[RunRecord]
    ) -> list[dict[str, float]]: ...


class Sweep:
    """The driver's state. Its clock starts when it is made, at what earlier drivers have spent."""

    def __init__(
        self, request: Request, runner: Runner, watch: Callable[["Sweep"], None] = lambda _: None
    ) -> None:
        self.request, self.runner, self.watch = request, runner, watch
        self.started = time.time()
        self.phase = "searching"
        self.n_trials = request.n_trials
        self.running: list[str] = []  # a line on each trial, which the runner may give
        self._attempt = new_attempt()
        self._first_attempt: str | None = None  # of the trial that may use all the time
        self._first_has_ended = False
        dataset = request.dataset
        driver = Driver(
            sweep=request.sweep_id,
            attempt=self._attempt,
            name=request.title,
            dataset=split_label(dataset),
            metric=dataset.schema.metric,
            process=Process.this(),
            bound=request.bound,
            ask=request.ask,
            n_trials=self.n_trials,
        )
        self._lease = Lease(dataset.store, driver)
        self.roster = self._roster(self._attempt)

    def __getstate__(self) -> dict[str, Any]:
        # Ray Tune pickles what its searcher holds, and these hold the terminal, actors and locks.
        return vars(self) | dict.fromkeys(["watch", "runner", "_lease", "roster"])

    @property
    def trials(self) -> list[Trial]:
        """Those that have ended, in that order."""
        return self.roster.trials

    @property
    def best(self) -> RunRecord | None:
        return self.roster.best

    def merit(self, validation: dict[str, float]) -> float:
        return self.roster.merit(validation)

    @property
    def share_done(self) -> float:
        minutes = min(self.request.minutes or math.inf, self.request.search_minutes or math.inf)
        by_clock = (time.time() - self.started) / (60 * minutes)
        return min(1.0, max(len(self.trials) / self.n_trials, by_clock))

    @property
    def must_stop(self) -> bool:
        if self._lease.is_lost:
            self._lease.check()
        if (budget := self._budget) is None:
            return False
        return time.time() > budget.hard_stop(self._best_cost, keep_seeds=self._first_has_ended)

    def next_job(self, sample: Callable[[], Point]) -> Job | None:
        """An unfinished trial, a new one, or None. `sample` may be called any number of times."""
        request, roster, budget = self.request, self.roster, self._budget
        while roster.unfinished or roster.has_room:
            deadline, now = None, time.time()
            is_first = self._first_attempt is None and self.best is None
            is_late = now > self.started + 60 * (request.search_minutes or math.inf)
            if is_late and not (is_first or roster.unfinished):
                return None
            if budget and is_first:
                deadline = budget.search_end(None)
            elif budget:
                finished = [record.seconds for record in roster.done]
                if (deadline := budget.trial_deadline(now, self._best_cost, finished)) is None:
                    return None
            entry = roster.unfinished.pop(0) if roster.unfinished else roster.new_entry(sample())
            try:
                job = roster.begin(entry, request.job(entry.point, threads=self.runner.threads))
            except SettingsClash as error:
                roster.note_clash(entry, str(error))
                continue
            if is_first:
                self._first_attempt = job.attempt
            # The first trial may use all the time, so it must leave some to score its own model.
            n_rows_after = self._n_test_rows if is_first else 0
            return replace(job, deadline=deadline, n_rows_after=n_rows_after, optional=not is_first)
        return None

    def hand_in(self, record: RunRecord, rungs: dict[int, float] | None = None) -> None:
        """A trial that was interrupted comes back from `next_job`."""
        has_ended = self.roster.hand_in(record, rungs or {})
        if record.attempt == self._first_attempt:
            self._first_attempt = self._first_attempt if has_ended else None
            self._first_has_ended = has_ended
        self._first_has_ended |= self._first_attempt is None and self.best is not None
        self.watch(self)

    def run(self) -> SweepResult:
        """A sweep that fails is stored too, so that the leaderboard can say so."""
        if stored := self.request.stored_result():
            return self.request.repeat(stored)
        with self._lease.held() as earlier:
            self._continue_from(earlier)
            try:
                if self.roster.unfinished or self.roster.has_room:
                    self.runner.search(self)
                self.roster.end_search()
                finals = self._finals(self._choose())
            except (Replaced, StoreError):
                raise
            except MaskLabError as error:
                with suppress(StoreError):
                    self._commit([], error=str(error))
                raise
            return self._commit(finals)

    def _roster(self, ledger: str) -> Roster:
        request, store = self.request, self.request.dataset.store
        folder = store / "sweeps" / request.sweep_id / ledger
        return Roster(request, Ledger(store, folder, request.bound), self._lease.check)

    def _continue_from(self, earlier: list[Driver]) -> None:
        request, store = self.request, self.request.dataset.store
        for driver in earlier if request.fresh else ():
            driver_file(store, driver.sweep, driver.attempt).remove()
        last = None if request.fresh else choose_ledger(earlier, request.bound)
        if last and last.ledger:
            self.roster = self._roster(last.ledger)
            self.roster.load()
            if self.best is None and last.seconds >= 60 * (request.minutes or math.inf):
                self.roster.forget_progress()  # else a bound that is used up would fail for ever
            else:
                self.started -= last.seconds
            self._first_has_ended = self.best is not None
            log.info(
                "  Continuing: of %d trials, %d ended earlier and %d unfinished.",
                *(self.n_trials, len(self.trials), len(self.roster.unfinished)),
            )
        self._lease.news = self._news
        self._lease.write(ledger=self.roster.ledger.folder.name)

    def _news(self) -> dict[str, Any]:
        best, metric = self.best, self.request.dataset.schema.metric
        return {
            "seconds": time.time() - self.started,
            "phase": self.phase,
            "n_ended": len(self.trials),
            "best": best.validation[metric] if best else None,
            "running": self.running,
        }

    @property
    def _budget(self) -> Budget | None:
        if (minutes := self.request.minutes) is None:
            return None
        end = self.started + 60 * minutes
        return Budget(end=end, seeds=self.request.seeds, slots=self.runner.slots)

    @property
    def _n_test_rows(self) -> int:
        return self.request.dataset.rows["test"] if self.request.score_test else 0

    @property
    def _best_cost(self) -> Cost | None:
        if (best := self.best) is None:
            return None
        per_row = best.predict_seconds / self.request.dataset.rows["val"]
        return Cost(fit=best.seconds, scoring=per_row * self._n_test_rows)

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
        self._lease.check()
        choice = request.dataset.store / "sweeps" / request.sweep_id / f"best.{self._attempt}.json"
        choice.write_document(Trial.of(self.best))
        return self.best

    def _finals(self, best: RunRecord) -> list[Final]:
        request, roster = self.request, self.roster
        jobs = {
            seed: request.job(best.spec.config, seed=seed, threads=self.runner.threads)
            for seed in range(1, request.seeds)
        }
        by_seed, waiting = roster.kept_seeds(jobs)
        self.running = []
        self._enter("rerunning the best settings")
        while timed := self._with_deadlines(waiting):
            begun = [
                roster.begin(entry, replace(jobs[entry.number], deadline=at, attempt=new_attempt()))
                for entry, at in timed
            ]
            hard_stop = self._budget.end if self._budget else math.inf
            ended = self.runner.fit(begun, hard_stop=hard_stop)
            by_seed |= {record.spec.seed: record for record in ended}
            waiting = [entry for record in ended if (entry := roster.hand_in_seed(record))]
        records = [best, *(by_seed[seed] for seed in sorted(by_seed))]
        done = [record for record in records if record.status == "done"]
        scores = {}
        if request.score_test:
            self._enter("scoring the test rows")
            keys = [record.key for record in done]
            scores = dict(zip(keys, self.runner.score(request.dataset, done), strict=True))
        return [Final(record=record, test=scores.get(record.key)) for record in records]

    def _with_deadlines(self, seeds: list[Entry]) -> list[tuple[Entry, float | None]]:
        """Those for which there is time."""
        if not (self._budget and self._best_cost):
            return [(entry, None) for entry in seeds]
        deadlines = self._budget.rerun_deadlines(time.time(), self._best_cost, len(seeds))
        return list(zip(seeds, deadlines, strict=False))

    def _enter(self, phase: str) -> None:
        self.phase = phase
        self.watch(self)

    def _commit(self, finals: list[Final], error: str | None = None) -> SweepResult:
        request, dataset = self.request, self.request.dataset
        result = SweepResult(
            sweep=request.sweep_id,
            attempt=self._attempt,
            name=request.title,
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
            flags=list(request.flags),
        )
        self._lease.check()
        result.write(dataset.store)
        return result
