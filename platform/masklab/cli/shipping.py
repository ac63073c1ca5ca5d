"""The flags and help of the commands that ship a model."""

from collections.abc import Callable
from typing import Annotated

from typer import Argument, Context, Option

from masklab.cli import options as flag

Rows = Annotated[str, Argument(metavar="FILE", help="Raw rows, in any form that prepare reads.")]
OutFile = Annotated[str, Option("--out", metavar="FILE", help="Ending in .csv or .parquet.")]
OutFolder = Annotated[str, Option("--out", metavar="DIR", help="The model folder to write.")]
Seed = Annotated[int, Option(metavar="N", min=0, max=2**31 - 1, help="Of all random draws.")]
AbsentAsGaps = Annotated[
    bool, Option("--absent-as-gaps", help="Read an absent column as all gaps. Else it is an error.")
]
Scorers = Annotated[
    int | None,
    Option(
        "--workers", metavar="N", min=1, help="Use N Ray Data workers. Else only a large file does."
    ),
]


def export(
    method: Annotated[
        str, Argument(metavar="METHOD", help="Or a sweep's --name, or best (by validation).")
    ],
    dataset: flag.DatasetName,
    out: OutFolder,
    onnx: Annotated[
        bool, Option("--onnx", help="Add model.onnx, checked in ONNX Runtime.")
    ] = False,
    split: flag.Split = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Copy a sweep's model out of the store, with its card.

    \b
    masklab export best loans --out model
    """
    from masklab.cli import models

    models.export(method, dataset, out=out, onnx=onnx, split=split, store=store, as_json=as_json)


def _on_rows(name: str, help: str) -> Callable[..., None]:
    """The commands that give a row for each row differ in nothing else."""

    def command(
        context: Context,
        model: flag.ModelFolder,
        file: Rows,
        out: OutFile,
        absent_as_gaps: AbsentAsGaps = False,
        workers: Scorers = None,
        gpus: flag.Gpus = None,
        member: flag.Member = None,
        encoding: flag.Encoding = None,
        separator: flag.Separator = None,
        no_header: flag.NoHeader = False,
        decimal: flag.Decimal = None,
        dates: flag.Dates = None,
        store: flag.Store = None,
        as_json: flag.Json = False,
    ) -> None:
        from masklab.cli import scoring

        scoring.score_file(name, context.params)

    command.__name__, command.__doc__ = name, help
    return command


predict = _on_rows(
    "predict",
    """Score raw rows with a model folder.

    Columns are matched by name, and cells are read as they were in training.

    \b
    masklab predict model next-month.csv --out scores.csv
    """,
)
impute = _on_rows("impute", "Fill the gaps of raw rows with a masked model.")
embed = _on_rows("embed", "Write a masked model's representation of each row.")


def explain(
    context: Context,
    model: flag.ModelFolder,
    file: Rows,
    out: Annotated[
        str | None, Option("--out", metavar="FILE", help="Write each row's top reasons here.")
    ] = None,
    top: Annotated[int, Option(metavar="K", min=1, help="Reasons for each row.")] = 3,
    samples: Annotated[
        int, Option(metavar="N", min=1, max=4096, help="Each costs a prediction for each cell.")
    ] = 16,
    absent_as_gaps: AbsentAsGaps = False,
    workers: Scorers = None,
    gpus: flag.Gpus = None,
    member: flag.Member = None,
    encoding: flag.Encoding = None,
    separator: flag.Separator = None,
    no_header: flag.NoHeader = False,
    decimal: flag.Decimal = None,
    dates: flag.Dates = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Show which columns matter, and why each row got its score.

    Without --out, it looks at the first 500 rows alone.
    """
    from masklab.cli import scoring

    scoring.score_file("explain", context.params)


def pretrain(
    datasets: Annotated[list[str], Argument(metavar="DATASET...", help="With any columns.")],
    out: Annotated[str, Option("--out", metavar="FILE", help="Ending in .safetensors.")],
    steps: Annotated[
        int, Option(metavar="N", min=1, help="Batches, of each table in turn.")
    ] = 2000,
    settings: flag.Set = None,
    seed: Seed = 0,
    gpus: flag.Gpus = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Train one MaskTab on several tables, to fine-tune on another.

    \b
    masklab pretrain loans cards adult --out shared.safetensors
    masklab finetune shared.safetensors fraud --out fraud-model
    """
    from masklab.cli import models

    models.pretrain(
        datasets,
        settings or [],
        out=out,
        steps=steps,
        seed=seed,
        gpus=gpus,
        store=store,
        as_json=as_json,
    )


def finetune(
    model: Annotated[
        str, Argument(metavar="MODEL", help="A folder from export, or a file from pretrain.")
    ],
    dataset: flag.DatasetName,
    out: OutFolder,
    settings: flag.Set = None,
    seed: Seed = 0,
    gpus: flag.Gpus = None,
    split: flag.Split = None,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Teach a masked model new labels.

    An exported model needs its own columns. One from pretrain takes any.

    \b
    masklab prepare fraud --from labelled.csv --target fraud
    masklab finetune model fraud --out fraud-model
    """
    from masklab.cli import models

    models.finetune(
        model,
        dataset,
        settings or [],
        out=out,
        seed=seed,
        gpus=gpus,
        split=split,
        store=store,
        as_json=as_json,
    )


def serve(
    model: flag.ModelFolder,
    host: Annotated[
        str,
        Option(metavar="ADDRESS", help="To listen on. There is no login, so mind who reaches it."),
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=1, max=65_535)] = 8000,
    workers: Annotated[int, Option(metavar="N", min=1, help="Copies of the model.")] = 1,
    gpus: flag.Gpus = None,
    max_mb: Annotated[float, Option(metavar="MB", min=0.001, max=1000, help="Of a request.")] = 10,
    absent_as_gaps: AbsentAsGaps = False,
    store: flag.Store = None,
    as_json: flag.Json = False,
) -> None:
    """Serve a model folder over HTTP, until Ctrl-C.

    POST /predict takes a JSON list of rows. GET /health says that it is up.
    """
    from masklab.cli import serving

    serving.serve(
        model,
        host=host,
        port=port,
        workers=workers,
        gpus=gpus,
        most_bytes=int(max_mb * 1e6),
        absent_as_gaps=absent_as_gaps,
        as_json=as_json,
    )
