"""What a model does with raw rows: predict, embed or impute. Each gives a row for each row."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from masklab.data.cells import is_moment, spelt
from masklab.data.rows import Batch, MemoryRows
from masklab.data.schema import Schema
from masklab.data.usual import Counts
from masklab.errors import ConfigError, DataError
from masklab.methods.neural import NeuralModel
from masklab.training.stage import in_pieces

if TYPE_CHECKING:
    from masklab.shipping.predictor import Predictor

CELLS_AT_ONCE = 4_000_000
FEWEST_TO_COUNT = 5  # rows; fewer could never show drift


@dataclass(frozen=True)
class Seen:
    """What is learnt of the rows on the way. It adds up."""

    n_rows: int = 0
    names: frozenset[str] = frozenset()  # of their columns
    counts: Counts = field(default_factory=lambda: Counts({}))
    effects: np.ndarray | float = 0.0  # each column's, as a sum of sizes
    notes: tuple[str, ...] = ()

    def __add__(self, other: Seen) -> Seen:
        return Seen(
            self.n_rows + other.n_rows,
            self.names | other.names,
            self.counts + other.counts,
            self.effects + other.effects,
            tuple(dict.fromkeys(self.notes + other.notes)),
        )

    def drift_warnings(self, predictor: Predictor) -> list[str]:
        """An absent column has had its own warning, and later rows must have later dates."""
        parser, card = predictor.parser, predictor.card
        given = set(parser.find(list(self.names)))
        counts = Counts({name: x for name, x in self.counts.by_column.items() if name in given})
        return (
            card.usual.drift_warnings(counts, gaps_only=parser.schema.parsing.dates) if card else []
        )

    def importances(self, schema: Schema) -> dict[str, float]:
        means = (np.zeros(len(schema.features)) + self.effects) / max(1, self.n_rows)
        return dict(sorted(zip(schema.features, means.tolist(), strict=True), key=lambda x: -x[1]))


class Task:
    def check(self, predictor: Predictor) -> None:
        """Refuse a model that cannot do it, before any row is read."""
        if predictor.model.members[0].is_encoder:
            raise ConfigError("This encoder has learned no labels. Use embed, impute or finetune.")

    def cost(self, predictor: Predictor) -> int:
        """The cells that it holds for a row."""
        return len(predictor.schema.features) + len(predictor.schema.classes)

    def apply(self, predictor: Predictor, raw: pa.Table, rows: pa.Table) -> tuple[pa.Table, Seen]:
        """`rows` are the `raw` ones, parsed."""
        raise NotImplementedError


def run(task: Task, predictor: Predictor, raw: pa.Table) -> Iterator[tuple[pa.Table, Seen]]:
    """In bounded slices, and at least one."""
    size = max(1, CELLS_AT_ONCE // task.cost(predictor))
    for start in range(0, max(1, len(raw)), size):
        rows = predictor.parser.parse(own := raw.slice(start, size))
        table, seen = task.apply(predictor, own, rows)
        card = predictor.card if len(raw) >= FEWEST_TO_COUNT else None
        counts = card.usual.count(rows) if card else Counts({})
        names, notes = frozenset(raw.column_names), predictor.parser.near_misses(rows)
        yield table, seen + Seen(len(rows), names, counts, notes=notes)


def with_id(predictor: Predictor, raw: pa.Table, columns: dict[str, pa.Array]) -> pa.Table:
    name = predictor.schema.roles.id
    if not name or not (found := predictor.parser.find(raw.column_names).get(name)):
        return pa.table(columns)
    if pa.types.is_nested(raw[found].type):
        raise DataError(f"Column {name!r} holds lists or records. Give plain values.")
    return pa.table({f"{name}_id" if name in columns else name: raw[found]} | columns)


def labels(schema: Schema) -> pa.Array:
    """The classes as numbers or truths, if that is how they are written."""
    text = pa.array(schema.classes, pa.string())
    for kind in (pa.int64(), pa.float64(), pa.bool_()):
        try:
            if spelt(typed := text.cast(kind)).to_pylist() == list(schema.classes):
                return typed
        except pa.ArrowInvalid:
            continue
    return text


def prediction_columns(schema: Schema, values: np.ndarray) -> dict[str, pa.Array]:
    if not schema.classes:
        return {"prediction": pa.array(np.exp(values) if schema.log_target else values)}
    shares = {f"p_{label}": pa.array(values[:, i]) for i, label in enumerate(schema.classes)}
    return {"prediction": labels(schema).take(values.argmax(axis=1))} | shares


class Predict(Task):
    def apply(self, predictor: Predictor, raw: pa.Table, rows: pa.Table) -> tuple[pa.Table, Seen]:
        columns = prediction_columns(predictor.schema, predictor.model.predict(rows))
        return with_id(predictor, raw, columns), Seen()


class _InsideNet(Task):
    ability: str  # the network's method
    lacking: str

    def check(self, predictor: Predictor) -> None:
        self.width(predictor)

    def cost(self, predictor: Predictor) -> int:
        return super().cost(predictor) + self.width(predictor)

    def width(self, predictor: Predictor) -> int:
        return self.output(predictor, predictor.parser.parse(pa.table({"": [None]}))).shape[1]

    def output(self, predictor: Predictor, rows: pa.Table) -> np.ndarray:
        (bundle, *others), method = predictor.model.members, predictor.model.spec.method
        refusal = ConfigError(f"This {method} model {self.lacking}")
        if others or not isinstance(bundle.model, NeuralModel):
            raise refusal
        if not len(rows):
            return np.empty((0, self.width(predictor)), np.float32)
        network = bundle.model.network
        ability: Callable[[Batch], torch.Tensor | None] = getattr(network, self.ability)

        def work(batch: Batch) -> torch.Tensor:
            if (found := ability(batch)) is None:
                raise refusal
            return found

        batch = next(MemoryRows(bundle.preprocessor.transform(rows)).batches(len(rows)))
        device = next(network.parameters()).device
        return in_pieces(work, batch.to(device), widest=network.widest).cpu().numpy()


class Embed(_InsideNet):
    ability = "represent_rows"
    lacking = "has no representation of a row. Export masktab-plus, masktab or met."

    def apply(self, predictor: Predictor, raw: pa.Table, rows: pa.Table) -> tuple[pa.Table, Seen]:
        vectors = self.output(predictor, rows).T
        columns = {f"embedding_{index}": pa.array(x) for index, x in enumerate(vectors)}
        return with_id(predictor, raw, columns), Seen()


class Impute(_InsideNet):
    ability = "guess_gaps"
    lacking = "has not learned to rebuild cells. Export masktab-plus, met or a joint masktab."

    def apply(self, predictor: Predictor, raw: pa.Table, rows: pa.Table) -> tuple[pa.Table, Seen]:
        schema, guesses = predictor.schema, self.output(predictor, rows).astype(np.float64)
        preprocessor, found = (
            predictor.model.members[0].preprocessor,
            predictor.parser.find(raw.column_names),
        )
        columns = dict(zip(raw.column_names, raw.columns, strict=True))
        for index, name in enumerate(schema.features):
            if name in schema.parsing.calendar:
                continue
            if index < len(schema.numeric):
                guess = pa.array(preprocessor.unscale_column(index, guesses[:, index]))
                usual = predictor.card and predictor.card.usual.columns[name]
                if usual and not usual.edges:  # training had no value either
                    guess = pa.nulls(len(rows), pa.float64())
            else:
                words = preprocessor.fitted.vocabularies[index - len(schema.numeric)] or (None,)
                codes = guesses[:, index].round().clip(1, len(words)).astype(int)
                guess = pa.array(words, pa.large_string()).take(codes - 1)
            own, filled = found.get(name, name), pc.coalesce(rows[name], guess)
            if name in schema.parsing.dates:
                filled = _dates(filled, schema, name)
                if own in columns and is_moment(given := columns[own]):  # with its zone and unit
                    filled = pc.coalesce(given, filled.cast(pa.timestamp("s")).cast(given.type))
            columns[own] = filled
        return pa.table(columns), Seen()


def _dates(days: pa.ChunkedArray, schema: Schema, name: str) -> pa.ChunkedArray:
    if (name, "hour") not in schema.parsing.calendar.values():
        return pc.floor(days).cast(pa.int32()).cast(pa.date32())
    return pc.round(pc.multiply(days, 86_400)).cast(pa.int64()).cast(pa.timestamp("s"))
