"""The `sweep` and `compare` commands."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from masklab.cli.console import bar, complain, say, show, show_json, working
from masklab.cli.datasets import introduce, open_dataset, read_dataset, write_dataset
from masklab.cli.listings import leaderboard
from masklab.cluster.placement import Placement, choose_gpus, place
from masklab.cluster.site import open_site
from masklab.config import check_name, parse_assignments
from masklab.data import catalog
from masklab.data.encoded import encode
from masklab.data.prepared import PreparedDataset, find_dataset
from masklab.data.schema import TableOptions
from masklab.data.text import load_text_model
from masklab.errors import ConfigError, DataError, MaskLabError, RunError, suggest
from masklab.experiments.budget import default_minutes
from masklab.experiments.results import SweepResult
from masklab.experiments.spaces import load_space
from masklab.experiments.sweep import Request, Runner, Sweep
from masklab.methods import METHODS, find_method
from masklab.methods.base import Method
from masklab.report.tables import duration_text, score_text, scores_text
from masklab.runs.spec import model_folder
from masklab.storage import Location, check_folder, open_store

Settings = dict[type[Method[Any]], dict[str, Any]]  # each method to sweep, and what --set fixes


@dataclass(frozen=True, kw_only=True)
class Ask:
    trials: int | None
    minutes: float | None  # for all methods together
    seeds: int
    settings: list[str]
    workers: int | None
    gpus: float | None
    space: str | None = None
    name: str | None = None
    score_test: bool = True
    always_bounded: bool = False


def sweep(
    method_name: str, dataset_name: str, ask: Ask, *, store: str | None, as_json: bool
) -> None:
    location, name = open_store(store), catalog.short_name(dataset_name)
    method = find_method(method_name)
    if ask.name is not None:
        check_name(ask.name, of="sweep")
        if ask.name != method.name and ask.name in (*METHODS, "best", "ensemble"):
            raise ConfigError(f"--name {ask.name} would pass for another method. Choose another.")
    catalog.check_available(location, name)
    settings = {method: parse_assignments(ask.settings)}
    dataset, (result,) = _run(settings, name, lambda: open_dataset(location, name), ask, location)
    if isinstance(result, MaskLabError):
        raise result
    assert result.best is not None
    assert result.best.validation is not None
    done = [final for final in result.finals if final.record.status == "done"]
    models = [model_folder(location, final.record).uri for final in done]
    if as_json:
        seeds = [
            {"seed": f.record.spec.seed, "validation": f.record.validation, "test": f.test}
            for f in done
        ]
        document = result.model_dump(mode="json", exclude={"finals", "error"})
        show_json(
            document
            | {"origin": dataset.info.origin, "test": result.test, "seeds": seeds, "models": models}
        )
        return
    tested = f"test {scores_text(result.test)}" if result.test else "test rows not scored"
    show(f"{result.name} on {dataset.label}: {tested} ({len(done)} of {ask.seeds} seeds)", "bold")
    show(f"Best of {len(result.trials)} trials: validation {scores_text(result.best.validation)}")
    for key in result.space["start"]:
        value = result.best.config.get(key)
        show(f"  {key} = {value:.4g}" if isinstance(value, float) else f"  {key} = {value}")
    show(f"Model: {models[0]}")


def compare(
    subject: str,
    options: TableOptions,
    *,
    methods: str,
    ask: Ask,
    out: str | None,
    store: str | None,
    as_json: bool,
) -> None:
    location = open_store(store)
    names = [name.strip() for name in methods.split(",") if name.strip()]
    if not names:
        raise ConfigError(f"--methods is empty. {suggest('', METHODS)}")
    settings = _deal(parse_assignments(ask.settings), [find_method(name) for name in names])
    if out:
        check_folder(Location.parse(out), flag="--out")
    name = catalog.short_name(subject)
    is_known = name in catalog.BUILT_IN or (not options.flags() and find_dataset(location, name))
    source = subject if catalog.is_file_name(subject) and not is_known else None
    if source:
        name = catalog.name_for_file(source)
        draft = read_dataset(location, name, source, options)
        get_dataset = partial(write_dataset, location, draft)
    else:
        catalog.check_available(location, name)
        if flags := options.flags():
            raise DataError(
                f"{flags[0]} applies to a file, and {name} is a dataset with its options settled. "
                "Leave it out, or name the file."
            )
        get_dataset = partial(open_dataset, location, name)

    _, results = _run(settings, name, get_dataset, replace(ask, always_bounded=True), location)
    errors = [result for result in results if isinstance(result, MaskLabError)]
    if len(errors) == len(results):
        raise errors[0]
    leaderboard([name], out=out, store=store, as_json=as_json)
    if errors:
        raise RunError(f"{len(errors)} of {len(results)} methods gave no result. {errors[0]}")


def _deal(given: dict[str, Any], methods: list[type[Method[Any]]]) -> Settings:
    """Give each setting to every method that has it."""
    dealt: Settings = {method: {} for method in methods}
    for key, value in sorted(given.items(), key=lambda item: "." in item[0]):  # METHOD.KEY wins
        takers = [m for m in methods if key.removeprefix(f"{m.name}.") in m.setting_names()]
        if not takers:
            known = dict.fromkeys(name for method in methods for name in method.setting_names())
            raise ConfigError(f"--set: no method compared has {key!r}. {suggest(key, known)}")
        for method in takers:
            dealt[method][key] = value
    return dealt


def _run(
    settings: Settings,
    name: str,
    get_dataset: Callable[[], PreparedDataset],
    ask: Ask,
    store: Location,
) -> tuple[PreparedDataset, list[SweepResult | MaskLabError]]:
    """Check everything, then write to the store, then start Ray and the clock."""
    with working(), open_site() as site:
        gpus = choose_gpus(site.capacity, workers=ask.workers, gpus=ask.gpus)
        spaces = {
            method: load_space(
                method, dataset=name, on_gpu=gpus > 0, file=ask.space, settings=fixed
            )
            for method, fixed in settings.items()
        }
        methods = ", ".join(method.name for method in spaces)
        say(f"Sweeping {methods} on {name}, on {site}, with the store {store}.")
        if site.capacity.n_nodes > 1 and store.is_local:
            say(f"Every node must see {store}. If one cannot, use an s3:// store.", "yellow")
        encodings = {e for method, space in spaces.items() for e in space.encodings(method, name)}
        for text_model in filter(None, {encoding.text_model for encoding in encodings}):
            load_text_model(text_model)
        dataset = get_dataset()
        introduce(dataset)
        with bar("Preprocessing") as update:  # before any method's clock runs
            for index, encoding in enumerate(encodings):
                update(index / len(encodings), f"scaling: {encoding.scaling}")
                encode(dataset, encoding)

        plan = []
        for method, space in spaces.items():
            request = Request(
                method=method,
                dataset=dataset,
                space=space,
                trials=ask.trials or space.trials,
                seeds=ask.seeds,
                name=ask.name,
                score_test=ask.score_test,
            )
            placement = place(
                site.capacity,
                distributed=method.distributed,
                n_cells=dataset.n_cells,
                n_runs=max(request.trials, ask.seeds - 1),
                workers=ask.workers,
                gpus=gpus,
            )
            plan.append((request, placement))
        minutes = ask.minutes
        if minutes is None and ask.always_bounded:
            on_ray_train = any(placement.workers for _, placement in plan)
            minutes = default_minutes(dataset.n_cells, len(plan), on_ray_train=on_ray_train)
        if minutes and ask.always_bounded:
            share = duration_text(60 * minutes / len(plan))
            say(f"Time bound: {minutes:g} minutes, {share} for each method. --minutes changes it.")
        with site.ray(store, [placement for _, placement in plan]) as (scratch, dashboard):
            if dashboard:
                say(f"Ray dashboard: {dashboard}")
            return dataset, _sweep_in_turn(plan, minutes, scratch)


def _sweep_in_turn(
    plan: list[tuple[Request, Placement]], minutes: float | None, scratch: Location
) -> list[SweepResult | MaskLabError]:
    from masklab.cluster.runner import RayRunner, warm_up

    cold_start = warm_up(
        [request.method.name for request, _ in plan], max(placement.slots for _, placement in plan)
    )
    started = time.time()
    results: list[SweepResult | MaskLabError] = []
    for index, (request, placement) in enumerate(plan):
        if minutes:
            # Never more than an equal share; less only if an earlier method overran its own.
            left = minutes - (time.time() - started) / 60
            share = minutes / len(plan)
            request = replace(
                request, minutes=max(share / 2, min(share, left / (len(plan) - index)))
            )
        try:
            results.append(
                _sweep_one(request, placement, RayRunner(placement, scratch, cold_start))
            )
        except MaskLabError as error:
            results.append(error)
            if len(plan) > 1:
                complain(f"  {error}")
    return results


def _sweep_one(request: Request, placement: Placement, runner: Runner) -> SweepResult:
    name, metric = request.name or request.method.name, request.dataset.schema.metric
    n_told = 0
    with bar(name) as update:

        def watch(sweep: Sweep) -> None:
            nonlocal n_told
            for trial in sweep.trials[n_told:]:
                if trial.status == "failed":
                    say(f"  A trial failed: {trial.error}", "yellow")
            n_told = len(sweep.trials)
            best = (
                f", best validation {score_text(sweep.best.validation[metric])}"
                if sweep.best
                else ""
            )
            update(sweep.share_done, f"{sweep.phase}, trials ended: {n_told}{best}")

        sweep = Sweep(request, runner, watch)
        bound = f" in {duration_text(60 * request.minutes)}" if request.minutes else ""
        say(
            f"{name}: up to {sweep.n_trials} trials{bound}, "
            f"{placement.slots} at a time, each {placement}."
        )
        result = sweep.run()
    assert sweep.best is not None
    n_seeds = sum(final.record.status == "done" for final in result.finals)
    say(
        f"  trials {len(result.trials)}, seeds {n_seeds}, {duration_text(result.seconds)}; "
        f"best validation {scores_text({metric: sweep.best.validation[metric]})}",
        "green",
    )
    return result
