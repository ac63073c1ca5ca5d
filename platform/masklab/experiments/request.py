"""What a sweep is asked for, and the stored result if it has all been done."""

import time
from dataclasses import dataclass
from typing import Any

from masklab.config import digest
from masklab.data.prepared import PreparedDataset
from masklab.experiments.lease import Bound, drivers_of
from masklab.experiments.ledger import choose_ledger, has_its_model, may_do_better
from masklab.experiments.results import SweepResult
from masklab.experiments.spaces import Point, Space
from masklab.methods.base import Method
from masklab.runs.job import Job, make_job
from masklab.runs.spec import new_attempt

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
    fresh: bool = False  # whether to forget what earlier commands did for this sweep
    # An equal share of what the user gave. `minutes` is what starting workers has left of it.
    minutes_asked: float | None = None
    flags: tuple[str, ...] = ()  # of a `sweep` command that asks for the same

    @property
    def title(self) -> str:
        return self.name or self.method.name

    @property
    def bound(self) -> Bound:
        minutes = self.minutes and round(self.minutes_asked or self.minutes, 6)
        return Bound(minutes=minutes, search_minutes=self.search_minutes)

    @property
    def ask(self) -> str:
        return digest([self.n_trials, self.seeds, self.score_test])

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

    def stored_result(self) -> SweepResult | None:
        """If the last driver finished this very request, and nothing in it is worth a new try."""
        store = self.dataset.store
        last = None if self.fresh else choose_ledger(drivers_of(store, self.sweep_id), self.bound)
        if not last or (last.state, last.ask, last.bound) != ("finished", self.ask, self.bound):
            return None
        file = store / "results" / f"{last.sweep}.{last.attempt}.json"
        if (result := file.read_if_whole(SweepResult)) is None:  # its ledger gives it again
            return None
        ends = [(trial.status, trial.stopped_by) for trial in result.trials if trial.run]
        ends += [(final.record.status, final.record.stopped_by) for final in result.finals]
        if any(may_do_better(*end) for end in ends):
            return None
        return result if all(has_its_model(store, f.record) for f in result.done) else None

    def repeat(self, result: SweepResult) -> SweepResult:
        """Make a stored result the latest again, as the leaderboard shows a method's latest."""
        changes = {"attempt": new_attempt(), "finished": time.time()}
        result = result.model_copy(update=changes | {"dataset": self.dataset.info.name})
        result.write(self.dataset.store)
        return result
