"""A model folder at work on data frames. It needs neither Ray, nor the store, nor a download."""

import tempfile
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from masklab.data.frames import has_names, to_table
from masklab.data.parsing import Parser
from masklab.data.schema import Schema
from masklab.errors import ConfigError, DataError, DataWarning
from masklab.runs.blend import Blend
from masklab.shipping import tasks
from masklab.shipping.card import CARD, Card
from masklab.shipping.folders import Packed, check_model_folder, unpack
from masklab.shipping.reasons import DEFAULT_SAMPLES, DEFAULT_TOP, Explain
from masklab.storage import Location


@dataclass(frozen=True)
class Explanation:
    importances: pd.Series  # each column's mean absolute effect on these rows, from the largest
    reasons: pd.DataFrame  # the predictions, with each row's largest effects


@dataclass(frozen=True, repr=False)
class Predictor:
    """Each method takes a frame of pandas or Polars, and gives one of pandas in the same order.

    With `absent_as_gaps`, a column that the rows lack is read as all gaps, and is else an error.
    """

    model: Blend
    card: Card | None = None  # which a folder has once it is exported

    def __repr__(self) -> str:
        return f"<masklab model: {self.model.spec.method}, predicting {self.schema.target!r}>"

    @classmethod
    def load(cls, folder: str | Path | Location, *, device: str = "cpu") -> "Predictor":
        folder = folder if isinstance(folder, Location) else Location.parse(folder)
        check_model_folder(folder)
        with torch.random.fork_rng(devices=[]):  # building a net draws numbers
            model = Blend.load(folder, device=device, threads=torch.get_num_threads())
        return cls(model, (folder / CARD).read_document(Card) if (folder / CARD).exists() else None)

    @classmethod
    def of_packed(cls, files: Packed, *, device: str = "cpu") -> "Predictor":
        with tempfile.TemporaryDirectory(prefix="masklab-") as folder:
            unpack(files, Location(folder))
            return cls.load(folder, device=device)

    @property
    def schema(self) -> Schema:
        return self.model.schema

    @property
    def columns(self) -> list[str]:
        """Those that rows must have."""
        return self.parser.columns

    @cached_property
    def parser(self) -> Parser:
        members = [member.preprocessor.fitted.vocabularies for member in self.model.members]
        words = [
            list(dict.fromkeys(w for own in column for w in own))
            for column in zip(*members, strict=True)
        ]
        return Parser(self.schema, dict(zip(self.schema.categorical, words, strict=True)))

    def predict(self, rows: Any, *, absent_as_gaps: bool = False) -> pd.DataFrame:
        """The id if the rows have it, `prediction`, and `p_LABEL` for each class."""
        return self._frame(tasks.Predict(), rows, absent_as_gaps)[0]

    def embed(self, rows: Any, *, absent_as_gaps: bool = False) -> pd.DataFrame:
        """The id, and the row's representation as `embedding_0` and so on."""
        return self._frame(tasks.Embed(), rows, absent_as_gaps)[0]

    def impute(self, rows: Any, *, absent_as_gaps: bool = False) -> pd.DataFrame:
        """The rows, with the gaps of the model's columns filled."""
        filled, _ = self._frame(tasks.Impute(), rows, absent_as_gaps)
        if not isinstance(rows, pd.DataFrame):
            return filled
        own = set(self.parser.find(list(filled.columns)).values()) - {self.schema.roles.id}
        result = rows.copy()
        for position, name in enumerate(filled.columns):
            if position >= rows.shape[1]:
                result[name] = filled[name]
            elif name in own:
                result.isetitem(position, _like(rows.iloc[:, position], filled[name]))
        return result

    def explain(
        self,
        rows: Any,
        *,
        top: int = DEFAULT_TOP,
        samples: int = DEFAULT_SAMPLES,
        absent_as_gaps: bool = False,
    ) -> Explanation:
        reasons, seen = self._frame(Explain(top, samples), rows, absent_as_gaps)
        return Explanation(pd.Series(seen.importances(self.schema), name="importance"), reasons)

    def with_notation(self, **changes: Any) -> "Predictor":
        """For a file whose `decimal` or `date_order` is not that of the training file."""
        changes = {key: value for key, value in changes.items() if value}
        schema = self.schema.model_copy(
            update={"parsing": self.schema.parsing.model_copy(update=changes)}
        )
        copy = replace(self)
        vars(copy)["parser"] = replace(self.parser, schema=schema)
        return copy

    def exported_card(self, purpose: str) -> Card:
        if self.card is None:
            raise ConfigError(
                f"{purpose} needs the model's card, which a folder in the store lacks. "
                "Use one from: masklab export METHOD DATASET --out DIR"
            )
        return self.card

    def as_table(self, rows: Any) -> pa.Table:
        """An array's columns are taken in the order of the model's, if that had no names either."""
        table = to_table(rows, self.schema.parsing.decimal)
        is_array = not (has_names(rows) or isinstance(rows, dict | list | pd.Series))
        if is_array and set(table.column_names) != set(self.columns):
            raise DataError(
                "An array has no column names to match, and the model did not learn from one "
                "of this width. Give a data frame."
            )
        return table

    def _frame(
        self, task: tasks.Task, rows: Any, absent_as_gaps: bool
    ) -> tuple[pd.DataFrame, tasks.Seen]:
        task.check(self)
        raw = self.as_table(rows)
        notes = self.parser.check_columns(
            raw.column_names, "The frame", absent_as_gaps=absent_as_gaps, flag="absent_as_gaps=True"
        )
        tables, seen = zip(*tasks.run(task, self, raw), strict=True)
        total = sum(seen[1:], seen[0])
        for note in (*notes, *total.notes, *total.drift_warnings(self)):
            warnings.warn(note, DataWarning, stacklevel=3)
        frame = pa.concat_tables(tables).to_pandas()
        return frame.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else frame, total


def _like(original: pd.Series, filled: pd.Series) -> pd.Series:
    """In the original's type, where that holds the filled values."""
    if pd.api.types.infer_dtype(original, skipna=True) == "boolean":
        filled = (
            filled.astype(str)
            .str.lower()
            .map({"true": True, "false": False, "1.0": True, "0.0": False})
        )
    elif pd.api.types.is_numeric_dtype(original) and original.notna().any():
        numbers = pd.to_numeric(filled, errors="coerce")
        filled = numbers if numbers.isna().equals(filled.isna()) else filled
    if isinstance(original.dtype, pd.CategoricalDtype):
        known = original.cat.categories
        values = filled.map(dict(zip(known.astype(str), known, strict=True))).fillna(filled)
        new = pd.Index(values.dropna().unique()).difference(known)
        return values.astype(original.cat.add_categories(new).dtype)
    try:
        same = filled.astype(original.dtype)
        return same if (same == filled).all() or original.dtype.kind == "f" else filled
    except (TypeError, ValueError):
        return filled
