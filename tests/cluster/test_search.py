"""What Optuna and the pruner know when a search is continued. No Ray starts here."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from masklab.cluster.search import _Scheduler, _Searcher
from masklab.experiments.spaces import Range, Space
from masklab.experiments.sweep import Request, Sweep
from masklab.methods import find_method
from masklab.runs.fit import fit_here
from support import InlineRunner


class Searching(InlineRunner):
    """Takes Tune's part, with one slot. Each trial tells the pruner of a merit of 0.9."""

    def search(self, sweep):
        searcher = _Searcher(sweep, SimpleNamespace(n_up=1, slots=SimpleNamespace(fill=lambda: 0)))
        self.known = {
            trial.params["lr"]: trial.value for trial in searcher._ot_study.trials if trial.value
        }
        self.verdict = (
            _Scheduler(searcher)._brackets[0].on_result(SimpleNamespace(trial_id="new"), 4, 0.5)
        )
        while (config := searcher.suggest(name := str(len(sweep.trials)))) != searcher.FINISHED:
            searcher.note(name, {"checks": 4, "merit": 0.9})
            fit_here(config["job"])
            searcher.on_trial_complete(name)


@pytest.fixture
def request_(dataset):
    rates = {"lr": Range(low=0.01, high=0.5)}
    space = Space(trials=3, fixed={"rounds": 3}, dimensions=rates, start={"lr": 0.1})
    return Request(method=find_method("lightgbm"), dataset=dataset, space=space, trials=3, seeds=1)


def test_a_longer_search_knows_the_earlier_trials_and_repeats_none(request_):
    first = Sweep(request_, runner := Searching()).run()
    assert (runner.known, runner.verdict) == ({}, "CONTINUE")
    longer = Sweep(replace(request_, trials=6), runner).run()
    assert runner.known == {trial.config["lr"]: trial.validation["auc"] for trial in first.trials}
    assert runner.verdict == "STOP"
    assert longer.trials[:3] == first.trials
    assert len({trial.config["lr"] for trial in longer.trials}) == 6
