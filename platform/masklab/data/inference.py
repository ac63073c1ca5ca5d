"""From a user's table and their options to a schema."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa

from masklab.data import moved
from masklab.data.cells import Reading, as_text, convert, gap_tokens, without_infinities
from masklab.data.column_types import (
    MAX_LEVELS_COMPARED,
    settle_notation,
    settle_type,
    text_reading,
)
from masklab.data.plan import Plan, check_values, flat, infinity_notes
from masklab.data.schema import ParseRecipe, Roles, Schema, TableOptions, TypedTable
from masklab.data.sources.pieces import stack_columns
from masklab.data.target import settle_task
from masklab.data.witnesses import N_FIRST, target_witnesses, witnesses
from masklab.errors import DataError, some, suggest


def infer(raw: pa.Table, options: TableOptions, notes: tuple[str, ...] = ()) -> TypedTable:
    """Give each column of a table in memory its role and type. `notes` are the reader's own."""
    commas_likely = (raw.schema.metadata or {}).get(b"separator") == b";"
    assign_roles(raw.column_names, options)  # a wrong flag is told before any cell is read
    survey = Survey.of(raw, options, n_words=MAX_LEVELS_COMPARED)
    plan = make_plan(survey, options, commas_likely=commas_likely)
    rows, n_infinite = plan.apply(raw)
    check_values(rows, plan.schema)
    return plan.typed(as_plain_text(rows), (*notes, *plan.notes, *infinity_notes(n_infinite)))


def as_plain_text(rows: pa.Table) -> pa.Table:
    columns = [
        column.cast(pa.large_string()) if pa.types.is_dictionary(column.type) else column
        for column in rows.columns
    ]
    return pa.table(columns, rows.column_names)


@dataclass(frozen=True)
class Survey:
    """All that is needed of a table, or of a piece of one, to settle its types."""

    columns: dict[str, pa.Array]  # witnesses; a dropped column has none
    n_rows: int

    @classmethod
    def of(cls, raw: pa.Table, options: TableOptions, *, n_words: int = N_FIRST) -> "Survey":
        columns = dict(zip(raw.column_names, raw.columns, strict=True))
        return cls(_witnesses(columns, options, n_words), len(raw))

    @classmethod
    def merge(cls, surveys: Sequence["Survey"], options: TableOptions) -> "Survey":
        names = dict.fromkeys(name for survey in surveys for name in survey.columns)
        columns = {
            name: stack_columns([s.columns[name] for s in surveys if name in s.columns])
            for name in names
        }
        return cls(_witnesses(columns, options, N_FIRST), sum(s.n_rows for s in surveys))


def _witnesses(
    columns: dict[str, pa.ChunkedArray], options: TableOptions, n_words: int
) -> dict[str, pa.Array]:
    gaps, names = gap_tokens(options.missing, options.not_missing), list(columns)
    dropped = {name for wanted in options.drop for name in matching(wanted, names)}
    dropped -= set(named_roles(names, options))
    target = matching(options.target or "", names)
    found = {}
    for name, column in columns.items():
        if name in target:
            found[name] = target_witnesses(name, flat(name, column), gaps)
        elif name in dropped:
            found[name] = pa.nulls(0)
        else:
            found[name] = witnesses(name, flat(name, column), gaps, n_words=n_words)
    # A slice would keep its whole column alive.
    return {name: pa.concat_arrays([cells]) for name, cells in found.items()}


def matching(wanted: str, names: Sequence[str]) -> list[str]:
    if wanted in names:
        return [wanted]
    return [name for name in names if name.casefold() == wanted.strip().casefold()]


def named_roles(names: Sequence[str], options: TableOptions) -> Iterable[str]:
    for role in Roles.model_fields:
        if wanted := getattr(options, role):
            yield from matching(wanted, names)


def find_column(wanted: str, names: list[str], flag: str) -> str:
    """The column that a flag names, in any case so long as only one fits."""
    if len(alike := matching(wanted, names)) == 1:
        return alike[0]
    raise DataError(f"{flag}: there is no column {wanted!r}. {suggest(wanted, names)}")


def assign_roles(names: list[str], options: TableOptions) -> tuple[str, dict[str, str], list[str]]:
    """The target, the column of each role, and the features."""
    if options.target is None:
        raise DataError(f"Name the column to predict with --target. {suggest('', names)}")
    target = find_column(options.target, names, "--target")
    roles = {}
    for role in Roles.model_fields:
        if column := getattr(options, role):
            flag = f"--{role.replace('_', '-')}"
            roles[role] = find_column(column, names, flag)
            if roles[role] == target:
                raise DataError(f"{target!r} is both --target and {flag}. Choose another for one.")
    dropped = {find_column(name, names, "--drop") for name in options.drop}
    if target in dropped:
        raise DataError(f"{target!r} is both --target and --drop. Leave out that --drop.")
    others = {target, *roles.values(), *dropped}
    if not (features := [name for name in names if name not in others]):
        raise DataError("No column is left to predict from. Keep one beside the target.")
    return target, roles, features


def make_plan(survey: Survey, options: TableOptions, *, commas_likely: bool) -> Plan:
    names = list(survey.columns)
    target, roles, features = assign_roles(names, options)
    kept = {name: survey.columns[name] for name in [*features, target, *roles.values()]}
    if (time := roles.get("time")) and pa.types.is_dictionary(kept[time].type):
        kept[time] = kept[time].dictionary_decode()  # dates that were saved as categories
    as_codes = {find_column(name, names, "--categorical") for name in options.categorical}
    as_codes |= {roles[role] for role in ("id", "group", "split_column") if role in roles}
    as_codes -= {roles.get("time"), roles.get("weight")}
    as_numbers = {find_column(name, names, "--numeric") for name in options.numeric}
    gaps = gap_tokens(options.missing, options.not_missing)
    to_parse = {name: cells for name, cells in kept.items() if name not in as_codes}
    notation = settle_notation(to_parse, options, gaps, commas_likely=commas_likely)
    readings = {
        name: settle_type(
            name, cells, notation, as_number=name in as_numbers, is_time=name == roles.get("time")
        )
        if name in to_parse
        else text_reading(cells, gaps)
        for name, cells in kept.items()
    }
    _check_roles(readings, kept, roles, options)
    labels = convert(target, kept[target], readings[target], notation)
    is_coded = readings[target].kind == "text"
    labels = labels.dictionary_decode() if is_coded else without_infinities(labels)[0]
    task, task_note = settle_task(target, labels, readings[target], options, survey.n_rows)

    dates = tuple(name for name in features if readings[name].kind == "date")
    calendar = {
        feature: (name, unit)
        for name in dates
        for unit in ("month", "weekday", "hour")[: 2 + readings[name].has_clock]
        if (feature := f"{name}.{unit}") not in survey.columns
    }
    schema = Schema(
        numeric=(*(name for name in features if readings[name].kind != "text"), *calendar),
        categorical=tuple(name for name in features if readings[name].kind == "text"),
        target=target,
        task=task,
        log_target=options.log_target,
        roles=Roles(**roles),
        parsing=ParseRecipe(
            missing=options.missing,
            not_missing=options.not_missing,
            decimal=notation.decimal,
            date_order=notation.date_order,
            latest_year=options.latest_year,
            dates=dates,
            calendar=calendar,
        ),
    )
    notes = [*_grouped(readings), *filter(None, [task_note, notation.note])]
    if notation.date_order and not options.dates:
        first = "day" if notation.date_order == "dmy" else "month"
        notes.append(f"Dates are read with the {first} first.")
    if dates:
        notes.append(f"Dates are used as days since 1970, and give {some(list(calendar))}.")
    return Plan(schema=schema, readings=readings, notation=notation, notes=tuple(notes))


def _grouped(readings: dict[str, Reading]) -> list[str]:
    """The columns' notes. Those that differ only in the name at their end become one."""
    names: dict[str, list[str]] = {}
    for name, reading in readings.items():
        if reading.note:
            start, n_cut = re.subn(rf"{re.escape(repr(name))}\.$", "", reading.note)
            names.setdefault(start, []).extend([name] * n_cut)
    return [f"{start}{some(alike)}." if alike else start for start, alike in names.items()]


def _check_roles(
    readings: dict[str, Reading],
    cells: dict[str, pa.Array],
    roles: dict[str, str],
    options: TableOptions,
) -> None:
    for role, wanted in (("time", "numbers or dates (2024-01-31)"), ("weight", "numbers")):
        if (name := roles.get(role)) and readings[name].kind == "text":
            words = as_text(cells[name], gap_tokens(options.missing, ())).drop_null()
            held = f"holds text such as {words[0].as_py()!r}" if len(words) else "is empty"
            raise DataError(f"--{role}: {name!r} {held}. Write it as {wanted}.")


__getattr__ = moved("MAX_CLASSES", "MAX_GUESSED_CLASSES")
