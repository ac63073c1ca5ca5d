"""A synthetic table with a known signal."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from masklab.data.catalog import prepare
from masklab.data.prepared import PreparedDataset
from masklab.data.schema import TableOptions
from masklab.storage import Location


def signal_frame(task: str = "binary", n_rows: int = 800) -> pd.DataFrame:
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
            "shape": random.choice(np.array(["round", "square", None]), n_rows),
            "y": targets[task],
        }
    )


def store_frame(
    store: Location, frame: pd.DataFrame, folder: Path | str, name: str = "signal", **options: Any
) -> PreparedDataset:
    file = Path(folder) / f"{name}.csv"
    frame.to_csv(file, index=False)
    return prepare(store, name, str(file), TableOptions(target="y", **options))
