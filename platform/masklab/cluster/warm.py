"""A search in workers that are already running, for sweeps that come one after another."""

import itertools

import optuna
import ray

from masklab.cluster.runner import POLL_SECONDS, RayRunner, _task
from masklab.cluster.search import _Searcher
from masklab.experiments.sweep import Sweep
from masklab.runs.fit import fit_here


class WarmRunner(RayRunner):
    """Tune's searcher, with plain tasks for trials: a Tuner would start new processes each fold.

    Nothing is pruned, so it is for trees, which never are.
    """

    def search(self, sweep: Sweep) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        searcher, trial_ids = _Searcher(sweep), map(str, itertools.count())
        task = _task(fit_here, num_cpus=self.placement.cpus, max_retries=0)
        running: dict[ray.ObjectRef, str] = {}
        has_more = True
        while (has_more or running) and not sweep.must_stop:
            while has_more and len(running) < self.slots:
                config = searcher.suggest(trial_id := next(trial_ids))
                if has_more := config != searcher.FINISHED:
                    running[task.remote(config["job"])] = trial_id
            for ended in ray.wait(list(running), timeout=POLL_SECONDS)[0]:
                # A trial writes its own record, so the error stands only if its process died.
                searcher.on_trial_complete(running.pop(ended), error=True)
            sweep.watch(sweep)
        for reference, trial_id in running.items():
            ray.cancel(reference, force=True)
            searcher.on_trial_complete(trial_id)
