"""Synthetic tables, and small ways to drive the product."""

import json
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows
from masklab.experiments.scoring import score_test_rows
from masklab.experiments.spaces import Space
from masklab.experiments.sweep import Request, Sweep
from masklab.methods import find_method
from masklab.runs.fit import fit_here, make_job
from masklab.testing.tables import signal_frame as signal_frame
from masklab.testing.tables import store_frame as store_frame
from masklab.training.world import World

ROOT = Path(__file__).resolve().parents[1]

_NET = {"lr": 0.008, "batch_size": 64, "epochs": 12, "dropout": 0.0, "d_token": 16}
_MET = _NET | {"n_encoder_blocks": 1, "head_width": 32, "head_lr": 0.005}
_BASELINE = {"lr": 0.01, "batch_size": 64, "epochs": 10}
_FLAT = _BASELINE | {"d_block": 32, "n_blocks": 1, "dropout": 0.0}
_PERIODIC = {"d_embedding": 4, "n_frequencies": 4}
_ATTENTION = _BASELINE | {"d_token": 16, "n_heads": 2, "n_blocks": 1, "dropout": 0.0}
_PHRASES = _ATTENTION | {"text_model": "hash", "pretrain_epochs": 1}
_PROBE = _BASELINE | {"d_block": 32, "pretrain_epochs": 2, "head_width": 32, "head_lr": 0.01}
SMALL = {
    "masktab": _NET | {"n_heads": 2, "n_blocks": 1, "text_model": "hash"},
    "masktab-plus": _BASELINE | {"d_block": 32, "n_members": 2, "n_bins": 8, "d_cell": 4},
    "met": _MET | {"pretrain_epochs": 2, "adv_steps": 1},
    "met-s": _MET | {"pretrain_epochs": 2},
    "met-r": _MET,
    "xgboost": {"rounds": 60, "lr": 0.2},
    "lightgbm": {"rounds": 60, "lr": 0.2, "min_data_per_group": 10},
    "catboost": {"rounds": 60, "lr": 0.2},
    "random-forest": {"rounds": 30, "max_features": 0.6, "min_samples_leaf": 2},
    "linear": _BASELINE | {"lr": 0.05},
    "rf-g": _BASELINE | {"d_token": 8, "head_width": 32},
    "mlp": _FLAT,
    "snn": _FLAT,
    "resnet": _FLAT,
    "dcnv2": _FLAT,
    "mlp-plr": _FLAT | _PERIODIC,
    "ft-transformer": _ATTENTION | {"attention_dropout": 0.0},
    "trompt": _BASELINE | {"n_cells": 2, "n_prompts": 4, "d_token": 16},
    "tabnet": _BASELINE | {"lr": 0.03, "n_steps": 2, "n_shared": 1, "n_independent": 1},
    "tabm": _FLAT | {"n_members": 4, "n_bins": 4, "d_embedding": 4},
    "tabr": _FLAT | {"d_block": 16, "context_size": 8, "context_dropout": 0.0},
    "transtab": _PHRASES,
    "cm2": _PHRASES,
    "vime": _PROBE | {"consistency_weight": 0.1},
    "dacl": _PROBE | {"n_blocks": 1},
    "subtab": _PROBE | {"aggregation": "concat"},
}


def small_job(dataset, method, seed=0, **settings):
    configured = find_method(method).configure(SMALL[method] | settings)
    return make_job(dataset, configured, seed=seed, threads=1)


def fit_small(dataset, method, seed=0, **settings):
    record = fit_here(small_job(dataset, method, seed, **settings))
    assert record.status == "done", record.error
    return record


def small_net(dataset, method, **settings):
    """The method, its untrained net, and all training rows as one batch."""
    job = small_job(dataset, method, **settings)
    configured = find_method(method).configure(job.spec.config)
    rows = MemoryRows(job.encoded.read("train"))
    torch.manual_seed(0)
    network = configured.build(Preprocessor.load(job.encoded.folder))
    network.attach(rows, World())
    return configured, network, next(rows.batches(dataset.rows["train"]))


def set_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


class InlineRunner:
    """Runs a sweep's grid in this process, to test what does not depend on Ray."""

    slots = threads = 1

    def search(self, sweep):
        points = iter(sweep.roster.first_points())
        while job := sweep.next_job(lambda: next(points)):
            sweep.hand_in(fit_here(job))

    def fit(self, jobs, *, hard_stop):
        return [fit_here(job) for job in jobs]

    def score(self, dataset, records):
        return [score_test_rows(dataset, record, "cpu", 1) for record in records]


def sweep_small(dataset, method, *, seeds=1, name=None, score_test=True, **settings):
    """A sweep of one trial, in this process."""
    space = Space(trials=1, fixed=SMALL[method] | settings, dimensions={}, start={})
    request = Request(
        method=find_method(method),
        dataset=dataset,
        space=space,
        trials=1,
        seeds=seeds,
        name=name,
        score_test=score_test,
    )
    return Sweep(request, InlineRunner()).run()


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
