"""`impute` on cells hidden on purpose, beside mean and mode filling and scikit-learn's imputer.

Usage: python benchmarks/imputing.py STORE DATASET... [--part val]

Every imputer learns from the same training rows, at most 30,000. A fifth of the observed cells of
the test rows is then hidden, the same for all.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer
from threadpoolctl import threadpool_limits

from masklab import MaskLabClassifier, MaskLabRegressor
from masklab.data.catalog import open_dataset
from masklab.data.prepared import PreparedDataset
from masklab.storage import Location

MOST_ROWS, MOST_HELD_OUT, HIDDEN = 30_000, 10_000, 0.2
NETS: dict[str, tuple[str, dict[str, Any]]] = {
    "`masktab`": ("masktab", {}),
    "`masktab`, `mask_prob=1`, `scaling=standard`": (
        "masktab",
        {"mask_prob": 1.0, "scaling": "standard"},
    ),
    "`met`": ("met", {}),
}

Fill = Callable[[pd.DataFrame], pd.DataFrame]


def mean_and_mode(dataset: PreparedDataset, train: pd.DataFrame) -> Fill:
    values = {name: train[name].mean() for name in dataset.schema.numeric}
    values |= {name: train[name].mode()[0] for name in dataset.schema.categorical}
    return lambda rows: rows.fillna(values)


def iterative(dataset: PreparedDataset, train: pd.DataFrame) -> Fill:
    """With its defaults, on standardised numbers and one-hot categories."""
    numeric = list(dataset.schema.numeric)
    mean, scale = train[numeric].mean(), train[numeric].std()
    levels = {name: train[name].dropna().unique() for name in dataset.schema.categorical}

    def matrix(rows: pd.DataFrame) -> np.ndarray:
        hot = [
            np.where(rows[[name]].isna(), np.nan, rows[[name]].to_numpy() == np.array(own))
            for name, own in levels.items()
        ]
        return np.hstack([(rows[numeric] - mean) / scale, *hot])

    imputer = IterativeImputer(random_state=0).fit(matrix(train))

    def fill(rows: pd.DataFrame) -> pd.DataFrame:
        ends = np.cumsum([len(numeric), *map(len, levels.values())])
        numbers, *hot = np.split(imputer.transform(matrix(rows)), ends[:-1], axis=1)
        words = {
            name: own[x.argmax(axis=1)] for (name, own), x in zip(levels.items(), hot, strict=True)
        }
        return (pd.DataFrame(numbers, columns=numeric) * scale + mean).assign(**words)

    return fill


def masked(
    method: str, config: dict[str, Any], dataset: PreparedDataset, train: pd.DataFrame
) -> Fill:
    features, target = list(dataset.schema.features), dataset.schema.target
    val = dataset.sample("val", MOST_HELD_OUT).to_pandas()
    model = (MaskLabClassifier if dataset.schema.classes else MaskLabRegressor)(method, config, 0)
    model.fit(train[features], train[target], eval_set=(val[features], val[target]))
    return model.model_.impute


def measure(dataset: PreparedDataset, part: str) -> dict[str, str]:
    schema, train = dataset.schema, dataset.sample("train", MOST_ROWS).to_pandas()
    truth = pa.concat_tables(dataset.shards(part, schema.features)).to_pandas()
    truth = truth.sample(min(len(truth), MOST_HELD_OUT), random_state=0, ignore_index=True)
    hidden = truth.notna() & (np.random.default_rng(0).random(truth.shape) < HIDDEN)
    numeric, categorical = list(schema.numeric), list(schema.categorical)
    imputers = {"Mean and mode": mean_and_mode, "scikit-learn's `IterativeImputer`": iterative}
    imputers |= {name: partial(masked, *net) for name, net in NETS.items()}
    cells = {}
    for name, fit in imputers.items():
        started = time.perf_counter()
        filled = fit(dataset, train)(truth.mask(hidden))
        errors = ((filled[numeric] - truth[numeric]) / train[numeric].std())[hidden[numeric]]
        hits = (filled[categorical] == truth[categorical]).to_numpy()[hidden[categorical]]
        rmse, mae = (errors.pow(2).mean() ** 0.5).mean(), errors.abs().mean().mean()
        cells[name] = f"{rmse:.3f} | {mae:.3f} | {hits.mean():.1%}"
        print(
            f"{name} on {dataset.label}: {cells[name]}, {time.perf_counter() - started:.0f} s",
            flush=True,
        )
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store", type=Location.parse)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--part", choices=["val", "test"], default="test")
    given = parser.parse_args()
    warnings.simplefilter("ignore")  # of the gaps that are made here, and of too few iterations
    torch.set_num_threads(1)
    threadpool_limits(1)  # NumPy's and SciPy's threads would fight over the cores
    found = [measure(open_dataset(given.store, name), given.part) for name in given.datasets]
    header = " | ".join(f"{name}: RMSE | MAE | Categories right" for name in given.datasets)
    print(f"\n| Imputer | {header} |\n|---|{'--:|' * 3 * len(found)}")
    for name in found[0]:
        print(f"| {name} | {' | '.join(cells[name] for cells in found)} |")


if __name__ == "__main__":
    main()
