"""The `train` command."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace

from masklab.cli.console import bar, say, show, show_json, working
from masklab.cli.datasets import introduce, open_dataset, preprocess
from masklab.cli.forecasts import forecast_run, say_if_slow_path
from masklab.cli.placing import place_method
from masklab.cli.workplace import at_work_on, check_before_work
from masklab.cluster.placement import Placement, choose_gpus
from masklab.cluster.site import Site, open_site
from masklab.config import parse_assignments
from masklab.data.catalog import check_available, short_name
from masklab.data.text import load_text_model
from masklab.errors import RunError, StoreError
from masklab.experiments.ledger import has_its_model
from masklab.methods import find_method
from masklab.report.tables import duration_text, score_text, scores_text
from masklab.runs.fit import Here, Job, make_job
from masklab.runs.spec import RunRecord, model_folder, new_attempt, whole_runs
from masklab.runs.tracking import Restarts
from masklab.storage import Location, open_store
from masklab.training.context import Progress


def train(
    method_name: str,
    dataset_name: str,
    settings: list[str],
    *,
    seed: int,
    workers: int | None,
    gpus: float | None,
    split: str | None = None,
    fresh: bool = False,
    store: str | None,
    as_json: bool,
) -> None:
    location, name = open_store(store), short_name(dataset_name)
    method = find_method(method_name).configure(parse_assignments(settings), dataset=name)
    check_available(location, name, split)
    with working(), open_site() as site, ExitStack() as stack:
        choose_gpus(site.capacity, workers=workers, gpus=gpus)  # refuses before any work is done
        say(f"Training {method.name} on {name}, on {site}, with the store {location}.")
        check_before_work(site, location, name)
        if text_model := method.encoding().text_model:
            load_text_model(text_model)
        dataset = stack.enter_context(at_work_on(open_dataset(location, name, split, site)))
        introduce(dataset)
        if not split and (n_folds := len(dataset.folds)) > 1:
            say(
                f"This run uses {dataset.split}, the first of {n_folds} folds. "
                "--split chooses another, and sweep runs them all."
            )
        preprocess([dataset], [method.encoding()], site)
        placement = place_method(
            type(method),
            dataset,
            site.capacity,
            pooled=method.uses_unlabelled,
            n_runs=1,
            workers=workers,
            gpus=gpus,
        )
        if method.distributed and not site.address:
            say_if_slow_path([placement])
        job = make_job(dataset, method, seed=seed, threads=placement.threads)
        job = job.tracked(name=method.name, role=f"seed {seed}", lineage="train")
        assert job.tracking is not None
        if fresh:
            job.tracking.checkpoints.remove_folder()
        if record := None if fresh else _finished_earlier(job, placement):
            say("This run finished earlier. --fresh trains it anew.")
        else:
            record = _run(job, site, placement)
            if record.resumed_step:
                say(f"It went on from a checkpoint at step {record.resumed_step:,}.")
            for note in record.notes:
                say(note, "yellow")
    if record.status != "done":
        raise RunError(f"Run {record.spec.run_id} failed: {record.error}")

    model = model_folder(location, record).uri
    if as_json:
        kept = {
            "validation",
            "seconds",
            "fit_seconds",
            "wait_seconds",
            "steps",
            "stopped_by",
            "diagnostics",
            "resumed_step",
            "environment",
        }
        identity = {"run": record.spec.run_id, "dataset": name, "origin": dataset.info.origin}
        show_json(
            identity
            | record.model_dump(include=kept)
            | {"split": dataset.split, "model": model, "config": record.spec.config}
        )
        return
    show(f"{method.name} on {record.dataset}: validation {scores_text(record.validation)}", "bold")
    show(
        f"{record.steps:,} steps in {duration_text(record.seconds)}, ended by {record.stopped_by}."
    )
    show(f"Model: {model}")


def _finished_earlier(job: Job, placement: Placement) -> RunRecord | None:
    """The first whole one on the same kind of device and as many workers."""
    store = job.dataset.store
    wanted = {"device": "cuda" if placement.gpus else "cpu", "workers": str(placement.workers or 1)}
    for record in whole_runs(store, job.spec):
        if wanted.items() <= record.environment.items() and has_its_model(store, record):
            return record
    return None


def _until_it_ends(job: Job, fit: Callable[[Job], RunRecord]) -> RunRecord:
    restarts, tracking = Restarts(), job.tracking
    assert tracking is not None
    while restarts.allow(tracking, record := fit(job)):
        say(f"The run is interrupted, and will go on: {record.error}", "yellow")
        job = replace(job, attempt=new_attempt())
    return record


def _run(job: Job, site: Site, placement: Placement) -> RunRecord:
    with bar(job.spec.method) as update:

        def report(progress: Progress) -> None:
            best = "" if progress.best is None else f", best {score_text(progress.best)}"
            update(progress.share_done, progress.stage + best)

        if not (placement.workers or site.address):
            site.close()  # the Ray that preprocessed a large table would hold memory meanwhile
            here = Here(placement.gpus)
            forecast_run(job, placement, here.call)
            return here.fit(job, report)
        say(f"It runs {placement}.")
        with site.ray(job.dataset.store, [placement], dashboard=False) as (scratch, _):
            if placement.workers:
                return _run_on_ray_train(job, placement, scratch, report)
            from masklab.cluster.runner import RayRunner

            with closing(
                RayRunner(placement, scratch, methods=[job.spec.method], first=job)
            ) as runner:
                forecast_run(job, placement, runner.call_one)
                return _until_it_ends(job, lambda each: runner.fit([each], report=report)[0])


def _run_on_ray_train(
    job: Job, placement: Placement, scratch: Location, report: Callable[[Progress], None]
) -> RunRecord:
    from masklab.cluster.crew import Crew
    from masklab.cluster.metrics import export

    def report_and_export(progress: Progress) -> None:
        export(job, progress)
        report(progress)

    with closing(Crew(placement, scratch, job.title)) as crew:
        try:
            crew.load(job)
        except StoreError:
            raise
        except Exception:  # the run meets it again, and records it
            pass
        forecast_run(job, placement, crew.call)
        return _until_it_ends(job, lambda each: crew.fit(each, report_and_export))
