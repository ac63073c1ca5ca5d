"""Telling the user how long a long job will take, before it starts."""

import math
from collections.abc import Callable
from functools import partial

from masklab.cli.console import say
from masklab.cluster.placement import Placement
from masklab.experiments.forecast import cap_for, count_waves, guess, measure, typical_job
from masklab.experiments.sweep import Request
from masklab.nn.kernels.build import built
from masklab.report.tables import duration_text
from masklab.runs.fit import Job, explain
from masklab.training.estimate import Estimate
from masklab.training.world import World

Call = Callable[[Callable[[World], Estimate | None]], Estimate | None]  # where the job will run

LONG_RUN, LONG_SWEEP = 120.0, 600.0  # seconds by the guess, below which nothing is measured
TOO_LONG = 24 * 3600.0
CHEAP_RUN_HOURS, CHEAP_SWEEP_HOURS = 2, 8


def forecast_run(job: Job, placement: Placement, call: Call) -> None:
    if guess(job)[0] < LONG_RUN or not (estimate := _measured(job, placement, call)):
        return
    say(f"Estimate: about {duration_text(estimate.seconds)}, less if it stops early.")
    if estimate.seconds > TOO_LONG:
        cap = cap_for(job, estimate, CHEAP_RUN_HOURS * 3600)
        _warn(f"For about {CHEAP_RUN_HOURS} hours, add: --set {cap}")


def forecast_sweep(request: Request, placement: Placement, n_folds: int, call: Call) -> None:
    """`request.minutes` is for all folds."""
    if request.minutes is not None:
        _check_bound(request, 60 * request.minutes / n_folds, placement, call)
        return
    if request.search_minutes:  # the user has said how long it takes
        return
    job, n_waves = (
        typical_job(request, placement.threads),
        count_waves(request, placement.slots, n_folds),
    )
    if guess(job)[0] * n_waves < LONG_SWEEP or not (estimate := _measured(job, placement, call)):
        return
    say(
        f"Estimate: about {duration_text(estimate.seconds * n_waves)}, at "
        f"{duration_text(estimate.seconds)} for a trial from the middle of the space. "
        "Trials that stop early shorten it."
    )
    if estimate.seconds * n_waves > TOO_LONG:
        flags = f"--minutes {CHEAP_SWEEP_HOURS * 60}"
        # Else the first trial would take all the time.
        if estimate.seconds > (per_trial := CHEAP_SWEEP_HOURS * 3600 / n_folds / 8):
            flags += f" --set {cap_for(job, estimate, per_trial)}"
        _warn(f"For at most {CHEAP_SWEEP_HOURS} hours, add: {flags}")


def _check_bound(request: Request, seconds: float, placement: Placement, call: Call) -> None:
    if not request.method.distributed:  # trees see every row in each round
        return
    job = request.job(request.space.start, threads=placement.threads)
    if guess(job)[1] < seconds or not (estimate := _measured(job, placement, call)):
        return
    if estimate.epoch_seconds > seconds:
        say(
            f"Warning: one epoch of {request.method.name} takes about "
            f"{duration_text(estimate.epoch_seconds)}, and it has {duration_text(seconds)}, so it "
            f"will not see every row. Multiply --minutes by "
            f"{math.ceil(estimate.epoch_seconds / seconds)} or more, or --set a smaller model.",
            "yellow",
        )


def say_if_slow_path(placements: list[Placement]) -> None:
    """For nets on this machine. It also compiles their kernels, once for all trials."""
    if any(not placement.gpus for placement in placements) and built().fault:
        say(f"The nets run in plain PyTorch, which is slower, as {built().fault}.", "yellow")


def _measured(job: Job, placement: Placement, call: Call) -> Estimate | None:
    try:
        return call(partial(measure, job, placement.keeps_rows))
    except Exception as error:  # if the job fails likewise, its own record will say so
        say(f"There is no estimate of the time. {explain(error)}", "dim")
        return None


def _warn(advice: str) -> None:
    say(f"Warning: that is more than a day on this hardware. {advice}", "yellow")
