"""A run's latest figures as Ray metrics, which Prometheus collects from each node."""

from functools import cache

from ray.util.metrics import Gauge

from masklab.runs.job import Job
from masklab.training.context import Progress

_MEANINGS = {
    "loss": "Mean training loss since the check before",
    "validation_score": "AUC, accuracy or RMSE at the latest validation",
    "rows_per_second": "Training rows a second over all workers, between two checks",
    "wait_seconds": "How long the run's first worker has waited for rows so far",
}


@cache
def _gauge(name: str) -> Gauge:
    return Gauge(f"masklab_{name}", _MEANINGS[name], tag_keys=("method", "dataset", "run", "stage"))


def export(job: Job, progress: Progress) -> None:
    metric, spec = job.dataset.schema.metric, job.spec
    tags = {"method": spec.method, "dataset": job.dataset.info.name, "run": spec.run_id}
    for key, value in progress.figures.items():
        if (name := "validation_score" if key == metric else key) in _MEANINGS:
            _gauge(name).set(value, tags | {"stage": progress.stage})
