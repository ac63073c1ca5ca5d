"""Ranks of finished sweeps, from stored results alone."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from masklab.data.catalog import BUILT_IN, short_name, unknown_dataset
from masklab.data.prepared import PreparedDataset, find_dataset, stored_datasets
from masklab.data.schema import Origin, labelled
from masklab.errors import DataError
from masklab.experiments.results import SweepResult
from masklab.metrics import merit
from masklab.storage import Location


@dataclass(frozen=True, kw_only=True)
class Row:
    method: str
    rank: int
    test: float  # mean over seeds
    std: float | None  # over seeds; None for one seed
    validation: float
    seeds: int
    trials: int
    seconds: float
    sweep: str
    remarks: list[str]


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    origin: Origin
    fingerprint: str
    metric: str
    log_target: bool
    test_rows: int
    rows: list[Row]
    notes: list[str]

    @property
    def label(self) -> str:
        return labelled(self.name, self.origin)


@dataclass(frozen=True, kw_only=True)
class Overall:
    method: str
    mean_rank: float


@dataclass(frozen=True, kw_only=True)
class Leaderboard:
    datasets: dict[str, Board]
    overall: list[Overall]
    overall_datasets: list[str]  # those that every method has a result on
    notes: list[str]


def build_leaderboard(store: Location, names: Sequence[str] = ()) -> Leaderboard:
    results, notes = (store / "results").read_documents(SweepResult)
    results.sort(key=lambda result: result.finished)
    datasets = [_named(store, name) for name in names] or stored_datasets(store)
    boards: dict[str, Board] = {}
    for dataset in datasets:
        own = [
            r
            for r in results
            if (r.fingerprint, r.split) == (dataset.info.fingerprint, dataset.split)
        ]
        # One table under two names is one piece of evidence.
        is_repeat = any(board.fingerprint == dataset.info.fingerprint for board in boards.values())
        if names or (own and not is_repeat):
            boards[dataset.info.name] = _board(dataset, own)
        if not own and any(result.dataset == dataset.info.name for result in results):
            notes.append(f"{dataset.label} has changed since its sweeps ran. Sweep it again.")

    ranked = [board for board in boards.values() if board.rows]
    present = {board.name: {row.method for row in board.rows} for board in ranked}
    # A named sweep on one dataset must not cost the others their place in the mean.
    named = {result.name for result in results if result.name != result.method}
    everywhere = {name for name in named if all(name in rows for rows in present.values())}
    methods = {name for rows in present.values() for name in rows} - named | everywhere
    complete = [board for board in ranked if methods <= present[board.name]]
    for board in ranked:
        if absent := sorted(methods - present[board.name]):
            notes.append(
                f"{board.label} is left out of the mean rank: it lacks {', '.join(absent)}."
            )
    overall = [
        Overall(
            method=method,
            mean_rank=statistics.fmean(_shared_rank(b, method, methods) for b in complete),
        )
        for method in (methods if complete else ())
    ]
    return Leaderboard(
        datasets=boards,
        overall=sorted(overall, key=lambda entry: (entry.mean_rank, entry.method)),
        overall_datasets=[board.name for board in complete],
        notes=notes,
    )


def _named(store: Location, name: str) -> PreparedDataset:
    name = short_name(name)
    if dataset := find_dataset(store, name):
        return dataset
    if name in BUILT_IN:
        raise DataError(f"{store} has no sweeps on {name} yet. Run: masklab compare {name}")
    raise unknown_dataset(store, name)


def _board(dataset: PreparedDataset, results: list[SweepResult]) -> Board:
    """`results` run from old to new."""
    metric = dataset.schema.metric
    latest = {result.name: result for result in results}
    scored = {result.name: result for result in results if result.test}
    tests = {name: [s[metric] for s in result.test_scores] for name, result in scored.items()}
    merits = {name: merit(metric, statistics.fmean(scores)) for name, scores in tests.items()}
    rows = [
        Row(
            method=name,
            rank=1 + sum(other > merits[name] for other in merits.values()),
            test=statistics.fmean(tests[name]),
            std=statistics.stdev(tests[name]) if len(tests[name]) > 1 else None,
            validation=statistics.fmean(
                f.record.validation[metric] for f in result.finals if f.test
            ),
            seeds=len(tests[name]),
            trials=len(result.trials),
            seconds=result.seconds,
            sweep=result.sweep,
            remarks=_remarks(result),
        )
        for name, result in scored.items()
    ]
    notes = [
        f"{name}'s latest sweep is not ranked. {result.error or 'It ran with --no-test.'}"
        + (" Its row is from an earlier sweep." if name in scored else "")
        for name, result in latest.items()
        if not result.test
    ]
    return Board(
        name=dataset.info.name,
        origin=dataset.info.origin,
        fingerprint=dataset.info.fingerprint,
        metric=metric,
        log_target=dataset.schema.log_target,
        test_rows=dataset.rows["test"],
        rows=sorted(rows, key=lambda row: (row.rank, row.method)),
        notes=notes,
    )


def _remarks(result: SweepResult) -> list[str]:
    records = [final.record for final in result.finals]
    counts = {
        "cut short by the clock": (
            "seed",
            sum((r.status, r.stopped_by) == ("done", "clock") for r in records),
        ),
        "left out for time": (
            "seed",
            result.seeds_wanted - sum(r.status != "pruned" for r in records),
        ),
        "lost": ("seed", sum(r.status == "failed" for r in records)),
        "failed": ("trial", sum(trial.status == "failed" for trial in result.trials)),
    }
    return [f"{n} {noun}{'s' * (n > 1)} {what}" for what, (noun, n) in counts.items() if n]


def _shared_rank(board: Board, method: str, among: set[str]) -> float:
    """Tied methods share the mean of the places that they fill."""
    ranks = {row.method: row.rank for row in board.rows if row.method in among}
    n_better = sum(rank < ranks[method] for rank in ranks.values())
    return n_better + (sum(rank == ranks[method] for rank in ranks.values()) + 1) / 2
