"""Ranking and its files, on made-up sweep results."""

import csv
import itertools
from dataclasses import replace

import numpy as np
import pytest

from masklab.data.catalog import read
from masklab.data.prepared import Draft, write_dataset
from masklab.data.schema import TableOptions
from masklab.data.splits import fold_splits
from masklab.experiments.leaderboard import build_leaderboard
from masklab.experiments.results import Final, SweepResult
from masklab.report.files import write_report
from masklab.runs.spec import RunRecord, RunSpec
from masklab.storage import Location
from support import signal_frame, store_frame, write_tabred

_clock = itertools.count()


def record_sweep(dataset, name, scores, error=None, method=None, space=None):
    metric, finished = dataset.schema.metric, next(_clock)
    where = {
        "fingerprint": dataset.info.fingerprint,
        "split": dataset.split,
        "method": method or name,
    }
    spec = RunSpec(run_id="r", method_version=1, config={}, seed=0, **where)
    run = RunRecord(spec=spec, attempt="a", dataset="d", status="done", validation={metric: 0.5})
    SweepResult(
        sweep=name,
        attempt=str(finished),
        name=name,
        dataset=dataset.info.name,
        space=space or {},
        minutes=None,
        seeds_wanted=len(scores),
        trials=[],
        best=None,
        finals=[Final(record=run, test={metric: score}) for score in scores],
        seconds=1,
        finished=finished,
        error=error,
        **where,
    ).write(dataset.store)


def test_ranks_means_spreads_and_mean_ranks(dataset, tmp_path):
    prices = store_frame(dataset.store, signal_frame("regression"), tmp_path, "prices")
    lonely = store_frame(dataset.store, signal_frame("multiclass"), tmp_path, "lonely")
    for name, aucs, rmse in [("a", [0.7, 0.9], 3.0), ("b", [0.95], 2.0), ("c", [0.6], 2.0)]:
        record_sweep(dataset, name, aucs)
        record_sweep(prices, name, [rmse])
    record_sweep(lonely, "c", [0.99])
    record_sweep(prices, "a-deep", [9.0], method="a")
    ranking = build_leaderboard(dataset.store)
    best, second, _ = ranking.datasets["signal"].rows
    assert (best.method, best.std, second.method, second.rank) == ("b", None, "a", 2)
    assert (second.test, second.std) == pytest.approx((0.8, 0.02**0.5))
    assert [(r.method, r.rank) for r in ranking.datasets["prices"].rows] == [
        ("b", 1),
        ("c", 1),
        ("a", 3),
        ("a-deep", 4),
    ]
    assert [(e.method, e.mean_rank) for e in ranking.overall] == [
        ("b", 1.25),
        ("c", 2.25),
        ("a", 2.5),
    ]
    assert ranking.notes == ["lonely is left out of the mean rank: it lacks a, b."]


def test_the_latest_sweep_counts_not_the_best_and_only_on_the_current_contents(dataset, tmp_path):
    record_sweep(dataset, "a", [0.9])
    record_sweep(dataset, "a", [0.7])
    assert build_leaderboard(dataset.store).datasets["signal"].rows[0].test == 0.7
    store_frame(dataset.store, signal_frame(n_rows=300), tmp_path)
    ranking = build_leaderboard(dataset.store, ["signal"])
    assert not ranking.datasets["signal"].rows
    assert "has changed" in ranking.notes[0]


def test_a_damaged_result_is_named_and_not_ranked(dataset):
    record_sweep(dataset, "a", [0.9])
    (dataset.store / "results" / "torn.json").write_bytes(b'{"format": 1, "swe')
    ranking = build_leaderboard(dataset.store)
    assert len(ranking.datasets["signal"].rows) == 1
    assert "torn.json is damaged" in ranking.notes[0]


@pytest.fixture
def table(dataset, tmp_path):
    options = TableOptions(target="y")
    return read(dataset.store, "signal", str(tmp_path / "signal.csv"), options).table


def test_folds_make_one_row_and_only_when_all_were_swept_alike(masklab, store, table, tmp_path):
    first, *rest = fold_splits(np.zeros(800), 3, "3 folds")
    folds = write_dataset(store, Draft("folded", table, first, tuple(rest))).folds
    for fold, scores in zip(folds, [[0.6, 0.7], [0.7, 0.8], [0.8, 0.9, 0.85]], strict=True):
        record_sweep(fold, "a", scores)
        record_sweep(fold, "b", [0.99], space={"deep": fold is folds[0]})
    record_sweep(folds[1], "a", [0.1], space={"deep": True})
    board = masklab("leaderboard", "--json", "--out", tmp_path).json["datasets"]["folded"]
    (row,) = board["rows"]
    assert (board["folds"], board["test_rows"], row["method"], row["seeds"]) == (3, 800, "a", 2)
    assert (row["test"], row["std"], row["fold_std"]) == pytest.approx((0.75, 0.005**0.5, 0.1))
    on_a, on_b = board["notes"]
    assert "lacks fold-0, fold-2:" in on_a
    assert "from an earlier sweep" in on_a
    assert "lacks fold-0:" in on_b
    for file in ("leaderboard.md", "index.html"):
        assert "800 test rows in 3 folds" in (tmp_path / file).read_text()
        assert "± 0.1000" in (tmp_path / file).read_text()
    alone = build_leaderboard(store, ["folded"], "fold-1").datasets["folded/fold-1"]
    assert [(row.method, row.test) for row in alone.rows] == [("b", 0.99), ("a", 0.1)]
    assert masklab("leaderboard", "folded", "--split", "fold-9").status == 2


def test_another_split_is_a_board_of_its_own(masklab, store, table):
    default, other, _ = fold_splits(np.zeros(800), 3, "published")
    draft = Draft("loans", table, replace(other, name="random-0"), takes_name=False)
    record_sweep(write_dataset(store, draft), "a", [0.9])
    for names in ([], ["loans"]):
        ranking = build_leaderboard(store, names)
        assert (ranking.overall_datasets, ranking.notes) == (["loans/random-0"], [])

    named = write_dataset(store, Draft("loans", table, replace(default, name="default")))
    assert build_leaderboard(store).notes == []
    record_sweep(named, "a", [0.7])
    ranking = build_leaderboard(store)
    tests = {name: board.rows[0].test for name, board in ranking.datasets.items()}
    assert tests == {"loans": 0.7, "loans/random-0": 0.9}
    assert ranking.overall_datasets == ["loans"]
    assert list(build_leaderboard(store, split="random-0").datasets) == ["loans/random-0"]
    assert "loans/random-0" in masklab("list", "datasets").out


@pytest.fixture
def report(masklab, store, tmp_path):
    from masklab.data.catalog import prepare

    write_tabred(tmp_path / "copy")
    partial = prepare(store, "homecredit", str(tmp_path / "copy"))
    record_sweep(partial, "a", [0.8, 0.9])
    record_sweep(partial, "b", [0.7])
    record_sweep(partial, "c", [], error="<script>document.title='ran'</script> | [x](y)")
    write_report(build_leaderboard(store), Location(str(tmp_path / "report")))
    return tmp_path / "report"


def test_partial_is_said_wherever_the_dataset_is_shown(report, masklab):
    with (report / "leaderboard.csv").open() as file:
        first, second = csv.DictReader(file)
    assert (first["origin"], float(first["test"]), second["std"]) == (
        "partial",
        pytest.approx(0.85),
        "",
    )
    markdown = (report / "leaderboard.md").read_text()
    assert "| 1 | a | 0.8500 | ± 0.0707 |" in markdown
    assert r"\<script\>" in markdown
    shown = [
        masklab(*words).out
        for words in (["leaderboard"], ["list", "datasets"], ["describe", "homecredit"])
    ]
    for text in (markdown, (report / "index.html").read_text(), *shown):
        assert "homecredit (partial)" in text
    assert masklab("leaderboard", "--json").json["datasets"]["homecredit"]["origin"] == "partial"
