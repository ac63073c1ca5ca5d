"""Telling how a sweep goes: a bar on a terminal, and in a job's log a line for each trial too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from masklab.cli.console import bar, has_terminal, say
from masklab.experiments.results import Trial
from masklab.experiments.sweep import Sweep
from masklab.report.tables import duration_text, score_text

RUNNING_SHOWN = 4


@contextmanager
def watcher(name: str, splits: list[str]) -> Iterator[Callable[[Sweep], None]]:
    told: dict[str, set[int]] = {}  # by split
    errors_told: set[str | None] = set()
    with bar(name) as update:

        def watch(sweep: Sweep) -> None:
            split, metric = sweep.request.dataset.split, sweep.request.dataset.schema.metric
            numbers = told.setdefault(split, set(sweep.roster.kept))
            for number, trial in sweep.roster.ended.items():
                if number not in numbers and not has_terminal():
                    say(f"  trial {number}: {_ending(trial, metric)}")
                numbers.add(number)
                if trial.status == "failed" and trial.error not in errors_told:
                    errors_told.add(trial.error)
                    say(f"  A trial failed: {trial.error}", "yellow")
            state = [split] if len(splits) > 1 else []
            state += [sweep.phase, f"trials ended: {len(sweep.trials)}"]
            if sweep.best:
                state.append(f"best validation {score_text(sweep.best.validation[metric])}")
            if sweep.running and not has_terminal():
                state[-1] += f" ({'; '.join(sweep.running[:RUNNING_SHOWN])})"
            update((splits.index(split) + sweep.share_done) / len(splits), ", ".join(state))

        yield watch


def _ending(trial: Trial, metric: str) -> str:
    score = f", validation {score_text(trial.validation[metric])}" if trial.validation else ""
    return f"{trial.status} after {duration_text(trial.seconds)}{score}"
