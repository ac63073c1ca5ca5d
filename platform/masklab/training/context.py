"""What a fit is given beside its data, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.data.schema import ROW_ID, Schema
from masklab.metrics import evaluate
from masklab.training.checkpoints import Checkpoints
from masklab.training.world import World

StoppedBy = Literal["patience", "budget", "clock", "divergence"]  # budget: epochs, steps or rounds

CELLS_PER_PREDICTION = 262_144  # enough to fill a GPU; a net takes them in pieces


@dataclass(frozen=True, kw_only=True)
class Progress:
    stage: str
    share_done: float
    best: float | None = None  # validation score so far
    n_checks: int | None = None  # set right after a validation at which a sweep may prune
    # At the latest check: "step", "loss" and its terms, the metric, "rows_per_second".
    figures: Mapping[str, float] = field(default_factory=dict)
    for_record: Mapping[str, Any] = field(default_factory=dict)  # in case another must write it


@dataclass(frozen=True, kw_only=True)
class Context:
    seed: int
    world: World = field(default_factory=World)
    threads: int = 1
    deadline: float | None = None  # as time.time()
    n_rows_after: int = 0  # that someone must still predict before the deadline
    report: Callable[[Progress], None] = lambda _: None
    checkpoints: Checkpoints | None = None


@dataclass(frozen=True, kw_only=True)
class Predictions:
    """In row order. Regression values are in the target's units, or their logs."""

    row_id: np.ndarray
    values: np.ndarray
    y: np.ndarray | None = None
    weight: np.ndarray | None = None

    def score(self, schema: Schema) -> dict[str, float]:
        assert self.y is not None
        return evaluate(schema.task, self.y, self.values, self.weight)

    def to_arrow(self, schema: Schema) -> pa.Table:
        if schema.task == "regression":
            return pa.table({ROW_ID: self.row_id, "prediction": self.values})
        shares = {f"p_{label}": self.values[:, i] for i, label in enumerate(schema.classes)}
        return pa.table({ROW_ID: self.row_id, **shares})


@dataclass(frozen=True, kw_only=True)
class Outcome:
    steps: int
    stopped_by: StoppedBy
    validation: Predictions
    predict_seconds: float  # for the validation rows
    history: list[dict[str, float | str]]
    diagnostics: dict[str, float] = field(default_factory=dict)


def predict_rows(
    predict: Callable[[Batch], np.ndarray],
    rows: Rows,
    preprocessor: Preprocessor,
    world: World,
    *,
    batch_size: int | None = None,
) -> Predictions:
    """Every worker's rows together, since AUC cannot be averaged over shares."""
    size = batch_size or max(32, CELLS_PER_PREDICTION // len(preprocessor.schema.features))
    own = [
        {"values": predict(batch)}
        | {
            key: t.cpu().numpy()
            for key in ("row_id", "y", "weight")
            if (t := getattr(batch, key)) is not None
        }
        for batch in rows.batches(size)
    ]
    pieces = [piece for share in world.gather(own) for piece in share]
    joined = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    order = np.argsort(joined["row_id"])
    for key in joined.keys() & {"values", "y"}:
        joined[key] = preprocessor.unscale(joined[key])
    return Predictions(**{key: array[order] for key, array in joined.items()})
