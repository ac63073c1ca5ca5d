"""The tables of met_tables.py: our scores beside the published ones, and MET's lead over others."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from met_published import METHODS, PUBLISHED
from sklearn.metrics import roc_curve

from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import target_values
from masklab.data.schema import ROW_ID
from masklab.experiments.folds import Combined
from masklab.experiments.results import SweepResult
from masklab.metrics import evaluate
from masklab.runs.spec import RunRecord, artifacts
from masklab.storage import Location

N_RESAMPLES = 400
# Half of their test rows are outliers, but under a tenth of the rest: a cut at 0.5 misses them.
REBALANCED = ("thyroid", "arrhythmia")
# Where there are several, the rival is the best on validation rows.
RIVALS = {
    "GBDT": ["lightgbm"],
    "MLP": ["mlp"],
    "VIME, DACL+ or SubTab": ["vime", "dacl", "subtab"],
    "MET-R": ["met-r"],
    "MET-S": ["met-s"],
}


def stored_results(store: Location) -> dict[tuple[str, str, str], SweepResult]:
    results, _ = (store / "results").read_documents(SweepResult)
    results.sort(key=lambda result: result.finished)
    return {(r.fingerprint, r.split, r.method): r for r in results if r.test}


@dataclass(frozen=True)
class Column:
    dataset: PreparedDataset
    results: dict[str, Combined]  # of the methods that have every fold

    def score(self, method: str, metric: str) -> str:
        name, ours = self.dataset.info.name, "-"
        if (result := self.results.get(method)) and result.test:
            value = result.test[metric]
            if metric == "accuracy" and name in REBALANCED:
                records = [final.record for final in result.folds[0].done]
                value = statistics.fmean(_accuracy_at_best_cut(self.dataset, r) for r in records)
            ours = f"{100 * value:.1f}"
        published = PUBLISHED[name, metric][method]
        return f"{ours} ({published:g})" if published else ours

    def lead(self, rivals: list[str]) -> str:
        """MET's, with a 95% interval from resampling test rows and seeds.

        It is bold if that leaves out 0, unless there is one seed, whose luck the interval lacks.
        """
        if not self.results.keys() >= {"met", *rivals}:
            return "-"
        metric = self.dataset.schema.metric
        rival = max(rivals, key=lambda name: self.results[name].validation(metric))
        whole, *resampled = 100 * (self._resampled("met") - self._resampled(rival))
        low, high = np.quantile(resampled, [0.025, 0.975])
        text = f"{whole:+.1f} ({low:+.1f} to {high:+.1f})"
        n_seeds = min(len(self.results[name].seeds) for name in ("met", rival))
        return text if low <= 0 <= high or n_seeds < 2 else f"**{text}**"

    def _resampled(self, method: str) -> np.ndarray:
        """The mean over folds and seeds: as it is, and then on draws of rows and of seeds."""
        schema, by_fold = self.dataset.schema, []
        random = np.random.default_rng(METHODS.index(method))  # only the rows' draws are shared
        for index, fold in enumerate(self.dataset.folds):
            y, by_seed = _targets(fold, "sealed"), []
            for final in self.results[method].folds[index].done:
                shares = _shares(_test_file(fold, final.record))
                by_seed.append(
                    [evaluate(schema.task, y, shares, n)[schema.metric] for n in _draws(y, index)]
                )
            seeds = random.integers(len(by_seed), size=np.shape(by_seed))
            seeds[:, 0] = range(len(by_seed))
            by_fold.append(np.take_along_axis(np.array(by_seed), seeds, axis=0).mean(axis=0))
        return np.mean(by_fold, axis=0)


def _targets(dataset: PreparedDataset, part: str) -> np.ndarray:
    return target_values(dataset.schema, pa.concat_tables(dataset.shards(part)).sort_by(ROW_ID))


def _shares(file: Location) -> np.ndarray:
    return file.read_table().sort_by(ROW_ID).drop_columns(ROW_ID).to_pandas().to_numpy()


def _test_file(dataset: PreparedDataset, record: RunRecord) -> Location:
    return dataset.store / "scores" / f"{record.key}.parquet"


def _accuracy_at_best_cut(dataset: PreparedDataset, record: RunRecord) -> float:
    """The cut is the one with the best balanced accuracy on the validation rows."""
    file = artifacts(dataset.store, record.spec, record.attempt) / "validation.parquet"
    false_rate, true_rate, cuts = roc_curve(
        _targets(dataset, "val"), _shares(file)[:, 1], drop_intermediate=False
    )
    best = np.argmax(true_rate - false_rate)
    cut = cuts[best : best + 2].mean()  # midway to the next score
    is_called = _shares(_test_file(dataset, record))[:, 1] >= cut
    return float(np.mean(is_called == _targets(dataset, "sealed")))


def _draws(y: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """How often each row is drawn. Each class keeps its size, so that a small fold has both."""
    yield np.ones(len(y))
    random, classes = np.random.default_rng(seed), [np.flatnonzero(y == c) for c in np.unique(y)]
    for _ in range(N_RESAMPLES):
        drawn = np.concatenate([random.choice(rows, len(rows)) for rows in classes])
        yield np.bincount(drawn, minlength=len(y))


def _print_table(header: list[str], rows: list[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    for row in rows:
        print(f"| {' | '.join(row)} |")


def report(store: Location, datasets: list[PreparedDataset]) -> None:
    stored, columns = stored_results(store), []
    for dataset in datasets:
        keys = {m: [(f.info.fingerprint, f.split, m) for f in dataset.folds] for m in METHODS}
        whole = {m: own for m, own in keys.items() if stored.keys() >= set(own)}
        columns.append(
            Column(dataset, {m: Combined([stored[key] for key in whole[m]]) for m in whole})
        )
    for metric in ("accuracy", "auc"):
        if shown := [c for c in columns if (c.dataset.info.name, metric) in PUBLISHED]:
            header = [f"Test {metric}, % (published)", *(c.dataset.label for c in shown)]
            _print_table(
                header, [[f"`{m}`", *(c.score(m, metric) for c in shown)] for m in METHODS]
            )
    _print_table(
        ["MET's lead over", *RIVALS],
        [
            [f"{c.dataset.label}: {c.dataset.schema.metric}", *map(c.lead, RIVALS.values())]
            for c in columns
        ],
    )
    print()
    for column in columns:
        spread = [r.seed_std(column.dataset.schema.metric) for r in column.results.values()]
        if known := [100 * std for std in spread if std is not None]:
            print(f"{column.dataset.label}: median spread of seeds {statistics.median(known):.1f}.")
        for method, result in column.results.items():
            stops = {final.record.stopped_by for fold in result.folds for final in fold.done}
            if method != "random-forest" and stops != {"patience"}:
                print(f"{method} on {column.dataset.label} was not trained out: {stops}.")
