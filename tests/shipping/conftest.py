import numpy as np
import pandas as pd
import pytest

from masklab.shipping.export import choose_sweep, export_sweep
from masklab.storage import Location
from support import signal_frame, store_frame, sweep_small


@pytest.fixture(scope="package")
def loans(tmp_path_factory):
    """A table with ids, codes, truths and dates; sweeps on it; and those models' folders."""
    folder, random = tmp_path_factory.mktemp("loans"), np.random.default_rng(1)
    frame = signal_frame().assign(
        loan=[f"L{n:04}" for n in range(800)],
        branch=random.choice(["007", "012", "100"], 800),
        insured=random.random(800) < 0.5,
        opened=pd.date_range("2020-01-13", periods=800).strftime("%d/%m/%Y"),
    )
    frame.loc[frame.branch == "007", "y"] = "yes"
    frame.loc[frame.insured & (frame.noise > 0.5), "y"] = "no"
    dataset = store_frame(
        Location(str(folder / "store")), frame, folder, id="loan", missing=("-999",)
    )
    for method in ("lightgbm", "masktab", "met", "masktab-plus"):
        sweep_small(dataset, method, seeds=2)
        export_sweep(dataset, choose_sweep(dataset, method), Location(str(folder / method)))
    return dataset, frame, folder
