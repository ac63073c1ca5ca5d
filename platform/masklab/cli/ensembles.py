"""`ensemble` within `sweep` and `compare`. It trains nothing, so it needs no Ray."""

from dataclasses import replace
from typing import Any

from masklab.cli.console import say, working
from masklab.cli.sweeping import Ask
from masklab.data.prepared import PreparedDataset
from masklab.errors import ConfigError
from masklab.experiments.ensemble import Ensembler, ensemble_config
from masklab.experiments.folds import Combined
from masklab.methods import ENSEMBLE
from masklab.methods.settings import EnsembleConfig
from masklab.report.numbers import scores_text


def is_ensembles(key: str) -> bool:
    return key.startswith(f"{ENSEMBLE}.") or key in EnsembleConfig.model_fields


def sweep_ensemble(dataset: PreparedDataset, settings: dict[str, Any], ask: Ask) -> Combined:
    if ask.space:
        raise ConfigError("ensemble has no search space. Leave out --space, and use --set.")
    idle: dict[str, Any] = dict.fromkeys(
        ("trials", "minutes", "search_minutes", "protocol", "workers", "gpus")
    )
    ensembler = Ensembler(
        config=ensemble_config(settings),
        seeds=ask.n_seeds,
        name=ask.name,
        score_test=ask.score_test,
        flags=replace(ask, seeds=ask.n_seeds, **idle).flags(settings),
    )
    with working():
        result = Combined(
            [ensembler.sweep(fold) for fold in ([dataset] if ask.split else dataset.folds)]
        )
    say(f"{result.folds[0].name}: validation {scores_text(result.best_validation)}", "green")
    return result
