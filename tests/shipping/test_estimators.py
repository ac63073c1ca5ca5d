import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from masklab import MaskLabClassifier, MaskLabRegressor, MetTransformer, load
from masklab.errors import ConfigError
from support import SMALL, signal_frame

# docs/python.md gives the same reasons.
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows fall on both sides of the "
    "validation split, and fill other batches than weighted ones do",
}
QUICK = {"epochs": 8, "batch_size": 32, "lr": 0.02}


@pytest.mark.parametrize(
    "estimator",
    [
        MaskLabClassifier("lightgbm", {"rounds": 10, "min_data_in_leaf": 2, "lr": 0.3}),
        MaskLabRegressor("xgboost", {"rounds": 20, "lr": 0.3}),
        MaskLabClassifier("masktab", SMALL["masktab"] | QUICK),
        MaskLabRegressor("met", SMALL["met"] | QUICK | {"d_token": 4}),
        MetTransformer(SMALL["met"] | {"pretrain_epochs": 1}),
    ],
    ids=lambda estimator: f"{type(estimator).__name__}-{estimator.method}",
)
def test_scikit_learns_checks(estimator):
    results = check_estimator(
        estimator, expected_failed_checks=EXCEPTIONS, on_fail=None, on_skip=None
    )
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 35


def test_pandas_polars_and_arrays_with_gaps_give_the_same_model():
    frame = signal_frame().assign(day=pd.date_range("2020-01-01", periods=800))
    X, y = frame.drop(columns="y"), frame.y
    forms = [
        X,
        pl.from_pandas(X),
        X.astype({"colour": "category", "gappy": "Float64"}),
        X.to_numpy(),
    ]
    first, *others = (
        MaskLabClassifier("xgboost", SMALL["xgboost"], 0).fit(rows, y).predict_proba(rows)
        for rows in forms
    )
    assert (first.argmax(axis=1) == (y == "yes")).mean() > 0.95
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_they_work_in_pipelines_and_leave_the_callers_random_numbers():
    frame = signal_frame(n_rows=400)
    X, y = frame.drop(columns="y"), frame.y
    torch.manual_seed(5)
    state = torch.get_rng_state()
    probe = make_pipeline(
        MetTransformer(SMALL["met"], 0).set_output(transform="pandas"),
        LogisticRegression(max_iter=500),
    )
    assert cross_val_score(probe, X, y, cv=2, scoring="roc_auc").min() > 0.9
    scaled = make_pipeline(
        StandardScaler(), MaskLabRegressor(config={"epochs": 15}, random_state=0)
    )
    assert (
        cross_val_score(scaled, X[["amount", "gappy"]].to_numpy(), 3 * X.amount, cv=2).min() > 0.9
    )
    assert torch.get_rng_state().equal(state)


def test_an_encoder_without_labels_is_saved_fine_tuned_and_shipped(tmp_path):
    frame = signal_frame()
    X, y = frame.drop(columns="y"), frame.y
    encoder = MetTransformer(SMALL["met"], 0).fit(X)
    encoder.save(tmp_path / "encoder")
    np.testing.assert_array_equal(load(tmp_path / "encoder").embed(X), encoder.transform(X))
    with pytest.raises(ConfigError, match="has learned no labels"):
        load(tmp_path / "encoder").predict(X)

    tuned = MaskLabClassifier("met", pretrained=tmp_path / "encoder", random_state=0)
    tuned.fit(X[:200], y[:200], eval_set=(X[200:300], y[200:300])).save(tmp_path / "model")
    assert (tuned.model_.card.rows, tuned.score(X[300:], y[300:]) > 0.8) == (
        {"train": 200, "val": 100},
        True,
    )
    assert list(load(tmp_path / "model").predict(X.iloc[:, ::-1]).prediction) == list(
        tuned.predict(X)
    )
    assert list(pickle.loads(pickle.dumps(tuned)).predict(X)) == list(tuned.predict(X))


def test_text_is_taken_as_it_stands_and_a_perfect_first_tree_does_not_end_boosting():
    X = pd.DataFrame({"k": np.resize(np.array(["1.0", "NA", None, "beta", "beta"]), 300)})
    X["bin"] = pd.cut(np.arange(300), 3)
    for level in ("1.0", "NA"):
        y = (X.k == level).to_numpy()
        model = MaskLabClassifier("xgboost").fit(X, y, eval_set=[(X[:50], y[:50] * 1)])
        assert list(model.predict(X)) == list(y)
    with pytest.raises(ValueError, match="two or more"):
        model.fit(X, y, eval_set=(X[:1], y[:1]))
