"""The verdict as `leaderboard` gives it, on made-up predictions."""

import csv
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score

import made_up
from masklab.data.catalog import prepare
from masklab.data.schema import ROW_ID, TableOptions
from masklab.experiments import evidence
from masklab.experiments.heldout import HeldOut
from masklab.experiments.leaderboard import build_leaderboard
from masklab.experiments.published import published_on
from support import contents, signal_frame, store_frame


def outcomes(board):
    return {each["method"]: each["outcome"] for each in board["verdict"]["comparisons"]}


def test_the_reference_is_the_gbdt_that_is_best_on_validation_not_on_test(
    dataset, masklab, tmp_path
):
    made_up.sweep(dataset, "xgboost", 1.0, val_noise=0.6)
    made_up.sweep(dataset, "lightgbm", 0.5, val_noise=0.9)
    made_up.sweep(dataset, "masktab", 1.0, val_noise=0.2, minutes=5.0)
    made_up.sweep(dataset, "met", 3.0, seeds=1)
    board = masklab("leaderboard", "--json", "--out", tmp_path).json["datasets"]["signal"]
    assert outcomes(board) == {
        "lightgbm": "better",
        "masktab": "no detectable difference",
        "met": "worse",
    }
    assert (
        board["verdict"]["headline"]
        == "lightgbm is better than xgboost, and met (one seed) is worse."
    )
    tests = {row["method"]: row["test"] for row in board["rows"]}
    lightgbm, masktab, met = board["verdict"]["comparisons"]
    assert met["difference"]["value"] == pytest.approx(tests["met"] - tests["xgboost"])
    assert met["sentence"].startswith("met (one seed) is worse than xgboost: AUC -0.")
    assert (lightgbm["caveats"], met["caveats"][0][:15]) == ([], "it has one seed")
    assert masktab["caveats"] == ["unequal budget: 5.0 min against the reference's 60 s"]
    with (tmp_path / "leaderboard.csv").open() as file:
        first = next(csv.DictReader(file))
    assert (first["verdict"], float(first["low"])) == ("better", lightgbm["difference"]["low"])
    assert "On signal: lightgbm is better" in masklab("leaderboard").out

    board = masklab("leaderboard", "--json", "--reference", "met").json["datasets"]["signal"]
    assert set(outcomes(board).values()) == {"better"}
    assert "Did you mean 'met'" in masklab("leaderboard", "--reference", "mett").err


def test_another_metric_ranks_and_judges_where_it_applies(dataset, masklab, tmp_path):
    prices = store_frame(dataset.store, signal_frame("regression"), tmp_path, "prices")
    for table in (dataset, prices):
        made_up.sweep(table, "xgboost", 1.0)
    results = [made_up.sweep(table, "met", 2.0, seeds=1) for table in (dataset, prices)]
    cases = (("log-loss", log_loss, dataset), ("mae", mean_absolute_error, prices))
    for (metric, theirs, table), result in zip(cases, results, strict=True):
        boards = masklab("leaderboard", "--json", "--metric", metric).json["datasets"]
        board, rows = boards.pop(table.info.name), HeldOut(table, "test")
        expected = theirs(rows.y, rows.predictions(result.finals[0].record))
        assert (board["rows"][1]["test"], outcomes(board)) == (
            pytest.approx(expected),
            {"met": "worse"},
        )
        assert "does not apply" in boards.popitem()[1]["notes"][0]
    ended = masklab("leaderboard", "prices", "--metric", "ks")
    assert (ended.status, "Choose from: rmse, mae, r2." in ended.err) == (2, True)


def test_r2_of_a_constant_target_is_said_to_be_undefined(store, masklab, tmp_path):
    frame = signal_frame("regression").assign(day=range(800))
    frame.loc[600:, "y"] = 0.0
    made_up.sweep(store_frame(store, frame, tmp_path, time="day"), "xgboost", 1.0)
    board = masklab("leaderboard", "--json", "--metric", "r2").json["datasets"]["signal"]
    assert (board["metric"], "undefined" in board["notes"][0]) == ("rmse", True)


def test_lost_predictions_are_named_and_the_rest_is_still_judged(dataset):
    made_up.sweep(dataset, "xgboost", 1.0)
    made_up.sweep(dataset, "masktab", 3.0)
    record = made_up.sweep(dataset, "met", 2.0).finals[1].record
    HeldOut(dataset, "test").predictions_file(record).write_bytes(b"torn")
    verdict = build_leaderboard(dataset.store).datasets["signal"].verdict
    assert [each.outcome for each in verdict.comparisons] == [None, "worse"]
    assert record.key in verdict.notes[-1]
    assert build_leaderboard(dataset.store, metric="ks").datasets["signal"].unranked == {
        "met": "damaged"
    }


def test_groups_and_time_reach_the_bootstrap_and_folds_are_joined(store, tmp_path):
    frame = signal_frame().assign(shop=np.arange(800) // 8, day=np.arange(800) // 4)
    frame.to_csv(tmp_path / "t.csv", index=False)
    flags = {"grouped": {"group": "shop"}, "timed": {"time": "day"}, "folded": {"folds": 3}}
    for name, own in flags.items():
        table = prepare(store, name, str(tmp_path / "t.csv"), TableOptions(target="y", **own))
        for fold in table.folds:
            made_up.sweep(fold, "xgboost", 1.0)
            made_up.sweep(fold, "met", 2.0)
        rows = HeldOut(table, "test")
        size = {"grouped": 8, "timed": 4, "folded": 1}[name]
        blocks = pd.Series(rows.ways[-1].of_row)
        assert blocks.groupby(rows.row_id // size).nunique().max() == 1
    boards = build_leaderboard(store).datasets
    assert "groups of 'shop'" in boards["grouped"].verdict.notes[0]
    assert "spans of 'day'" in boards["timed"].verdict.notes[0]
    first, second = boards["folded"].rows
    (each,) = boards["folded"].verdict.comparisons
    assert (each.outcome, each.difference.value) == (
        "worse",
        pytest.approx(second.test - first.test),
    )


def test_the_kept_resamples_give_the_same_verdict(dataset, monkeypatch):
    made_up.sweep(dataset, "xgboost", 1.0)
    made_up.sweep(dataset, "met", 2.0)
    before, plain = contents(dataset.store), build_leaderboard(dataset.store)
    assert contents(dataset.store) == before
    monkeypatch.setattr(evidence, "WORTH_KEEPING", 0)
    assert build_leaderboard(dataset.store) == plain
    (dataset.store / "scores").remove_folder()
    assert build_leaderboard(dataset.store) == plain


@pytest.fixture
def loans(store, tmp_path):
    """A swept table with ids, and a better model's scores for all its rows."""
    frame = signal_frame().assign(loan=[f"{n:05}" for n in range(800)])
    frame.to_csv(tmp_path / "t.csv", index=False)
    table = prepare(store, "loans", str(tmp_path / "t.csv"), TableOptions(target="y", id="loan"))
    made_up.sweep(table, "xgboost", 3.0)
    positive = frame.y == table.schema.classes[1]
    ours = (0.3 + 0.2 * positive + 0.1 * np.random.default_rng(0).normal(size=800)).clip(0.01, 0.99)
    tested = HeldOut(table, "test").row_id
    return table, frame.assign(ours=ours), roc_auc_score(positive[tested], ours[tested])


def test_a_file_of_scores_is_matched_by_id_by_row_number_or_by_order(loans, masklab, tmp_path):
    table, frame, expected = loans
    no, yes = (f"p_{label}" for label in table.schema.classes)
    shuffled, file = frame.sample(frac=1, random_state=0), tmp_path / "ours.csv"
    forms = [
        (shuffled[["ours", "loan"]], {}),
        (shuffled[["loan", "ours"]], {"sep": ";", "decimal": ","}),
        (shuffled.assign(**{ROW_ID: shuffled.index, no: 1 - shuffled.ours})[[ROW_ID, no]], {}),
        (
            frame.assign(prediction="x", **{no: 1 - frame.ours, yes: frame.ours}).drop(
                columns="loan"
            ),
            {},
        ),
        (frame[["loan", "ours"]].assign(prediction=(frame.ours > 0.4) * 1), {}),
        (frame[["loan"]].assign(y=frame.ours), {}),
        (frame.ours, {"index": True}),
        (frame.ours, {"header": False}),
        (frame[["ours"]] * 900, {}),  # a scorecard's points
    ]
    for rows, options in forms:
        rows.to_csv(file, **{"index": False} | options)
        board = masklab("leaderboard", "--json", "--reference", file).json["datasets"]["loans"]
        assert (board["verdict"]["score"], outcomes(board)) == (
            pytest.approx(expected),
            {"xgboost": "worse"},
        )
    assert "cannot check" in board["verdict"]["notes"][1]
    assert (
        "needs probabilities"
        in masklab("leaderboard", "--reference", file, "--metric", "brier").err
    )


def test_a_wrong_file_of_scores_is_refused_before_any_sweep(loans, masklab, tmp_path):
    _, frame, _ = loans
    scores, file = frame[["loan", "ours"]], tmp_path / "ours.csv"
    for rows, told in (
        (scores[:400], "test rows, such as loan '00"),
        (pd.concat([scores, scores]), "twice"),
        (scores.assign(ours=scores.ours.where(scores.index % 2 == 0)), "has no score for"),
        (scores.assign(ours="high"), "more than numbers"),
        (scores.assign(theirs=2 * scores.ours), "any of 'ours', 'theirs'"),
        (frame.drop(columns="loan").sort_values("amount"), "not in the table's order"),
        (frame[["y", "ours"]].sort_values("ours"), "as its 'y' shows"),
        (scores[["ours"]][:700], "cannot be matched by their order"),
    ):
        rows.to_csv(file, index=False)
        ended = masklab("leaderboard", "--reference", file)
        assert (ended.status, told in ended.err) == (2, True), ended.err
    ended = masklab("compare", "loans", "--methods", "lightgbm", "--reference", file)
    assert (ended.status, "Ray is up" in ended.err) == (2, False)


def test_published_figures_stand_only_beside_the_same_split_and_are_not_ranked(store, masklab):
    income = prepare(store, "income")
    made_up.sweep(income, "met", 1.0, seeds=1)
    board = masklab("leaderboard", "--json").json["datasets"]["income"]
    assert board["published"][0] == {
        "method": "MET",
        "score": 0.9385,
        "source": "MET, Tables 1 and 2",
    }
    assert [(row["method"], row["rank"]) for row in board["rows"]] == [("met", 1)]
    assert "income, published" in masklab("leaderboard").out

    def like(**changes):
        return replace(income, info=income.info.model_copy(update=changes))

    homecredit = like(name="homecredit")
    assert published_on(homecredit, "auc")[0].score == 0.8670
    for other in (
        like(name="adult"),
        like(origin="partial"),
        replace(homecredit, split="random-0"),
    ):
        assert published_on(other, "auc") == []
