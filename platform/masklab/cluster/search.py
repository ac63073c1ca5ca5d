"""The search: Ray Tune runs the trials that Optuna proposes, and stops the poor ones."""

import io
import logging
import warnings
from contextlib import closing, redirect_stdout
from functools import partial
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

from masklab.cluster.slot import Slot
from masklab.cluster.slots import Lender, Slots
from masklab.cluster.trial import GRACE_CHECKS
from masklab.experiments.spaces import Dimension, Point
from masklab.experiments.sweep import Sweep
from masklab.runs.fit import PROCESS_DIED, Job
from masklab.storage import Location

RANDOM_TRIALS = 8  # before Optuna's model takes over


def search(sweep: Sweep, slots: Slots, scratch: Location) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # a failure is told by its record
    request = sweep.request
    searcher = _Searcher(sweep)
    label = f"{request.method.name}-{request.dataset.info.name}"
    with (
        warnings.catch_warnings(),
        redirect_stdout(io.StringIO()),  # it prints despite verbose=0
        closing(Lender(slots)) as lender,
        # The controller takes any resource manager, but Tuner has no argument for one.
        mock.patch.object(tune_controller, "PlacementGroupResourceManager", return_value=lender),
    ):
        warnings.simplefilter("ignore")
        tune.Tuner(
            Slot,
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                scheduler=_Scheduler(searcher),
                num_samples=-1,
                max_concurrent_trials=sweep.runner.slots,
                reuse_actors=True,
                trial_name_creator=partial(_trial_name, label),
                trial_dirname_creator=partial(_trial_name, label),
            ),
            run_config=tune.RunConfig(
                name=f"{label}-{request.sweep_id}",
                storage_path=scratch.path,
                storage_filesystem=scratch.filesystem,
                stop=_Clock(sweep),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
                verbose=0,
            ),
        ).fit()
    for trial_id in list(searcher.running):
        searcher.on_trial_complete(trial_id)


def _trial_name(label: str, trial: Trial) -> str:
    return f"{label}-{trial.trial_id}"


def _distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(dimension)
    if dimension.integer:
        return IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


class _Searcher(OptunaSearch):
    """Optuna picks the settings; the sweep decides whether there is time for another trial."""

    def __init__(self, sweep: Sweep) -> None:
        space = sweep.request.space
        # OptunaSearch refuses a space in which everything is fixed.
        dimensions: dict[str, Dimension] = space.dimensions or {"": [None]}
        super().__init__(
            {key: _distribution(dimension) for key, dimension in dimensions.items()},
            metric="merit",
            mode="max",
            points_to_evaluate=space.first_points(sweep.n_trials) if space.dimensions else None,
            sampler=optuna.samplers.TPESampler(seed=0, n_startup_trials=RANDOM_TRIALS),
        )
        self.sweep = sweep
        self.running: dict[str, tuple[str, Job]] = {}  # by Tune's id: Optuna's, and the job

    def suggest(self, trial_id: str) -> Any:
        asked: list[str] = []

        def sample() -> Point:
            if asked:  # the last point's settings clashed
                OptunaSearch.on_trial_complete(self, asked[-1], error=True)
            asked.append(f"{trial_id}-{len(asked)}")
            point = OptunaSearch.suggest(self, asked[-1]) or {}
            return point if self.sweep.request.space.dimensions else {}

        job = self.sweep.next_job(sample)
        if job is None:
            return self.FINISHED
        self.running[trial_id] = (asked[-1], job)
        return {"job": job}

    def save(self, checkpoint_path: str) -> None:
        """Nothing resumes from Tune's snapshots."""

    def on_trial_result(self, trial_id: str, result: dict) -> None:
        """Only the scheduler uses scores along the way."""

    def on_trial_complete(
        self, trial_id: str, result: dict | None = None, error: bool = False
    ) -> None:
        if trial_id not in self.running:
            return
        optuna_id, job = self.running.pop(trial_id)
        if error:
            record = job.settle("failed", error=PROCESS_DIED)
        else:  # finished, and then its own record stands; or stopped
            result = result or {}
            record = job.settle(
                "pruned",
                validation={job.dataset.schema.metric: result["best"]} if "best" in result else {},
                stopped_by="clock" if self.sweep.must_stop else "scheduler",
                seconds=result.get("seconds", 0.0),
                fit_seconds=result.get("fit_seconds", 0.0),
            )
        self.sweep.hand_in(record)
        told = {"merit": self.sweep.merit(record.validation)} if record.validation else None
        super().on_trial_complete(optuna_id, told, error=told is None)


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
        self.searcher = searcher

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict) -> str:
        """A trial that failed later may have set the bar, so the only hope of a result goes on."""
        verdict = super().on_trial_result(tune_controller, trial, result)
        is_only_hope = self.searcher.sweep.best is None and len(self.searcher.running) == 1
        return self.CONTINUE if is_only_hope else verdict


class _Clock(tune.Stopper):
    """Stops what has overrun its deadline. Tune asks often, which also keeps the bar moving."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep

    def __call__(self, trial_id: str, result: dict) -> bool:
        return False

    def stop_all(self) -> bool:
        self.sweep.watch(self.sweep)
        return self.sweep.must_stop
