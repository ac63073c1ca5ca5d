"""How a sweep spends `--minutes`. Short of time it gives up trials first, and then seeds."""

import math
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

MARGIN = 1.0  # seconds kept back for writing results
GRACE = 5.0  # past the end, for a first trial, rather than end with nothing
STOPPING = 2.0  # seconds that Tune takes to end running trials
LEAST_RERUN = 0.6  # share of the winner's time in which a seed is still worth running
SHORTEST_TRIAL = 1.0


@dataclass(frozen=True)
class Cost:
    """Of a finished run, in seconds."""

    fit: float
    scoring: float


@dataclass(frozen=True, kw_only=True)
class Budget:
    end: float  # as time.time()
    seeds: int
    slots: int  # runs at a time

    def search_end(self, best: Cost | None) -> float:
        """When the search must be over for its winner to be scored in time."""
        scoring = best.scoring * math.ceil(self.seeds / self.slots) if best else 0.0
        return self.end - scoring - MARGIN

    def hard_stop(self, best: Cost | None, *, keep_seeds: bool) -> float:
        """When running trials are killed: they have overrun, or a slow winner needs the time.

        Only the first trial may cost seeds, so `keep_seeds` is false until it has ended.
        """
        if best is None:
            return self.end + GRACE
        if keep_seeds and self._waves:
            return self.search_end(best) - STOPPING - self._waves * best.fit
        return self.search_end(best) + MARGIN

    def trial_deadline(self, now: float, best: Cost | None, finished: list[float]) -> float | None:
        """For a trial after the first, or None if it would take the time of the seeds.

        There must be time to rerun the winner, be it this trial or the best so far.
        """
        left = self.search_end(best) - STOPPING - now
        allowed = min(
            left / (1 + self._waves), left - self._waves * 1.1 * (best.fit if best else 0)
        )
        needed = max(SHORTEST_TRIAL, 0.7 * statistics.median(finished or [0.0]))
        return now + allowed if allowed >= needed else None

    def rerun_deadlines(self, now: float, best: Cost, n_wanted: int | None = None) -> list[float]:
        """One for each further seed that fits, of all or of `n_wanted`."""
        n_wanted = self.seeds - 1 if n_wanted is None else n_wanted
        waves = int((self.search_end(best) - now) / (LEAST_RERUN * best.fit + 1e-3))
        n_reruns = max(0, min(n_wanted, waves * self.slots))
        per_wave = (self.search_end(best) - now) / max(1, math.ceil(n_reruns / self.slots))
        return [now + per_wave * (index // self.slots + 1) for index in range(n_reruns)]

    @property
    def _waves(self) -> int:
        """Of reruns. The winning trial is itself the first seed."""
        return math.ceil((self.seeds - 1) / self.slots)


def equal_shares(
    minutes: float | None, n_turns: int, *, since: float | None = None, n_starts: int = 1
) -> Iterator[float | None]:
    """Each turn's minutes, as it begins: an equal share, or less if earlier ones overran theirs.

    The time from `since` to the first turn went on starting workers, which happens `n_starts`
    times. All turns pay for that alike, but none gets less than half of its part of `minutes`.
    """
    started = time.time() if since is None else since
    starting = n_starts * (time.time() - started) / 60
    for n_left in range(n_turns, 0, -1):
        if minutes is None:
            yield None
        else:
            share, left = (minutes - starting) / n_turns, minutes - (time.time() - started) / 60
            yield max(minutes / n_turns / 2, min(share, left / n_left))


def default_minutes(
    n_cells: int, n_methods: int, *, n_folds: int = 1, on_ray_train: bool = False
) -> float:
    """`compare`'s bound: 0.8 minutes a method per 400,000 training cells, up to two hours."""
    by_size = min(120.0, 0.8 * math.ceil(n_cells * n_folds / 400_000))
    # However small, each fold needs time for a few runs, and Ray Train's may have to restart.
    least = n_folds * (6.0 if on_ray_train else 0.4)
    return round(n_methods * max(least, by_size), 1)
