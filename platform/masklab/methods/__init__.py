"""The table of methods. A saved model names its method here, never by an import path."""

from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from masklab.config import Settings
from masklab.errors import ConfigError, suggest

if TYPE_CHECKING:
    from masklab.methods.base import Method


@dataclass(frozen=True)
class Entry:
    module: str  # imported on use, so that listing methods does not wait for torch
    attribute: str
    summary: str
    caveat: str | None = None  # shown beside its results


METHODS = {
    "masktab": Entry(
        "masktab", "MaskTab", "Transformer that learns the task and hidden cells jointly"
    ),
    "masktab-plus": Entry(
        "masktab_plus", "MaskTabPlus", "Our masked model: binned cells into an ensemble of MLPs"
    ),
    "met": Entry("met", "Met", "Masked autoencoder with an adversary, then an MLP on its encoder"),
    "met-s": Entry("met", "MetS", "MET without the adversary"),
    "met-r": Entry("met", "MetR", "MET's head on an untrained encoder: the control"),
    "xgboost": Entry("xgb", "XGBoost", "Gradient-boosted trees, grown by depth"),
    "lightgbm": Entry("lgbm", "LightGBM", "Gradient-boosted trees, grown by leaf"),
    "catboost": Entry(
        "catb", "CatBoost", "Gradient-boosted symmetric trees with target statistics"
    ),
    "random-forest": Entry("forest", "RandomForest", "Deep trees on resampled rows, averaged"),
    "linear": Entry("linear", "Linear", "Logistic or ridge regression"),
    "rf-g": Entry("rf_g", "RfG", "MET's head on random Gaussian features"),
    "mlp": Entry("mlp", "Mlp", "Plain multilayer perceptron"),
    "snn": Entry("snn", "Snn", "Self-normalising MLP, with SELU and alpha dropout"),
    "resnet": Entry("resnet", "ResNet", "MLP of residual blocks with batch norm"),
    "dcnv2": Entry("dcnv2", "DcnV2", "Explicit products of columns, then an MLP"),
    "mlp-plr": Entry("mlp_plr", "MlpPlr", "MLP on periodic embeddings of numbers"),
    "ft-transformer": Entry(
        "ft_transformer", "FtTransformer", "Transformer with a token for each cell"
    ),
    "trompt": Entry("trompt", "Trompt", "Learned prompts that weigh the columns for each row"),
    "tabnet": Entry("tabnet", "TabNet", "Steps that each attend to a sparse choice of columns"),
    "tabm": Entry("tabm", "TabM", "Ensemble of MLPs that share most weights"),
    "tabr": Entry("tabr", "TabR", "MLP that reads the labels of the nearest training rows"),
    "transtab": Entry(
        "transtab", "TransTab", "Transformer on names and values, pretrained by contrast"
    ),
    "cm2": Entry(
        "cm2",
        "Cm2",
        "Transformer on names and values, pretrained by masking, on this table alone",
        caveat="without its authors' cross-table weights",
    ),
    "vime": Entry("vime", "Vime", "Encoder that finds and restores swapped cells, then an MLP"),
    "dacl": Entry("dacl", "Dacl", "DACL+: encoder that contrasts mixed rows, then an MLP"),
    "subtab": Entry("subtab", "SubTab", "Encoder that rebuilds rows from subsets, then an MLP"),
}
ENSEMBLE = "ensemble"
ENSEMBLE_SUMMARY = "Greedy blend of the finished sweeps; for sweep, compare and export"
RESERVED = ("all", "best", ENSEMBLE)  # commands give them a meaning of their own


def method_summaries() -> dict[str, str]:
    """A line on each method: the built-in ones, and then those of installed packages."""
    from masklab.methods.plugins import installed

    return {name: entry.summary for name, entry in METHODS.items()} | {
        name: plugin.summary for name, plugin in installed(taken=(*METHODS, *RESERVED)).items()
    }


def find_method(name: str) -> "type[Method[Any]]":
    if entry := METHODS.get(name):
        module = import_module(f"{__name__}.{entry.module}")
        method: type[Method[Any]] = getattr(module, entry.attribute)
        return method
    from masklab.methods.plugins import installed

    if name == ENSEMBLE:
        raise ConfigError(
            "ensemble only blends finished sweeps. Run: masklab sweep ensemble DATASET"
        )
    if plugin := installed(taken=RESERVED).get(name):
        return plugin.load()
    raise ConfigError(
        f"There is no method {name!r}. {suggest(name, [*method_summaries(), ENSEMBLE])}"
    )


def find_settings(name: str) -> "tuple[type[Settings], Mapping[str, Any]]":
    """A method's `Config` and `presets`. Those in `settings` are found without importing torch."""
    from masklab.methods.met_presets import PRESETS
    from masklab.methods.settings import EnsembleConfig, nets, trees

    if name == ENSEMBLE:
        return EnsembleConfig, {}
    entry = METHODS.get(name)
    if entry and (config := (vars(nets) | vars(trees)).get(f"{entry.attribute}Config")):
        return config, PRESETS if entry.module == "met" else {}
    method = find_method(name)
    return method.Config, method.presets
