"""The `grid` command."""

from collections.abc import Collection
from dataclasses import dataclass

from masklab.cli.console import say, show, show_json, show_table, working
from masklab.cluster.jobs import Jobs
from masklab.data.catalog import short_name
from masklab.errors import ConfigError, suggest
from masklab.experiments.grids import EPOCHS, GRIDS, gpu_hours
from masklab.storage import Location


@dataclass(frozen=True)
class Ask:
    paper: str
    datasets: str | None
    methods: str | None
    trials: int | None
    seeds: int | None
    workers: int | None


def submit(ask: Ask, *, address: str | None, store: str | None, as_json: bool) -> None:
    """One job for each dataset, which sweeps the methods in turn. Without an address, none."""
    grid = GRIDS[ask.paper]
    datasets = _chosen(ask.datasets, grid.datasets, flag="--datasets")
    methods = _chosen(ask.methods, grid.methods, flag="--methods")
    flags = ["--methods", ",".join(methods), "--protocol", "tabred"]
    if store and not store.startswith("s3://") and Location.parse(store).uri != store.rstrip("/"):
        raise ConfigError(f"--store {store} is for the cluster. Give s3:// or an absolute path.")
    given = {"--trials": ask.trials, "--seeds": ask.seeds, "--workers": ask.workers}
    for flag, value in (given | {"--store": store}).items():
        flags += [flag, str(value)] if value else []
    with working():
        jobs = Jobs(address) if address else None
        hours = {
            dataset: {
                method: gpu_hours(
                    method, dataset, grid.datasets[dataset], trials=ask.trials, seeds=ask.seeds
                )
                for method in methods
            }
            for dataset in datasets
        }
    total = sum(sum(by_method.values()) for by_method in hours.values())
    if not as_json:
        rows = [[m, *(_hours_text(hours[dataset][m]) for dataset in datasets)] for m in methods]
        rows.append(["all", *(_hours_text(sum(hours[dataset].values())) for dataset in datasets)])
        show_table(["GPU hours", *datasets], rows, figures=datasets)
    (say if as_json else show)(
        f"Estimate: {_hours_text(total) if total else 0} GPU hours for "
        f"{len(datasets) * len(methods)} sweeps. That is at an H100's speed, with early stopping "
        f"after {EPOCHS} validations and no pruning. "
        "It can be off by a factor of several, and a smaller GPU takes longer."
    )
    entries = []
    for dataset in datasets:
        words = ["python", "jobs/compare.py", dataset, *flags]
        job, is_new = jobs.submit(f"{ask.paper}-{dataset}", words) if jobs else (None, False)
        entries.append({"dataset": dataset, "job": job, "command": words, "hours": hours[dataset]})
        if job and not as_json:
            show(f"{dataset}: {'submitted as' if is_new else 'already running as'} {job}")
    if as_json:
        show_json({"paper": ask.paper, "gpu_hours": total, "jobs": entries})
    elif jobs:
        show("Follow them in the dashboard, or with: masklab status", "dim")


def _chosen(text: str | None, known: Collection[str], *, flag: str) -> list[str]:
    if text is None:
        return list(known)
    names = list(dict.fromkeys(short_name(name.strip()) for name in text.split(",")))
    for name in names:
        if name not in known:
            raise ConfigError(f"{flag}: the table has no {name!r}. {suggest(name, known)}")
    return names


def _hours_text(hours: float) -> str:
    """Two digits are more than the estimate knows."""
    return "-" if not hours else "<0.1" if hours < 0.1 else f"{float(f'{hours:.2g}'):,g}"
