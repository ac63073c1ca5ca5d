"""Ranks of finished sweeps, from stored results alone."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from masklab.config import slug
from masklab.data.catalog import BUILT_IN, short_name, unknown_dataset
from masklab.data.prepared import PreparedDataset, find_dataset, stored_datasets, stored_splits
from masklab.data.schema import Origin, labelled
from masklab.errors import DataError, StoreError, suggest
from masklab.experiments.folds import Combined, latest_complete
from masklab.experiments.results import SweepResult
from masklab.methods import METHODS
from masklab.metrics import merit
from masklab.storage import Location


@dataclass(frozen=True, kw_only=True)
class Row:
    method: str
    rank: int
    test: float  # mean over seeds and folds
    std: float | None  # over seeds; None for one seed
    fold_std: float | None  # over folds; None without them
    validation: float
    seeds: int
    trials: int
    seconds: float
    sweep: str
    remarks: list[str]


@dataclass(frozen=True, kw_only=True)
class Board:
    name: str
    split: str | None  # unless it is on the default split, or on all folds
    folds: int
    origin: Origin
    fingerprint: str
    metric: str
    log_target: bool
    test_rows: int  # of all folds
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


def build_leaderboard(
    store: Location, names: Sequence[str] = (), split: str | None = None
) -> Leaderboard:
    results, notes = (store / "results").read_documents(SweepResult)
    results.sort(key=lambda result: result.finished)
    # A name that is kept with other splits alone is not among the stored datasets.
    known = [*(d.info.name for d in stored_datasets(store)), *(r.dataset for r in results)]
    boards: dict[str, Board] = {}
    for name in dict.fromkeys(map(short_name, names) if names else known):
        kept = _kept(store, name, strict=bool(names))
        chosen = (
            [replace(d, split=split) for d in kept if split in d.info.splits] if split else kept
        )
        if names and not chosen:
            raise _nothing_to_rank(store, name, split, kept)
        for dataset in chosen:
            swept = [r for r in results if r.fingerprint == dataset.info.fingerprint]
            folds = [dataset] if split else dataset.folds
            own = [r for r in swept if r.split in [fold.split for fold in folds]]
            # One table under two names is one piece of evidence.
            is_repeat = any(b.fingerprint == dataset.info.fingerprint for b in boards.values())
            if (names and dataset is chosen[0]) or (own and (names or not is_repeat)):
                board = _board(folds, own)
                boards[board.name] = board
            others = {d.split for d in kept if d.title != dataset.title}
            if not swept and any(r.dataset == name and r.split not in others for r in results):
                notes.append(f"{dataset.label} has changed since its sweeps ran. Sweep it again.")

    ranked = [board for board in boards.values() if board.rows]
    # Scores on different kinds of split answer different questions.
    kinds = [board.split for board in ranked]
    kind = None if None in kinds or not kinds else kinds[0]
    notes += [
        f"{board.label} is left out of the mean rank: it is on another split."
        for board in ranked
        if board.split != kind
    ]
    ranked = [board for board in ranked if board.split == kind]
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


def _kept(store: Location, name: str, *, strict: bool) -> list[PreparedDataset]:
    """What the name stands for, and then each other split that is kept beside it."""
    try:
        named = find_dataset(store, name)
    except StoreError:
        if strict:
            raise
        named = None
    others = stored_splits(store, name) if name == slug(name) else []
    return [named, *(d for d in others if d.title != named.title)] if named else others


def _nothing_to_rank(
    store: Location, name: str, split: str | None, kept: list[PreparedDataset]
) -> DataError:
    if kept:
        splits = [each for dataset in kept for each in dataset.info.splits]
        return DataError(
            f"{store} holds no split {split!r} of {name}. {suggest(split or '', splits)}"
        )
    if name in BUILT_IN:
        flag = f" --split {split}" if split else ""
        return DataError(f"{store} has no sweeps on {name} yet. Run: masklab compare {name}{flag}")
    return unknown_dataset(store, name)


def _board(folds: list[PreparedDataset], results: list[SweepResult]) -> Board:
    """`results` run from old to new."""
    dataset, metric = folds[0], folds[0].schema.metric
    scored: dict[str, Combined] = {}
    notes = []
    for name, latest in {result.name: result for result in results}.items():
        own = [result for result in results if result.name == name]
        combined, lacking = latest_complete(own, [fold.split for fold in folds])
        if combined:
            scored[name] = combined
        reasons = [] if latest.test else [latest.error or "It ran with --no-test."]
        if lacking:
            reasons.append(
                f"It lacks {', '.join(lacking)}: only folds swept with the same space count "
                "together, and --split runs one."
            )
        if reasons:
            earlier = ["Its row is from an earlier sweep."] if combined else []
            notes.append(" ".join([f"{name}'s latest sweep is not ranked.", *reasons, *earlier]))
    tests = {name: result.test[metric] for name, result in scored.items() if result.test}
    rows = [
        Row(
            method=name,
            rank=1 + sum(merit(metric, x) > merit(metric, tests[name]) for x in tests.values()),
            test=tests[name],
            std=result.seed_std(metric),
            fold_std=result.fold_std(metric),
            validation=result.validation(metric),
            seeds=len(result.seeds),
            trials=result.n_trials,
            seconds=result.seconds,
            sweep=result.sweep,
            remarks=_remarks(result),
        )
        for name, result in scored.items()
    ]
    is_one_fold = len(folds) < len(dataset.folds)
    title = f"{dataset.title}/{dataset.split}" if is_one_fold else dataset.title
    return Board(
        name=title,
        split=None if title == dataset.info.name else dataset.split,
        folds=len(folds),
        origin=dataset.info.origin,
        fingerprint=dataset.info.fingerprint,
        metric=metric,
        log_target=dataset.schema.log_target,
        test_rows=sum(fold.rows["test"] for fold in folds),
        rows=sorted(rows, key=lambda row: (row.rank, row.method)),
        notes=notes,
    )


def _remarks(result: Combined) -> list[str]:
    """Counted over all folds."""
    records = [final.record for fold in result.folds for final in fold.finals]
    trials = [trial for fold in result.folds for trial in fold.trials]
    n_wanted = sum(fold.seeds_wanted for fold in result.folds)
    counts = {
        "cut short by the clock": (
            "seed",
            sum((r.status, r.stopped_by) == ("done", "clock") for r in records),
        ),
        "left out for time": (
            "seed",
            n_wanted - sum(r.status != "pruned" for r in records),
        ),
        "lost": ("seed", sum(r.status == "failed" for r in records)),
        "failed": ("trial", sum(trial.status == "failed" for trial in trials)),
    }
    where = f" over {len(result.folds)} folds" if len(result.folds) > 1 else ""
    entry = METHODS.get(result.folds[0].method)
    return [
        *([entry.caveat] if entry and entry.caveat else []),
        *filter(None, [records[0].sample]),
        *(f"{n} {noun}{'s' * (n > 1)} {what}{where}" for what, (noun, n) in counts.items() if n),
    ]


def _shared_rank(board: Board, method: str, among: set[str]) -> float:
    """Tied methods share the mean of the places that they fill."""
    ranks = {row.method: row.rank for row in board.rows if row.method in among}
    n_better = sum(rank < ranks[method] for rank in ranks.values())
    return n_better + (sum(rank == ranks[method] for rank in ranks.values()) + 1) / 2
