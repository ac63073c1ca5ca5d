"""The estimate before a long job."""

import re
import shlex
from dataclasses import replace

import pytest

from masklab.cli import forecasts
from masklab.cluster.placement import Placement
from masklab.experiments.forecast import guess, measure
from masklab.experiments.spaces import load_space
from masklab.experiments.sweep import Request
from masklab.methods import find_method
from masklab.runs.fit import Here
from masklab.training.world import World
from support import SMALL, command, environment, run_process, set_flags, small_job

TWO_SLOTS = Placement(workers=0, cpus=1, gpus=0, slots=2)
ENDLESS = {
    "masktab": {"epochs": 10**9, "max_steps": 10**10, "patience": 1},
    "lightgbm": {"rounds": 10**11, "patience": 1},
}


def request(dataset, method, settings, **options):
    kind = find_method(method)
    space = load_space(kind, dataset="signal", on_gpu=False, settings=settings)
    return Request(method=kind, dataset=dataset, space=space, trials=10, **options)


def never(_):
    pytest.fail("a short job was measured")


def test_a_short_job_measures_nothing(dataset, capfd):
    for method in ("masktab", "met", "catboost"):
        forecasts.forecast_run(small_job(dataset, method), TWO_SLOTS, never)
        forecasts.forecast_sweep(request(dataset, method, SMALL[method]), TWO_SLOTS, 1, never)
    bounded = request(dataset, "masktab", SMALL["masktab"] | ENDLESS["masktab"], minutes=1)
    forecasts.forecast_sweep(bounded, TWO_SLOTS, 1, never)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("method", ENDLESS)
def test_a_run_of_days_gets_flags_that_shorten_it(masklab, dataset, monkeypatch, method):
    monkeypatch.setattr("masklab.methods.trees.SAMPLED_SECONDS", 0.05)
    monkeypatch.setattr("masklab.training.estimate.SECONDS_PER_TIMING", 0.05)
    words = ["train", method, "signal", "--json", *set_flags(SMALL[method] | ENDLESS[method])]
    warned = masklab(*words)
    assert re.search(r"Estimate: about [\d,.]+ days", warned.err)
    cheaper = masklab(*words, *shlex.split(re.search(r"hours, add: (.+)", warned.err)[1]))
    cap = "max_steps" if method == "masktab" else "rounds"
    assert 1 <= cheaper.json["config"][cap] < warned.json["config"][cap] / 12


def test_measuring_leaves_the_result_as_it_was(masklab, dataset, monkeypatch):
    words = [
        "train",
        "met",
        "signal",
        "--json",
        "--fresh",
        *set_flags(SMALL["met"] | {"epochs": 2}),
    ]
    plain = masklab(*words)
    monkeypatch.setattr(forecasts, "LONG_RUN", 0)
    measured = masklab(*words)
    assert ("Estimate" in plain.err, "Estimate" in measured.err) == (False, True)
    assert measured.json["validation"] == plain.json["validation"]


def test_a_sweep_counts_its_trials_seeds_folds_and_slots(dataset, capfd):
    asked = request(dataset, "masktab", SMALL["masktab"] | ENDLESS["masktab"])

    def a_day_each(function):
        return replace(Here().call(function), seconds=86_400.0)

    forecasts.forecast_sweep(asked, TWO_SLOTS, 3, a_day_each)
    told = capfd.readouterr().err
    # On each fold, five waves of trials and one of reruns.
    assert "Estimate: about 18.0 days" in told
    assert re.search(r"add: --minutes 480 --set max_steps=\d+$", told)


def test_a_bound_too_short_for_one_epoch_is_told(dataset, capfd):
    asked = request(dataset, "masktab", SMALL["masktab"], minutes=1e-6)
    forecasts.forecast_sweep(asked, TWO_SLOTS, 1, Here().call)
    assert "will not see every row" in capfd.readouterr().err


def test_a_failure_to_measure_stops_nothing(dataset, capfd):
    job = small_job(dataset, "lightgbm", **ENDLESS["lightgbm"])
    job.encoded.files("val")[0].write_bytes(b"")
    forecasts.forecast_run(job, TWO_SLOTS, Here().call)
    assert "no estimate" in capfd.readouterr().err


@pytest.mark.parametrize("method", ["xgboost", "catboost"])
def test_trees_are_estimated_for_all_their_rounds(dataset, monkeypatch, method):
    monkeypatch.setattr("masklab.methods.trees.SAMPLED_CELLS", 1000)
    monkeypatch.setattr("masklab.methods.trees.SAMPLED_SECONDS", 0.02)
    job = small_job(dataset, method, rounds=10**6)
    estimate = measure(job, True, World())
    assert estimate.steps == 10**6
    assert estimate.seconds == pytest.approx(10**6 * estimate.epoch_seconds, rel=0.01)
    assert guess(job)[0] > guess(small_job(dataset, method))[0]


def test_the_guess_counts_the_copies_that_have_simulated_gaps(dataset):
    plain, _ = guess(small_job(dataset, "lightgbm", gap_copies=3))
    masked, _ = guess(small_job(dataset, "lightgbm", gap_copies=3, simulated_gaps=0.1))
    assert masked == pytest.approx(3 * plain)


def test_without_a_compiler_a_net_still_trains_and_the_command_says_why_it_is_slow(dataset):
    words = ["train", "met-r", "signal", "--store", dataset.store.uri, *set_flags(SMALL["met-r"])]
    ended = run_process(command(*words, "--json"), env=environment(CC="no-such-compiler"))
    assert ended.json["validation"]["auc"] > 0.95
    assert "slower, as there is no C compiler named no-such-compiler." in ended.err
