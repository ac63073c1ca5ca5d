"""The flags that commands share."""

import math
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option


def _above_zero(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter("give a number above 0.")
    return value


MethodName = Annotated[str, Argument(metavar="METHOD", help="See: masklab list methods")]
DatasetName = Annotated[str, Argument(metavar="DATASET", help="See: masklab list datasets")]

Store = Annotated[
    str | None,
    Option(
        "--store", metavar="URI", help="A folder or s3://. Else $MASKLAB_STORE, else ~/masklab."
    ),
]
ModelFolder = Annotated[str, Argument(metavar="MODEL", help="A folder from: masklab export")]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON document.")]
Out = Annotated[
    str | None,
    Option(
        "--out",
        metavar="DIR",
        help="Write the report here: index.html, and its tables as CSV, Markdown and LaTeX.",
    ),
]
Metric = Annotated[
    str | None,
    Option(
        "--metric",
        metavar="NAME",
        help="Judge by logloss, pr_auc, gini, ks, brier, macro_f1, mae or r2. "
        "Else auc, accuracy or rmse.",
    ),
]
Reference = Annotated[
    str | None,
    Option(
        "--reference",
        metavar="METHOD_OR_FILE",
        help="Judge against this method, or a file of your model's scores. "
        "Else the GBDT that is best on validation.",
    ),
]
NoTest = Annotated[bool, Option("--no-test", help="Never open the test rows.")]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Fix a setting; repeatable. KEY may be METHOD.KEY. See: masklab list settings METHOD",
    ),
]
Workers = Annotated[
    int | None,
    Option(
        "--workers",
        metavar="N",
        min=1,
        help="Train each net, XGBoost or LightGBM on N Ray Train workers.",
    ),
]
Gpus = Annotated[
    float | None,
    Option(
        "--gpus",
        metavar="G",
        help="GPUs per worker, up to 1. Else $MASKLAB_GPUS, else 1 if Ray sees a GPU, "
        "which small trials share.",
    ),
]
Fresh = Annotated[
    bool, Option("--fresh", help="Start anew. Else the same command continues where it ended.")
]
Trials = Annotated[
    int | None,
    Option("--trials", metavar="N", min=1, help="At most N trials. Else the space's count."),
]
Seeds = Annotated[
    int | None,
    Option("--seeds", metavar="N", min=1, max=1000, help="Seeds for the best settings. Else 3."),
]
SearchMinutes = Annotated[
    float | None,
    Option(
        "--search-minutes",
        metavar="M",
        callback=_above_zero,
        help="Start no trial after M minutes of a method's search. No run is cut short.",
    ),
]
Protocol = Annotated[
    Literal["tabred"] | None,
    Option("--protocol", help="TabReD's trial counts, 15 seeds and full-size spaces."),
]
Minutes = Annotated[
    float | None,
    Option(
        "--minutes",
        metavar="M",
        callback=_above_zero,
        help="Bound on everything after Ray is up. If tight: fewer trials, then fewer seeds.",
    ),
]

Split = Annotated[
    str | None,
    Option(
        "--split",
        metavar="NAME",
        help="One of TabReD's splits, such as sliding-window-0 or random-1, "
        "or one fold, such as fold-3.",
    ),
]

Target = Annotated[str | None, Option("--target", metavar="COL", help="The column to predict.")]
Task = Annotated[
    Literal["binary", "multiclass", "regression"] | None,
    Option("--task", help="Else judged from the target's values."),
]
Time = Annotated[
    str | None,
    Option("--time", metavar="COL", help="Train on the earliest rows, test on the latest."),
]
Group = Annotated[
    str | None, Option("--group", metavar="COL", help="Keep each entity on one side of the split.")
]
TestFile = Annotated[
    str | None,
    Option("--test-file", metavar="PATH", help="Rows to test on, with the same columns."),
]
SplitColumn = Annotated[
    str | None,
    Option("--split-column", metavar="COL", help="Says train, val or test for each row."),
]
Folds = Annotated[
    int | None,
    Option("--folds", metavar="K", min=3, max=100, help="Cross-validate; reported as one result."),
]
Gap = Annotated[
    str | None,
    Option(
        "--gap",
        metavar="SPAN",
        help="With --time, leave out this span before each cut: 30d, 12h, or a number.",
    ),
]
Weight = Annotated[
    str | None, Option("--weight", metavar="COL", help="Row weights, for losses and metrics.")
]
Id = Annotated[str | None, Option("--id", metavar="COL", help="Identifies a row; not a feature.")]
LogTarget = Annotated[bool, Option("--log-target", help="Fit and score the target's logarithm.")]
Member = Annotated[
    str | None,
    Option("--member", metavar="FILE", help="The file to read in a zip, or a workbook's sheet."),
]
Encoding = Annotated[
    str | None,
    Option("--encoding", metavar="NAME", help="Of a text file that is not UTF-8, such as cp1251."),
]
Separator = Annotated[
    str | None, Option("--separator", metavar="CHAR", help="Between fields, where it is not found.")
]
Dates = Annotated[
    Literal["dmy", "mdy"] | None,
    Option("--dates", help="The order of day and month, where it is ambiguous."),
]
Decimal = Annotated[
    Literal[".", ","] | None, Option("--decimal", help="The decimal mark, where it is ambiguous.")
]
LatestYear = Annotated[
    int | None,
    Option(
        "--latest-year",
        metavar="YYYY",
        min=1900,
        max=2199,
        help="That a two-digit year can stand for.",
    ),
]
NoHeader = Annotated[
    bool, Option("--no-header", help="A text file's first line is a row. Columns are column_1...")
]
Drop = Annotated[
    list[str] | None, Option("--drop", metavar="COL", help="Leave a column out; repeatable.")
]
Categorical = Annotated[
    list[str] | None,
    Option("--categorical", metavar="COL", help="Read a column as categories; repeatable."),
]
Numeric = Annotated[
    list[str] | None,
    Option("--numeric", metavar="COL", help="Read codes such as 007 as numbers; repeatable."),
]
NotMissing = Annotated[
    list[str] | None,
    Option(
        "--not-missing", metavar="TOKEN", help="Keep a token such as NA as a level; repeatable."
    ),
]
Missing = Annotated[
    list[str] | None,
    Option(
        "--missing", metavar="TOKEN", help="Another spelling of a gap, such as -999; repeatable."
    ),
]
