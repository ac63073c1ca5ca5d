"""The flags and help of the commands that look after a cluster and a store."""

from typing import Annotated, Literal

from typer import Argument, Option

from masklab.cli import options as flag


def status(
    everything: Annotated[bool, Option("--all", help="Finished sweeps too.")] = False,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Show how far the running and interrupted sweeps are."""
    from masklab.cli import upkeep

    upkeep.status(everything=everything, store=store, as_json=as_json)


def storage(
    free: Annotated[
        bool, Option("--free", help="Delete what can be made again, and is not in use.")
    ] = False,
    unfinished: Annotated[
        bool, Option("--unfinished", help="Count the checkpoints of interrupted runs as such.")
    ] = False,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Show what the store holds, and free space.

    It never deletes a dataset, a record, a model or a result.
    """
    from masklab.cli import upkeep

    upkeep.storage(free=free, unfinished=unfinished, store=store, as_json=as_json)


def grid(
    paper: Annotated[Literal["masktab", "met"], Argument(help="Whose main table.")],
    address: Annotated[
        str, Option(metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="Of Ray's job API.")
    ] = "http://127.0.0.1:8265",
    datasets: Annotated[str | None, Option(metavar="A,B,...", help="Only these.")] = None,
    methods: Annotated[str | None, Option(metavar="A,B,...", help="Only these.")] = None,
    trials: flag.Trials = None,
    seeds: Annotated[
        int | None, Option(metavar="N", min=1, max=1000, help="Else 15, as in TabReD's protocol.")
    ] = None,
    workers: flag.Workers = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Estimate, and submit nothing.")] = False,
    store: Annotated[
        str | None, Option("--store", metavar="URI", help="For the jobs. Else the head's.")
    ] = None,
    as_json: flag.Json = False,
) -> None:
    """Submit all sweeps behind a paper's main table.

    It prints their estimated GPU hours first. Submitting again continues them.

    \b
    masklab grid masktab --dry-run
    masklab grid met --trials 20 --seeds 5
    """
    from masklab.cli import grids

    grids.submit(
        grids.Ask(paper, datasets, methods, trials, seeds, workers),
        address=None if dry_run else address,
        store=store,
        as_json=as_json,
    )


def head(
    port: Annotated[
        int, Option(metavar="N", min=1, max=65_535, help="Of the dashboard and job API.")
    ] = 8265,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Run a Ray head on this machine, for `ray job submit`.

    It listens on loopback only, and stops with Ctrl-C. Jobs run in this folder, on this store.
    """
    from masklab.cli import head

    head.serve(port, store=store, as_json=as_json)
