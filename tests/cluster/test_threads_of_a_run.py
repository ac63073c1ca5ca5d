"""The threads beside a run: the one that Tune steps through, and the one that reads ahead."""

import itertools
import threading
from dataclasses import replace

import pytest

from masklab.cluster.prefetch import DEPTH, Prefetcher
from masklab.cluster.trial import Trial
from masklab.runs.fit import Here, fit_here
from support import small_job


def test_a_trial_pauses_only_where_the_scheduler_judges_and_trains_alike(dataset):
    job = small_job(dataset, "masktab", epochs=10)
    trial = Trial(job, Here().fit, is_judged=True)
    steps = [trial.step(None) for _ in range(3)]
    assert [step.get("checks") for step in steps] == [4, 8, None]
    assert steps[-1]["done"]
    record = job.settle("failed")
    assert 0 < record.fit_seconds < record.seconds
    assert record.validation == fit_here(replace(job, attempt="other")).validation


def test_a_trial_that_is_stopped_trains_no_further(dataset):
    trial = Trial(small_job(dataset, "masktab", epochs=10**6), Here().fit, is_judged=True)
    assert trial.step(None)["best"] > 0.5
    assert trial.stop(timeout=60)
    assert trial.progress.n_checks == 4
    assert not (dataset.store / "records").files(".json")


def numbered_passes(n_blocks, on_block=lambda _: None):
    passes = itertools.count()

    def read_pass():
        number = next(passes)
        for index in range(n_blocks):
            on_block((number, index))
            yield {"at": (number, index)}

    return Prefetcher(read_pass)


def test_each_pass_is_whole_even_after_one_was_left_midway():
    stream = numbered_passes(50)
    assert [block["at"] for block in stream.blocks()] == [(0, index) for index in range(50)]
    assert next(stream.blocks())["at"] == (1, 0)
    assert [block["at"] for block in stream.blocks()] == [(2, index) for index in range(50)]
    stream.close()


def test_the_next_pass_is_read_before_it_is_asked_for_but_not_far():
    read, is_ahead = [], threading.Event()

    def on_block(at):
        read.append(at)
        if at == (1, DEPTH - 1):
            is_ahead.set()

    stream = numbered_passes(9, on_block)
    assert len(list(stream.blocks())) == 9
    assert is_ahead.wait(30)
    stream.close()
    assert len(read) <= 9 + DEPTH + 1


def test_a_failure_to_read_reaches_the_net():
    stream = numbered_passes(3, lambda at: 1 / (2 - at[1]))
    with pytest.raises(ZeroDivisionError):
        list(stream.blocks())
