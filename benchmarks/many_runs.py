"""`masklab leaderboard` over 10,000 stored runs, beside a bare read of the same JSON files.

Usage: python benchmarks/many_runs.py

The runs are synthetic copies of one real record, with random predictions, in a throwaway folder.
"""

import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from masklab.experiments.heldout import HeldOut
from masklab.experiments.results import Final, SweepResult, Trial
from masklab.methods import METHODS, find_method
from masklab.runs.fit import fit_here, make_job
from masklab.runs.spec import RunRecord, record_file
from masklab.storage import Location
from masklab.testing.tables import signal_frame, store_frame
from masklab.training.context import Predictions

N_RUNS, N_DATASETS, N_REPEATS = 10_000, 8, 3


def write_predictions(rows: HeldOut, record: RunRecord, chance: random.Random) -> None:
    shares = np.array([chance.random() for _ in rows.row_id])
    made_up = Predictions(row_id=rows.row_id, values=np.stack([shares, 1 - shares], axis=1))
    rows.predictions_file(record).write_table(made_up.to_arrow(rows.dataset.schema))


def fill(store: Location, folder: Path, runs_per_sweep: int) -> None:
    datasets = [
        store_frame(store, signal_frame(n_rows=200 + index), folder, f"synthetic-{index}")
        for index in range(N_DATASETS)
    ]
    method = find_method("met").configure({"max_steps": 1})
    real, chance = fit_here(make_job(datasets[0], method, seed=0, threads=1)), random.Random(0)
    for number in range(N_RUNS // runs_per_sweep):
        info, name = (
            datasets[number % N_DATASETS].info,
            [*METHODS][number // N_DATASETS % len(METHODS)],
        )
        records = []
        for index in range(runs_per_sweep):
            changes = {
                "run_id": f"{number}-{index}",
                "method": name,
                "fingerprint": info.fingerprint,
            }
            records.append(
                record := real.model_copy(update={"spec": real.spec.model_copy(update=changes)})
            )
            record_file(store, record.spec, record.attempt).write_document(record, durable=False)
        finals = [Final(record=record, test={"auc": chance.random()}) for record in records[-15:]]
        if number >= N_RUNS // runs_per_sweep - N_DATASETS * len(METHODS):  # a ranked one
            rows = HeldOut(datasets[number % N_DATASETS], "test")
            for final in finals:
                write_predictions(rows, final.record, chance)
        result = SweepResult(
            sweep=str(number),
            attempt=real.attempt,
            name=name,
            method=name,
            dataset=info.name,
            fingerprint=info.fingerprint,
            split=real.spec.split,
            space={"space": real.spec.config},
            minutes=None,
            seeds_wanted=len(finals),
            trials=[Trial.of(record) for record in records[: len(records) - len(finals) + 1]],
            best=Trial.of(finals[0].record),
            finals=finals,
            seconds=1,
            finished=number,
        )
        (store / "results" / f"{result.key}.json").write_document(result, durable=False)


def median_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(N_REPEATS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def read_bare(store: Location) -> None:
    for file in (store / "results").files(".json"):
        json.loads(file.read_bytes())


def main() -> None:
    print("| 10,000 runs as | `leaderboard --out DIR` | Bare `json.loads` |\n|---|--:|--:|")
    for runs_per_sweep in (50, 1):
        with tempfile.TemporaryDirectory() as folder:
            fill(store := Location(f"{folder}/store"), Path(folder), runs_per_sweep)
            words = [sys.executable, "-m", "masklab", "leaderboard", "--store", store.uri]
            words += ["--out", f"{folder}/report"]
            ours = median_seconds(partial(subprocess.run, words, check=True, capture_output=True))
            bare = median_seconds(partial(read_bare, store))
            n_sweeps = N_RUNS // runs_per_sweep
            print(f"| {n_sweeps:,} sweeps of {runs_per_sweep} | {ours:.1f} s | {bare:.1f} s |")


if __name__ == "__main__":
    main()
