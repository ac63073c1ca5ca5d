"""Methods across datasets. `merits` is (datasets, methods), and higher is better."""

import math

import numpy as np

from masklab.stats.intervals import LEVEL, Interval

MEAN_ELO, ELO_PER_LOGIT = 1000.0, 400 / math.log(10)
PRIOR_GAMES = 1.0  # drawn, of each method with the others, so that no rating is infinite
N_DRAWS = 1000


def wins(merits: np.ndarray) -> np.ndarray:
    """(datasets, methods, methods): 1 if the first beats the second, and a half for a tie."""
    games = (np.sign(merits[:, :, None] - merits[:, None, :]) + 1) / 2
    return games * (1 - np.eye(merits.shape[1]))


def mean_ranks(merits: np.ndarray) -> np.ndarray:
    """Tied methods share the mean of the places that they fill."""
    return merits.shape[1] - wins(merits).sum(axis=2).mean(axis=0)


def win_rates(merits: np.ndarray) -> np.ndarray:
    return wins(merits).sum(axis=2).mean(axis=0) / (merits.shape[1] - 1)


def elo(won: np.ndarray) -> np.ndarray:
    """Bradley and Terry's most likely ratings, from counts of wins (..., methods, methods)."""
    n_methods = won.shape[-1]
    won = won + PRIOR_GAMES / 2 / (n_methods - 1) * (1 - np.eye(n_methods))
    played, logits = won + won.swapaxes(-1, -2), np.zeros(won.shape[:-1])
    for _ in range(100):  # Newton's steps
        chance = 1 / (1 + np.exp(logits[..., None, :] - logits[..., :, None]))
        spread = played * chance * (1 - chance)
        # The 1 fixes the mean, which the games leave open.
        curvature = np.eye(n_methods) * spread.sum(axis=-1)[..., None] - spread + 1
        step = np.linalg.solve(curvature, (won - played * chance).sum(axis=-1)[..., None])[..., 0]
        logits += step
        if np.abs(step).max() < 1e-8:
            break
    return MEAN_ELO + ELO_PER_LOGIT * logits


def elo_intervals(merits: np.ndarray) -> list[Interval]:
    """From resamples of the datasets."""
    games, n_datasets = wins(merits), len(merits)
    chances = np.full(n_datasets, 1 / n_datasets)
    counts = np.random.default_rng(0).multinomial(n_datasets, chances, N_DRAWS)
    drawn = elo(np.tensordot(counts, games, 1))
    lows, highs = np.quantile(drawn, [(1 - LEVEL) / 2, (1 + LEVEL) / 2], axis=0).tolist()
    return list(map(Interval, elo(games.sum(axis=0)).tolist(), lows, highs))


def critical_difference(n_methods: int, n_datasets: int) -> float:
    """Nemenyi's: among equal methods, no two mean ranks are further apart, at `LEVEL`."""
    from scipy.special import ndtr  # scipy.stats has this too, but takes a second to import

    # The chance that so many normal draws lie within each width: any one is the highest, at z.
    z, step = np.linspace(-8, 8, 321, retstep=True)
    widths, density = np.linspace(0, 12, 601), np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
    within = n_methods * step * (ndtr(z) - ndtr(z - widths[:, None])) ** (n_methods - 1) @ density
    spread = math.sqrt(n_methods * (n_methods + 1) / (12 * n_datasets))
    return float(np.interp(LEVEL, within, widths)) * spread
