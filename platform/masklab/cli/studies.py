"""The `study` command."""

import shlex
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass

from masklab.cli.console import bar, say, show, show_json, working
from masklab.cli.datasets import introduce, open_dataset, preprocess
from masklab.cli.forecasts import say_if_slow_path
from masklab.cli.listings import show_text_table
from masklab.cli.placing import place_method
from masklab.cli.workplace import at_work_on, check_before_work
from masklab.cluster.placement import choose_gpus
from masklab.cluster.site import Site, open_site
from masklab.cluster.studies import Placements, RayWorkers
from masklab.config import parse_assignments
from masklab.data import catalog
from masklab.errors import ConfigError, RunError
from masklab.methods import find_method
from masklab.metrics import find_metric
from masklab.report.studies import LEGEND, finding_table, write_studies
from masklab.storage import Location, check_folder, open_store
from masklab.studies.analysis import analyse
from masklab.studies.declared import Study, find_studies
from masklab.studies.findings import Finding
from masklab.studies.plan import Base, Plan, check_taken
from masklab.studies.running import train


@dataclass(frozen=True, kw_only=True)
class Ask:
    seeds: int | None
    settings: list[str]
    methods: str | None
    columns: list[str]
    metric: str | None
    split: str | None
    tuned: bool
    score_test: bool
    fresh: bool
    workers: int | None
    gpus: float | None


def study(
    name: str, datasets: list[str], ask: Ask, *, out: str | None, store: str | None, as_json: bool
) -> None:
    location, studies = open_store(store), [_asked(each, ask) for each in find_studies(name)]
    names = list(dict.fromkeys(map(catalog.short_name, datasets)))
    check_taken(parse_assignments(ask.settings), studies, source="--set")
    for each in names:
        catalog.check_available(location, each, ask.split)
    if out:
        check_folder(Location.parse(out), flag="--out")
    with working(), open_site() as site:
        findings = _run(studies, names, ask, site, location)
    if out:
        write_studies(findings, folder := Location.parse(out), _command(name, names, ask))
    if as_json:
        show_json({"studies": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            show_text_table(finding_table(finding))
        show(f"\n{LEGEND}", "dim")
    if out:
        say(f"Report: {folder / 'index.html'}")
    if any(finding.n_failed for finding in findings):
        raise RunError("Some runs failed, as the notes say. The same command tries those again.")


def _command(name: str, datasets: list[str], ask: Ask) -> str:
    flags = [(key, getattr(ask, key)) for key in ("seeds", "methods", "metric", "split")]
    flags += [("set", each) for each in ask.settings] + [("columns", each) for each in ask.columns]
    words = [word for key, value in flags if value for word in (f"--{key}", str(value))]
    words += ["--tuned"] * ask.tuned + ["--no-test"] * (not ask.score_test)
    return shlex.join(["masklab", "study", name, *datasets, *words])


def _asked(study: Study, ask: Ask) -> Study:
    if ask.methods is not None:
        if not (methods := [name.strip() for name in ask.methods.split(",") if name.strip()]):
            raise ConfigError("--methods is empty. See: masklab list methods")
        study = study.with_methods(methods)
    columns = dict(study.columns)
    for text in ask.columns:
        group, equals, names = (piece.strip() for piece in text.partition("="))
        if not (group and equals and names):
            raise ConfigError(f"--columns {text!r} is not NAME=COL,COL. Write it like bureau=a,b.")
        columns[group] = [name.strip() for name in names.split(",")]
    return study.model_copy(update={"seeds": ask.seeds or study.seeds, "columns": columns})


def _run(
    studies: list[Study], names: list[str], ask: Ask, site: Site, store: Location
) -> list[Finding]:
    on_gpu = choose_gpus(site.capacity, workers=ask.workers, gpus=ask.gpus) > 0
    base = Base(on_gpu=on_gpu, tuned=ask.tuned, given=parse_assignments(ask.settings))
    metric = find_metric(ask.metric) if ask.metric else None
    titles = ", ".join(study.name for study in studies)
    say(f"Studying {titles} on {', '.join(names)}, on {site}, with the store {store}.")
    with ExitStack() as stack:
        tables = []
        for name in names:
            check_before_work(site, store, name)
            dataset = stack.enter_context(at_work_on(open_dataset(store, name, ask.split, site)))
            introduce(dataset)
            tables.append([dataset] if ask.split else dataset.folds)
        plans = [Plan.of(study, folds, base, metric) for study in studies for folds in tables]
        for folds in tables:
            own = (arm for plan in plans if plan.folds is folds for arm in plan.methods)
            preprocess(folds, {method.encoding() for arm in own for method in arm}, site)
        workers = RayWorkers(site, tables[0][0].store, _placements(plans, ask, site))
        stack.enter_context(closing(workers))
        with bar("Training") as update:
            trained = train(
                plans,
                workers,
                fresh=ask.fresh,
                on_progress=lambda n, n_runs: update(n / n_runs, f"runs ended: {n} of {n_runs}"),
            )
        findings: list[Finding] = []
        with bar("Scoring") as update:
            for each in trained:
                update(len(findings) / len(trained), each.plan.study.name)
                findings.append(analyse(each, "test" if ask.score_test else "val", workers))
        return findings


def _placements(plans: list[Plan], ask: Ask, site: Site) -> Placements:
    n_runs = sum(len(plan.arms) * len(plan.folds) * plan.study.seeds for plan in plans)
    placements: Placements = {}
    for plan in plans:
        for method in (find_method(arm.method) for arm in plan.arms):
            if (key := (method.name, plan.folds[0].info.fingerprint)) not in placements:
                placements[key] = place_method(
                    method,
                    plan.folds[0],
                    site.capacity,
                    pooled=method.distributed,
                    n_runs=n_runs,
                    workers=ask.workers,
                    gpus=ask.gpus,
                )
    if not site.address:
        say_if_slow_path(
            [p for (name, _), p in placements.items() if find_method(name).distributed]
        )
    return placements
