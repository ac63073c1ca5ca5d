"""The user's own model, as a file of its scores."""

from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from masklab.data.catalog import is_file_name
from masklab.data.cells import GAPS, as_text, convert
from masklab.data.column_types import settle_notation, settle_type
from masklab.data.inference import matching
from masklab.data.plan import flat
from masklab.data.schema import ROW_ID, Schema, TableOptions
from masklab.data.sources.files import open_rows
from masklab.data.sources.pieces import Spool, joined
from masklab.errors import ConfigError, DataError, some, suggest
from masklab.experiments.heldout import HeldOut
from masklab.metrics import METRICS

SCORE_NAMES = ("score", "probability", "prediction")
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
    source, schema = open_rows(file, TableOptions()), folds[0].dataset.schema
    pieces = list(source.pieces(Spool()))
    if not pieces or not len(raw := joined(pieces).read()[0]):
        raise source.no_rows()
    names = _score_columns(raw.column_names, schema, file)
    columns = np.stack([_numbers(raw, name, source.commas_likely) for name in names], axis=1)
    values, notes = [], [UNSEEN]
    for rows in folds:
        if n_gaps := (~np.isfinite(own := columns[_positions(raw, rows, file)])).any(axis=1).sum():
            _refuse(f"{file} has no score for {n_gaps:,} test rows. Fill them in.")
        values.append(_as_predictions(own, names, schema, metric, file))
    if schema.task == "binary":
        label = f"p_{schema.classes[1]}"
        notes += [f"{names[0]!r} is read as {label}."] if not names[0].startswith("p_") else []
        if np.mean([rows.score("auc", own) for rows, own in zip(folds, values, strict=True)]) < 0.5:
            notes.append(
                "Its AUC is below 0.5. If a high score stands for the other class, name its "
                f"column p_{schema.classes[0]}."
            )
    return values, notes


def _refuse(message: str) -> NoReturn:
    raise DataError(f"--reference: {message}")


def _score_columns(names: list[str], schema: Schema, file: str) -> list[str]:
    wanted = [f"p_{label}" for label in schema.classes]
    found = [name for name in wanted if name in names]
    if found and (found == wanted or schema.task == "binary"):
        return found
    if schema.task == "multiclass":
        _refuse(f"{file} needs a column of probabilities for each class: {some(wanted)}.")
    known = {ROW_ID, schema.target, *schema.features, *schema.roles.model_dump().values()}
    others = [name for name in names if name not in known]
    usual = [name for wish in SCORE_NAMES for name in matching(wish, others)]
    if not usual and len(others) != 1:
        choice = f"It could be any of {some(others)}." if others else "It has none."
        name = wanted[1] if wanted else "prediction"
        _refuse(f"which column of {file} holds the scores? {choice} Name one {name!r}.")
    return (usual or others)[:1]


def _numbers(raw: pa.Table, name: str, commas_likely: bool) -> np.ndarray:
    cells = flat("scores", raw[name])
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


def _positions(raw: pa.Table, rows: HeldOut, file: str) -> np.ndarray:
    """Where each test row is in the file: by id, by its number, or else by its place."""
    dataset, own = rows.dataset, rows.dataset.schema.roles.id
    for key in filter(None, (own, ROW_ID)):
        if found := matching(key, raw.column_names):
            given = as_text(flat("ids", raw[found[0]]))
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
    if len(raw) != (n_rows := sum(dataset.rows.values())):
        keys = f"{own!r} or {ROW_ID!r}" if own else repr(ROW_ID)
        _refuse(
            f"{file} has {len(raw):,} rows and {dataset.label} {n_rows:,}, so they cannot be "
            f"matched by their order. Add the column {keys}, a row's place in the table from 0."
        )
    if rows.row_id.max() >= len(raw):
        _refuse(f"{dataset.label} leaves out rows of its table. Add the column {ROW_ID!r}.")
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
