"""The analyses that compare a study's arms: on all rows, by their gaps, or under outages."""

import statistics
from typing import Any

import numpy as np

from masklab.errors import listed, some
from masklab.experiments.heldout import THIRDS, HeldOut, Part
from masklab.metrics import METRICS
from masklab.stats.bootstrap import Resampled
from masklab.stats.intervals import Interval, interval
from masklab.studies.findings import CONTRAST, Line
from masklab.studies.measures import ALL_ROWS, Measure
from masklab.studies.running import Trained, Workers, measured

INTACT = "none"

Scores = dict[str, Resampled]  # of one arm, by condition


def compare_arms(trained: Trained, part: Part, workers: Workers) -> tuple[list[Line], list[str]]:
    """The lines and their notes."""
    plan, notes = trained.plan, []
    analysis = plan.study.analysis
    arguments: list[dict[str, Any]] = [{"metric": plan.metric} for _ in plan.folds]
    if analysis == "outage":
        for fold, own in enumerate(arguments):
            ranked = _by_importance(trained, fold, workers)
            own["outages"] = _outages(trained, ranked)
            if not fold and plan.study.outages.top and ranked:
                notes.append(
                    "The most important columns, on validation rows and over all methods"
                    f"{' in the first fold' * (len(plan.folds) > 1)}: "
                    f"{some(ranked[: max(plan.study.outages.top)])}."
                )
        if too_many := [
            n for n in plan.study.outages.top if n > len(plan.folds[0].schema.features)
        ]:
            notes.append(
                f"The table has fewer than {min(too_many)} columns, so that outage is left out."
            )
    measures = [
        Measure(analysis, plan.folds[fold], record, part, arguments[fold])
        for arm in range(len(plan.arms))
        for seed in trained.done(arm)
        for fold, record in enumerate(seed)
    ]
    figures = iter(measured(measures, workers))
    scores = [
        _joined([[next(figures) for _ in seed] for seed in trained.done(arm)])
        for arm in range(len(plan.arms))
    ]
    if analysis == "missingness":
        notes.append(_thirds_note(HeldOut(plan.folds[0], part)))
        for each in filter(None, scores):
            each[CONTRAST] = each[THIRDS[-1]] - each[THIRDS[0]]
    return _lines(trained, scores), notes


def _joined(seeds: list[list[dict[str, Any]]]) -> Scores:
    return {
        condition: Resampled.over_seeds(
            [
                Resampled.over_folds([Resampled.from_json(fold[condition]) for fold in seed])
                for seed in seeds
            ]
        )
        for condition in (seeds[0][0] if seeds else ())
    }


def _lines(trained: Trained, scores: list[Scores]) -> list[Line]:
    plan, arms = trained.plan, trained.plan.arms
    references = [arms.index(plan.study.reference_of(arm, arms)) for arm in arms]
    conditions: list[str] = next((list(each) for each in scores if each), [ALL_ROWS])
    n_comparisons = len(conditions) * sum(own != other for own, other in enumerate(references))
    lines = []
    for condition in conditions:
        for index, (arm, reference) in enumerate(zip(arms, references, strict=True)):
            own, other = scores[index].get(condition), scores[reference].get(condition)
            intact = scores[index].get(INTACT) if condition != INTACT else None
            difference = None
            if own and other and index != reference:
                difference = interval(own, other, n_comparisons=n_comparisons)
            records = [record for seed in trained.done(index) for record in seed]
            lines.append(
                Line(
                    variant=arm.variant,
                    point=arm.point,
                    condition=None if plan.study.analysis == "scores" else condition,
                    score=_score(own, plan.metric, condition) if own else None,
                    change=interval(own - intact) if own and intact else None,
                    difference=difference,
                    verdict=difference.outcome(plan.metric) if difference else None,
                    is_reference=index == reference,
                    seeds=len(trained.done(index)),
                    seconds=statistics.fmean([record.seconds for record in records] or [0.0]),
                    runs=[record.spec.run_id for record in records],
                )
            )
    return lines


def _score(own: Resampled, metric: str, condition: str) -> Interval | None:
    found = interval(own)
    if found is None or condition == CONTRAST:
        return found
    if METRICS[metric].is_error:
        return found.within(0, np.inf)
    return found.within({"r2": -np.inf, "gini": -1}.get(metric, 0), 1)


def _by_importance(trained: Trained, fold: int, workers: Workers) -> list[str]:
    """By every arm alike: one model's favourites would be unfair to that model."""
    plan = trained.plan
    firsts = [seeds[0][fold] for arm in range(len(plan.arms)) if (seeds := trained.done(arm))]
    if not (firsts and plan.study.outages.top):
        return []
    measures = [Measure("importance", plan.folds[fold], record) for record in firsts]
    rises = np.array(measured(measures, workers)).clip(min=0)
    shares = rises / rises.sum(axis=1, keepdims=True).clip(min=1e-300)
    features = plan.folds[fold].schema.features
    return [features[index] for index in np.argsort(-shares.mean(axis=0), kind="stable")]


def _outages(trained: Trained, ranked: list[str]) -> dict[str, float | list[str]]:
    plan, wanted = trained.plan, trained.plan.study.outages
    return {
        INTACT: 0.0,
        **{f"{100 * share:g}% of cells": share for share in wanted.cells},
        **{f"top {n} column{'s' * (n > 1)}": ranked[:n] for n in wanted.top if n <= len(ranked)},
        **{f"group {name}": columns for name, columns in plan.columns.items()},
    }


def _thirds_note(rows: HeldOut) -> str:
    if not rows.gap_share.any():
        return "No row has a gap, so the thirds are drawn by lot."
    shares = (rows.gap_share[rows.third == index] for index in range(len(THIRDS)))
    spans = [
        f"{name} {own.min():.0%} to {own.max():.0%}"
        for name, own in zip(THIRDS, shares, strict=True)
        if len(own)
    ]
    return (
        f"Equal thirds of the rows, by the share of features missing: {listed(spans)}. "
        f"'{CONTRAST}' asks whether a difference grows with the gaps."
    )
