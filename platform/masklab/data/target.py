"""The task, judged from the target's values."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.cells import Reading, as_text
from masklab.data.column_types import find_twins
from masklab.data.limits import MAX_CLASSES
from masklab.data.schema import TableOptions
from masklab.errors import DataError
from masklab.metrics import Task

MAX_GUESSED_CLASSES = 20  # a target of more distinct whole numbers is taken for a quantity


def settle_task(
    name: str, values: pa.Array, reading: Reading, options: TableOptions, n_rows: int
) -> tuple[Task, str | None]:
    """The task and a note on it. `values` are the target's witnesses, as text or numbers."""
    levels, holds_text = values.drop_null().unique(), reading.kind == "text"
    if len(levels) < 2:
        held = f"only {as_text(levels, ())[0].as_py()!r}" if len(levels) else "no values"
        raise DataError(
            f"The target {name!r} has {held}, so there is nothing to learn. "
            "Check --target, and that the file holds rows of at least two outcomes."
        )
    task = options.task or ("regression" if options.log_target else _guess(levels, holds_text))
    if task == "regression":
        if holds_text:
            raise DataError(
                f"The target {name!r} holds text such as {levels[0].as_py()!r}, and regression "
                "needs numbers. Change --target, or leave out --task and --log-target."
            )
        return task, None
    if options.log_target:
        raise DataError("--log-target is for regression. Leave it out, or change --task.")
    count = f"over {MAX_CLASSES:,}" if len(levels) > MAX_CLASSES else f"{len(levels):,}"
    if task == "binary" and len(levels) > 2:
        raise DataError(
            f"--task binary needs two classes, and {name!r} has {count}. "
            "Use --task multiclass or --task regression."
        )
    if len(levels) > min(MAX_CLASSES, max(2, n_rows // 2)):
        raise DataError(
            f"The target {name!r} has {count} distinct values, too many for classes "
            f"(at most {MAX_CLASSES:,}, and half the rows). Check --target and --task."
        )
    if task == "multiclass" and holds_text and not options.task:
        _check_classes(name, values)
    if task == "multiclass" and reading.kind == "number" and not options.task:
        return task, (
            f"{name!r} has {len(levels)} distinct whole numbers, read as classes. "
            "Pass --task regression if they are amounts."
        )
    return task, None


def _check_classes(name: str, labels: pa.Array) -> None:
    """Stop where a typing slip or a totals row would become a class."""
    words, counts = pc.value_counts(labels.drop_null()).flatten()
    lone = words.filter(pc.equal(counts, 1))
    if twins := find_twins(words):
        fault = f"both {twins[0]!r} and {twins[1]!r}"
    elif len(words) - len(lone) == 2:
        fault = f"two classes, and {lone[0].as_py()!r} in a single row"
    else:
        return
    raise DataError(
        f"The target {name!r} has {fault}. Correct the file, or pass --task multiclass if these "
        "are real classes."
    )


def _guess(levels: pa.Array, holds_text: bool) -> Task:
    if len(levels) == 2:
        return "binary"
    if holds_text:
        return "multiclass"
    whole = bool(np.all(levels.to_numpy() % 1 == 0))
    return "multiclass" if whole and len(levels) <= MAX_GUESSED_CLASSES else "regression"
