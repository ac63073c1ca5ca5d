"""Why a row got its prediction: Shapley values, sampled, for any method."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from masklab.data.arrays import Arrays
from masklab.data.cells import spelt
from masklab.data.usual import N_TYPICAL
from masklab.errors import ConfigError
from masklab.runs.blend import Blend
from masklab.shipping.tasks import Seen, Task, prediction_columns, with_id

if TYPE_CHECKING:
    from masklab.shipping.predictor import Predictor

DEFAULT_TOP, DEFAULT_SAMPLES = 3, N_TYPICAL


def effects(
    model: Blend, rows: pa.Table, typical: pa.Table, n_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """The predictions, and each cell's effect (B, C) on its row's.

    A sample turns a typical row into the real one a column at a time, in an order of its own. So
    a row's effects add up to its prediction less the typical rows' mean. The prediction is the
    value, the second class's probability, or with more classes that of the row's likeliest.
    """
    values, n_columns = model.predict(rows), len(model.schema.features)
    total = np.zeros((len(rows), n_columns))
    if not len(rows):
        return values, total
    encoded, starts, random = model.encode(rows), model.encode(typical), np.random.default_rng(0)
    place = np.arange(n_columns)
    for sample in range(n_samples):
        # Every other order is the last one reversed, which cancels much of their luck.
        place = n_columns - 1 - place if sample % 2 else random.permutation(n_columns)
        is_real = place < np.arange(n_columns + 1)[:, None]  # (steps, C)
        paths = [
            _paths(own, start, sample % len(typical), is_real)
            for own, start in zip(encoded, starts, strict=True)
        ]
        steps = model.predict_encoded(paths).reshape(len(rows), n_columns + 1, -1)
        watched = values.argmax(axis=1) if steps.shape[2] > 2 else steps.shape[2] - 1
        total += np.diff(steps[np.arange(len(rows)), :, watched], axis=1)[:, place]
    return values, total / n_samples


def _paths(rows: Arrays, starts: Arrays, start: int, is_real: np.ndarray) -> Arrays:
    parts = dict(
        zip(("num", "cat"), np.split(is_real, [rows["num"].shape[1]], axis=1), strict=True)
    )
    n_rows = len(rows["num"]) * len(is_real)
    return {
        key: np.where(real, rows[key][:, None], starts[key][start]).reshape(n_rows, real.shape[1])
        for key, real in parts.items()
    }


@dataclass(frozen=True)
class Explain(Task):
    top: int = DEFAULT_TOP
    samples: int = DEFAULT_SAMPLES

    def check(self, predictor: Predictor) -> None:
        super().check(predictor)
        predictor.exported_card("explain")
        if min(self.top, self.samples) < 1:
            raise ConfigError("top and samples must be 1 or more.")

    def cost(self, predictor: Predictor) -> int:
        return super().cost(predictor) * (1 + len(predictor.schema.features))

    def apply(self, predictor: Predictor, raw: pa.Table, rows: pa.Table) -> tuple[pa.Table, Seen]:
        schema = predictor.schema
        typical = predictor.exported_card("explain").usual.typical_rows(schema)
        values, found = effects(predictor.model, rows, typical, self.samples)
        columns, every_row = prediction_columns(schema, values), np.arange(len(rows))
        spelling = predictor.parser.find(raw.column_names)
        shown = [
            raw[spelling[name]] if name in schema.parsing.dates and name in spelling else rows[name]
            for name in schema.features
        ]
        cells = pa.concat_arrays([spelt(column.combine_chunks()) for column in shown])
        ranked = np.argsort(-np.abs(found), axis=1, kind="stable")[:, : self.top]
        for rank, column in enumerate(ranked.T, start=1):
            columns[f"reason_{rank}"] = pa.array(schema.features).take(column)
            columns[f"value_{rank}"] = cells.take(column * len(rows) + every_row)
            columns[f"effect_{rank}"] = pa.array(found[every_row, column])
        return with_id(predictor, raw, columns), Seen(effects=np.abs(found).sum(axis=0))
