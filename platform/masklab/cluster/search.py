"""The search: Ray Tune runs the trials that Optuna proposes, and stops the poor ones."""

import io
import json
import logging
import time
import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from functools import partial
from types import SimpleNamespace
from typing import Any
from unittest import mock

import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from ray import tune
from ray.tune.execution import tune_controller
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from masklab.cluster.connect import session_folder
from masklab.cluster.lender import Lender
from masklab.cluster.slot import Slot
from masklab.cluster.slots import IDLE_SECONDS, Slots
from masklab.cluster.trial import GRACE_CHECKS
from masklab.errors import MaskLabError
from masklab.experiments.spaces import Dimension, Point
from masklab.experiments.sweep import Sweep
from masklab.runs.job import Job
from masklab.runs.spec import RunRecord, new_attempt
from masklab.storage import Location

RANDOM_TRIALS = 8  # before Optuna's model takes over


def search(sweep: Sweep, slots: Slots, scratch: Location | None = None) -> None:
    """Tune's own files stay out of the store: the sweep's ledger is what a search resumes from."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # a failure is told by its record
    label = f"{sweep.request.method.name}-{sweep.request.dataset.info.name}"
    with (
        warnings.catch_warnings(action="ignore"),
        redirect_stdout(io.StringIO()),  # it prints despite verbose=0
        closing(Lender(slots)) as lender,
        # The controller takes any resource manager, but Tuner has no argument for one.
        mock.patch.object(tune_controller, "PlacementGroupResourceManager", return_value=lender),
    ):
        searcher = _Searcher(sweep, lender)
        tune.Tuner(
            Slot,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_Scheduler(searcher),
                num_samples=-1,
                reuse_actors=True,
                trial_name_creator=partial(_trial_name, label),
                trial_dirname_creator=partial(_trial_name, label),
            ),
            run_config=tune.RunConfig(
                name=f"{label}-{new_attempt()}",
                storage_path=session_folder(),
                stop=_Clock(searcher),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    for trial_id in list(searcher.running):
        searcher.on_trial_complete(trial_id)
    if searcher.fault:
        raise searcher.fault


def _trial_name(label: str, trial: Trial) -> str:
    return f"{label}-{trial.trial_id}"


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(dimension)
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


@dataclass
class _Running:
    job: Job
    point: Point
    optuna_id: str | None  # None if it was proposed earlier, and is being continued
    news: dict[str, Any] = field(default_factory=dict)  # the latest
    rungs: dict[int, float] = field(default_factory=dict)


class _Searcher(OptunaSearch):
    """Optuna picks the settings; the sweep decides whether there is time for another trial."""

    def __init__(self, sweep: Sweep, lender: Lender) -> None:
        space, roster = sweep.request.space, sweep.roster
        # OptunaSearch refuses a space in which everything is fixed.
        dimensions: dict[str, Dimension] = space.dimensions or {"": [None]}
        super().__init__(
            {key: _distribution(dimension) for key, dimension in dimensions.items()},
            metric="merit",
            mode="max",
            points_to_evaluate=roster.first_points() if space.dimensions else None,
            # With the same seed, a search that is continued would draw its first points again.
            sampler=optuna.samplers.TPESampler(
                seed=len(roster.entries), n_startup_trials=RANDOM_TRIALS
            ),
        )
        self.sweep, self.lender = sweep, lender
        self.running: dict[str, _Running] = {}  # by Tune's id
        self.fault: MaskLabError | None = None
        self._wanted = time.monotonic()  # when a slot last had a trial to start
        for number, trial in roster.ended.items():
            self._recall(roster.entries[number].point, trial.validation)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"lender": None}

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Tune would pass an error on with a traceback for its text. So the search ends first."""
        try:
            yield
        except MaskLabError as error:
            self.fault = self.fault or error

    def suggest(self, trial_id: str) -> Any:
        """Tune asks again after None. A trial that is still running may yet have to restart."""
        with self.guarded():
            if not (self.fault or self.sweep.must_stop):
                return self._next(trial_id)
        return self.FINISHED

    def _next(self, trial_id: str) -> Any:
        roster, slots = self.sweep.roster, self.lender.slots
        if not (roster.unfinished or roster.has_room):
            if time.monotonic() > self._wanted + IDLE_SECONDS:
                slots.shed(keep=1)
            return None if self.running else self.FINISHED
        self._wanted = time.monotonic()
        slots.fill()
        if not self.running and not self.lender.n_up:
            self.sweep.watch(self.sweep)
            slots.wait(1, 1.0)
        if len(self.running) >= self.lender.n_up:  # a deadline counts from when a slot is there
            return None
        asked: list[str] = []

        def sample() -> Point:
            if asked:  # the last point's settings clashed
                OptunaSearch.on_trial_complete(self, asked[-1], error=True)
            asked.append(f"{trial_id}-{len(asked)}")
            point = OptunaSearch.suggest(self, asked[-1]) or {}
            return point if self.sweep.request.space.dimensions else {}

        if (job := self.sweep.next_job(sample)) is None:
            return None if self.running else self.FINISHED
        point = roster.running_entry(job).point
        self.running[trial_id] = _Running(job, point, asked[-1] if asked else None)
        return {"job": job}

    def save(self, checkpoint_path: str) -> None:
        """Nothing resumes from Tune's snapshots."""

    def on_trial_result(self, trial_id: str, result: dict) -> None:
        """The scheduler hears every result, and notes it."""

    def note(self, trial_id: str, news: dict[str, Any]) -> None:
        if running := self.running.get(trial_id):
            running.news = news
            running.rungs |= {news["checks"]: news["merit"]} if "checks" in news else {}
        self.sweep.running = [
            f"{each.job.title.rpartition(', ')[2]}: {each.news.get('state', 'starting')}"
            for each in self.running.values()
        ]

    def on_trial_complete(
        self, trial_id: str, result: dict | None = None, error: bool = False
    ) -> None:
        if self.fault or trial_id not in self.running:
            return
        running = self.running.pop(trial_id)
        self.note(trial_id, {})
        with self.guarded():
            record = self._settle(running.job, result or running.news, is_lost=error)
            self.sweep.hand_in(record, running.rungs)
            if running.optuna_id is None:
                self._recall(running.point, record.validation)
            else:
                told = {"merit": self.sweep.merit(record.validation)} if record.validation else None
                super().on_trial_complete(running.optuna_id, told, error=told is None)

    def _settle(self, job: Job, news: dict[str, Any], *, is_lost: bool) -> RunRecord:
        """If it has finished, its own record stands."""
        if isinstance(fault := news.get("fault"), MaskLabError):
            raise fault
        known = {
            "seconds": news.get("seconds", 0.0),
            "fit_seconds": news.get("fit_seconds", 0.0),
            **json.loads(news.get("for_record", "{}")),
        }
        if is_lost or fault:
            return job.settle_failure(**known)
        return job.settle(
            "pruned",
            validation={job.dataset.schema.metric: news["best"]} if "best" in news else {},
            stopped_by="clock" if self.sweep.must_stop else "scheduler",
            **known,
        )

    def _recall(self, point: Point, validation: dict[str, float] | None) -> None:
        if point and validation:
            with suppress(ValueError):  # the first trial may lie outside the space's ranges
                self.add_evaluated_point(point, self.sweep.merit(validation))


class _Scheduler(ASHAScheduler):
    def __init__(self, searcher: _Searcher) -> None:
        super().__init__(
            time_attr="checks",
            metric="merit",
            mode="max",
            grace_period=GRACE_CHECKS,
            reduction_factor=2,
            max_t=2**20,
        )
        self.searcher, roster = searcher, searcher.sweep.roster
        for entry in (roster.entries[number] for number in roster.ended):
            earlier: Any = SimpleNamespace(trial_id=entry.name)
            for checks, merit in sorted(entry.rungs.items()):  # they still set the bar
                self._brackets[0].on_result(earlier, checks, merit)

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict) -> str:
        """A trial that failed later may have set the bar, so the only hope of a result goes on."""
        self.searcher.note(trial.trial_id, result)
        verdict = super().on_trial_result(tune_controller, trial, result)
        is_only_hope = self.searcher.sweep.best is None and len(self.searcher.running) == 1
        return self.CONTINUE if is_only_hope else verdict


class _Clock(tune.Stopper):
    """Stops what has overrun its deadline. Tune asks often, which also keeps the bar moving."""

    def __init__(self, searcher: _Searcher) -> None:
        self.searcher = searcher

    def __call__(self, trial_id: str, result: dict) -> bool:
        return False

    def stop_all(self) -> bool:
        sweep = self.searcher.sweep
        with self.searcher.guarded():
            sweep.watch(sweep)
            return sweep.must_stop or self.searcher.fault is not None
        return True
