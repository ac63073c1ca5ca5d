"""Each command's flags and help. The work is in the modules beside this one."""

from collections.abc import Callable
from typing import Annotated, Literal

from typer import Argument, Context, Option

from masklab.cli import options as flag
from masklab.cli.evidence import leaderboard, study
from masklab.cli.operations import grid, head, status, storage
from masklab.cli.shipping import embed, explain, export, finetune, impute, predict, pretrain, serve

DEFAULT_METHODS = "masktab-plus,masktab,met,xgboost,lightgbm,catboost,ensemble"
TABLES = "a file, folder or glob (CSV, Parquet, Arrow, xlsx, JSON Lines)"


def compare(
    context: Context,
    dataset: Annotated[
        str, Argument(metavar="DATASET_OR_FILE", help=f"A dataset's name, or {TABLES}.")
    ],
    methods: Annotated[
        str, Option(metavar="A,B,...", help="Or all. See: masklab list methods")
    ] = DEFAULT_METHODS,
    minutes: flag.Minutes = None,
    trials: flag.Trials = None,
    seeds: flag.Seeds = None,
    settings: flag.Set = None,
    workers: flag.Workers = None,
    gpus: flag.Gpus = None,
    out: flag.Out = None,
    split: flag.Split = None,
    target: flag.Target = None,
    task: flag.Task = None,
    time: flag.Time = None,
    gap: flag.Gap = None,
    group: flag.Group = None,
    test_file: flag.TestFile = None,
    split_column: flag.SplitColumn = None,
    folds: flag.Folds = None,
    weight: flag.Weight = None,
    id: flag.Id = None,
    log_target: flag.LogTarget = False,
    member: flag.Member = None,
    encoding: flag.Encoding = None,
    separator: flag.Separator = None,
    no_header: flag.NoHeader = False,
    decimal: flag.Decimal = None,
    dates: flag.Dates = None,
    latest_year: flag.LatestYear = None,
    drop: flag.Drop = None,
    categorical: flag.Categorical = None,
    numeric: flag.Numeric = None,
    missing: flag.Missing = None,
    not_missing: flag.NotMissing = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
    search_minutes: flag.SearchMinutes = None,
    protocol: flag.Protocol = None,
    fresh: flag.Fresh = False,
    metric: flag.Metric = None,
    reference: flag.Reference = None,
) -> None:
    """Tune every method for an equal time, and give the verdict.

    Without --minutes, --search-minutes or --protocol, the bound suits the table's size.

    \b
    masklab compare adult --out report
    masklab compare loans.csv --target default --time opened --minutes 30
    """
    from masklab.cli import datasets, sweeps

    sweeps.compare(
        dataset,
        datasets.table_options(context.params),
        methods=methods,
        ask=sweeps.Ask(
            trials=trials,
            minutes=minutes,
            seeds=seeds,
            search_minutes=search_minutes,
            protocol=protocol,
            fresh=fresh,
            settings=settings or [],
            workers=workers,
            gpus=gpus,
            split=split,
        ),
        metric=metric,
        reference=reference,
        out=out,
        store=store,
        as_json=as_json,
    )


def prepare(
    context: Context,
    name: Annotated[
        str, Argument(metavar="NAME", help="A built-in dataset, or a name for your table.")
    ],
    source: Annotated[
        str | None,
        Option(
            "--from", metavar="PATH", help=f"Your table: {TABLES}. Or TabReD's folder or archive."
        ),
    ] = None,
    split: flag.Split = None,
    target: flag.Target = None,
    task: flag.Task = None,
    time: flag.Time = None,
    gap: flag.Gap = None,
    group: flag.Group = None,
    test_file: flag.TestFile = None,
    split_column: flag.SplitColumn = None,
    folds: flag.Folds = None,
    weight: flag.Weight = None,
    id: flag.Id = None,
    log_target: flag.LogTarget = False,
    member: flag.Member = None,
    encoding: flag.Encoding = None,
    separator: flag.Separator = None,
    no_header: flag.NoHeader = False,
    decimal: flag.Decimal = None,
    dates: flag.Dates = None,
    latest_year: flag.LatestYear = None,
    drop: flag.Drop = None,
    categorical: flag.Categorical = None,
    numeric: flag.Numeric = None,
    missing: flag.Missing = None,
    not_missing: flag.NotMissing = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Read a table into Parquet shards with fixed splits.

    \b
    masklab prepare loans --from loans.csv --target default --id loan_id
    masklab prepare homecredit --from downloads/homecredit-default.tabred
    """
    from masklab.cli import datasets

    datasets.prepare(
        name, source, datasets.table_options(context.params), store=store, as_json=as_json
    )


def describe(
    dataset: flag.DatasetName,
    store: flag.Store = None,
    as_json: flag.Json = False,
    split: flag.Split = None,
) -> None:
    """Show a dataset's splits, columns, gaps and warnings.

    The figures come from the training rows.
    """
    from masklab.cli import datasets

    datasets.describe(dataset, split=split, store=store, as_json=as_json)


def train(
    method: flag.MethodName,
    dataset: flag.DatasetName,
    settings: flag.Set = None,
    seed: Annotated[
        int, Option(metavar="N", min=0, max=2**31 - 1, help="Of all random draws.")
    ] = 0,
    workers: flag.Workers = None,
    gpus: flag.Gpus = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
    split: flag.Split = None,
    fresh: flag.Fresh = False,
) -> None:
    """Train one model and score it on validation rows.

    The defaults are the papers' settings, which are sized for a GPU.

    \b
    masklab train masktab adult --set d_token=32 --set lr=0.003 --set epochs=5
    """
    from masklab.cli import training

    training.train(
        method,
        dataset,
        settings or [],
        seed=seed,
        fresh=fresh,
        workers=workers,
        gpus=gpus,
        split=split,
        store=store,
        as_json=as_json,
    )


def sweep(
    method: flag.MethodName,
    dataset: flag.DatasetName,
    trials: flag.Trials = None,
    minutes: flag.Minutes = None,
    seeds: flag.Seeds = None,
    space: Annotated[
        str | None,
        Option(metavar="FILE", help="A search space in YAML, or 'paper' for the paper's grid."),
    ] = None,
    settings: flag.Set = None,
    workers: flag.Workers = None,
    gpus: flag.Gpus = None,
    name: Annotated[
        str | None, Option("--name", metavar="NAME", help="Give it a leaderboard row of its own.")
    ] = None,
    no_test: flag.NoTest = False,
    store: flag.Store = None,
    as_json: flag.Json = False,
    split: flag.Split = None,
    search_minutes: flag.SearchMinutes = None,
    protocol: flag.Protocol = None,
    fresh: flag.Fresh = False,
) -> None:
    """Tune one method, rerun the best over seeds, then test.

    On a dataset with folds it does all that on each, and reports their mean.

    \b
    masklab sweep masktab adult --minutes 10
    masklab sweep met adult --set adv_steps=4 --name met-4-steps
    """
    from masklab.cli import sweeps

    ask = sweeps.Ask(
        trials=trials,
        minutes=minutes,
        seeds=seeds,
        search_minutes=search_minutes,
        protocol=protocol,
        fresh=fresh,
        settings=settings or [],
        workers=workers,
        gpus=gpus,
        space=space,
        name=name,
        score_test=not no_test,
        split=split,
    )
    sweeps.sweep(method, dataset, ask, store=store, as_json=as_json)


def list_(
    what: Annotated[Literal["methods", "datasets", "studies", "runs", "settings"], Argument()],
    method: Annotated[
        str | None, Argument(metavar="[METHOD]", help="Whose settings to list.")
    ] = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """List methods, datasets, studies, runs or a method's settings."""
    from masklab.cli import listings

    listings.show_list(what, method, store=store, as_json=as_json)


COMMANDS: dict[str, Callable[..., None]] = {
    command.__name__.rstrip("_"): command
    for command in (
        *(compare, prepare, describe, train, sweep, leaderboard, study, list_),
        *(export, predict, impute, embed, explain, pretrain, finetune, serve),
        *(status, storage, grid, head),
    )
}
