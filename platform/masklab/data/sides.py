"""Which side of a split each row is on, so that nothing known in training tells on later rows."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.dealing import CUTS, Keys
from masklab.data.schema import DEFAULT_SPLIT as DEFAULT_SPLIT
from masklab.data.schema import PART, TableOptions
from masklab.errors import DataError

MIN_ROWS = 10
VAL_SHARE = 0.2  # of the rows that do not test
TRAIN, VAL, TEST, LEFT_OUT, UNLABELLED = range(5)
SIDES = {"train": TRAIN, "val": VAL, "test": TEST, "unlabelled": UNLABELLED}

_SPELLINGS = {
    TRAIN: ("train", "training"),
    VAL: ("val", "valid", "validate", "validation", "dev"),
    TEST: ("test", "testing", "holdout"),
}
_DAYS = {"s": 1 / 86_400, "min": 1 / 1440, "h": 1 / 24, "d": 1.0, "w": 7.0}


@dataclass(frozen=True, kw_only=True)
class Sides:
    side: np.ndarray  # int8, for each row
    recipe: str  # in words, for the user
    name: str = DEFAULT_SPLIT
    notes: tuple[str, ...] = ()

    @cached_property
    def n_rows(self) -> dict[str, int]:
        return {part: int(np.count_nonzero(self.side == side)) for part, side in SIDES.items()}


def check_options(options: TableOptions) -> None:
    ways = [f for f in options.flags() if f in ("--split-column", "--test-file", "--folds")]
    if len(ways) > 1:
        raise DataError(f"{ways[0]} and {ways[1]} each choose the test rows. Give only one.")
    if options.gap:
        if not options.time:
            raise DataError("--gap is a span of time, so it needs --time. Add that.")
        _span(options.gap)


def draw_sides(keys: Keys, options: TableOptions) -> list[Sides]:
    """One split, or one for each fold."""
    if (n_labelled := int(keys.has_label.sum())) < MIN_ROWS:
        raise DataError(f"Only {n_labelled} rows have a target. At least {MIN_ROWS} are needed.")
    gap = _gap(keys, options.gap)
    basis = keys.basis + (f", with a gap of {options.gap}" if gap else "")
    if column := keys.table.schema.roles.split_column:
        return [_given(keys, column, basis, gap)]
    if not (n_folds := options.folds):
        return [_settled(keys, keys.deal(keys.has_label, CUTS), basis, gap)]
    if n_folds > n_labelled // 2:
        raise DataError(f"{n_labelled} rows are too few for --folds {n_folds}. Lower it.")
    recipe = f"{n_folds} folds, {basis}"
    return [
        _settled(keys, side, recipe, gap, name=f"fold-{index}")
        for index, side in enumerate(_folds(keys, n_folds))
    ]


def _folds(keys: Keys, n_folds: int) -> list[np.ndarray]:
    if keys.time is not None:
        # The later half tests, one stretch to a fold. Each fold trains on its own past alone.
        cuts = tuple(0.5 + (index - 1) / (2 * n_folds) for index in range(n_folds + 1))
        stretch = keys.deal(keys.has_label, cuts)
        return [(stretch - index).clip(TRAIN, LEFT_OUT) for index in range(n_folds)]
    fold = keys.deal(keys.has_label, tuple(index / n_folds for index in range(1, n_folds)))
    train_share, sides = 1 - min(VAL_SHARE, 1 / (n_folds - 1)), []
    for index in range(n_folds):
        tests = (fold == index) & (keys.has_label | (keys.groups is not None))
        sides.append(keys.deal(keys.has_label & ~tests, (train_share,)))
        sides[-1][tests] = TEST
    return sides


def _given(keys: Keys, column: str, basis: str, gap: float) -> Sides:
    side = np.concatenate([_named_sides(column, part) for part in keys.table.rows[column].chunks])
    recipe = "the test file" if column == PART else f"as {column} says"
    if not (side == TEST).any():
        raise DataError(f"No row is a test row (split: {recipe}). Mark some as 'test'.")
    if not (side == VAL).any():
        trains = side == TRAIN
        side[trains] = keys.deal(keys.has_label & trains, (1 - VAL_SHARE,))[trains]
        recipe += f", validation {basis}"
    notes = []
    if keys.time is not None:
        time, labelled = keys.time, np.where(keys.has_label, side, LEFT_OUT)
        last = [time.max(where=labelled == part, initial=-math.inf) for part in (TRAIN, VAL)]
        side[~keys.has_label & (time > last[TRAIN])] = LEFT_OUT
        if not gap and any(
            time.min(where=labelled == part + 1, initial=math.inf) <= max(last[: part + 1])
            for part in (TRAIN, VAL)
        ):
            notes.append(
                "The given parts overlap in time, so scores may be too good. "
                "--gap leaves out the rows that come too late."
            )
    return _settled(keys, side, recipe, gap, notes=notes, keeps_later=True)


def _named_sides(column: str, cells: pa.Array) -> np.ndarray:
    encoded = cells if pa.types.is_dictionary(cells.type) else cells.dictionary_encode()
    known = {word: side for side, words in _SPELLINGS.items() for word in words}
    words = pc.utf8_lower(encoded.dictionary).to_pylist()
    indices = encoded.indices.to_numpy()
    if unknown := [words[index] for index in np.unique(indices) if words[index] not in known]:
        raise DataError(
            f"--split-column: {column!r} holds {unknown[0]!r}. Write train, val or test in it."
        )
    return np.array([known.get(word, LEFT_OUT) for word in words], np.int8)[indices]


def _settled(
    keys: Keys,
    side: np.ndarray,
    recipe: str,
    gap: float,
    *,
    name: str = DEFAULT_SPLIT,
    notes: list[str] | None = None,
    keeps_later: bool = False,
) -> Sides:
    """Leave out what would leak, and set the rows without a target apart."""
    has_label, roles, notes = keys.has_label, keys.table.schema.roles, list(notes or ())
    if gap and keys.time is not None:
        late = np.zeros(len(keys), dtype=bool)
        for part in (TRAIN, VAL):
            follows = has_label & (side > part) & (side <= TEST)
            start = keys.time.min(where=follows, initial=math.inf)
            late |= (side == part) & (keys.time >= start - gap * (1 + 1e-6))
        side[late] = LEFT_OUT
        notes.append(f"{int(late.sum()):,} rows are left out: they lie in the gap before a cut.")
    if keys.groups is not None and (keys.time is not None or keeps_later):
        if n_repeats := _one_side_each(keys.groups, side, has_label, keeps_later):
            other = "a later" if keeps_later else "an earlier"
            notes.append(
                f"{n_repeats:,} rows are left out: {other} part has their {roles.group!r}."
            )
        if not keeps_later and not all((has_label & (side == s)).any() for s in (VAL, TEST)):
            raise DataError(
                f"The latest rows hold no new {roles.group!r}, so --time and --group together "
                "leave nothing to score. Leave out one of them."
            )
    if n_unlabelled := int((~has_label).sum()):
        side[~has_label] = np.where(side[~has_label] == TRAIN, UNLABELLED, LEFT_OUT)
        notes.append(
            f"{n_unlabelled:,} rows have no target. The {int((side == UNLABELLED).sum()):,} on the "
            "training side are kept for self-supervised stages; none is scored."
        )
    if name != DEFAULT_SPLIT:
        notes = [f"In {name}: {note}" for note in notes]
    return Sides(side=side, recipe=recipe, name=name, notes=tuple(notes))


def _one_side_each(
    groups: np.ndarray, side: np.ndarray, has_label: np.ndarray, keeps_later: bool
) -> int:
    """Leave out an entity's rows on all sides but one. Returns how many had a target."""
    counted = has_label & (side <= TEST)
    home = np.full(groups.max() + 1, TRAIN, dtype=np.int8)
    for part in (TRAIN, VAL, TEST) if keeps_later else (TEST, VAL, TRAIN):
        home[groups[counted & (side == part)]] = part
    away = side != home[groups]
    side[away] = LEFT_OUT
    return int((away & counted).sum())


def _span(text: str) -> tuple[float, str | None]:
    found = re.fullmatch(r"(\d+\.?\d*|\.\d+) ?(s|min|h|d|w)?", text.strip().lower())
    if not found:
        raise DataError(
            f"--gap {text!r} is not a span. Give one such as 30d, 2w, 12h, 15min or 90s, "
            "or a plain number in the units of --time."
        )
    return float(found[1]), found[2]


def _gap(keys: Keys, text: str | None) -> float:
    if not text:
        return 0.0
    amount, unit = _span(text)
    if unit and not keys.table.time_is_date:
        raise DataError(
            f"--time {keys.table.schema.roles.time!r} holds plain numbers, whose unit is not "
            f"known. Give --gap as a number in that unit, without the {unit!r}."
        )
    return amount * _DAYS.get(unit or "d", 1.0)
