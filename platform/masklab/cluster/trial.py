"""What a Ray Tune trial runs."""

from collections.abc import Callable
from typing import Any

from ray import tune

from masklab.cluster.placement import Placement
from masklab.metrics import merit
from masklab.runs.fit import Job, fit_here
from masklab.storage import Location
from masklab.training.context import Progress


def run_trial(config: dict[str, Any], *, placement: Placement, scratch: Location) -> None:
    """The result goes to the store. Tune hears only what it needs to stop a poor trial."""
    job: Job = config["job"]
    if not placement.workers:
        fit_here(job, _reporter(job, tune.report))
        return
    # Imported here, since trial actors that train by themselves need none of Ray Train.
    import ray.train
    from ray.tune.integration.ray_train import TuneReportCallback

    from masklab.cluster.train import fit_on_workers

    report = _reporter(job, ray.train.report)
    fit_on_workers(job, placement, scratch, report=report, callbacks=[TuneReportCallback()])


def _reporter(job: Job, send: Callable[[dict[str, float]], None]) -> Callable[[Progress], None]:
    metric = job.dataset.schema.metric

    def report(progress: Progress) -> None:
        if progress.n_checks and progress.best is not None:
            best = progress.best
            send({"checks": progress.n_checks, "best": best, "merit": merit(metric, best)})

    return report
