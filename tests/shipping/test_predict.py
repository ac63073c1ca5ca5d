"""`export` and `predict`, on rows as people bring them."""

import json
import os
import shutil
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest

from masklab import load
from masklab.data.catalog import prepare
from masklab.data.schema import TableOptions
from masklab.errors import DataError, DataWarning
from support import contents, signal_frame, store_frame, sweep_small


@pytest.fixture
def predict(loans, masklab, tmp_path):
    def run(file, *flags, model="lightgbm", out="out.csv"):
        return masklab("predict", loans[2] / model, file, "--out", tmp_path / out, *flags)

    return run


def test_every_form_of_the_same_rows_gives_the_same_scores(loans, predict, tmp_path, tiny_pieces):
    _, frame, folder = loans
    assert predict(folder / "signal.csv", "--json").json["warnings"] == []
    wanted = pd.read_csv(tmp_path / "out.csv")
    assert (list(wanted), list(wanted.loan)) == (
        ["loan", "prediction", "p_no", "p_yes"],
        list(frame.loan),
    )
    assert (wanted.prediction == frame.y).mean() > 0.93

    # As pandas reads them: 007 is 7, and True a truth.
    typed = pd.read_csv(folder / "signal.csv", parse_dates=["opened"], dayfirst=True)
    typed.iloc[:, ::-1].rename(columns=str.upper).to_parquet(tmp_path / "t.parquet")
    typed.to_excel(tmp_path / "t.xlsx", index=False)
    frame.fillna({"gappy": -999}).to_csv(tmp_path / "t.csv.gz", sep="\t")
    frame.to_csv(tmp_path / "comma.csv", sep=";", decimal=",", index=False, encoding="utf-8-sig")
    lines = [json.dumps(row.dropna().to_dict()) for _, row in frame.iterrows()]
    (tmp_path / "t.jsonl").write_text("\n".join(lines))
    for name, *flags in (
        ["t.parquet"],
        ["t.xlsx"],
        ["t.csv.gz"],
        ["t.jsonl"],
        ["comma.csv", "--decimal", ","],
    ):
        assert predict(tmp_path / name, *flags, out="out.parquet").status == 0
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), wanted, obj=name)
    model = load(folder / "lightgbm")
    for rows in (
        typed,
        pl.from_pandas(typed).cast({"colour": pl.Categorical}),
        frame.to_dict("records"),
    ):
        pd.testing.assert_frame_equal(model.predict(rows), wanted)
    pd.testing.assert_frame_equal(model.predict(typed[5:6]), wanted[5:6])
    assert list(model.predict(typed[:0])) == list(wanted)


def test_cells_that_a_tool_has_respelt_keep_their_meaning(loans):
    _, frame, folder = loans
    model = load(folder / "lightgbm")
    respelt = frame.assign(branch=frame.branch.astype(float).astype(str), insured=frame.insured * 1)
    respelt["opened"] = pd.to_datetime(frame.opened, dayfirst=True).dt.to_period("D")
    pd.testing.assert_frame_equal(model.predict(respelt), model.predict(frame))
    assert model.predict(frame.iloc[0]).equals(model.predict(frame[:1]))


def test_a_typed_number_among_text_keeps_its_value_under_a_decimal_comma(store, masklab, tmp_path):
    frame = signal_frame()[["colour", "amount", "y"]].replace({"red": "Average"})
    frame.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    sweep_small(prepare(store, "t", str(tmp_path / "t.csv"), TableOptions(target="y")), "lightgbm")
    masklab("export", "lightgbm", "t", "--out", tmp_path / "m")
    rows = pd.DataFrame({"colour": ["blue", "blue", "Average"], "amount": [0.125, "n/a", -1.0]})
    model = load(tmp_path / "m")
    wanted = model.predict(rows.assign(amount=[0.125, None, -1.0]))
    pd.testing.assert_frame_equal(model.predict(rows), wanted)
    rows.to_excel(tmp_path / "rows.xlsx", index=False)  # whose last row is no total
    rows.to_json(tmp_path / "rows.json", orient="records")
    for name in ("rows.xlsx", "rows.json"):
        masklab("predict", tmp_path / "m", tmp_path / name, "--out", tmp_path / "out.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "out.parquet"), wanted)


def test_an_export_fills_the_folder_that_one_stands_in(loans, masklab, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    for method in ("masktab", "lightgbm"):
        masklab("export", method, "signal", "--store", loans[0].store, "--out", ".")
    assert sorted(os.listdir()) == sorted(os.listdir(loans[2] / "lightgbm"))


def test_an_absent_column_is_named_or_on_request_all_gaps(loans, predict, tmp_path):
    _, frame, folder = loans
    frame.drop(columns="amount").to_csv(tmp_path / "less.csv", index=False)
    frame.drop(columns="amount").to_json(tmp_path / "less.jsonl", orient="records", lines=True)
    for file in ("less.csv", "less.jsonl"):
        ended = predict(tmp_path / file)
        assert (ended.status, "lacks the column 'amount'" in ended.err) == (2, True)
        assert not (tmp_path / "out.csv").exists()
    (warning,) = predict(tmp_path / "less.csv", "--absent-as-gaps", "--json").json["warnings"]
    assert warning == "Absent, and so all gaps: 'amount'."
    with pytest.warns(DataWarning, match=r"Gap rates.*'amount' \(0.0% to 100.0%\)"):
        wanted = load(folder / "lightgbm").predict(frame.assign(amount=None))
    assert pd.read_csv(tmp_path / "out.csv").p_yes.to_numpy() == pytest.approx(wanted.p_yes)
    with pytest.raises(DataError, match="Did you mean 'amont'"):
        load(folder / "lightgbm").predict(frame.rename(columns={"amount": "amont"}))


def test_drifted_values_and_unseen_categories_are_scored_with_a_warning(loans):
    _, frame, folder = loans
    with pytest.warns(DataWarning, match=r"Values have drifted.*'colour' \(1.00\), 'noise'"):
        scores = load(folder / "masktab").predict(
            frame.assign(colour="mauve", noise=frame.noise + 1)
        )
    assert scores.p_yes.between(0, 1).all()


@pytest.mark.parametrize(
    ("column", "cell", "told"),
    [
        ("amount", "1,5", "holds '1,5'"),
        ("amount", "many", "holds 'many'"),
        ("opened", "soon", "as dates"),
    ],
)
def test_a_bad_cell_late_in_a_file_leaves_the_old_output(
    loans, predict, tmp_path, tiny_pieces, column, cell, told
):
    frame = loans[1].astype({column: str})
    frame.loc[790, column] = cell
    frame.to_csv(tmp_path / "bad.csv", index=False)
    (tmp_path / "out.csv").write_text("old")
    before, ended = contents(tmp_path), predict(tmp_path / "bad.csv")
    assert (ended.status, told in ended.err, contents(tmp_path)) == (2, True, before)


def test_wrong_paths_are_refused(loans, masklab, predict, tmp_path):
    dataset, _, folder = loans
    file = shutil.copy(folder / "signal.csv", tmp_path)
    shutil.copytree(folder / "lightgbm", tmp_path / "torn")
    (tmp_path / "torn" / "lightgbm.txt").write_text("tree")
    export = ["export", "lightgbm", "signal", "--store", dataset.store, "--out"]
    for ended, told in (
        (predict(file, out="out.txt"), "must end in .csv or .parquet"),
        (predict(file, out="signal.csv"), "is the input"),
        (predict(file, model=tmp_path), "is no model folder"),
        (predict(file, model=tmp_path / "torn"), "lightgbm.txt is damaged"),
        (masklab(*export, tmp_path), "no exported model's"),
        (
            masklab("export", "xgboost", *export[2:], tmp_path / "m"),
            "Run: masklab sweep xgboost signal",
        ),
        (masklab("export", "best", "adult", "--out", tmp_path / "m"), "Run: masklab compare adult"),
        (masklab("train", "ensemble", "adult"), "Run: masklab sweep ensemble"),
    ):
        assert (ended.status, told in ended.err) == (2, True), ended.err
    assert masklab(*export, tmp_path / "torn").status == 0
    assert predict(file, model=tmp_path / "torn").status == 0


def test_an_id_like_a_formula_stays_text_and_a_blank_row_keeps_its_place(loans, predict, tmp_path):
    frame = loans[1][:4].assign(loan=["=cmd()", "-12", "-", "a,b"])
    frame.to_csv(tmp_path / "ids.csv", index=False)
    assert "1 cells begin like formulas" in predict(tmp_path / "ids.csv").err
    assert list(pd.read_csv(tmp_path / "out.csv").loan) == ["'=cmd()", "-12", "-", "a,b"]

    for dropped, n_rows in ((["loan", "y"], 4), (["loan"], 4), ([], 2)):
        frame.drop(columns=dropped).reindex([0, 9, 1, 9]).to_csv(tmp_path / "b.csv", index=False)
        told = predict(tmp_path / "b.csv", "--json").json
        assert told["rows"] == n_rows
        assert "Rows with no value at all" in told["warnings"][0]


@pytest.mark.parametrize("word", ["RED", "red.", "\uff52ed"])
def test_a_category_that_is_nearly_a_known_one_is_told(loans, predict, tmp_path, word):
    rows = loans[1][:3].assign(colour=["mauve", word, None])
    with pytest.warns(DataWarning, match=f"'colour' has '{word}'.*knows 'red'"):
        load(loans[2] / "lightgbm").predict(rows)
    rows.to_csv(file := tmp_path / "rows.csv", index=False)
    (told,) = predict(file, "--json").json["warnings"]
    assert "knows 'red'" in told


def test_later_dates_are_no_drift_but_their_gaps_are(loans):
    model, frame = load(loans[2] / "lightgbm"), loans[1]
    with warnings.catch_warnings(action="error", category=DataWarning):
        model.predict(frame.assign(opened="15/06/2031"))
    with pytest.warns(DataWarning, match=r"Gap rates.*: 'opened' \(0.0% to 100.0%\)\.$"):
        model.predict(frame.assign(opened=None))


def test_best_is_chosen_on_validation_and_the_card_tells_all(loans, masklab, tmp_path):
    dataset = loans[0]
    rows = masklab("leaderboard", "--store", dataset.store, "--json").json["datasets"]["signal"][
        "rows"
    ]
    card = masklab(
        "export", "best", "signal", "--store", dataset.store, "--out", tmp_path / "m", "--json"
    ).json
    assert card["name"] == max(rows, key=lambda row: row["validation"])["method"]
    text = (loans[2] / "masktab" / "README.md").read_text()
    for part in (
        "test, mean of 2 seeds",
        "| opened | date | 0.0% |",
        "| d_token | 16 |",
        "ignores time",
    ):
        assert part in text
    assert "than lightgbm" in text or "between masktab and lightgbm" in text


@pytest.mark.parametrize("task", ["whole", "log"])
def test_predictions_are_in_the_targets_own_labels_or_units(store, masklab, tmp_path, task):
    frame = signal_frame("regression")[["amount", "y"]]
    frame["y"] = frame.y if task == "log" else np.where(frame.amount > 0, 10, 2)
    sweep_small(
        store_frame(store, frame, tmp_path, log_target=task == "log"), "xgboost", score_test=False
    )
    card = masklab("export", "xgboost", "signal", "--out", tmp_path / "m", "--json").json
    assert (card["test"], card["limits"][0]) == (None, "The test rows were never scored.")
    frame[["amount"]].to_csv(tmp_path / "one.csv", index=False)
    masklab("predict", tmp_path / "m", tmp_path / "one.csv", "--out", tmp_path / "out.parquet")
    found = pd.read_parquet(tmp_path / "out.parquet").prediction
    assert found.dtype == frame.y.dtype
    assert (found - frame.y).abs().mean() < (8 if task == "log" else 0.1)
