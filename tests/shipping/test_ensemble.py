import numpy as np
import pytest
import scipy.special
from sklearn.linear_model import LogisticRegression

from masklab import load
from masklab.stats.blending import calibrated, fit_calibration, greedy_weights
from support import signal_frame, store_frame, sweep_small


def test_greedy_selection_finds_the_best_mix_and_leaves_out_noise():
    y, *errors = np.random.default_rng(0).normal(size=(4, 5000))
    members = [y + errors[0], y + 2 * errors[1], y + 9 * errors[2]]
    assert greedy_weights("rmse", y, members, np.ones(5000), 10) == pytest.approx(
        [0.8, 0.2, 0], abs=0.06
    )


def test_calibration_of_two_classes_is_platts():
    random = np.random.default_rng(0)
    logits = random.normal(size=5000)
    y = (random.random(5000) < scipy.special.expit(2 * logits - 1)) * 1
    values = scipy.special.expit(np.stack([-logits, logits], axis=1))
    theirs = LogisticRegression(C=np.inf).fit(logits[:, None], y).predict_proba(logits[:, None])
    assert calibrated(values, fit_calibration(y, values, np.ones(5000))) == pytest.approx(
        theirs, abs=0.003
    )


def test_it_is_chosen_without_test_rows_and_then_ranked_and_exported(store, masklab, tmp_path):
    frame = signal_frame("regression")
    dataset = store_frame(store, frame, tmp_path)
    assert "has none. Run: masklab compare" in masklab("sweep", "ensemble", "signal").err
    members = [
        sweep_small(dataset, "xgboost", seeds=2, subsample=0.7),
        sweep_small(dataset, "mlp", score_test=False),
    ]
    for part in ("test", "sealed"):
        (dataset.folder / part).move_folder(store / part)
    blind = masklab("sweep", "ensemble", "signal", "--no-test", "--json").json
    for part in ("test", "sealed"):
        (store / part).move_folder(dataset.folder / part)
    swept = masklab("sweep", "ensemble", "signal", "--json").json
    assert (blind["test"], blind["models"], len(swept["seeds"])) == (None, swept["models"], 2)
    assert swept["best"]["validation"]["rmse"] < min(
        each.best.validation["rmse"] for each in members
    )

    board = masklab("leaderboard", "--json", "--out", tmp_path / "report").json["datasets"][
        "signal"
    ]
    assert (board["rows"][0]["method"], "% mlp" in board["rows"][0]["remarks"][0]) == (
        "ensemble",
        True,
    )
    assert board["verdict"]["comparisons"][0]["caveats"] == ["unequal budget: it draws on 2 sweeps"]
    assert (
        masklab("export", "best", "signal", "--out", tmp_path / "m", "--json").json["method"]
        == "ensemble"
    )
    assert load(tmp_path / "m").explain(frame[:20], samples=2).importances.index[0] in (
        "amount",
        "colour",
    )
    for flags, told in (
        (["members=xgb"], "Did you mean 'xgboost'"),
        (["calibrate=true"], "is for classes"),
    ):
        assert told in masklab("sweep", "ensemble", "signal", "--set", *flags).err
