"""The flags and help of the commands that weigh the evidence."""

from typing import Annotated

from typer import Argument, Option

from masklab.cli import options as flag


def leaderboard(
    datasets: Annotated[
        list[str] | None, Argument(metavar="[DATASET]...", help="Else all.")
    ] = None,
    out: flag.Out = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
    split: flag.Split = None,
    metric: flag.Metric = None,
    reference: flag.Reference = None,
) -> None:
    """Rank the finished sweeps, and give the verdict.

    \b
    masklab leaderboard --out report
    masklab leaderboard loans --metric ks --reference our-scores.csv
    """
    from masklab.cli import listings

    listings.leaderboard(
        datasets or [],
        split=split,
        metric=metric,
        reference=reference,
        out=out,
        store=store,
        as_json=as_json,
    )


def study(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="See: masklab list studies. Or A,B,..., masktab, met, all, or your own FILE.yaml.",
        ),
    ],
    datasets: Annotated[list[str], Argument(metavar="DATASET...")],
    seeds: Annotated[
        int | None, Option(metavar="N", min=1, max=1000, help="Else the study's count.")
    ] = None,
    settings: flag.Set = None,
    methods: Annotated[
        str | None, Option(metavar="A,B,...", help="Compare these, in place of its variants.")
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(metavar="NAME=COL,...", help="A group of columns that fail together; repeatable."),
    ] = None,
    tuned: Annotated[
        bool, Option("--tuned", help="Start from the best settings of each method's latest sweep.")
    ] = False,
    metric: flag.Metric = None,
    no_test: flag.NoTest = False,
    workers: flag.Workers = None,
    gpus: flag.Gpus = None,
    split: flag.Split = None,
    fresh: flag.Fresh = False,
    out: flag.Out = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Run an ablation or analysis over seeds, with intervals.

    On a CPU its nets are small, and on a GPU they have the papers' sizes.

    \b
    masklab study imputation loans --out imputation
    masklab study outage loans --methods lightgbm,tabm --columns bureau=score,enquiries
    """
    from masklab.cli import studies

    ask = studies.Ask(
        seeds=seeds,
        settings=settings or [],
        methods=methods,
        columns=columns or [],
        metric=metric,
        split=split,
        tuned=tuned,
        score_test=not no_test,
        fresh=fresh,
        workers=workers,
        gpus=gpus,
    )
    studies.study(name, datasets, ask, out=out, store=store, as_json=as_json)
