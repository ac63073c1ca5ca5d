"""The `predict`, `impute`, `embed` and `explain` commands."""

import tempfile
import time
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import Any

from masklab.cli.console import bar, say, show, show_json, show_table, working
from masklab.cli.models import local_device
from masklab.data.schema import TableOptions
from masklab.data.sources.pieces import Spool, then
from masklab.errors import ConfigError
from masklab.report.numbers import duration_text, score_text
from masklab.shipping import tasks
from masklab.shipping.batch import FileJob, Remote, Results, for_file, on_piece
from masklab.shipping.folders import pack
from masklab.shipping.predictor import Predictor
from masklab.shipping.reasons import Explain
from masklab.storage import Location, open_store

GLANCED_ROWS, SHOWN_COLUMNS = 500, 30
_TASKS = {"predict": tasks.Predict, "impute": tasks.Impute, "embed": tasks.Embed}


def score_file(command: str, flags: dict[str, Any]) -> None:
    """`flags` are the command's parsed values."""
    started, folder = time.monotonic(), Location.parse(flags["model"])
    task = Explain(flags["top"], flags["samples"]) if command == "explain" else _TASKS[command]()
    options = TableOptions(
        **{f.name: flags[f.name] for f in fields(TableOptions) if flags.get(f.name)}
    )
    out = Location.parse(flags["out"]) if flags["out"] else None
    with working(), ExitStack() as stack:
        task.check(predictor := Predictor.load(folder))
        job = FileJob.open(
            predictor, flags["file"], options, out, absent_as_gaps=flags["absent_as_gaps"]
        )
        has_nets = any(member.method.distributed for member in predictor.model.members)
        if out and (flags["workers"] or job.source.is_large):
            results = _on_ray(task, job, folder, options, flags, has_nets, stack)
        else:
            if local_device(flags["gpus"]) == "cuda" and has_nets:
                job = replace(
                    job, predictor=for_file(Predictor.load(folder, device="cuda"), options)
                )
            results = _here(task, job)
        n_rows = max(1, sum(part.opened.n_rows for part in job.source.parts))
        with bar(command) as update:
            seen, warnings = job.finish(results, lambda n: update(n / n_rows, f"{n:,} rows"))
    for warning in warnings:
        say(f"Warning: {warning}", "yellow")
    importances = seen.importances(predictor.schema) if command == "explain" else {}
    seconds = time.monotonic() - started
    if flags["as_json"]:
        done = {
            "rows": seen.n_rows,
            "out": out and out.uri,
            "seconds": seconds,
            "warnings": warnings,
        }
        show_json(done | ({"importances": importances} if importances else {}))
        return
    if importances:
        rows = [[name, score_text(x)] for name, x in list(importances.items())[:SHOWN_COLUMNS]]
        show_table(["Column", "Mean effect"], rows, figures=["Mean effect"])
    show(f"{seen.n_rows:,} rows in {duration_text(seconds)}{f': {out}' if out else '.'}")


def _here(task: tasks.Task, job: FileJob) -> Results:
    for piece in job.source.pieces(Spool()):
        if not job.out:
            yield from on_piece(
                task, job.predictor, then(piece, lambda raw: (raw[:GLANCED_ROWS], []))
            )
            return
        yield from on_piece(task, job.predictor, piece)


def _on_ray(
    task: tasks.Task,
    job: FileJob,
    folder: Location,
    options: TableOptions,
    flags: dict[str, Any],
    has_nets: bool,
    stack: ExitStack,
) -> Results:
    from masklab.cluster.placement import choose_gpus
    from masklab.cluster.site import open_site

    # Only nodes that cannot see this machine's files need the store, to pass the rows through.
    home = Location(stack.enter_context(tempfile.TemporaryDirectory(prefix="masklab-")))
    site = stack.enter_context(open_site(trains=has_nets))
    capacity, pool = site.capacity, site.pool
    gpus = choose_gpus(capacity, workers=None, gpus=flags["gpus"] if has_nets else 0)
    most = min(capacity.cpus, capacity.gpus * int(1 / gpus)) if gpus else capacity.cpus
    if (flags["workers"] or 0) > most:
        raise ConfigError(f"Ray has room for {most} workers ({capacity}). Lower --workers.")
    scratch = stack.enter_context(
        pool.scratch(home if pool.sees_local_files else open_store(flags["store"]))
    )
    pieces = list(job.source.pieces(Spool(scratch, not pool.sees_local_files)))
    if not pieces:
        raise job.source.no_rows()
    n_workers = min(flags["workers"] or most, len(pieces))
    say(f"Ray Data scores it with {n_workers} worker{'s' * (n_workers > 1)} on {site}.")
    site.start_ray(dashboard=False)
    remote = Remote(task, pack(folder, only_model=True), options, "cuda" if gpus else "cpu")
    return pool.stream(remote, pieces, n_workers=n_workers, gpus=gpus)
