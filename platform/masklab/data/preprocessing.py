"""Scales and vocabularies, fitted on training rows alone. A gap stays a gap."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import safetensors.numpy

from masklab.config import Document
from masklab.config import Scaling as Scaling
from masklab.data import moved
from masklab.data.prepared import SAMPLE_ROWS, first_rows
from masklab.data.schema import ROW_ID, Schema
from masklab.data.vocabulary import Levels, commonest
from masklab.storage import Location

RARE = 0  # the code of a category that training saw seldom or never
GAP = -1  # the code of a missing category
MAX_KNOTS = 1000
MAX_DEVIATIONS = 20.0
_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Encoding(Document):
    """What a method asks of preprocessing."""

    scaling: Scaling
    min_count: int
    max_categories: int
    text_model: str | None = None


class Fitted(Document):
    table: Schema
    encoding: Encoding
    vocabularies: tuple[tuple[str, ...], ...]  # commonest first; the code of entry i is i + 1
    target_mean: float = 0.0
    target_scale: float = 1.0
    mean_weight: float = 1.0
    text_revision: str | None = None


@dataclass(frozen=True)
class Preprocessor:
    """Raw rows to arrays. Each numeric scale is a piecewise-linear map, flat past its ends."""

    fitted: Fitted
    # "knots/i" (2, K) per numeric column, "has_gaps" (numeric columns,), "code_moments"
    # (2, categorical columns), and with a text model "names" (C, E) and "categories" (all
    # vocabularies in order, E).
    arrays: dict[str, np.ndarray]

    @property
    def schema(self) -> Schema:
        return self.fitted.table

    @property
    def n_codes(self) -> list[int]:
        """How many codes each categorical column has, RARE included."""
        return [len(vocabulary) + 1 for vocabulary in self.fitted.vocabularies]

    @classmethod
    def fit(
        cls, schema: Schema, train: Callable[[], Iterable[pa.Table]], encoding: Encoding
    ) -> "Preprocessor":
        """`train` gives the shuffled training shards, anew on each call."""
        levels = commonest(train(), schema.categorical, encoding.max_categories)
        return cls.of(schema, levels, first_rows(train(), SAMPLE_ROWS), encoding)

    @classmethod
    def of(
        cls, schema: Schema, levels: dict[str, Levels], sample: pa.Table, encoding: Encoding
    ) -> "Preprocessor":
        """From the training rows' commonest categories, and a fair sample of those rows."""
        columns = [levels[name] for name in schema.categorical]
        n_kept = [int((column.counts >= encoding.min_count).sum()) for column in columns]
        vocabularies = tuple(c.words[:n] for c, n in zip(columns, n_kept, strict=True))
        moments = list(map(_code_moments, columns, n_kept))
        arrays = {"code_moments": np.array(moments).reshape(-1, 2).T.copy()}
        arrays["has_gaps"] = np.array([sample[n].null_count > 0 for n in schema.numeric], bool)
        if encoding.scaling != "none":
            fit_knots = _quantile_knots if encoding.scaling == "quantile" else _standard_knots
            for index, name in enumerate(schema.numeric):
                values = sample[name].drop_null().to_numpy().astype(np.float64)
                constant = not len(values) or values.min() == values.max()
                arrays[f"knots/{index}"] = np.zeros((2, 1)) if constant else fit_knots(values)
        scales = {}
        if schema.task == "regression":
            y = target_values(schema, sample)
            scales = {"target_mean": y.mean(), "target_scale": y.std() or 1.0}
        if schema.roles.weight:
            scales["mean_weight"] = pc.mean(sample[schema.roles.weight]).as_py() or 1.0
        fitted = Fitted(table=schema, encoding=encoding, vocabularies=vocabularies, **scales)
        return cls(fitted, arrays)

    def transform(self, rows: pa.Table) -> dict[str, np.ndarray]:
        """Arrays num (NaN for a gap), cat (GAP), row_id, and y, weight and time if it has them."""
        schema, fitted = self.schema, self.fitted
        num = np.empty((len(schema.numeric), len(rows)), dtype=np.float32)
        for index, name in enumerate(schema.numeric):
            values = rows[name].to_numpy().astype(np.float64)
            scaled = self.scale_column(index, values).clip(-_FLOAT32_MAX, _FLOAT32_MAX)
            num[index] = np.where(np.isfinite(values), scaled, np.nan)
        cat = np.empty((len(schema.categorical), len(rows)), dtype=np.int32)
        for index, name in enumerate(schema.categorical):
            found = _positions(rows[name], self._vocabularies[index]) + 1
            cat[index] = np.where(rows[name].is_valid().to_numpy(), found, GAP)
        arrays = {"num": num.T.copy(), "cat": cat.T.copy(), "row_id": rows[ROW_ID].to_numpy()}
        if schema.target in rows.column_names:
            y = target_values(schema, rows)
            if schema.task == "regression":
                y = ((y - fitted.target_mean) / fitted.target_scale).astype(np.float32)
            arrays["y"] = y
        if schema.roles.weight in rows.column_names:
            weight = rows[schema.roles.weight].to_numpy() / fitted.mean_weight
            arrays["weight"] = weight.astype(np.float32)
        # Rows to predict may bring their time as text. They need none.
        time = schema.roles.time
        if time in rows.column_names and pa.types.is_primitive(rows[time].type):
            arrays["time"] = rows[time].to_numpy().astype(np.float64)
        return arrays

    def scale_column(self, index: int, values: np.ndarray) -> np.ndarray:
        knots = self.arrays.get(f"knots/{index}")
        return values if knots is None else np.interp(values, knots[0], knots[1])

    def unscale_column(self, index: int, scaled: np.ndarray) -> np.ndarray:
        """Back to a numeric column's own units."""
        knots = self.arrays.get(f"knots/{index}")
        return scaled if knots is None else np.interp(scaled, knots[1], knots[0])

    def unscale(self, y: np.ndarray) -> np.ndarray:
        """Undo a regression target's standardisation. Classes and probabilities pass through."""
        if self.schema.task != "regression":
            return y
        return y.astype(np.float64) * self.fitted.target_scale + self.fitted.target_mean

    @cached_property
    def _vocabularies(self) -> list[pa.Array]:
        return [pa.array(words, pa.large_string()) for words in self.fitted.vocabularies]

    def save(self, folder: Location) -> None:
        (folder / "preprocessing.safetensors").write_bytes(safetensors.numpy.save(self.arrays))
        (folder / "preprocessing.json").write_document(self.fitted)

    @classmethod
    def load(cls, folder: Location) -> "Preprocessor":
        fitted = (folder / "preprocessing.json").read_document(Fitted)
        arrays = safetensors.numpy.load((folder / "preprocessing.safetensors").read_bytes())
        return cls(fitted, arrays)


def target_values(schema: Schema, rows: pa.Table) -> np.ndarray:
    """The target as it is scored: class numbers (-1 if never trained on), values, or their logs."""
    column = rows[schema.target]
    if schema.task != "regression":
        return _positions(column, pa.array(schema.classes, pa.large_string()))
    return np.log(column.to_numpy()) if schema.log_target else column.to_numpy()


def _positions(column: pa.ChunkedArray, words: pa.Array) -> np.ndarray:
    found = pc.index_in(column.cast(pa.large_string()), value_set=words)
    return np.asarray(found.fill_null(-1).to_numpy(), dtype=np.int64)


def _code_moments(levels: Levels, n_kept: int) -> tuple[float, float]:
    """Mean and deviation of a column's codes, for models that read them as numbers."""
    if not n_kept:
        return 0.0, 1.0
    kept = levels.counts[:n_kept]
    shares = np.array([levels.n_seen - kept.sum(), *kept]) / levels.n_seen
    codes = np.arange(len(shares))
    mean = float(shares @ codes)
    return mean, float(np.sqrt(shares @ (codes - mean) ** 2)) or 1.0


def _quantile_knots(values: np.ndarray) -> np.ndarray:
    """Map quantiles to those of a standard normal."""
    n_knots = int(np.clip(len(values) // 30, 10, MAX_KNOTS))
    quantiles = np.quantile(values, np.linspace(0, 1, n_knots), method="nearest")
    # Differs from paper: tied values go to the middle of their ranks. scikit-learn sends a tie
    # at either end to 5.2 deviations, so a mostly-zero column would be mostly outliers.
    knots, tie = np.unique(quantiles, return_inverse=True)
    levels = np.bincount(tie, weights=(np.arange(n_knots) + 0.5) / n_knots) / np.bincount(tie)
    return np.stack([knots, [NormalDist().inv_cdf(level) for level in levels]])


def _standard_knots(values: np.ndarray) -> np.ndarray:
    values = values.clip(-_FLOAT32_MAX, _FLOAT32_MAX)
    ends = np.array([-MAX_DEVIATIONS, MAX_DEVIATIONS])
    return np.stack([values.mean() + values.std() * ends, ends])


__getattr__ = moved("count_levels")
