"""Does pretraining on other tables help MaskTab on a new one with 200 labels?

Usage: python benchmarks/transfer.py STORE DATASET DATASET...

Each dataset is left out of pretraining in turn. Its 200 labels include those for early stopping,
and all learners get the same draws of them. The test rows are only scored.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from scipy.stats import ttest_rel

from masklab.data.catalog import open_dataset
from masklab.data.prepared import PreparedDataset
from masklab.experiments.heldout import HeldOut, kept_file, worked_out_once
from masklab.experiments.untuned import untuned
from masklab.methods import find_method
from masklab.methods.masktab import MaskTab
from masklab.report.numbers import difference_text
from masklab.shipping.fitting import Fit
from masklab.shipping.predictor import Predictor
from masklab.shipping.pretrained import Pretrained
from masklab.stats.intervals import Interval
from masklab.storage import Location
from masklab.training.context import Context

N_TRAIN, N_VAL, DRAWS, STEPS = 160, 40, 8, 2000
SIZE = untuned(MaskTab, on_gpu=False) | {"d_token": 32, "lr": 4e-3}
FEW_ROWS = {"batch_size": 32, "patience": 16}
SMALL_LEAVES = {"min_data_in_leaf": 5, "min_data_per_group": 10, "num_leaves": 8}
PRETRAINED, SCRATCH = "pretrained MaskTab", "MaskTab from scratch"

Errors = dict[str, list[float]]  # by learner, and then by draw


def error(metric: str, score: float) -> float:
    return score if metric == "rmse" else 1 - score


def _learners(pretrained: Pretrained) -> dict[str, Callable[[Fit], Predictor]]:
    return {
        PRETRAINED: lambda fit: fit.from_other_tables(pretrained, FEW_ROWS),
        SCRATCH: lambda fit: fit.anew(MaskTab.configure(SIZE | FEW_ROWS)),
        "masktab-plus": lambda fit: fit.anew(find_method("masktab-plus").configure(FEW_ROWS)),
        "lightgbm": lambda fit: fit.anew(find_method("lightgbm").configure(SMALL_LEAVES)),
    }


def _measure(new: PreparedDataset, others: list[PreparedDataset]) -> Errors:
    schema, pool, test = new.schema, new.sample("train"), pa.concat_tables(new.shards("test"))
    learners = _learners(
        Pretrained.on(others, MaskTab.configure(SIZE), Context(seed=0), steps=STEPS)
    )
    errors: Errors = {name: [] for name in learners}
    held_out = HeldOut(new, "test")
    for seed in range(DRAWS):
        drawn = np.random.default_rng(seed).choice(len(pool), N_TRAIN + N_VAL, replace=False)
        train, val = pool.take(drawn[:N_TRAIN]), pool.take(drawn[N_TRAIN:])
        fit = Fit(schema=schema, train=train, val=val, dataset=new.label, split="", seed=seed)
        for name, learn in learners.items():
            values = learn(fit).model.members[0].predict(test).values
            errors[name].append(error(schema.metric, held_out.score(schema.metric, values)))
    return errors


def measure(store: Location, names: list[str]) -> dict[str, Errors]:
    """What the store holds already is kept."""
    torch.set_num_threads(1)
    datasets, found = {name: open_dataset(store, name) for name in names}, {}
    for name, new in datasets.items():
        others = [dataset for dataset in datasets.values() if dataset is not new]
        sources = [dataset.info.fingerprint for dataset in others]
        versions = [
            find_method(method).version for method in ("masktab", "masktab-plus", "lightgbm")
        ]
        settings = [SIZE, FEW_ROWS, SMALL_LEAVES, DRAWS, STEPS]
        file = kept_file(new, ["transfer", sources, versions, settings])
        found[name] = worked_out_once(file, partial(_measure, new, others))
    return found


def saving(errors: Errors) -> Interval:
    """The error that pretraining saves, with a 95% interval over the draws."""
    low, high = ttest_rel(errors[SCRATCH], errors[PRETRAINED]).confidence_interval()
    return Interval((low + high) / 2, low, high)


def table(found: dict[str, Errors]) -> Iterator[str]:
    learners = list(next(iter(found.values())))
    yield f"| Error with 200 labels | {' | '.join(learners)} | Saved by pretraining |"
    yield "|---|" + "--:|" * (len(learners) + 1)
    for name, errors in found.items():
        means = " | ".join(f"{np.mean(own):.4f}" for own in errors.values())
        yield f"| {name} | {means} | {difference_text(saving(errors))} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("store", type=Location.parse)
    parser.add_argument("datasets", nargs="+", help="prepared already")
    given = parser.parse_args()
    if len(set(given.datasets)) < 2:
        parser.error("name two datasets or more.")
    print(*table(measure(given.store, given.datasets)), sep="\n")


if __name__ == "__main__":
    main()
