"""A whole sweep on each fold, reported as one."""

import statistics
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from masklab.data.catalog import read
from masklab.data.prepared import Draft, write_dataset
from masklab.data.schema import ROW_ID, TableOptions
from masklab.data.splits import fold_splits
from masklab.experiments import budget
from masklab.experiments.results import SweepResult
from masklab.experiments.scoring import score_test_rows
from masklab.training.world import World
from support import InlineRunner, fit_small, set_flags, signal_frame

QUICK = ["--trials", 1, "--seeds", 2, *set_flags({"rounds": 10})]


class RunnerWithoutRay(InlineRunner):
    def warm_up(self):
        return True

    def call_one(self, function):
        return function(World())

    def close(self):
        pass


def store_folds(store, frame, folder):
    frame.to_csv(folder / "t.csv", index=False)
    table = read(store, "folded", str(folder / "t.csv"), TableOptions(target="y")).table
    first, *rest = fold_splits(np.zeros(len(frame)), 3, "3 folds")
    return write_dataset(store, Draft("folded", table, first, tuple(rest)))


@pytest.fixture
def folded(store, tmp_path, monkeypatch):
    """Three folds, which the commands sweep in this process."""
    monkeypatch.setattr("masklab.cluster.site.Site.ray", lambda *_: nullcontext((store, None)))
    monkeypatch.setattr("masklab.cluster.runner.RayRunner", lambda *_, **__: RunnerWithoutRay())
    return store_folds(store, signal_frame(n_rows=600), tmp_path)


def test_a_sweep_runs_on_every_fold_and_reports_their_mean(masklab, folded):
    ended = masklab("sweep", "xgboost", "folded", *QUICK, "--minutes", 30, "--json")
    result, folds = ended.json, ended.json["folds"]
    assert [fold["split"] for fold in folds] == ["fold-0", "fold-1", "fold-2"]
    aucs = [fold["test"]["auc"] for fold in folds]
    assert len(set(aucs)) == len({fold["best"]["run"] for fold in folds}) == 3
    assert result["test"]["auc"] == pytest.approx(statistics.fmean(aucs))
    assert (len(result["trials"]), len(result["models"]), result["best"]) == (
        3,
        6,
        folds[0]["best"],
    )
    assert ended.err.count("xgboost: up to") == 1
    stored, _ = (folded.store / "results").read_documents(SweepResult)
    assert [each.minutes for each in stored] == pytest.approx([10] * 3, abs=0.01)
    scored = [file.read_table()[ROW_ID] for file in (folded.store / "scores").files(".parquet")]
    assert np.bincount(np.concatenate(scored)).tolist() == [2] * 600  # each row, once a seed
    (row,) = masklab("leaderboard", "--json").json["datasets"]["folded"]["rows"]
    assert (row["sweep"], row["test"]) == (result["sweep"], result["test"]["auc"])
    assert "mean of 3 folds" in masklab("sweep", "xgboost", "folded", *QUICK, "--no-test").out


def test_split_runs_one_fold_and_train_takes_the_first(masklab, folded):
    words = ["compare", "folded", "--methods", "xgboost", *QUICK, "--split", "fold-1", "--json"]
    assert masklab(*words).json["datasets"]["folded/fold-1"]["rows"][0]["trials"] == 1
    board = masklab("leaderboard", "--json").json["datasets"]["folded"]
    assert not board["rows"]
    assert "lacks fold-0, fold-2" in board["notes"][0]
    words = ["train", "xgboost", "folded", "--set", "rounds=5"]
    assert "fold-0, the first of 3 folds" in masklab(*words).err
    assert "folded, fold-2" in masklab(*words, "--split", "fold-2").out


def test_a_turn_that_overruns_costs_the_later_ones(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(budget.time, "time", lambda: now[0])
    shares = []
    for share, used in zip(budget.equal_shares(12, 4), (1, 7, 2, 2), strict=True):
        shares.append(share)
        now[0] += 60 * used
    assert shares == [3, 3, 2, 2]


@pytest.mark.parametrize(("start", "expected"), [(1, [2.5] * 4), (5, [1.5] * 4)])
def test_all_turns_pay_alike_for_starting_workers(monkeypatch, start, expected):
    now, shares = [60.0 * start], []
    monkeypatch.setattr(budget.time, "time", lambda: now[0])
    for turn, share in enumerate(budget.equal_shares(12, 4, since=0, n_starts=2)):
        shares.append(share)
        now[0] += 60 * (share + start * (turn == 1))
    assert shares == expected


@pytest.mark.parametrize("method", ["masktab", "met", "xgboost", "lightgbm", "catboost"])
@pytest.mark.parametrize("rare", ["a-first", "z-last"])
def test_a_fold_that_never_trains_on_a_class_still_scores(store, tmp_path, method, rare):
    frame = signal_frame("multiclass", n_rows=450)
    parts = fold_splits(np.zeros(450), 3, "")[0].parts
    frame.loc[[*parts["val"][:2], *parts["test"][:2]], "y"] = rare
    fold = replace(store_folds(store, frame, tmp_path), split="fold-0")
    assert rare in fold.schema.classes
    record = fit_small(fold, method)
    assert score_test_rows(fold, record, "cpu", 1)["accuracy"] > 0.6
