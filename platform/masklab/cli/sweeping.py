"""Running the sweeps that a command asks for, and telling how they go."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

from masklab.cli.console import complain, say, working
from masklab.cli.datasets import introduce, preprocess
from masklab.cli.forecasts import forecast_sweep, say_if_slow_path
from masklab.cli.placing import place_method
from masklab.cli.watching import watcher
from masklab.cli.workplace import at_work_on, check_before_work
from masklab.cluster.placement import Placement, choose_gpus
from masklab.cluster.site import Site, open_site
from masklab.data.prepared import PreparedDataset
from masklab.data.text import load_text_model
from masklab.errors import MaskLabError, SettingsClash, StoreOutage
from masklab.experiments.budget import default_minutes, equal_shares
from masklab.experiments.folds import Combined, fold_requests, sweep_folds
from masklab.experiments.lease import wait_until_free
from masklab.experiments.protocols import PROTOCOLS
from masklab.experiments.spaces import Space, load_space
from masklab.experiments.sweep import DEFAULT_SEEDS, Request, Runner
from masklab.methods.base import Method
from masklab.report.tables import duration_text, scores_text
from masklab.storage import Location

Settings = dict[type[Method[Any]], dict[str, Any]]  # each method to sweep, and what --set fixes


@dataclass(frozen=True, kw_only=True)
class Ask:
    trials: int | None
    minutes: float | None  # for all methods together
    seeds: int | None
    settings: list[str]
    workers: int | None
    gpus: float | None
    space: str | None = None
    name: str | None = None
    split: str | None = None  # else the dataset's own, or all its folds
    score_test: bool = True
    always_bounded: bool = False
    search_minutes: float | None = None  # for each method
    protocol: str | None = None
    fresh: bool = False

    @property
    def n_seeds(self) -> int:
        return self.seeds or (PROTOCOLS[self.protocol].seeds if self.protocol else DEFAULT_SEEDS)

    def flags(self, settings: dict[str, Any]) -> tuple[str, ...]:
        """As `sweep` takes them, for a method that was dealt these settings."""
        names = (
            "trials",
            "minutes",
            "search_minutes",
            "protocol",
            "space",
            "name",
            "workers",
            "gpus",
        )
        given = [(name, getattr(self, name)) for name in names if getattr(self, name) is not None]
        given += [("set", f"{k}={'null' if v is None else v}") for k, v in settings.items()]
        return tuple(
            word
            for name, x in [*given, ("seeds", self.n_seeds)]
            for word in (f"--{name.replace('_', '-')}", f"{x:.6g}" if type(x) is float else str(x))
        )


def run_sweeps(
    settings: Settings,
    name: str,
    get_dataset: Callable[[Site], PreparedDataset],
    ask: Ask,
    store: Location,
) -> tuple[PreparedDataset, list[Combined | MaskLabError]]:
    """Check everything, then write to the store, then start Ray and the clock."""
    with working(), open_site() as site, ExitStack() as stack:
        gpus = choose_gpus(site.capacity, workers=ask.workers, gpus=ask.gpus)
        load: Callable[..., Space] = partial(load_space, on_gpu=gpus > 0)
        if ask.protocol:
            load = PROTOCOLS[ask.protocol].space
        spaces = {
            method: load(method, dataset=name, file=ask.space, settings=fixed)
            for method, fixed in settings.items()
        }
        methods = ", ".join(method.name for method in spaces)
        say(f"Sweeping {methods} on {name}, on {site}, with the store {store}.")
        check_before_work(site, store, name)
        encodings = {e for method, space in spaces.items() for e in space.encodings(method, name)}
        for text_model in filter(None, {encoding.text_model for encoding in encodings}):
            load_text_model(text_model)
        dataset = stack.enter_context(at_work_on(get_dataset(site)))
        introduce(dataset)
        folds = [dataset] if ask.split else dataset.folds
        if len(folds) < len(dataset.folds):
            say(f"Only {dataset.split} of its {len(dataset.folds)} folds is swept.")
        preprocess(folds, encodings, site)  # before any method's clock runs

        plan = []
        for method, space in spaces.items():
            request = Request(
                method=method,
                dataset=dataset,
                space=space,
                trials=ask.trials or space.trials,
                seeds=ask.n_seeds,
                search_minutes=ask.search_minutes,
                name=ask.name,
                score_test=ask.score_test,
                fresh=ask.fresh,
            )
            placement = place_method(
                method,
                dataset,
                site.capacity,
                pooled=method.distributed,
                n_runs=max(request.trials, ask.n_seeds - 1),
                workers=ask.workers,
                gpus=ask.gpus,
            )
            plan.append((request, placement))
        if not site.address:
            say_if_slow_path([place for request, place in plan if request.method.distributed])
        minutes = ask.minutes
        if ask.always_bounded and not (minutes or ask.search_minutes or ask.protocol):
            on_ray_train = any(placement.workers for _, placement in plan)
            minutes = default_minutes(
                dataset.n_cells, len(plan), n_folds=len(folds), on_ray_train=on_ray_train
            )
        if minutes and ask.always_bounded:
            share = duration_text(60 * minutes / len(plan))
            say(f"Time bound: {minutes:g} minutes, {share} for each method. --minutes changes it.")
        share_each = minutes and minutes / len(plan)
        alone = replace(ask, minutes=share_each)
        plan = [
            (replace(r, minutes=share_each, minutes_asked=share_each, flags=flags), placement)
            for r, placement in plan
            for flags in [alone.flags(settings[r.method])]
        ]
        results: list[Combined | MaskLabError | None] = [_stored(r, folds) for r, _ in plan]
        if left := [turn for turn, result in zip(plan, results, strict=True) if result is None]:
            with site.ray(dataset.store, [place for _, place in left]) as (scratch, dashboard):
                say("Ray is up. Starting its workers.", "dim")
                if dashboard:
                    say(f"Ray dashboard: {dashboard}")
                new = _sweep_in_turn(left, folds, share_each and share_each * len(left), scratch)
        return dataset, [new.pop(0) if result is None else result for result in results]


def _stored(request: Request, folds: list[PreparedDataset]) -> Combined | None:
    """The result, if all of it is there. Refuses a sweep that another driver is running."""
    requests = fold_requests(request, folds)
    for each in requests:
        wait_until_free(each.dataset.store, each.sweep_id)
    stored = [(each, result) for each in requests if (result := each.stored_result())]
    if len(stored) < len(requests):
        return None
    say(
        f"{request.title}: finished earlier. A larger --trials extends it, and --fresh starts anew."
    )
    return Combined([each.repeat(result) for each, result in stored])


def _sweep_in_turn(
    plan: list[tuple[Request, Placement]],
    folds: list[PreparedDataset],
    minutes: float | None,
    scratch: Location,
) -> list[Combined | MaskLabError]:
    ray_up = time.time()
    from masklab.cluster.runner import RayRunner

    results: list[Combined | MaskLabError] = []
    groups = [(p, [r for r, _ in turns]) for p, turns in groupby(plan, key=lambda turn: turn[1])]
    shares = equal_shares(minutes, len(plan), since=ray_up, n_starts=len(groups))
    for placement, requests in groups:
        methods, first, job = [request.method.name for request in requests], requests[0], None
        with suppress(SettingsClash):  # which fails that trial alone
            job = replace(first, dataset=folds[0]).job(first.space.start, threads=placement.threads)
        with closing(RayRunner(placement, scratch, methods=methods, first=job)) as runner:
            for request in requests:
                try:
                    if not (is_up := runner.warm_up()):
                        say("Waiting for the cluster to have room for a worker.")
                        is_up = runner.wait_for_one(until=ray_up + 60 * (minutes or math.inf) / 2)
                    if is_up:
                        on_one_fold = replace(request, dataset=folds[0])
                        with suppress(SettingsClash):
                            forecast_sweep(on_one_fold, placement, len(folds), runner.call_one)
                    timed = replace(request, minutes=next(shares))
                    results.append(_sweep_one(timed, folds, placement, runner))
                except StoreOutage:
                    raise
                except MaskLabError as error:
                    results.append(error)
                    if len(plan) > 1:
                        complain(f"  {error}")
    return results


def _sweep_one(
    request: Request, folds: list[PreparedDataset], placement: Placement, runner: Runner
) -> Combined:
    name, metric = request.title, request.dataset.schema.metric
    each = f" on each of {len(folds)} folds" if len(folds) > 1 else ""
    bound = f" in {duration_text(60 * request.minutes)}" if request.minutes else ""
    if request.search_minutes:
        bound += f" that start within {duration_text(60 * request.search_minutes)}"
    say(
        f"{name}: up to {request.n_trials} trials{each}{bound}, "
        f"{placement.slots} at a time, each {placement}."
    )
    with watcher(name, [fold.split for fold in folds]) as watch:
        result = sweep_folds(request, folds, runner, watch)
    say(
        f"  trials {result.n_trials}, seeds {len(result.seeds)}, {duration_text(result.seconds)}; "
        f"best validation {scores_text({metric: result.best_validation[metric]})}"
        + (f", the mean of {len(folds)} folds" if len(folds) > 1 else ""),
        "green",
    )
    return result
