"""GBDTs that train with simulated gaps."""

import numpy as np
import pandas as pd
import pytest

from masklab import MaskLabRegressor
from support import SMALL


@pytest.mark.filterwarnings("ignore::masklab.errors.DataWarning")
@pytest.mark.parametrize("method", ["xgboost", "lightgbm"])
def test_a_gbdt_with_the_same_masking_does_without_its_key_column_too(method):
    random = np.random.default_rng(0)
    key = random.normal(size=1500)
    rows = pd.DataFrame({"key": key, "echo": key + random.normal(size=1500) / 2})
    errors = []
    for share in (0, 0.15):
        config = SMALL[method] | {"simulated_gaps": share, "gap_prob": 1}
        model = MaskLabRegressor(method, config, 0).fit(rows[:1000], key[:1000])
        misses = model.predict(rows[1000:].assign(key=np.nan)) - key[1000:]
        errors.append(np.sqrt(np.mean(misses**2)))
    assert errors[1] < 0.55 < 0.8 < errors[0]


@pytest.mark.parametrize("method", ["xgboost", "lightgbm"])
def test_copies_without_gaps_give_the_model_of_the_rows_themselves(method):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(12, size=(400, 3)), columns=list("abc"))
    y = rows.a * rows.b + random.normal(size=400) * 20
    limits = {"lightgbm": {"lambda_l2": 5}, "xgboost": {"min_child_weight": 20}}[method]
    plain, copied = (
        MaskLabRegressor(method, limits | {"rounds": 5, "simulated_gaps": share}, 0).fit(rows, y)
        for share in (0, 1e-9)
    )
    np.testing.assert_allclose(copied.predict(rows), plain.predict(rows), rtol=1e-4)
