"""The analyses of MET's position codes: which are alike, and whether those rebuild each other."""

import warnings
from typing import Any

import numpy as np

from masklab.stats.intervals import over_seeds
from masklab.studies.findings import Line
from masklab.studies.measures import Measure
from masklab.studies.running import Trained, Workers, measured

MOST_COLUMNS = 48
ALL_COLUMNS = "all columns"


def study_codes(trained: Trained, workers: Workers) -> dict[str, Any]:
    """The fields of the finding. With folds, the first stands for all."""
    plan, records = trained.plan, [seed[0] for seed in trained.done(0)]
    features = plan.folds[0].schema.features
    named = list(dict.fromkeys(name for group in plan.columns.values() for name in group))
    among = [features.index(name) for name in named or features]
    chosen = [among[i] for i in np.unique(np.linspace(0, len(among) - 1, MOST_COLUMNS).astype(int))]
    names, notes = [features[index] for index in chosen], []
    if len(chosen) < len(features):
        notes.append(f"Of {len(chosen)} of the {len(features):,} columns. --columns names others.")
    if not records:
        return {"rows": [], "notes": notes}

    def matrices(kind: str) -> np.ndarray:
        """(seeds, columns, columns), without the diagonal."""
        measures = [Measure(kind, plan.folds[0], r, "val", {"columns": chosen}) for r in records]
        found = np.array(measured(measures, workers), np.float64)
        return np.where(np.eye(len(chosen), dtype=bool) | np.isinf(found), np.nan, found)

    similarity = matrices("positions")
    fields = {"columns": names, "similarity": _mean_as_json(similarity), "notes": notes}
    if plan.study.analysis == "positions":
        return fields | {"rows": _nearest(names, similarity)}
    errors = matrices("reconstruction")
    return fields | {"rows": _agreement(names, similarity, errors), "errors": _mean_as_json(errors)}


def _mean_as_json(matrices: np.ndarray) -> list[list[float | None]]:
    return [[None if np.isnan(x) else x for x in row] for row in matrices.mean(axis=0).tolist()]


def _nearest(names: list[str], similarity: np.ndarray) -> list[Line]:
    return [
        Line(
            variant=names[own],
            condition=names[other],
            score=over_seeds(similarity[:, own, other]),
            seeds=len(similarity),
        )
        for own, other in enumerate(np.nanargmax(similarity.mean(axis=0), axis=1))
    ]


def _agreement(names: list[str], similarity: np.ndarray, errors: np.ndarray) -> list[Line]:
    """For each column, the rank correlation of the others' similarity with the error they leave."""
    from scipy.stats import spearmanr

    with warnings.catch_warnings(action="ignore"):  # a constant column has no correlation
        found = np.array(
            [
                [
                    spearmanr(a, b, nan_policy="omit").statistic
                    for a, b in zip(s.T, e.T, strict=True)
                ]
                for s, e in zip(similarity, errors, strict=True)
            ]
        )
        by_column = [(ALL_COLUMNS, np.nanmean(found, axis=1)), *zip(names, found.T, strict=True)]
    return [Line(variant=name, score=over_seeds(x), seeds=len(x)) for name, x in by_column]
