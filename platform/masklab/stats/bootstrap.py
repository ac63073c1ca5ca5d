"""Scores on resamples of the rows. All models get the same resamples, which pairs them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from masklab.stats.scores import score, terms

N_DRAWS = 1000
# More rows or groups than this are dealt into random blocks, whose mean varies just as theirs does.
MOST_BLOCKS = 512
MOST_LEVELS = 512  # of scores, on resamples alone
TIME_BLOCKS = 20
FEWEST_BLOCKS = 5


@dataclass(frozen=True)
class Blocks:
    """Rows that are drawn together."""

    of_row: np.ndarray
    seed: int

    @cached_property
    def size(self) -> int:
        return int(self.of_row.max()) + 1

    @cached_property
    def counts(self) -> np.ndarray:
        """How often each resample has each block (R, blocks)."""
        random, chances = np.random.default_rng(self.seed), np.full(self.size, 1 / self.size)
        return random.multinomial(self.size, chances, N_DRAWS).astype(np.float64)

    def worth(self, weight: np.ndarray) -> float:
        """The number of equal blocks that would tell as much (Kish)."""
        totals = np.bincount(self.of_row, weight)
        return float(totals.sum() ** 2 / np.square(totals).sum()) if totals.any() else 0.0


def group_blocks(group: np.ndarray, seed: int) -> Blocks:
    """`group` numbers each row's entity."""
    groups, own = np.unique(group, return_inverse=True)
    return Blocks(np.random.default_rng(seed).permutation(len(groups))[own] % MOST_BLOCKS, seed)


def spans(time: np.ndarray, n_spans: int) -> np.ndarray:
    """Number up to so many spans of about equal size. One moment is never parted."""
    _, moment, counts = np.unique(time, return_inverse=True, return_counts=True)
    middles = (counts.cumsum() - counts / 2) / len(time)
    return np.unique((middles * n_spans).astype(np.intp), return_inverse=True)[1][moment]


def schemes(
    n_rows: int, group: np.ndarray | None, time: np.ndarray | None, seed: int = 0
) -> list[Blocks]:
    """By rows or groups, and also by spans of time. An interval takes the widest."""
    found = [group_blocks(np.arange(n_rows) if group is None else group, 2 * seed)]
    if time is not None:
        by_time = Blocks(spans(time, TIME_BLOCKS), 2 * seed + 1)
        found.append(by_time if by_time.size >= FEWEST_BLOCKS else found[0])
    return found


@dataclass(frozen=True)
class Resampled:
    """One method's score."""

    seeds: np.ndarray  # each seed's, on the rows as they are
    draws: np.ndarray  # (schemes, R): the mean over seeds, on each resample
    worth: np.ndarray  # (schemes,): the independent blocks behind them

    @property
    def mean(self) -> float:
        return float(self.seeds.mean())

    def __sub__(self, other: "Resampled") -> "Resampled":
        """The change in the same models' score, from other rows or other inputs."""
        worth = np.minimum(self.worth, other.worth)
        return Resampled(self.seeds - other.seeds, self.draws - other.draws, worth)

    @classmethod
    def over_seeds(cls, runs: Sequence["Resampled"]) -> "Resampled":
        seeds = np.concatenate([run.seeds for run in runs])
        return cls(seeds, np.mean([run.draws for run in runs], axis=0), runs[0].worth)

    @classmethod
    def over_folds(cls, folds: Sequence["Resampled"]) -> "Resampled":
        """Each fold has the same seeds, and resamples of its own."""
        return cls(
            np.mean([fold.seeds for fold in folds], axis=0),
            np.mean([fold.draws for fold in folds], axis=0),
            np.sum([fold.worth for fold in folds], axis=0),
        )

    def to_json(self) -> dict[str, list]:
        return {key: array.tolist() for key, array in vars(self).items()}

    @classmethod
    def from_json(cls, fields: dict[str, list]) -> "Resampled":
        return cls(**{key: np.array(values, np.float64) for key, values in fields.items()})


def resample(
    metric: str, y: np.ndarray, values: np.ndarray, weight: np.ndarray, ways: Sequence[Blocks]
) -> Resampled:
    """One run's score."""
    rough = terms(metric, y, values, weight, MOST_LEVELS)
    draws = [rough.scores(way.counts @ rough.by_block(way.of_row, way.size)) for way in ways]
    # Few positive rows tell little, however many rows there are.
    is_binary = values.ndim == 2 and values.shape[1] == 2
    kinds = [weight * (y == 1), weight * (y != 1)] if is_binary else [weight]
    worth = [min(way.worth(kind) for kind in kinds) for way in ways]
    return Resampled(np.array([score(metric, y, values, weight)]), np.array(draws), np.array(worth))
