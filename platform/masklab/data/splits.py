"""Which rows train, validate and test."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from masklab.data.schema import TypedTable
from masklab.errors import DataError

Parts = dict[str, np.ndarray]  # "train", "val", "test", "unlabelled": row positions

DEFAULT_SPLIT = "default"
CUTS = (0.64, 0.80)  # a fifth tests, and a fifth of the rest validates
MIN_ROWS = 10
TRAIN, VAL, TEST, LEFT_OUT = range(4)


@dataclass(frozen=True, kw_only=True)
class Split:
    parts: Parts
    recipe: str  # in words, for the user
    name: str = DEFAULT_SPLIT  # or one of TabReD's, or a fold's
    notes: tuple[str, ...] = ()


def stratified(strata: np.ndarray, cuts: tuple[float, ...] = CUTS) -> np.ndarray:
    """A side for each row, so that every stratum is divided at the cuts. Always the same draw."""
    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    _, starts, sizes = np.unique(strata[order], return_index=True, return_counts=True)
    position = np.arange(len(strata)) - np.repeat(starts, sizes)
    side = np.empty(len(strata), dtype=np.int8)
    side[order] = np.searchsorted(cuts, (position + 0.5) / np.repeat(sizes, sizes))
    return side


def fold_splits(strata: np.ndarray, n_folds: int, recipe: str) -> list[Split]:
    """Stratified folds. Each tests once, and validates for the fold before it."""
    order = np.random.default_rng(0).permutation(len(strata))
    fold = np.empty(len(strata), dtype=np.int16)
    fold[order[np.argsort(strata[order], kind="stable")]] = np.arange(len(strata)) % n_folds
    splits = []
    for index in range(n_folds):
        test, val = fold == index, fold == (index + 1) % n_folds
        masks = {"train": ~test & ~val, "val": val, "test": test}
        parts = {part: np.flatnonzero(mask) for part, mask in masks.items()}
        splits.append(Split(parts=parts, recipe=recipe, name=f"fold-{index}"))
    return splits


def codes(column: pa.ChunkedArray) -> np.ndarray:
    """A number per distinct value, in order of appearance; -1 for a gap."""
    return np.asarray(column.combine_chunks().dictionary_encode().indices.fill_null(-1))


def draw_split(table: TypedTable) -> Split:
    """By time if there is a time column, else by group if there is one, else stratified."""
    rows, roles = table.rows, table.schema.roles
    target = rows[table.schema.target]
    has_label = target.is_valid().to_numpy()
    if has_label.sum() < MIN_ROWS:
        raise DataError(
            f"Only {has_label.sum()} rows have a target. At least {MIN_ROWS} are needed."
        )
    groups = _group_codes(rows[roles.group]) if roles.group else None
    if roles.time:
        side, recipe = _by_time(rows[roles.time].to_numpy(), has_label), f"by {roles.time}"
        if groups is not None:
            first_side = np.full(groups.max() + 1, LEFT_OUT)
            np.minimum.at(first_side, groups[has_label], side[has_label])
            side = np.where(side > first_side[groups], LEFT_OUT, side)
            side[~has_label & np.isin(first_side[groups], (VAL, TEST))] = LEFT_OUT
    elif groups is not None:
        shuffled = np.random.default_rng(0).permutation(groups.max() + 1)[groups]
        side, recipe = _by_time(shuffled, has_label), f"by {roles.group}"
    else:
        side, recipe = np.full(len(rows), TRAIN), "stratified"
        side[has_label] = stratified(_strata(target.drop_null(), table.schema.task))

    parts = {
        "train": np.flatnonzero(has_label & (side == TRAIN)),
        "val": np.flatnonzero(has_label & (side == VAL)),
        "test": np.flatnonzero(has_label & (side == TEST)),
        "unlabelled": np.flatnonzero(~has_label & (side == TRAIN)),
    }
    if roles.time and roles.group and not (len(parts["val"]) and len(parts["test"])):
        raise DataError(
            f"The latest rows hold no new {roles.group!r}, so --time and --group together leave "
            "nothing to score. Leave out one of them."
        )
    notes = []
    if n_repeats := int((has_label & (side == LEFT_OUT)).sum()):
        notes.append(f"{n_repeats:,} rows are left out: an earlier part has their {roles.group!r}.")
    if n_unlabelled := int((~has_label).sum()):
        n_kept = len(parts["unlabelled"])
        notes.append(
            f"{n_unlabelled:,} rows have no target. The {n_kept:,} on the training side are "
            "stored as unlabelled; none is trained on or scored."
        )
    return Split(parts=parts, recipe=recipe, notes=tuple(notes))


def _group_codes(column: pa.ChunkedArray) -> np.ndarray:
    groups = codes(column)
    alone = groups.max() + 1 + np.arange(len(groups))  # a row of no known entity is its own
    return np.where(groups < 0, alone, groups)


def _strata(target: pa.ChunkedArray, task: str) -> np.ndarray:
    if task != "regression":
        return codes(target)
    values = target.to_numpy()
    n_bins = min(10, len(values) // MIN_ROWS)
    return np.searchsorted(np.quantile(values, np.arange(1, n_bins) / n_bins), values)


def _by_time(time: np.ndarray, has_label: np.ndarray) -> np.ndarray:
    """Cut between distinct values, as near the usual shares as ties allow."""
    moments, counts = np.unique(time[has_label], return_counts=True)
    if len(moments) < 3:
        raise DataError(
            f"The --time or --group column has {len(moments)} distinct values, and three parts "
            "need at least three. Choose a finer column."
        )
    share = np.cumsum(counts) / counts.sum()
    last_train = int(np.abs(share[:-2] - CUTS[0]).argmin())
    last_val = last_train + 1 + int(np.abs(share[last_train + 1 : -1] - CUTS[1]).argmin())
    return np.searchsorted(moments[[last_train, last_val]], time)


def check_split(table: TypedTable, split: Split) -> None:
    """Refuse a split on which the metric could not be computed."""
    schema = table.schema
    for part, name in (("train", "training"), ("val", "validation"), ("test", "test")):
        positions = split.parts[part]
        if schema.roles.weight:
            positions = positions[table.rows[schema.roles.weight].to_numpy()[positions] > 0]
        n_outcomes = len(table.rows[schema.target].take(positions).unique())
        if n_outcomes < (2 if part == "train" or schema.task == "binary" else 1):
            found = "only one outcome" if n_outcomes else "no rows that count"
            raise DataError(
                f"The {name} part of the split ({split.recipe}) has {found} of "
                f"{schema.target!r}. Add rows of the rarer outcome, or split in another way."
            )
