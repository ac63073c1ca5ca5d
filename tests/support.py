"""Synthetic tables, and small ways to drive the product."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from masklab.data.catalog import prepare
from masklab.data.schema import TableOptions
from masklab.experiments.scoring import score_test_rows
from masklab.methods import find_method
from masklab.runs.fit import fit_here, make_job

ROOT = Path(__file__).resolve().parents[1]

_NET = {"lr": 0.008, "batch_size": 64, "epochs": 12, "dropout": 0.0, "d_token": 16}
_MET = _NET | {"n_encoder_blocks": 1, "head_width": 32, "head_lr": 0.005}
SMALL = {
    "masktab": _NET | {"n_heads": 2, "n_blocks": 1, "text_model": "hash"},
    "met": _MET | {"pretrain_epochs": 2, "adv_steps": 1},
    "met-s": _MET | {"pretrain_epochs": 2},
    "met-r": _MET,
    "xgboost": {"rounds": 60, "lr": 0.2},
    "lightgbm": {"rounds": 60, "lr": 0.2, "min_data_per_group": 10},
    "catboost": {"rounds": 60, "lr": 0.2},
}


def signal_frame(task="binary", n_rows=800):
    """The target depends on a number, on a category, and on whether another number is missing."""
    random = np.random.default_rng(0)
    amount, noise, gappy = random.normal(size=(3, n_rows))
    colour = random.choice(["red", "green", "blue"], n_rows)
    absent = random.random(n_rows) < 0.3
    score = amount + 1.5 * (colour == "red") + 0.3 * absent + 0.2 * random.normal(size=n_rows)
    targets = {
        "binary": np.where(score > 0.6, "yes", "no"),
        "multiclass": np.array(["low", "mid", "top"])[np.digitize(score, [0, 1.1])],
        "regression": 100 + 10 * score,
    }
    return pd.DataFrame(
        {
            "amount": amount.round(4),
            "noise": noise.round(4),
            "gappy": np.where(absent, np.nan, gappy.round(4)),
            "colour": colour,
            "shape": random.choice(["round", "square", None], n_rows),
            "y": targets[task],
        }
    )


def store_frame(store, frame, folder, name="signal", **options):
    file = Path(folder) / f"{name}.csv"
    frame.to_csv(file, index=False)
    return prepare(store, name, str(file), TableOptions(target="y", **options))


def small_job(dataset, method, seed=0, **settings):
    configured = find_method(method).configure(SMALL[method] | settings)
    return make_job(dataset, configured, seed=seed, threads=1)


def fit_small(dataset, method, seed=0, **settings):
    record = fit_here(small_job(dataset, method, seed, **settings))
    assert record.status == "done", record.error
    return record


def set_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


class InlineRunner:
    """Runs a sweep's grid in this process, to test what does not depend on Ray."""

    slots = threads = 1

    def search(self, sweep):
        points = iter(sweep.request.space.first_points(sweep.n_trials))
        while job := sweep.next_job(lambda: next(points)):
            sweep.hand_in(fit_here(job))

    def fit(self, jobs, *, hard_stop):
        return [fit_here(job) for job in jobs]

    def score(self, dataset, records):
        return [score_test_rows(dataset, record, "cpu", 1) for record in records]


def write_tabred(folder, layout="current", task="binclass"):
    """A synthetic folder in one of TabReD's layouts. It returns the arrays that it holds."""
    random, n_rows = np.random.default_rng(0), 600
    num = random.normal(size=(n_rows, 4)).astype(np.float32)
    cat = random.integers(0, 4, (n_rows, 2))
    score = num[:, 0] + (cat[:, 0] == 1)
    num[random.random(num.shape) < 0.1] = np.nan
    flags = random.choice([0, 1, np.nan], (n_rows, 1)).astype(np.float32)
    y = (score > 0.3).astype(np.int64) if task == "binclass" else score.astype(np.float32)
    arrays = {"X_num": num, "X_bin": flags, "X_cat": cat, "Y": y}
    parts = {"train": np.arange(401), "val": np.arange(401, 502), "test": np.arange(502, n_rows)}
    meta = {"X_meta": np.arange(n_rows)[:, None]}
    splits = {"default": parts}
    for index in range(3):
        window = np.arange(50 * index, 50 * index + 500)
        for kind, order in (("sliding-window", window), ("random", random.permutation(window))):
            splits[f"{kind}-{index}"] = dict(zip(parts, np.split(order, [300, 400]), strict=True))
    indices = [(name, p, rows) for name, split in splits.items() for p, rows in split.items()]
    if layout == "current":
        files = {name.lower(): array for name, array in (arrays | meta).items()}
        files |= {f"splits/{name}/{p}": rows.astype(np.int32) for name, p, rows in indices}
    elif layout == "legacy":
        files = arrays | meta
        files |= {f"split-{name}/{p}_idx": rows.astype(np.uint32) for name, p, rows in indices}
    else:
        files = {
            f"{n}_{p}": array[rows] for n, array in arrays.items() for p, rows in parts.items()
        }
    for name, array in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{name}.npy", array)
    info = {"task": {"type": task}} if layout == "current" else {"task_type": task}
    (folder / "info.json").write_text(json.dumps(info))
    return arrays


def real_data(path):
    file = ROOT.parent / "shared" / "data" / path
    if not file.exists():
        pytest.skip(f"the real table {path} is not beside the repository")
    return str(file)


def contents(folder):
    """Every file under a folder with its bytes, to show that nothing changed."""
    return {file: file.read_bytes() for file in Path(str(folder)).rglob("*") if file.is_file()}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Ended:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)


def command(*arguments):
    return [sys.executable, "-m", "masklab", *map(str, arguments)]


def environment(**variables):
    return os.environ | {"PYTHONPATH": str(ROOT / "platform")} | variables


def run_process(words, *, timeout=400, cwd=None, env=None):
    ended = subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, cwd=cwd, env=env or environment()
    )
    return Ended(ended.returncode, ended.stdout, ended.stderr)
