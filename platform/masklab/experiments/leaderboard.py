"""Ranks of finished sweeps, from stored results alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from masklab.config import slug
from masklab.data.catalog import BUILT_IN, short_name, unknown_dataset
from masklab.data.prepared import PreparedDataset, find_dataset, stored_datasets, stored_splits
from masklab.errors import ConfigError, DataError, StoreError, suggest
from masklab.experiments.board import Board as Board
from masklab.experiments.board import Row as Row
from masklab.experiments.board import build_board
from masklab.experiments.overall import Overall as Overall
from masklab.experiments.overall import stand
from masklab.experiments.reference import check_reference
from masklab.experiments.results import SweepResult
from masklab.methods import ENSEMBLE
from masklab.metrics import METRICS, find_metric, unfit_metric
from masklab.storage import Location

Swept = tuple[list[PreparedDataset], list[SweepResult]]  # a table's folds, and the sweeps on them


@dataclass(frozen=True, kw_only=True)
class Leaderboard:
    datasets: dict[str, Board]
    overall: list[Overall]
    overall_datasets: list[str]  # those that every method has a result on
    notes: list[str]
    critical_difference: float | None = None  # between mean ranks
    store: str | None = None


def build_leaderboard(
    store: Location,
    names: Sequence[str] = (),
    split: str | None = None,
    *,
    metric: str | None = None,
    reference: str | None = None,
) -> Leaderboard:
    """`reference` is a swept method's name, or a file of scores."""
    results, notes = (store / "results").read_documents(SweepResult)
    results.sort(key=lambda result: result.finished)
    # A name that is kept with other splits alone is not among the stored datasets.
    known = [*(d.info.name for d in stored_datasets(store)), *(r.dataset for r in results)]
    tables: list[Swept] = []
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
            is_repeat = any(f[0].info.fingerprint == dataset.info.fingerprint for f, _ in tables)
            if (names and dataset is chosen[0]) or (own and (names or not is_repeat)):
                tables.append((folds, own))
            others = {d.split for d in kept if d.title != dataset.title}
            if not swept and any(r.dataset == name and r.split not in others for r in results):
                notes.append(f"{dataset.label} has changed since its sweeps ran. Sweep it again.")

    boards = _judged(tables, metric and find_metric(metric), reference)
    named = {result.name for result in results if result.name != result.method}
    standing = stand(list(boards.values()), named | {ENSEMBLE})
    return Leaderboard(
        datasets=boards,
        overall=standing.entries,
        overall_datasets=standing.datasets,
        critical_difference=standing.critical_difference,
        notes=notes + standing.notes,
        store=store.uri,
    )


def _judged(tables: list[Swept], metric: str | None, reference: str | None) -> dict[str, Board]:
    """A table that `metric` or `reference` does not apply to keeps its own, if any other fits."""
    firsts = [folds[0] for folds, _ in tables]
    if metric and firsts and all(d.schema.task not in METRICS[metric].tasks for d in firsts):
        raise unfit_metric(metric, firsts[0].schema.task, firsts[0].label)
    names = {result.name for _, results in tables for result in results if result.test}
    if reference and reference not in names:
        check_reference(reference, sorted(names))
        if len({dataset.info.name for dataset in firsts}) != 1:
            raise ConfigError(
                f"--reference {reference} holds the scores of one dataset. Name it, as in: "
                "masklab leaderboard DATASET --reference FILE"
            )
    # A file is of the first split alone: the others have other test rows.
    method, file = (reference, None) if reference in names else (None, reference)
    boards = (
        build_board(folds, results, metric, reference=method, file=None if index else file)
        for index, (folds, results) in enumerate(tables)
    )
    return {board.name: board for board in boards}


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
