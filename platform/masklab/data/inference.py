"""From a user's table and their options to a schema."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.cells import Column, as_text, find_twins, gap_tokens, read_column, settle_decimal
from masklab.data.schema import ROW_ID, ParseRecipe, Roles, Schema, TableOptions, TypedTable
from masklab.errors import DataError, suggest
from masklab.metrics import Task

MAX_CLASSES = 1000
MAX_GUESSED_CLASSES = 20  # a target of more distinct whole numbers is taken for a quantity


def infer(raw: pa.Table, options: TableOptions, notes: tuple[str, ...] = ()) -> TypedTable:
    """Give each column its role and type. `notes` are the reader's own."""
    commas_likely = (raw.schema.metadata or {}).get(b"separator") == b";"
    names = raw.column_names
    if options.target is None:
        raise DataError(f"Name the column to predict with --target. {suggest('', names)}")
    target = find_column(options.target, names, "--target")
    roles = {
        role: find_column(column, names, f"--{role}")
        for role in Roles.model_fields
        if (column := getattr(options, role))
    }
    dropped = {find_column(name, names, "--drop") for name in options.drop}
    for role, name in roles.items():
        if name == target:
            raise DataError(f"{name!r} is both --target and --{role}. Choose another for one.")
    if target in dropped:
        raise DataError(f"{target!r} is both --target and --drop. Leave out that --drop.")
    features = [name for name in names if name not in {target, *roles.values(), *dropped}]
    if not features:
        raise DataError("No column is left to predict from. Keep one beside the target.")

    kept = {name: _flat(raw, name) for name in [*features, target, *roles.values()]}
    as_codes = {find_column(name, names, "--categorical") for name in options.categorical}
    as_codes |= {roles[role] for role in ("id", "group") if role in roles}
    as_codes -= {roles.get("time"), roles.get("weight")}
    as_numbers = {find_column(name, names, "--numeric") for name in options.numeric}
    gaps = gap_tokens(options.missing, options.not_missing)
    to_parse = {name: values for name, values in kept.items() if name not in as_codes}
    decimal = options.decimal or settle_decimal(to_parse, gaps, commas_likely=commas_likely)
    columns = {
        name: read_column(name, values, gaps=gaps, decimal=decimal, as_number=name in as_numbers)
        if name in to_parse
        else Column(as_text(values, gaps), "text")
        for name, values in kept.items()
    }
    _check_roles(columns, roles)
    task, columns[target] = _read_target(target, columns[target], options)
    dates = tuple(name for name in features if columns[name].kind == "date")
    return TypedTable(
        rows=pa.table({name: column.values for name, column in columns.items()}),
        schema=Schema(
            numeric=tuple(name for name in features if columns[name].kind != "text"),
            categorical=tuple(name for name in features if columns[name].kind == "text"),
            target=target,
            task=task,
            log_target=options.log_target,
            roles=Roles(**roles),
            parsing=ParseRecipe(
                missing=options.missing,
                not_missing=options.not_missing,
                decimal=decimal,
                dates=dates,
            ),
        ),
        notes=(
            *notes,
            *(column.note for column in columns.values() if column.note),
            *(f"{name!r} holds dates, used as days since 1970." for name in dates),
        ),
    )


def find_column(wanted: str, names: list[str], flag: str) -> str:
    """The column that a flag names, in any case so long as only one fits."""
    if wanted in names:
        return wanted
    alike = [name for name in names if name.casefold() == wanted.strip().casefold()]
    if len(alike) == 1:
        return alike[0]
    raise DataError(f"{flag}: there is no column {wanted!r}. {suggest(wanted, names)}")


def _flat(raw: pa.Table, name: str) -> pa.Array:
    values = raw[name].combine_chunks()
    if name == ROW_ID:
        raise DataError(f"The column name {name!r} is reserved. Rename it, or pass --drop {name}.")
    if pa.types.is_string_view(values.type):
        return values.cast(pa.large_string())
    if pa.types.is_nested(values.type) or not _casts_to_text(values):
        raise DataError(
            f"Column {name!r} holds {values.type}, not plain values. Pass --drop {name!r}."
        )
    return values


def _casts_to_text(values: pa.Array) -> bool:
    is_bytes = "binary" in str(values.type)  # whether bytes are text depends on every cell
    try:
        (values if is_bytes else values[:1]).cast(pa.large_string())
    except pa.ArrowException:
        return False
    return True


def _check_roles(columns: dict[str, Column], roles: dict[str, str]) -> None:
    for role in ("time", "weight"):
        if role not in roles:
            continue
        name, column = roles[role], columns[roles[role]]
        if n_gaps := column.values.null_count:
            raise DataError(
                f"--{role}: {name!r} is empty in {n_gaps:,} rows. Fill or remove those rows."
            )
        if column.kind == "text":
            wanted = "numbers or year-first dates (2024-01-31)" if role == "time" else "numbers"
            raise DataError(
                f"--{role}: {name!r} holds text such as {column.values[0].as_py()!r}. "
                f"Write it as {wanted}."
            )
        if role == "weight" and pc.min(column.values).as_py() < 0:
            raise DataError(f"--weight: {name!r} has negative values. Weights must be 0 or more.")


def _read_target(name: str, column: Column, options: TableOptions) -> tuple[Task, Column]:
    levels = column.values.drop_null().unique()
    if len(levels) < 2:
        held = f"only {as_text(levels, ())[0].as_py()!r}" if len(levels) else "no values"
        raise DataError(
            f"The target {name!r} has {held}, so there is nothing to learn. "
            "Check --target, and that the file holds rows of at least two outcomes."
        )
    task = options.task or ("regression" if options.log_target else _guess_task(column, levels))
    if task == "regression":
        if column.kind == "text":
            raise DataError(
                f"The target {name!r} holds text such as {levels[0].as_py()!r}, and regression "
                "needs numbers. Change --target, or leave out --task and --log-target."
            )
        if options.log_target and (lowest := pc.min(levels).as_py()) <= 0:
            raise DataError(
                f"--log-target needs values above 0, and {name!r} goes down to {lowest:g}. "
                "Leave the flag out."
            )
        return task, column
    if options.log_target:
        raise DataError("--log-target is for regression. Leave it out, or change --task.")
    if task == "binary" and len(levels) > 2:
        raise DataError(
            f"--task binary needs two classes, and {name!r} has {len(levels):,}. "
            "Use --task multiclass or --task regression."
        )
    if len(levels) > min(MAX_CLASSES, max(2, len(column.values) // 2)):
        raise DataError(
            f"The target {name!r} has {len(levels):,} distinct values, too many for classes "
            f"(at most {MAX_CLASSES:,}, and half the rows). Check --target and --task."
        )
    note = column.note
    if task == "multiclass" and column.kind == "text" and not options.task:
        _check_classes(name, column.values)
    if task == "multiclass" and column.kind == "number" and not options.task:
        note = (
            f"{name!r} has {len(levels)} distinct whole numbers, read as classes. "
            "Pass --task regression if they are amounts."
        )
    return task, Column(as_text(column.values, ()), "text", note)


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


def _guess_task(column: Column, levels: pa.Array) -> Task:
    if len(levels) == 2:
        return "binary"
    if column.kind == "text":
        return "multiclass"
    whole = bool(np.all(levels.to_numpy() % 1 == 0))
    return "multiclass" if whole and len(levels) <= MAX_GUESSED_CLASSES else "regression"
