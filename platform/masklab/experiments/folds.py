"""One result from a whole sweep on each fold. A dataset without folds is a single one.

A fold's training rows are another's test rows, so no settings or scores pass between folds.
"""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from masklab.config import digest
from masklab.data.prepared import PreparedDataset
from masklab.errors import MaskLabError
from masklab.experiments.budget import equal_shares
from masklab.experiments.results import SweepResult

if TYPE_CHECKING:
    from masklab.experiments.sweep import Request, Runner, Sweep


def sweep_folds(
    request: Request,
    folds: list[PreparedDataset],
    runner: Runner,
    watch: Callable[[Sweep], None] = lambda _: None,
) -> Combined:
    """The minutes are for all folds. One that fails ends it: the rest would not be ranked."""
    from masklab.experiments.sweep import Sweep  # it loads torch, which a leaderboard does without

    results = []
    shares = equal_shares(request.minutes, len(folds))
    for each, minutes in zip(fold_requests(request, folds), shares, strict=True):
        try:
            results.append(Sweep(replace(each, minutes=minutes), runner, watch).run())
        except MaskLabError as error:
            if len(folds) == 1:
                raise
            where = f"On {each.dataset.split} of {len(folds)} folds"
            raise type(error)(f"{where}: {error}") from error
    return Combined(results)


def fold_requests(request: Request, folds: list[PreparedDataset]) -> list[Request]:
    def share(minutes: float | None) -> float | None:
        return minutes and minutes / len(folds)

    on_one = replace(
        request,
        minutes=share(request.minutes),
        minutes_asked=share(request.minutes_asked or request.minutes),
        search_minutes=share(request.search_minutes),
    )
    return [replace(on_one, dataset=fold) for fold in folds]


@dataclass(frozen=True)
class Combined:
    folds: list[SweepResult]

    @property
    def sweep(self) -> str:
        ids = [fold.sweep for fold in self.folds]
        return ids[0] if len(ids) == 1 else digest(ids)

    @property
    def n_trials(self) -> int:
        return sum(len(fold.trials) for fold in self.folds)

    @property
    def seconds(self) -> float:
        return sum(fold.seconds for fold in self.folds)

    @property
    def seeds(self) -> list[int]:
        """Those that finished on every fold."""
        done = [
            {seed for seed, final in enumerate(fold.finals) if final.record.status == "done"}
            for fold in self.folds
        ]
        return sorted(set.intersection(*done))

    @property
    def test(self) -> dict[str, float] | None:
        """Each metric's mean over folds, of its mean over seeds."""
        tests = [fold.test for fold in self.folds if fold.test]
        return _means(tests) if len(tests) == len(self.folds) else None

    @property
    def best_validation(self) -> dict[str, float]:
        """The mean over folds of the chosen trial's."""
        return _means([f.best.validation for f in self.folds if f.best and f.best.validation])

    def validation(self, metric: str) -> float:
        return statistics.fmean(
            statistics.fmean(final.record.validation[metric] for final in fold.done)
            for fold in self.folds
        )

    def seed_std(self, metric: str) -> float | None:
        """How the mean over folds varies with the seed."""
        return _std([statistics.fmean(self._scores(metric, seed)) for seed in self.seeds])

    def fold_std(self, metric: str) -> float | None:
        return _std([fold.test[metric] for fold in self.folds if fold.test])

    def _scores(self, metric: str, seed: int) -> list[float]:
        return [test[metric] for fold in self.folds if (test := fold.finals[seed].test)]


def _means(scores: list[dict[str, float]]) -> dict[str, float]:
    return {metric: statistics.fmean(each[metric] for each in scores) for metric in scores[0]}


def _std(values: list[float]) -> float | None:
    return statistics.stdev(values) if len(values) > 1 else None


def latest_complete(
    results: list[SweepResult], splits: list[str]
) -> tuple[Combined | None, list[str]]:
    """From one name's sweeps, old to new: the latest that were scored alike on every split.

    Also the splits that the very latest scored one lacks.
    """
    alike: dict[str, dict[str, SweepResult]] = {}
    for result in results:
        if result.test:
            version = result.finals[0].record.spec.method_version
            key = digest([result.method, version, result.space])
            alike[key] = alike.pop(key, {}) | {result.split: result}  # moved to the end
    groups = list(alike.values())[::-1]
    whole = next((group for group in groups if group.keys() >= set(splits)), None)
    lacking = [split for split in splits if groups and split not in groups[0]]
    return Combined([whole[split] for split in splits]) if whole else None, lacking
