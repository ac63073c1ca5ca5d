"""The table of methods. A saved model names its method here, never by an import path."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from masklab.errors import ConfigError, suggest

if TYPE_CHECKING:
    from masklab.methods.base import Method
    from masklab.methods.settings import MethodConfig


@dataclass(frozen=True)
class Entry:
    module: str  # imported on use, so that listing methods does not wait for torch
    attribute: str
    summary: str


METHODS = {
    "masktab": Entry(
        "masktab", "MaskTab", "Transformer that learns the task and hidden cells jointly"
    ),
    "met": Entry("met", "Met", "Masked autoencoder with an adversary, then an MLP on its encoder"),
    "met-s": Entry("met", "MetS", "MET without the adversary"),
    "met-r": Entry("met", "MetR", "MET's head on an untrained encoder: the control"),
    "xgboost": Entry("xgb", "XGBoost", "Gradient-boosted trees, grown by depth"),
    "lightgbm": Entry("lgbm", "LightGBM", "Gradient-boosted trees, grown by leaf"),
    "catboost": Entry(
        "catb", "CatBoost", "Gradient-boosted symmetric trees with target statistics"
    ),
}


def find_method(name: str) -> "type[Method[Any]]":
    entry = _entry(name)
    method: type[Method[Any]] = getattr(
        import_module(f"{__name__}.{entry.module}"), entry.attribute
    )
    return method


def find_settings(name: str) -> "tuple[type[MethodConfig], Mapping[str, Any]]":
    """A method's `Config` and `presets`, without the seconds that importing it takes."""
    from masklab.methods.met_presets import PRESETS
    from masklab.methods.settings import nets, trees

    entry = _entry(name)
    if config := (vars(nets) | vars(trees)).get(f"{entry.attribute}Config"):
        return config, PRESETS if entry.module == "met" else {}
    method = find_method(name)  # it keeps its settings in its own file
    return method.Config, method.presets


def _entry(name: str) -> Entry:
    if name not in METHODS:
        raise ConfigError(f"There is no method {name!r}. {suggest(name, METHODS)}")
    return METHODS[name]
