"""Methods across datasets: mean rank, win rate and Elo."""

from dataclasses import dataclass

import numpy as np

from masklab.experiments.board import Board
from masklab.stats import ranks
from masklab.stats.intervals import Interval


@dataclass(frozen=True, kw_only=True)
class Overall:
    method: str
    mean_rank: float
    win_rate: float | None = None  # these two need two methods and two datasets
    elo: Interval | None = None


@dataclass(frozen=True)
class Standing:
    entries: list[Overall]
    datasets: list[str]  # those that every method has a result on
    critical_difference: float | None
    notes: list[str]


def stand(boards: list[Board], named: set[str]) -> Standing:
    """`named` are the sweeps that take part only if every dataset has them."""
    ranked = [board for board in boards if board.rows]
    # Scores on different kinds of split answer different questions.
    kinds = [board.split for board in ranked]
    kind = None if None in kinds or not kinds else kinds[0]
    notes = [
        f"{board.label} is left out of the mean rank: it is on another split."
        for board in ranked
        if board.split != kind
    ]
    ranked = [board for board in ranked if board.split == kind]
    places = {board.name: {row.method: row.rank for row in board.rows} for board in ranked}
    # A named sweep on one dataset must not cost the others their place in the mean.
    everywhere = {name for name in named if all(name in rows for rows in places.values())}
    methods = sorted({name for rows in places.values() for name in rows} - named | everywhere)
    complete = []
    for board in ranked:
        if absent := [method for method in methods if method not in places[board.name]]:
            notes.append(
                f"{board.label} is left out of the mean rank: it lacks {', '.join(absent)}."
            )
        else:
            complete.append(board.name)
    if not (complete and methods):
        return Standing([], complete, None, notes)
    merits = -np.array([[places[name][method] for method in methods] for name in complete])
    has_games = min(merits.shape) > 1
    entries = [
        Overall(method=method, mean_rank=rank, win_rate=rate, elo=elo)
        for method, rank, rate, elo in zip(
            methods,
            ranks.mean_ranks(merits).tolist(),
            ranks.win_rates(merits).tolist() if has_games else [None] * len(methods),
            ranks.elo_intervals(merits) if has_games else [None] * len(methods),
            strict=True,
        )
    ]
    difference = ranks.critical_difference(len(methods), len(complete)) if has_games else None
    return Standing(sorted(entries, key=lambda entry: entry.mean_rank), complete, difference, notes)
