"""Which rows train, validate and test, as positions in a table."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data import moved
from masklab.data.dealing import CUTS, Keys, codes, stratified
from masklab.data.schema import TableOptions, TypedTable
from masklab.data.sides import DEFAULT_SPLIT, SIDES, TEST, TRAIN, VAL, Sides, draw_sides
from masklab.errors import DataError

__all__ = ["CUTS", "DEFAULT_SPLIT", "TEST", "TRAIN", "VAL", "codes", "stratified"]  # for sources

Parts = dict[str, np.ndarray]  # "train", "val", "test", "unlabelled": row positions


@dataclass(frozen=True, kw_only=True)
class Split:
    parts: Parts
    recipe: str  # in words, for the user
    name: str = DEFAULT_SPLIT  # or one of TabReD's, or a fold's
    notes: tuple[str, ...] = ()


def draw_split(table: TypedTable) -> Split:
    """By time if there is a time column, else by group if there is one, else stratified."""
    return draw_splits(table, TableOptions())[0]


def draw_splits(table: TypedTable, options: TableOptions) -> list[Split]:
    return [
        Split(
            parts={part: np.flatnonzero(sides.side == side) for part, side in SIDES.items()},
            recipe=sides.recipe,
            name=sides.name,
            notes=sides.notes,
        )
        for sides in draw_sides(Keys(table), options)
    ]


def check_split(table: TypedTable, split: Split) -> None:
    """Refuse a split on which the metric could not be computed."""
    side = np.full(len(table.rows), -1, dtype=np.int8)
    for part, positions in split.parts.items():
        side[positions] = SIDES[part]
    check_sides(table, Sides(side=side, recipe=split.recipe, name=split.name))


def check_sides(table: TypedTable, sides: Sides) -> None:
    schema = table.schema
    weight = schema.roles.weight
    counts = np.asarray(pc.greater(table.rows[weight], 0)) if weight else True
    where = "the split" if sides.name == DEFAULT_SPLIT else sides.name
    for side, name in ((TRAIN, "training"), (VAL, "validation"), (TEST, "test")):
        target = table.rows[schema.target].filter((sides.side == side) & counts)
        n_outcomes = _n_outcomes(target)
        if n_outcomes < (2 if side == TRAIN or schema.task == "binary" else 1):
            found = "only one outcome" if n_outcomes else "no rows that count"
            fix = "Add rows of the rarer outcome" if n_outcomes else "Add rows"
            raise DataError(
                f"The {name} part of {where} ({sides.recipe}) has {found} of "
                f"{schema.target!r}. {fix}, or split in another way."
            )


def _n_outcomes(target: pa.ChunkedArray) -> int:
    """Counted no further than is cheap."""
    if len(target) and pa.types.is_floating(target.type):
        return len(set(pc.min_max(target).as_py().values()))
    return len(target.unique())


def fold_splits(strata: np.ndarray, n_folds: int, recipe: str) -> list[Split]:
    """MET's stratified folds: each tests once, and validates for the fold before it."""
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


__getattr__ = moved("LEFT_OUT", "MIN_ROWS")
