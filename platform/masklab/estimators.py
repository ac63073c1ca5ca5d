"""scikit-learn estimators for any method. They train in this process, and start no Ray."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_feature_names_in,
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from masklab.data.cells import spelt
from masklab.data.dealing import stratified
from masklab.data.frames import has_names, schema_of, to_table
from masklab.data.parsing import Parser
from masklab.data.schema import ROW_ID, Roles, Schema
from masklab.data.text import HASH
from masklab.errors import ConfigError
from masklab.experiments.untuned import untuned
from masklab.methods import find_method
from masklab.shipping import fitting
from masklab.shipping.folders import pack
from masklab.shipping.predictor import Predictor
from masklab.shipping.tasks import Embed
from masklab.storage import Location

_WEIGHT = "masklab_weight"
# On few rows AUC may peak at the first tree, whose probabilities are all near the base rate.
LEAST_ROUNDS = 100


class _Estimator(BaseEstimator):
    method: str
    config: Mapping[str, Any] | None
    random_state: Any
    pretrained: str | Path | None = None
    model_: Predictor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def save(self, folder: str | Path) -> None:
        """As a model folder, for `masklab.load`, `masklab predict` and `masklab serve`."""
        check_is_fitted(self)
        fitting.save(self.model_, Location.parse(folder))

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "model_" in state:
            with tempfile.TemporaryDirectory(prefix="masklab-") as folder:
                self.save(f"{folder}/model")
                state["model_"] = pack(Location(f"{folder}/model"), only_model=True)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "model_" in state:
            self.model_ = Predictor.of_packed(state["model_"])

    def _raw(self, X: Any, *, reset: bool) -> pa.Table:
        """As in scikit-learn, later rows must have the same columns in the same order."""
        if not has_names(X):
            if isinstance(X, list) and any(
                isinstance(cell, str | None)
                for row in X
                for cell in np.ravel(np.array(row, object))
            ):
                X = np.array(X, object)
            X = check_array(X, dtype=None, ensure_all_finite=False, estimator=self)
        elif not min(X.shape):
            raise ValueError(f"X has the shape {X.shape}. It needs rows and columns.")
        validate_data(self, X, reset=reset, skip_check_array=True)
        raw = to_table(X)
        if any(map(pa.types.is_nested, raw.schema.types)):
            raise TypeError("Each cell of this argument must be a string, a number or a date.")
        if reset:
            self._names = raw.column_names
        return raw.rename_columns(self._names)

    def _rows(self, X: Any) -> pa.Table:
        check_is_fitted(self)
        return self.model_.parser.parse(self._raw(X, reset=False))

    def _fit(
        self, parts: list[pa.Table], task: Schema, extras: dict[str, Any], is_val: np.ndarray | None
    ) -> None:
        """`extras` are the target and the weights. Without `is_val`, no label is learned."""
        random = check_random_state(self.random_state)
        device = "cuda" if torch.cuda.is_available() else "cpu"
        pretrained = Predictor.load(self.pretrained) if self.pretrained else None
        schema = schema_of(raw := parts[0], task)
        if pretrained:
            schema = fitting.with_new_target(pretrained.schema, schema)
            parser = Parser(schema, pretrained.parser.words)
            parser.check_columns(raw.column_names, "X", absent_as_gaps=False, flag="it as all NaN")
        else:
            parser = Parser(schema, dict.fromkeys(schema.categorical, ()))
        rows = pa.concat_tables(map(parser.parse, parts)).drop_columns(ROW_ID)
        rows = rows.append_column(ROW_ID, pa.array(np.arange(len(rows))))
        for name, cells in extras.items():
            rows = rows.append_column(name, pa.array(cells))
        order = np.random.default_rng(0).permutation(len(rows))
        has_val = is_val is not None and is_val.any()
        fit = fitting.Fit(
            schema=schema,
            train=rows.take(order[~is_val[order]] if is_val is not None else order),
            val=None if is_val is None else rows.filter(is_val) if has_val else rows,
            dataset="a data frame",
            split="given, or drawn by lot" if has_val else "none",
            seed=self.random_state
            if type(self.random_state) is int
            else int(random.randint(2**31)),
            device=device,
        )
        if pretrained:
            if pretrained.model.spec.method != self.method:
                own = pretrained.model.spec.method
                raise ConfigError(f"The pretrained model is {own}. Pass method={own!r}.")
            self.model_ = fit.from_pretrained(pretrained, self.config or {})
            return
        kind = find_method(self.method)
        settings = untuned(kind, on_gpu=device == "cuda")
        if "text_model" in kind.setting_names() and not (
            schema.categorical or hasattr(self, "feature_names_in_")
        ):
            settings["text_model"] = HASH  # there is no text to download a model for
        if "min_rounds" in kind.setting_names():
            settings["min_rounds"] = LEAST_ROUNDS
        self.model_ = fit.anew(kind.configure(settings | dict(self.config or {}), source="config"))


class _Supervised(_Estimator):
    def __init__(
        self,
        method: str = "masktab",
        config: Mapping[str, Any] | None = None,
        random_state: Any = None,
        *,
        validation_fraction: float = 0.2,
        pretrained: str | Path | None = None,
    ) -> None:
        self.method = method
        self.config = config
        self.random_state = random_state
        self.validation_fraction = validation_fraction
        self.pretrained = pretrained

    def fit(self, X: Any, y: Any, sample_weight: Any = None, eval_set: Any = None) -> Self:
        """`eval_set` is a pair (X, y) to stop early on, in place of `validation_fraction`."""
        raw, name = self._raw(X, reset=True), getattr(y, "name", None)
        y = self._checked(y, raw)
        weight = (
            None
            if sample_weight is None
            else _check_sample_weight(sample_weight, y, ensure_non_negative=True)
        )
        if len(y) < 2:
            raise ValueError("There is only 1 sample, and so nothing to learn.")
        if not 0 < self.validation_fraction <= 0.5:
            raise ValueError(f"validation_fraction is {self.validation_fraction}. Give up to 0.5.")
        name = (
            name
            if isinstance(name, str) and name and name not in (*raw.column_names, ROW_ID, _WEIGHT)
            else "target"
        )
        name += "_" * (name in raw.column_names)
        task = self._task(y, name).model_copy(
            update={"roles": Roles(weight=None if weight is None else _WEIGHT)}
        )
        parts = [raw]
        if eval_set is None:
            is_val = self._held_out(y, weight)
        else:
            X_later, y_later = (
                eval_set[0] if len(eval_set) == 1 else eval_set
            )  # as XGBoost takes it
            parts.append(later := self._raw(X_later, reset=False))
            is_val = np.arange(len(raw) + len(later)) >= len(raw)
            y = np.concatenate([y, self._known(self._checked(y_later, later))])
            weight = (
                None if weight is None else np.append(weight, np.full(len(later), weight.mean()))
            )
        extras = {name: self._target(y), **({} if weight is None else {_WEIGHT: weight})}
        self._fit(parts, task, extras, is_val)
        return self

    def _checked(self, y: Any, raw: pa.Table) -> np.ndarray:
        if y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
        check_consistent_length(range(len(raw)), y)
        return np.asarray(y)

    def _held_out(self, y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
        """None is, if they would be too few to score. The training rows then stand in."""
        strata = self._strata(y) if weight is None else np.where(weight > 0, self._strata(y), -1)
        is_val = (stratified(strata, (1 - self.validation_fraction,)) > 0) & (strata >= 0)
        return is_val & (len(np.unique(y[is_val])) > 1)

    def _known(self, y: np.ndarray) -> np.ndarray:
        """The labels of `eval_set`, in the training labels' type."""
        return y

    def _task(self, y: np.ndarray, name: str) -> Schema:
        raise NotImplementedError

    def _target(self, y: np.ndarray) -> Any:
        raise NotImplementedError

    def _strata(self, y: np.ndarray) -> np.ndarray:
        raise NotImplementedError


class MaskLabClassifier(ClassifierMixin, _Supervised):
    """Any of masklab's methods, for frames of pandas or Polars and for arrays, gaps and all.

    `config` holds the method's settings; on a CPU its nets are else small. `pretrained` is a
    model folder to fine-tune.
    """

    def _task(self, y: np.ndarray, name: str) -> Schema:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise ValueError("y has only one class, and so nothing to learn.")
        labels = tuple(self._target(self.classes_).to_pylist())
        task = "binary" if len(labels) == 2 else "multiclass"
        return Schema(numeric=(), categorical=(), target=name, task=task, classes=labels)

    def _known(self, y: np.ndarray) -> np.ndarray:
        if not np.isin(y, self.classes_).all() or len(np.unique(y)) < 2:
            raise ValueError("eval_set needs two or more of y's classes, and no other.")
        return self.classes_[self._strata(y)]

    def _target(self, y: np.ndarray) -> Any:
        return spelt(pa.array(y))

    def _strata(self, y: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.classes_, y)

    def predict_proba(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        shares = self.model_.model.predict(rows)
        return shares / shares.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class MaskLabRegressor(RegressorMixin, _Supervised):
    """As `MaskLabClassifier`, for a numeric target."""

    def _task(self, y: np.ndarray, name: str) -> Schema:
        return Schema(numeric=(), categorical=(), target=name, task="regression")

    def _target(self, y: np.ndarray) -> Any:
        return y.astype(np.float64)

    def _strata(self, y: np.ndarray) -> np.ndarray:
        return np.zeros(len(y), np.intp)

    def predict(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return self.model_.model.predict(rows)


class MetTransformer(TransformerMixin, _Estimator):
    """MET's representation of each row, learned without labels."""

    method = "met"

    def __init__(self, config: Mapping[str, Any] | None = None, random_state: Any = None) -> None:
        self.config = config
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        raw = self._raw(X, reset=True)
        task = Schema(numeric=(), categorical=(), target="masklab_none", task="regression")
        self._fit([raw], task, {task.target: np.zeros(len(raw))}, None)
        return self

    def transform(self, X: Any) -> np.ndarray:
        rows = self._rows(X)
        return Embed().output(self.model_, rows)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        _check_feature_names_in(self, input_features)
        return np.array([f"embedding_{i}" for i in range(Embed().width(self.model_))], object)
