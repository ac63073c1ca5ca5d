"""A sweep's scores by any metric, and on resamples, from the predictions that it has stored."""

from dataclasses import dataclass

import numpy as np

from masklab.data.prepared import PreparedDataset
from masklab.experiments.folds import Combined
from masklab.experiments.heldout import HeldOut, kept_file, worked_out_once
from masklab.experiments.results import Final
from masklab.runs.spec import RunRecord
from masklab.stats.bootstrap import Resampled

WORTH_KEEPING = 10_000  # predictions, below which the figures are quickly worked out again


@dataclass(frozen=True)
class Evidence:
    test: list[HeldOut]  # by fold
    val: list[HeldOut]
    metric: str

    @classmethod
    def of(cls, folds: list[PreparedDataset], metric: str) -> "Evidence":
        return cls([HeldOut(f, "test") for f in folds], [HeldOut(f, "val") for f in folds], metric)

    @property
    def is_defined(self) -> bool:
        """A split always has both of two classes, so only R² can fail."""
        parts = (*self.val, *self.test) if self.metric == "r2" else ()
        return all(np.ptp(rows.y[rows.weight > 0]) > 0 for rows in parts)

    def rescored(self, result: Combined) -> Combined:
        """With this metric's scores in place of the recorded ones."""

        def final(old: Final, fold: int) -> Final:
            if not old.test:
                return old
            validation, test = (
                {self.metric: rows.score(self.metric, rows.predictions(old.record))}
                for rows in (self.val[fold], self.test[fold])
            )
            return Final(record=old.record.model_copy(update={"validation": validation}), test=test)

        return Combined(
            [
                each.model_copy(update={"finals": [final(old, fold) for old in each.finals]})
                for fold, each in enumerate(result.folds)
            ]
        )

    def resampled(self, result: Combined) -> Resampled:
        """Over the seeds that every fold has."""
        return Resampled.over_folds(
            [
                self._on_fold(rows, [fold.finals[seed].record for seed in result.seeds])
                for rows, fold in zip(self.test, result.folds, strict=True)
            ]
        )

    def _on_fold(self, rows: HeldOut, records: list[RunRecord]) -> Resampled:
        def work() -> Resampled:
            runs = [rows.resample(self.metric, rows.predictions(record)) for record in records]
            return Resampled.over_seeds(runs)

        if rows.dataset.rows["test"] * len(records) < WORTH_KEEPING:
            return work()
        file = kept_file(rows.dataset, [self.metric, [record.key for record in records]])
        return Resampled.from_json(worked_out_once(file, lambda: work().to_json()))
