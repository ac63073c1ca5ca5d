"""The user's own model, as a file of its scores."""

import re
from contextlib import suppress
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.catalog import is_file_name
from masklab.data.cells import GAPS, as_text, convert
from masklab.data.column_types import settle_notation, settle_type
from masklab.data.inference import matching
from masklab.data.parsing import Parser
from masklab.data.plan import flat
from masklab.data.schema import ROW_ID, Schema, TableOptions
from masklab.data.sources.files import open_rows
from masklab.data.sources.pieces import Spool, joined
from masklab.errors import ConfigError, DataError, some, suggest
from masklab.experiments.heldout import HeldOut
from masklab.metrics import METRICS

SCORE_NAMES = ("probability", "proba", "prob", "score", "prediction", "pred")
COLUMNS_CHECKED = 5
UNSEEN = "masklab cannot check that your model was trained and tuned without these test rows."


def check_reference(reference: str, swept: list[str]) -> None:
    """It names no swept method, so it must be a file."""
    if not is_file_name(reference):
        hint = f" {suggest(reference, swept)}" if swept else ""
        raise ConfigError(
            f"--reference: {reference!r} is neither a ranked method nor a file.{hint}"
        )


def read_reference(
    file: str, folds: list[HeldOut], metric: str
) -> tuple[list[np.ndarray], list[str]]:
    """Each fold's predictions, in the form of a method's, and notes."""
    (raw, commas_likely), schema = _read(file), folds[0].dataset.schema
    names = _score_columns(raw, schema, file)
    columns = np.stack([_numbers(raw, name, commas_likely) for name in names], axis=1)
    values, notes = [], [UNSEEN]
    for rows in folds:
        if (positions := _by_key(raw, rows, file)) is None:
            positions = _by_order(raw.drop_columns(names), len(raw), rows, file)
            notes[1:] = ["Its rows are matched by their order, which must be the table's."]
        if n_gaps := (~np.isfinite(own := columns[positions])).any(axis=1).sum():
            _refuse(f"{file} has no score for {n_gaps:,} test rows. Fill them in.")
        values.append(_as_predictions(own, names, schema, metric, file))
    if schema.task == "binary":
        label = f"p_{schema.classes[1]}"
        notes += [f"{names[0]!r} is read as {label}."] if not names[0].startswith("p_") else []
        if _is_labels(raw[names[0]]):
            notes.append("It holds labels, not probabilities, which makes your model look worse.")
        if np.mean([rows.score("auc", own) for rows, own in zip(folds, values, strict=True)]) < 0.5:
            notes.append(
                "Its AUC is below 0.5. If a high score stands for the other class, name its "
                f"column p_{schema.classes[0]}."
            )
    return values, notes


def _refuse(message: str) -> NoReturn:
    raise DataError(f"--reference: {message}")


def _read(file: str) -> tuple[pa.Table, bool]:
    """The rows, and whether commas are likely to mark decimals."""
    source = open_rows(file, TableOptions())
    if (names := source.parts[0].names) and re.fullmatch(
        r"[-+]?\d*[.,]?\d+([eE][-+]?\d+)?", names[-1]
    ):
        if len(names) > 1:
            _refuse(f"{file} begins with numbers, and no header. Give it one, such as: id,score")
        source = open_rows(file, TableOptions(no_header=True))
    pieces = list(source.pieces(Spool()))
    if not pieces or not len(raw := joined(pieces).read()[0]):
        raise source.no_rows()
    return raw, source.commas_likely


def _is_labels(column: pa.ChunkedArray) -> bool:
    return not pa.types.is_nested(column.type) and len(column.unique()) <= 2


def _score_columns(raw: pa.Table, schema: Schema, file: str) -> list[str]:
    names, wanted = raw.column_names, [f"p_{label}" for label in schema.classes]
    found = [name for name in wanted if name in names]
    if found and (found == wanted or schema.task == "binary"):
        return found
    if schema.task == "multiclass":
        _refuse(f"{file} needs a column of probabilities for each class: {some(wanted)}.")
    known = {ROW_ID, schema.target, *schema.features, *schema.roles.model_dump().values()}
    others = [name for name in names if name not in known]
    if not others and schema.target in names and not set(schema.features) & set(names):
        others = [schema.target]  # as in a competition's submission
    others = [name for name in others if not _is_labels(raw[name])] or others
    usual = [name for wish in SCORE_NAMES for name in matching(wish, others)]
    if not usual and len(others) != 1:
        choice = f"It could be any of {some(others)}." if others else "It has none."
        name = wanted[1] if wanted else "prediction"
        _refuse(f"which column of {file} holds the scores? {choice} Name one {name!r}.")
    return (usual or others)[:1]


def _plain(raw: pa.Table, name: str) -> pa.Array:
    if pa.types.is_nested(raw[name].type):
        _refuse(f"{name!r} holds lists or records. Give one plain value in each cell.")
    return flat("", raw[name])


def _numbers(raw: pa.Table, name: str, commas_likely: bool) -> np.ndarray:
    cells = _plain(raw, name)
    options = TableOptions(decimal="," if commas_likely and _has_comma(cells) else None)
    notation = settle_notation({name: cells.unique()}, options, GAPS, commas_likely=False)
    try:
        reading = settle_type(name, cells.unique(), notation, as_number=True)
    except DataError:
        _refuse(f"{name!r} holds more than numbers. Give each row a probability or a score.")
    numbers = convert(name, cells, reading, notation)
    if reading.kind != "number":
        _refuse(f"{name!r} holds no numbers. Give each row a probability or a score.")
    return np.asarray(numbers.to_numpy(zero_copy_only=False))


def _has_comma(cells: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring(cells.cast(pa.large_string()), ",")).as_py())


def _by_key(raw: pa.Table, rows: HeldOut, file: str) -> np.ndarray | None:
    """Where each test row is in the file, if that has their ids or their numbers."""
    for key in filter(None, (rows.dataset.schema.roles.id, ROW_ID)):
        if found := matching(key, raw.column_names):
            given = as_text(_plain(raw, found[0]))
            wanted = as_text(
                pa.array(rows.row_id) if key == ROW_ID else flat(key, rows.column(key))
            )
            positions = pc.index_in(wanted, value_set=given, skip_nulls=True)
            if positions.null_count:
                example = wanted.filter(positions.is_null())[0].as_py()
                _refuse(
                    f"{file} lacks {positions.null_count:,} of the {len(wanted):,} test rows, such "
                    f"as {key} {example!r}. Score every row of the table: the others are ignored."
                )
            if pc.sum(pc.is_in(given, value_set=wanted)).as_py() > len(wanted.unique()):
                _refuse(f"{file} has a test row's {key} twice. Key it by a column that is unique.")
            return np.asarray(positions)
    return None


def _by_order(others: pa.Table, n_given: int, rows: HeldOut, file: str) -> np.ndarray:
    """`others` are the file's columns beside its scores. Any of the table's own must agree."""
    dataset, schema = rows.dataset, rows.dataset.schema
    keys = f"{schema.roles.id!r} or {ROW_ID!r}" if schema.roles.id else repr(ROW_ID)
    fix = f"Add the column {keys}, a row's place in the table from 0."
    if n_given != (n_rows := sum(dataset.rows.values())) or rows.row_id.max() >= n_given:
        _refuse(
            f"{file} has {n_given:,} rows and {dataset.label} {n_rows:,}, so they cannot be "
            f"matched by their order. {fix}"
        )
    given = others.take(rows.row_id) if others.num_columns else others
    own_columns = [name for name in schema.features if name not in schema.parsing.calendar]
    shared = [name for name in own_columns if name in given.column_names][:COLUMNS_CHECKED]
    parser = Parser(
        schema,
        {
            name: rows.column(name).drop_null().unique().to_pylist() if name in shared else ()
            for name in schema.categorical
        },
    )
    pairs = {}
    with suppress(DataError):  # the file is written otherwise, so it shows nothing
        parsed = parser.parse(given.select(shared))
        pairs = {name: (parsed[name], rows.column(name)) for name in shared}
    if schema.classes and schema.target in given.column_names:
        labels = pa.array([*schema.classes, None]).take(rows.y % (len(schema.classes) + 1))
        if set((own := as_text(_plain(given, schema.target))).to_pylist()) & set(schema.classes):
            pairs[schema.target] = (own, labels)
    for name, (theirs, ours) in pairs.items():
        if pa.types.is_floating(ours.type):
            same = np.isclose(theirs.to_numpy(), ours.to_numpy(), rtol=1e-3, equal_nan=True)
        else:
            same = np.array(theirs.to_pylist(), object) == np.array(ours.to_pylist(), object)
        if same.mean() < 0.95:
            _refuse(f"{file} is not in the table's order, as its {name!r} shows. {fix}")
    return rows.row_id


def _as_predictions(
    values: np.ndarray, names: list[str], schema: Schema, metric: str, file: str
) -> np.ndarray:
    if schema.task == "regression":
        if schema.log_target and values.min() <= 0:
            _refuse(f"{file} goes down to {values.min():g}. Give the target's units, not logs.")
        return np.log(values[:, 0]) if schema.log_target else values[:, 0]
    if not METRICS[metric].needs_order_alone and not 0 <= values.min() <= values.max() <= 1:
        _refuse(
            f"{METRICS[metric].title} needs probabilities, and {file} runs from {values.min():g} "
            f"to {values.max():g}. Give those, or for two classes judge by auc, gini, ks or pr_auc."
        )
    if len(names) > 1:
        return values
    pair = np.hstack([1 - values, values])
    return pair[:, ::-1] if names[0] == f"p_{schema.classes[0]}" else pair
