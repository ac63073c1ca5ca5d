"""MET's Tables 1, 2 and 6 again, with all ten methods. It needs no Ray.

Usage: python benchmarks/met_tables.py STORE [--size small|paper] [--datasets A,B] [--methods A,B]

small  For a CPU: a random search of each method's shipped space, with as many trials for each.
       Fashion-MNIST is cut to its first 3,000 training and 2,000 test images.
paper  For a GPU: no search. MET has its Tables 7 and 8, and every other method its defaults.

Files are looked for in $MASKLAB_DATA. Sweeps that STORE holds already are kept, so give each size
a store of its own.
"""

import argparse
import gzip
import math
import multiprocessing
import os
import random
import struct
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from met_published import METHODS
from met_report import report, stored_results

from masklab.data import catalog
from masklab.data.prepared import PreparedDataset, find_dataset
from masklab.data.sources.idx import FILES
from masklab.errors import MaskLabError
from masklab.experiments.scoring import score_test_rows
from masklab.experiments.spaces import Dimension, Space, load_space
from masklab.experiments.sweep import Request, Sweep
from masklab.methods import find_method
from masklab.runs.fit import Job, fit_here
from masklab.runs.spec import RunRecord
from masklab.runs.threads import limit_threads_with_torch
from masklab.storage import Location
from masklab.training.world import World

SUBSET = (3000, 2000)  # training and test images


@dataclass(frozen=True)
class Small:
    trials: int
    seeds: int
    patience: int  # epochs
    pretrain_epochs: int
    met: dict[str, Any] = field(default_factory=dict)  # its size, and so RF-G's


NARROW = {"d_token": 16, "d_hidden": 16, "n_encoder_blocks": 1, "adv_steps": 1}
SMALL = {
    "toy": Small(3, 3, 10, 15, {"n_encoder_blocks": 1, "adv_steps": 1}),
    "income": Small(3, 3, 5, 3, {"n_encoder_blocks": 1, "adv_steps": 1}),
    "thyroid": Small(3, 3, 10, 10, {"n_encoder_blocks": 1, "adv_steps": 1}),
    "arrhythmia": Small(3, 3, 16, 20, NARROW | {"batch_size": 32}),
    "obesity": Small(2, 1, 16, 10, NARROW | {"batch_size": 32}),
    "covtype": Small(3, 3, 10, 10, {"n_encoder_blocks": 1, "adv_steps": 1}),
    "fashion-mnist": Small(2, 1, 8, 3, NARROW | {"batch_size": 32}),
}


def draw(dimension: Dimension, chance: random.Random) -> Any:
    if isinstance(dimension, list):
        return chance.choice(dimension)
    if dimension.log:
        value = math.exp(chance.uniform(math.log(dimension.low), math.log(dimension.high)))
    else:
        value = chance.uniform(dimension.low, dimension.high)
    return round(value) if dimension.integer else value


@dataclass
class Alone:
    """A sweep's runs, one after another in this process. It prunes none."""

    device: str
    threads: int
    slots: int = 1

    def search(self, sweep: Sweep) -> None:
        space, chance = sweep.request.space, random.Random(len(sweep.roster.entries))

        def sample() -> dict[str, Any]:
            drawn = {key: draw(dimension, chance) for key, dimension in space.dimensions.items()}
            return drawn if sweep.trials else space.start

        while job := sweep.next_job(sample):
            sweep.hand_in(self.fit([job])[0])

    def fit(self, jobs: list[Job], *, hard_stop: float = math.inf) -> list[RunRecord]:
        return [fit_here(job, world=World(device=torch.device(self.device))) for job in jobs]

    def score(self, dataset: PreparedDataset, records: list[RunRecord]) -> list[dict[str, float]]:
        return [score_test_rows(dataset, record, self.device, self.threads) for record in records]


def make_request(name: str, dataset: PreparedDataset, size: str, seeds: int | None) -> Request:
    method, plan = find_method(name), SMALL[dataset.info.name]
    if size == "paper":
        fixed = {"epochs": 1000} if method.distributed else {}
        space = Space(trials=1, fixed=fixed, dimensions={}, start={})
        return Request(method=method, dataset=dataset, space=space, trials=1, seeds=seeds or 1)
    wanted: dict[str, Any] = {}
    if method.distributed:
        wanted = {"decay": "constant", "max_steps": None, "epochs": 1000, "patience": plan.patience}
        wanted |= {} if name == "met-r" else {"pretrain_epochs": plan.pretrain_epochs}
        wanted |= {key: plan.met[key] for key in plan.met.keys() & {"batch_size"}}
        wanted |= plan.met if name.startswith("met") or name == "rf-g" else {}
    settings = {key: value for key, value in wanted.items() if key in method.setting_names()}
    space = load_space(method, dataset=dataset.info.name, on_gpu=False, settings=settings)
    return Request(
        method=method, dataset=dataset, space=space, trials=plan.trials, seeds=seeds or plan.seeds
    )


def run(request: Request, threads: int) -> None:
    limit_threads_with_torch(threads)
    on_gpu = request.method.distributed and torch.cuda.is_available()
    where = f"{request.method.name} on {request.dataset.label}, {request.dataset.split}"
    try:
        result = Sweep(request, Alone("cuda" if on_gpu else "cpu", threads)).run()
        print(f"{where}: {result.seconds:.0f} s", file=sys.stderr)
    except MaskLabError as error:
        print(f"{where}: {error}", file=sys.stderr)


def prepare_subset(store: Location) -> None:
    source = Path(os.environ.get("MASKLAB_DATA", "data"), "fashion-mnist")
    with tempfile.TemporaryDirectory() as folder:
        for name in FILES:
            if not (file := source / f"{name}.gz").exists():
                raise SystemExit(f"There is no {file}. `masklab prepare fashion-mnist` fetches it.")
            content, n_items = gzip.decompress(file.read_bytes()), SUBSET["t10k" in name]
            end = 16 + 784 * n_items if "images" in name else 8 + n_items
            Path(folder, name).write_bytes(
                content[:4] + struct.pack(">I", n_items) + content[8:end]
            )
        catalog.prepare(store, "fashion-mnist", folder)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Location.parse)
    parser.add_argument("--size", choices=["small", "paper"], default="small")
    parser.add_argument("--datasets", default=",".join(SMALL))
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--seeds", type=int, help="else 1 at the paper's size, and 1 to 3 if small")
    parser.add_argument("--processes", type=int, default=2)
    parser.add_argument("--threads", type=int, default=1, help="of each process")
    given = parser.parse_args()
    store, names, methods = given.store, given.datasets.split(","), given.methods.split(",")
    if unknown := (set(names) - set(SMALL)) | (set(methods) - set(METHODS)):
        parser.error(f"MET's tables have no {unknown.pop()!r}.")
    try:
        is_cut = given.size == "small" and "fashion-mnist" in names
        if is_cut and not find_dataset(store, "fashion-mnist"):
            prepare_subset(store)
        datasets = [catalog.open_dataset(store, name) for name in names]
    except MaskLabError as error:
        raise SystemExit(str(error)) from None
    done, requests = stored_results(store), []
    for dataset in datasets:
        for name in reversed(methods):  # the slowest first
            request = make_request(name, dataset, given.size, given.seeds)
            for fold in dataset.folds:
                if (fold.info.fingerprint, fold.split, name) not in done:
                    requests.append(replace(request, dataset=fold))
                    requests[-1].job(request.space.start)  # preprocesses, before any process does
    with ProcessPoolExecutor(given.processes, multiprocessing.get_context("spawn")) as pool:
        list(pool.map(run, requests, [given.threads] * len(requests)))
    report(store, datasets)


if __name__ == "__main__":
    main()
