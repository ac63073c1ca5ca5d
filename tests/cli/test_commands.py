"""The commands that need no Ray, and bad input to all of them."""

from pathlib import Path

import pytest

from masklab.methods import METHODS
from support import SMALL, contents, set_flags, signal_frame


def test_prepare_describe_train_and_list(masklab, tmp_path):
    signal_frame().rename(columns={"noise": "[bold]no\x1b[31mise"}).to_csv(
        tmp_path / "t.csv", index=False
    )
    prepared = masklab(
        "prepare", "t", "--from", tmp_path / "t.csv", "--target", "y", "--drop", "shape"
    )
    assert prepared.err.startswith("Preparing t from")
    assert r"[bold]no\x1b[31mise" in masklab("describe", "t").out

    described = masklab("describe", "t", "--json").json
    assert (described["task"], described["metric"], described["warnings"]) == ("binary", "auc", [])
    assert described["rows"] == {"train": 512, "val": 128, "test": 160, "unlabelled": 0}
    assert [column["kind"] for column in described["columns"]] == ["numeric"] * 3 + ["categorical"]

    ended = masklab("train", "masktab", "t", "--seed", 3, "--json", *set_flags(SMALL["masktab"]))
    assert ended.err.startswith("Training masktab on t, on this machine")
    assert ended.json["validation"]["auc"] > 0.95
    assert Path(ended.json["model"], "weights.safetensors").exists()
    (run,) = masklab("list", "runs", "--json").json
    assert (run["name"], run["seed"], run["status"]) == (ended.json["run"], 3, "done")
    assert run["name"] in masklab("list", "runs").out


def test_taking_over_a_name_is_told(masklab, dataset, tmp_path):
    words = ["prepare", "signal", "--from", tmp_path / "signal.csv", "--target", "y"]
    assert "another table" not in masklab(*words).err
    assert "signal named another table" in masklab(*words, "--drop", "noise").err


def test_lists(masklab):
    names = [entry["name"] for entry in masklab("list", "methods", "--json").json]
    assert names == [*METHODS, "ensemble"]
    assert {"adult", "toy", "maps"} < {
        entry["name"] for entry in masklab("list", "datasets", "--json").json
    }
    assert len(masklab("list", "studies", "--json").json) == 14
    assert "adv_steps" in masklab("list", "settings", "met").out
    assert masklab("leaderboard", "--json").json["datasets"] == {}


def test_a_failed_run_exits_1(masklab, dataset):
    ended = masklab("train", "met", "signal", *set_flags(SMALL["met"] | {"lr": 1e30}))
    assert (ended.status, ended.out) == (1, "")
    assert "diverged" in ended.err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train masktub adult", "Did you mean 'masktab'?"),
        ("sweep masktab adult --set mask_rate=0.1", "Did you mean 'mask_ratio'?"),
        ("sweep masktab adult --set mask_prob=2", "less than or equal to 1"),
        ("train met adult --set adv_lr=fast", "'tied'"),
        ("train met adult --set preset=covtyp", "Did you mean 'covtype'?"),
        ("train xgboost adult --set lr", "KEY=VALUE"),
        ("train xgboost adult --set lr=nan", "finite"),
        ("sweep masktab adult --set d_token=20.0 --set n_heads=3", "must divide"),
        ("compare good.csv --target why --set text_model=no/such/folder", "no column 'why'"),
        ("compare good.csv --target y --set text_model=no/such/folder", "the text model"),
        ("train masktab adult --set n_heads=7", "must divide"),
        ("train masktab adult --set text_model=no/such/folder", "Cannot load the text model"),
        ("train xgboost adlt", "Did you mean 'adult'?"),
        ("train xgboost good.csv", "masklab prepare good --from good.csv"),
        ("describe signl", "Did you mean 'signal'?"),
        ("describe ../signal", "looks like a file"),
        ("describe criteo", "licence"),
        ("sweep xgboost homecredit", "uvx tabred download homecredit-default"),
        ("sweep xgboost adult --space broken.yaml", "not valid YAML"),
        ("sweep xgboost adult --space absent.yaml", "no search space file"),
        ("sweep xgboost adult --space paper", "No paper's grid"),
        ("sweep xgboost adult --name lightgbm", "another method"),
        ("sweep xgboost adult --name =1+1", "cannot name a sweep"),
        ("sweep xgboost adult --minutes 0", "above 0"),
        ("sweep xgboost adult --trials 0", "--trials"),
        ("sweep masktab adult --workers 9999", "Lower it to"),
        ("train masktab adult --gpus 2", "raise --workers"),
        ("compare adult --methods xgboost,lightgmb", "Did you mean 'lightgbm'?"),
        ("compare adult --methods all --set tabr.context=1", "Did you mean 'context_size'?"),
        ("compare adult --protocol tabrad", "tabred"),
        ("compare adult --search-minutes 0", "above 0"),
        ("train tabm adult --set scaling=standard", "needs scaling"),
        ("train trompt adult --set n_prompts=3", "multiple of 2"),
        ("compare adult --methods xgboost --set epochs=1", "no method compared"),
        ("compare adult --target age", "applies to a file"),
        ("compare good.csv --target y --split fold-1", "only one split"),
        ("compare good.csv --target y --folds 2", "--folds"),
        ("compare adult --out good.csv", "is a file"),
        ("compare good.csv --methods xgboost --target why", "no column 'why'"),
        ("compare god.csv --methods xgboost --target y", "Did you mean 'good.csv'?"),
        ("compare empty.csv --methods xgboost --target y", "is empty"),
        ("prepare signal --from same.csv --target y", "nothing to learn"),
        ("prepare a/b --from good.csv --target y", "cannot name a dataset"),
        ("prepare adult --from good.csv --target y", "built in"),
        ("leaderboard signl", "Did you mean 'signal'?"),
        ("list runs --store good.csv", "is a file"),
        ("list runs --store gs://bucket", "s3://"),
    ],
)
def test_bad_input_exits_2_with_a_fix_and_leaves_the_store(
    masklab, dataset, tmp_path, monkeypatch, line, message
):
    monkeypatch.chdir(tmp_path)
    signal_frame().to_csv("good.csv", index=False)
    signal_frame().assign(y="no").to_csv("same.csv", index=False)
    Path("empty.csv").touch()
    Path("broken.yaml").write_text("space: {lr: [0.1")
    before = contents(dataset.store)
    ended = masklab(*line.split())
    assert (ended.status, ended.out) == (2, "")
    assert message in ended.err
    assert contents(dataset.store) == before
