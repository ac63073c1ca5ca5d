"""The commands behind `targets.py`. Each keeps what the store holds already."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from contenders import PLUS, Task
from ranking import GBDTS, SEEDS, TRIALS, latest
from speed import race
from transfer import error

from masklab.data.catalog import open_dataset
from masklab.experiments.results import SweepResult
from masklab.storage import Location

FILES = Path(__file__).with_name("targets")
MOST_SECONDS = 240  # of a search
WIDE, WIDTHS = 696, (174, 348, 696, 1392)
MOST_TRIALS = 1000  # so that the clock ends each search
# On large tables TabM's own patience, XGBoost's lowest rates and CatBoost's own statistics take
# hours on a CPU.
TUNED_WHEN_LARGE = {"tabm": ("patience=4", "batch_size=256"), "xgboost": ("lr=0.05",)}
CATBOOST_WHEN_LARGE = ("--set=catboost.one_hot_max_size=64", "--set=catboost.max_ctr_complexity=1")


@dataclass(frozen=True)
class Table:
    file: str | None
    options: str = ""
    is_large: bool = False


TABLES = {
    "credit": Table("credit_data.csv", "--target Status"),
    "hmeq": Table("hmeq.csv", "--target BAD"),
    "ames": Table("house.csv", "--target SalePrice --log-target --id Id"),
    "adult": Table(None, is_large=True),
    "rain": Table("weatherAUS.csv.zip", "--target RainTomorrow --time Date --drop RISK_MM", True),
    "readmission": Table(
        "dataset_diabetes.zip",
        "--member diabetic_data.csv --target readmitted --id encounter_id --group patient_nbr",
        True,
    ),
}


def masklab(store: Location, *words: object) -> Any:
    command = [sys.executable, "-m", "masklab", *map(str, words), "--store", store.uri, "--json"]
    ended = subprocess.run(command, stdout=subprocess.PIPE)
    if ended.returncode:
        raise SystemExit("That failed. Run this again to go on from there.")
    return json.loads(ended.stdout)


def prepare(store: Location, name: str, data: Path) -> None:
    table, source = TABLES[name], []
    if table.file:
        if not (found := sorted(data.rglob(table.file))):
            raise SystemExit(
                f"{data} has no {table.file}. Add it, or leave {name} out of --tables."
            )
        source = ["--from", str(found[0])]
    masklab(store, "prepare", name, *source, *table.options.split())


def search_seconds(result: SweepResult) -> float:
    """Of one core, which is what a trial has."""
    return sum(trial.seconds for trial in result.trials)


def tune(store: Location, name: str, methods: list[str]) -> None:
    """CatBoost is the slowest GBDT, so its 20 trials set the time of the other searches."""
    if "catboost" not in latest(store, name):
        budget = ["--trials", TRIALS, "--seeds", SEEDS]
        masklab(store, "sweep", "catboost", name, "--space", FILES / "catboost.yaml", *budget)
    fixed = TUNED_WHEN_LARGE if TABLES[name].is_large else {}
    seconds = min(search_seconds(latest(store, name)["catboost"]), MOST_SECONDS)
    minutes = seconds / 60 / len(os.sched_getaffinity(0))
    if wanted := [method for method in methods if method not in latest(store, name)]:
        budget = ["--search-minutes", minutes, "--trials", MOST_TRIALS, "--seeds", SEEDS]
        flags = [f"--set={method}.{pair}" for method in wanted for pair in fixed.get(method, ())]
        masklab(store, "compare", name, "--methods", ",".join(wanted), *budget, *flags)
    for method, result in latest(store, name).items():
        if method in GBDTS and len(result.trials) < TRIALS:  # it gets longer than the rest
            flags = [f"--set={pair}" for pair in fixed.get(method, ())]
            masklab(store, "sweep", method, name, "--trials", TRIALS, "--seeds", SEEDS, *flags)
    if "ensemble" not in latest(store, name):
        masklab(store, "sweep", "ensemble", name, "--seeds", SEEDS)


def tuned_errors(store: Location, name: str, methods: list[str]) -> dict[str, float]:
    results, metric, errors = latest(store, name), open_dataset(store, name).schema.metric, {}
    for method in methods:
        if len(seeds := results[method].test_scores) < SEEDS:
            raise SystemExit(f"{method} has fewer than {SEEDS} seeds on {name}. Sweep it again.")
        errors[method] = error(metric, statistics.fmean(scores[metric] for scores in seeds))
    return errors


def _study(store: Location, file: Path, name: str, *flags: str) -> dict[str, float]:
    """Each variant's error, under the study's last condition."""
    (found,) = masklab(store, "study", file, name, *flags)["studies"]
    return {row["variant"]: error(found["metric"], row["score"]["value"]) for row in found["rows"]}


def default_errors(store: Location, name: str) -> dict[str, float]:
    return _study(
        store, FILES / "defaults.yaml", name, *CATBOOST_WHEN_LARGE * TABLES[name].is_large
    )


def absent_errors(store: Location, name: str) -> dict[str, float]:
    """The masked LightGBM has the tuned one's settings, and the tuned masktab-plus's masking."""
    best = latest(store, name)[PLUS].best
    assert best is not None
    masking = {"gap_prob": best.config["mask_prob"], "simulated_gaps": best.config["mask_ratio"]}
    study = yaml.safe_load((FILES / "absent.yaml").read_text())
    study["variants"]["masked lightgbm"] |= masking
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "absent.yaml")).write_text(yaml.safe_dump(study, sort_keys=False))
        return _study(store, file, name, "--tuned")


def training_rates() -> tuple[dict[int, float], float]:
    """Of masktab-plus by width, and of MaskTab on the wide table. Each has its default size."""
    rates = {}
    for n in WIDTHS:
        task = Task(n_columns=n, batch_size=128, trains=True, device="cpu", threads=1)
        results = race([PLUS, *["MaskTab"] * (n == WIDE)], task, rounds=3, seconds=1.0)
        rates[n] = {name: statistics.median(result.rates) for name, result in results.items()}
    return {n: own[PLUS] for n, own in rates.items()}, rates[WIDE]["MaskTab"]
