"""The same request again continues a sweep. Ray's part is in tests/cluster and the fault drill."""

import json
import threading
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from masklab.errors import ConfigError, NewerFormat, Replaced, RunError
from masklab.experiments import lease
from masklab.experiments.leaderboard import build_leaderboard
from masklab.experiments.lease import Driver, Lease, driver_file
from masklab.experiments.spaces import Space
from masklab.experiments.sweep import Request, Sweep
from masklab.methods import find_method
from masklab.runs.fit import fit_here
from masklab.runs.presence import Process
from masklab.runs.spec import RunRecord, model_folder, new_attempt
from support import InlineRunner

RATES = [0.3, 0.01, 0.02, 0.03, 0.04]


class Counting(InlineRunner):
    """Notes each run's title. The n-th can end the driver, or lose its process."""

    def __init__(self, ends_at=None, loses=()):
        self.titles, self.ends_at, self.loses = [], ends_at, loses

    def one(self, job):
        self.titles.append(job.title.rpartition(", ")[2])
        if len(self.titles) == self.ends_at:
            raise KeyboardInterrupt
        return job.settle_failure() if len(self.titles) in self.loses else fit_here(job)

    def search(self, sweep):
        tried = [entry.point["lr"] for entry in sweep.roster.entries.values()]
        rates = (rate for rate in RATES if rate not in tried)
        while job := sweep.next_job(lambda: {"lr": next(rates)}):
            sweep.hand_in(self.one(job))

    def fit(self, jobs, *, hard_stop):
        return [self.one(job) for job in jobs]


@pytest.fixture
def request_(dataset):
    space = Space(trials=3, fixed={"rounds": 5}, dimensions={"lr": RATES}, start={"lr": RATES[0]})
    return Request(method=find_method("lightgbm"), dataset=dataset, space=space, trials=3, seeds=3)


def run(request, **faults):
    result = Sweep(request, runner := Counting(**faults)).run()
    return result, runner.titles


def interrupt(request, at):
    with pytest.raises(KeyboardInterrupt):
        run(request, ends_at=at)


def times_done(store):
    records, _ = (store / "records").read_documents(RunRecord)
    return set(Counter(r.spec.run_id for r in records if r.status == "done").values())


ALL = ["trial 1", "trial 2", "trial 3", "seed 1", "seed 2"]


@pytest.mark.parametrize("at", range(1, 6))
def test_wherever_the_driver_ends_the_same_request_does_only_the_rest(request_, at):
    interrupt(request_, at)
    result, titles = run(request_)
    assert titles == ALL[at - 1 :]
    assert times_done(request_.dataset.store) == {1}
    whole, _ = run(replace(request_, name="undisturbed"))
    assert [t.run for t in result.trials] == [t.run for t in whole.trials]
    assert result.test_scores == whole.test_scores


def test_a_finished_sweep_trains_nothing_and_becomes_the_latest_again(request_):
    first, _ = run(request_)
    other = replace(request_, space=replace(request_.space, fixed={"rounds": 2}))
    run(other)
    again, titles = run(request_)
    assert (titles, again.finals) == ([], first.finals)
    (row,) = build_leaderboard(request_.dataset.store).datasets["signal"].rows
    assert row.sweep == first.sweep
    assert run(replace(request_, fresh=True))[1] == ALL


def test_more_trials_or_seeds_extend_it_and_fewer_give_what_fewer_would_have(request_):
    run(request_)
    more, titles = run(replace(request_, trials=4, seeds=4))
    assert (titles, len(more.trials), len(more.finals)) == (["trial 4", "seed 3"], 4, 4)
    fewer, titles = run(replace(request_, trials=2, seeds=1))
    assert (titles, len(fewer.finals)) == ([], 1)
    assert [trial.config["lr"] for trial in fewer.trials] == RATES[:2]


def test_a_lost_run_is_tried_three_times_and_again_by_the_next_command(request_):
    result, titles = run(request_, loses=(2, 3, 4, 6))
    assert titles == ["trial 1", *["trial 2"] * 3, "trial 3", "seed 1", "seed 2", "seed 1"]
    assert ([t.status for t in result.trials], len(result.done)) == (["done", "failed", "done"], 3)
    result, titles = run(request_)
    assert (titles, {trial.status for trial in result.trials}) == (["trial 2"], {"done"})


def test_a_trial_that_diverged_is_not_run_again(dataset):
    fixed = {"epochs": 1, "d_block": 8}
    space = Space(trials=1, fixed=fixed, dimensions={"lr": [1e30]}, start={"lr": 1e30})
    request = Request(method=find_method("mlp"), dataset=dataset, space=space, trials=1)
    for _ in range(2):
        with pytest.raises(RunError, match="diverged"):
            Sweep(request, InlineRunner()).run()
    assert len((dataset.store / "records").files(".json")) == 1


def spend(request, seconds):
    for file in (request.dataset.store / "drivers").files(".json"):
        file.write_document(file.read_document(Driver).model_copy(update={"seconds": seconds}))


def test_time_that_was_spent_counts_against_the_same_bound_and_a_larger_one_extends_it(request_):
    bounded = replace(request_, minutes=10, seeds=1)
    interrupt(bounded, at=2)
    spend(bounded, 599)
    result, titles = run(bounded)
    assert (titles, len(result.trials), result.seconds > 599) == ([], 1, True)
    assert run(replace(bounded, minutes=20))[1] == ["trial 2", "trial 3"]


@pytest.mark.parametrize(("spent", "counted"), [(550, 550), (600, 0)])
def test_a_first_trial_keeps_its_checkpoints_only_with_the_time_they_cost(request_, spent, counted):
    bounded, store = replace(request_, minutes=10, seeds=1, trials=1), request_.dataset.store
    interrupt(bounded, at=1)
    spend(bounded, spent)
    result, _ = run(bounded)
    entry = json.loads(next(Path(store.path, "sweeps").rglob("trial-1.json")).read_text())
    assert counted < result.seconds < counted + 40
    assert len(entry["attempts"]) == (2 if counted else 1)  # the first names the checkpoints


def test_a_tighter_bound_gains_nothing_from_a_longer_sweep_and_leaves_it_whole(request_):
    interrupt(request_, at=3)
    spend(request_, 3600)
    assert run(replace(request_, minutes=10))[1] == ALL
    assert run(request_)[1] == ALL[2:]


def test_a_run_that_the_clock_cut_is_done_again_once_there_is_more_time(request_):
    bounded = replace(request_, minutes=10, seeds=1)
    result, _ = run(bounded)
    cut = result.trials[1]
    file = request_.dataset.store / "records" / f"{cut.run}.{cut.attempt}.json"
    file.write_document(file.read_document(RunRecord).model_copy(update={"stopped_by": "clock"}))
    assert run(replace(bounded, minutes=11))[1] == []
    assert run(replace(bounded, minutes=None))[1] == ["trial 2"]


@pytest.mark.parametrize("victim", ["entry", "record", "model"])
def test_a_damaged_file_is_named_and_its_run_is_done_again(request_, victim, caplog, monkeypatch):
    monkeypatch.setattr("masklab.experiments.ledger.log.handlers", [caplog.handler])
    store, (first, _) = request_.dataset.store, run(request_)
    best = first.finals[0].record
    file = {
        "entry": next(Path(store.path, "sweeps").rglob("trial-1.json")),
        "record": Path(store.path, "records", f"{best.key}.json"),
        "model": Path(model_folder(store, best).path, "lightgbm.txt"),
    }[victim]
    file.write_bytes(file.read_bytes()[:40])
    result, titles = run(replace(request_, seeds=2))
    assert (titles, result.test_scores) == (["trial 1"], first.test_scores[:2])
    assert f"{file} is damaged" in caplog.text


def test_a_ledger_of_a_newer_format_is_refused_and_not_replaced(request_):
    interrupt(request_, at=2)
    file = next(Path(request_.dataset.store.path, "sweeps").rglob("trial-1.json"))
    file.write_text(text := json.dumps(json.loads(file.read_text()) | {"format": 2}))
    with pytest.raises(NewerFormat, match="Upgrade masklab"):
        run(request_)
    assert file.read_text() == text


@pytest.fixture
def far_away(monkeypatch):
    """Drivers whose processes cannot be seen, as on other machines, with a short lease."""
    monkeypatch.setattr(Process, "is_alive", None)
    monkeypatch.setattr(lease, "SECONDS_PER_RENEWAL", 0.05)
    monkeypatch.setattr(lease, "POLL_SECONDS", 0.02)


def driver(sweep="s", **fields):
    known = {"name": "n", "dataset": "d", "metric": "auc", "process": Process.this()}
    return Driver(sweep=sweep, attempt=new_attempt(), **known | fields)


def test_of_drivers_that_start_together_exactly_one_gets_the_sweep(store, far_away):
    for sweep in "abcde":
        verdicts, together = [], threading.Barrier(4)

        def claim(sweep=sweep, verdicts=verdicts, together=together):
            together.wait()
            try:
                with Lease(store, driver(sweep)).held():
                    verdicts.append("holds")
                    together.wait(30)
            except ConfigError as error:
                verdicts.append("refused" if "is being swept" in str(error) else error)
                together.wait(30)

        threads = [threading.Thread(target=claim) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(verdicts) == ["holds", "refused", "refused", "refused"]


def test_another_sweep_shares_the_store_meanwhile(request_):
    with Lease(request_.dataset.store, driver(request_.sweep_id)).held():
        with pytest.raises(ConfigError, match="masklab status"):
            run(request_)
        assert run(replace(request_, name="other"))[1] == ALL


def test_a_silent_drivers_lease_passes_on_and_it_writes_no_more(store, far_away, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    silent = driver(state="running", time=time.time())
    driver_file(store, "s", silent.attempt).write_document(silent)
    Lease(store, silent).check()
    with Lease(store, driver()).held() as earlier:
        assert earlier == [silent]
    with pytest.raises(Replaced, match="taken over"):
        Lease(store, silent).check()
