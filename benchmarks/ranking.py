"""Every method on Adult, HMEQ and Ames, with one budget for all, through `masklab compare`.

Usage: python benchmarks/ranking.py STORE [--hmeq hmeq.csv] [--ames house.csv] [--methods A,B]

Each method gets up to 20 trials and 3 seeds. The three GBDTs run all 20. The others start no trial
later than the slowest of those searches took. No run is cut short: nets train at a constant rate
until their patience is over. Sweeps that STORE holds already are kept.
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from masklab.experiments.leaderboard import Row, build_leaderboard
from masklab.experiments.results import SweepResult
from masklab.methods import METHODS, find_method
from masklab.storage import Location

GBDTS = ["xgboost", "lightgbm", "catboost"]
TRIALS, SEEDS = 20, 3
UNBOUNDED = 1e6  # minutes
# CatBoost's slowest settings would double every method's time, so its search leaves them out.
CATBOOST = {"lr": 0.1, "one_hot_max_size": 64, "leaf_estimation_iterations": 1}


@dataclass(frozen=True)
class Table:
    options: tuple[str, ...]
    patience: int  # epochs; both are lower where an epoch has more steps
    pretrain_epochs: int


TABLES = {
    "adult": Table((), 5, 3),
    "hmeq": Table(("--target", "BAD"), 12, 15),
    "ames": Table(("--target", "SalePrice", "--log-target", "--id", "Id"), 16, 30),
}


def masklab(store: Location, *words: object) -> None:
    command = [sys.executable, "-m", "masklab", *map(str, words), "--store", store.uri]
    if subprocess.run(command, stdout=subprocess.DEVNULL).returncode:
        raise SystemExit("That failed. Run this again to go on from there.")


def latest(store: Location, dataset: str) -> dict[str, SweepResult]:
    results, _ = (store / "results").read_documents(SweepResult)
    results.sort(key=lambda result: result.finished)
    return {r.name: r for r in results if r.dataset == dataset and r.test}


def search_seconds(result: SweepResult) -> float:
    """The whole sweep, less the reruns, which go side by side."""
    return result.seconds - max((f.record.seconds for f in result.finals[1:]), default=0.0)


def fixed_settings(name: str, table: Table) -> Iterator[str]:
    method = find_method(name)
    if name == "catboost":
        yield from (f"--set=catboost.{key}={value}" for key, value in CATBOOST.items())
    settings = {"decay": "constant", "max_steps": "null", "epochs": 10_000}
    settings |= {"patience": table.patience, "pretrain_epochs": table.pretrain_epochs}
    if name == "met-r":
        del settings["pretrain_epochs"]
    for key, value in settings.items():
        if method.distributed and key in method.setting_names():
            yield f"--set={name}.{key}={value}"


def compare(store: Location, dataset: str, methods: list[str], minutes: float) -> None:
    if wanted := [name for name in methods if name not in latest(store, dataset)]:
        flags = [flag for name in wanted for flag in fixed_settings(name, TABLES[dataset])]
        budget = ["--trials", TRIALS, "--seeds", SEEDS, "--search-minutes", minutes]
        masklab(store, "compare", dataset, "--methods", ",".join(wanted), *budget, *flags)


def faults(result: SweepResult) -> Iterator[str]:
    """Why a result would not count."""
    n_done = sum(trial.status == "done" for trial in result.trials)
    if result.method in GBDTS and n_done < TRIALS:
        yield f"finished {n_done} trials"
    if len(result.done) < SEEDS:
        yield f"finished {len(result.done)} seeds"
    allowed = {"patience"} if find_method(result.method).distributed else {"patience", "budget"}
    if others := {str(final.record.stopped_by) for final in result.done} - allowed:
        yield f"was stopped by {' and '.join(sorted(others))}"


def cell(row: Row | None) -> str:
    return f"{row.test:.4f} ± {row.std or 0:.4f} ({row.trials})" if row else "-"


def report(store: Location, datasets: list[str]) -> None:
    board = build_leaderboard(store, datasets)
    rows = [{row.method: row for row in board.datasets[name].rows} for name in datasets]
    header = [f"{name}: {board.datasets[name].metric}" for name in datasets]
    print(f"| Method | Mean rank | {' | '.join(header)} |\n|---|--:|{'---|' * len(datasets)}")
    for entry in board.overall:
        cells = " | ".join(cell(by_method.get(entry.method)) for by_method in rows)
        print(f"| `{entry.method}` | {entry.mean_rank:.1f} | {cells} |")
    results = {name: latest(store, name) for name in datasets}
    budgets = [f"{max(search_seconds(r[m]) for m in GBDTS):.0f} s" for r in results.values()]
    print(f"| Search time | | {' | '.join(budgets)} |")
    print(*board.notes, sep="\n")
    for dataset, by_method in results.items():
        for name, result in by_method.items():
            for fault in faults(result):
                print(f"Does not count: {name} on {dataset} {fault}.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Location.parse)
    parser.add_argument("--hmeq", help="SAS's home-equity example")
    parser.add_argument("--ames", help="De Cock's housing data, in its 1,460-row form")
    parser.add_argument("--methods", default=",".join(METHODS), help="the GBDTs always run")
    given = parser.parse_args()
    methods, files = given.methods.split(","), {"hmeq": given.hmeq, "ames": given.ames}
    if unknown := set(methods) - set(METHODS):
        parser.error(f"--methods has no {unknown.pop()!r}. See: masklab list methods")
    datasets = ["adult", *(name for name, file in files.items() if file)]
    for name in datasets[1:]:
        masklab(given.store, "prepare", name, "--from", files[name], *TABLES[name].options)
    for name in datasets:
        compare(given.store, name, GBDTS, UNBOUNDED)
        seconds = max(search_seconds(latest(given.store, name)[method]) for method in GBDTS)
        compare(given.store, name, methods, seconds / 60)
    report(given.store, datasets)


if __name__ == "__main__":
    main()
