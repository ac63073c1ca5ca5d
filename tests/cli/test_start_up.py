"""Commands that only read load no library that they can do without."""

import re
import sys

import pytest

from masklab.data import profile
from masklab.data.names import BUILT_IN
from masklab.data.sources.registry import REGISTRY
from masklab.methods import METHODS, find_method, find_settings
from support import ROOT, run_process, signal_frame, store_frame

TRAINING = {"torch", "ray", "optuna", "sklearn", "xgboost", "lightgbm", "catboost", "transformers"}
TABLES = {"numpy", "pyarrow", "pandas"}


@pytest.mark.parametrize(
    ("line", "shown", "unwanted"),
    [
        ("list methods", "masktab", TABLES),
        ("list datasets", "synthetic", TABLES),
        ("list runs", "catboost", TABLES),
        ("list settings met", "adv_steps", TABLES),
        ("describe synthetic", "Ranked by", {"psutil"}),
        ("list studies", "mask-grid", TABLES),
        ("leaderboard --out out", "lightgbm", {"scipy.stats"}),
    ],
)
def test_a_reading_command_imports_nothing_heavy(tmp_path, line, shown, unwanted):
    words = [*line.split(), "--store", ROOT / "tests" / "stores" / "format-1"]
    ended = run_process([sys.executable, "-X", "importtime", "-m", "masklab", *words], cwd=tmp_path)
    assert shown in ended.out
    imported = set(re.findall(r"\| +([\w.]+)$", ended.err, re.MULTILINE))
    assert "typer" in imported
    assert not imported & (TRAINING | unwanted)


def test_every_listed_dataset_has_a_reader():
    assert list(BUILT_IN) == list(REGISTRY)


def test_the_settings_listed_are_each_methods_own():
    for name in METHODS:
        assert find_settings(name) == (find_method(name).Config, find_method(name).presets)


def test_leaks_are_looked_for_once(store, tmp_path):
    frame = signal_frame()
    dataset = store_frame(store, frame.assign(hint=frame.y + "!"), tmp_path)
    (warning,) = profile.find_leaks(dataset)
    (dataset.folder / "train").remove_folder()
    assert profile.find_leaks(dataset) == [warning]
    assert "'hint'" in warning
