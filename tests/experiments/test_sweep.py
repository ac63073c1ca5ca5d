"""A sweep's order of work, and its use of time. Ray's part is in tests/cluster."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from masklab.errors import RunError
from masklab.experiments.budget import Budget, Cost, default_minutes
from masklab.experiments.leaderboard import build_leaderboard
from masklab.experiments.spaces import Space
from masklab.experiments.sweep import Request, Sweep
from masklab.methods import find_method
from masklab.runs.spec import model_folder
from support import SMALL, InlineRunner, signal_frame, store_frame


def sweep(dataset, method, choices, runner=None, **options):
    start = {key: values[0] for key, values in choices.items()}
    fixed = {key: value for key, value in SMALL[method].items() if key not in choices}
    space = Space(trials=9, fixed=fixed, dimensions=choices, start=start)
    request = Request(
        method=find_method(method), dataset=dataset, space=space, trials=9, **{"seeds": 2} | options
    )
    return Sweep(request, runner or InlineRunner()).run()


@pytest.mark.parametrize(
    "method", ["masktab", "met", "xgboost", "lightgbm", "catboost", "tabm", "tabr", "vime"]
)
def test_changing_the_test_rows_changes_nothing_before_scoring(store, tmp_path, method):
    frame = signal_frame().assign(day=range(800))
    other = frame.copy()
    other.loc[640:, ["amount", "gappy"]] = other.loc[640:, ["amount", "gappy"]] * -1000
    other.loc[640:, "colour"] = "mauve"
    other.loc[640:, "y"] = other.y[640:].to_numpy()[::-1]

    def everything(table):
        result = sweep(
            store_frame(store, table, tmp_path, time="day"), method, {"lr": [0.002, 0.01]}
        )
        folder = model_folder(store, result.finals[1].record)
        files = [
            file for file in folder.files("") if not file.uri.endswith(("manifest.json", ".cbm"))
        ]
        trials = [(trial.config, trial.validation) for trial in result.trials]
        finals = [final.record.validation for final in result.finals]
        return (
            trials,
            result.best.config,
            finals,
            [file.read_bytes() for file in files],
        ), result.test

    (before, test), (after, other_test) = everything(frame), everything(other)
    assert after == before
    assert other_test["auc"] < test["auc"] - 0.2


def test_tuning_needs_no_test_files(dataset):
    for part in ("test", "sealed"):
        (dataset.folder / part).remove_folder()
    result = sweep(dataset, "xgboost", {"max_depth": [1, 3]}, score_test=False)
    assert (len(result.finals), result.test) == (2, None)
    (note,) = build_leaderboard(dataset.store).datasets["signal"].notes
    assert "--no-test" in note


def test_the_choice_is_on_disk_before_any_test_row_is_scored(dataset):
    class Watchful(InlineRunner):
        def score(self, dataset, records):
            (folder,) = Path(dataset.store.path, "sweeps").iterdir()
            self.choice = next(folder.glob("best.*.json")).read_text()
            return super().score(dataset, records)

    runner = Watchful()
    result = sweep(dataset, "xgboost", {"rounds": [1, 40, 2]}, runner, seeds=3)
    assert result.best.run in runner.choice
    assert result.best.config["rounds"] == 40
    assert [final.record.spec.seed for final in result.finals] == [0, 1, 2]
    assert len((dataset.store / "scores").files(".parquet")) == 3  # no other trial was scored


def test_the_lowest_rmse_wins(store, tmp_path):
    dataset = store_frame(store, signal_frame("regression"), tmp_path)
    assert sweep(dataset, "lightgbm", {"rounds": [1, 40, 2]}).best.config["rounds"] == 40


def test_failed_trials_are_recorded_and_the_rest_go_on(dataset):
    result = sweep(dataset, "masktab", {"lr": [1e30, 0.01], "n_heads": [2, 3]}, seeds=1)
    assert [trial.status for trial in result.trials] == ["failed", "failed", "done", "failed"]
    assert "must divide" in result.trials[1].error
    (row,) = build_leaderboard(dataset.store).datasets["signal"].rows
    assert row.remarks == ["3 trials failed"]


def test_a_sweep_without_a_finished_trial_fails_and_stays_visible(dataset):
    with pytest.raises(RunError, match="diverged"):
        sweep(dataset, "masktab", {"lr": [1e30]})
    assert "diverged" in build_leaderboard(dataset.store).datasets["signal"].notes[0]


def test_a_search_bound_stops_new_trials_but_cuts_no_run_and_costs_no_seed(dataset):
    result = sweep(dataset, "mlp", {"lr": [0.01, 0.02, 0.03]}, search_minutes=1e-9)
    assert len(result.trials) == 1
    assert [final.record.stopped_by for final in result.finals] == ["budget", "budget"]
    assert len(sweep(dataset, "mlp", {"lr": [0.01, 0.02, 0.03]}, search_minutes=600).trials) == 3


def simulate(minutes, cost):
    """Trials and seeds that one slot gets through when every run would take `cost` seconds."""
    budget = Budget(end=60 * minutes, seeds=3, slots=1)
    now = min(cost, budget.search_end(None))
    best, n_trials = Cost(fit=now, scoring=0), 1
    while deadline := budget.trial_deadline(now, best, [best.fit]):
        now, n_trials = min(now + cost, deadline), n_trials + 1
    reruns = budget.rerun_deadlines(now, best)
    return n_trials, 1 + len(reruns), max([now, *reruns])


def test_a_tighter_bound_costs_trials_first_and_then_seeds():
    plans = [simulate(minutes, cost=60)[:2] for minutes in (10, 5, 3.2, 2, 0.5)]
    assert plans == [(8, 3), (3, 3), (1, 3), (1, 2), (1, 1)]


@pytest.mark.parametrize("seconds", [3, 40])
def test_a_new_winner_stops_running_trials_in_time_for_its_seeds(seconds):
    budget, slow = (
        Budget(end=120, seeds=3, slots=2),
        Cost(fit=seconds, scoring=1),
    )
    assert len(budget.rerun_deadlines(budget.hard_stop(slow, keep_seeds=True) + 3, slow)) == 2
    assert not budget.rerun_deadlines(budget.hard_stop(slow, keep_seeds=False), slow)


@given(st.floats(0.1, 100), st.floats(1, 5000))
def test_no_deadline_lies_past_the_bound(minutes, cost):
    assert simulate(minutes, cost)[2] < 60 * minutes


def test_compares_default_bound_grows_with_the_table():
    assert [default_minutes(cells, 5) for cells in (26_049 * 14, 2_000_000, 10**9)] == [4, 20, 600]
    assert default_minutes(26_049 * 14, 5, on_ray_train=True) == 30
    assert [default_minutes(cells, 1, n_folds=10) for cells in (100, 400_000)] == [4, 8]
