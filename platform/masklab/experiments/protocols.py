"""Published protocols: the trials, seeds and spaces with which a benchmark's figures were made."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from masklab.experiments.spaces import Space, load_space, shipped
from masklab.methods.base import Method


@dataclass(frozen=True, kw_only=True)
class Protocol:
    name: str
    seeds: int
    trials: Mapping[str, int]  # by method, or by "method/dataset"
    other_trials: int

    def space(
        self,
        method: type[Method[Any]],
        *,
        dataset: str,
        file: str | None,
        settings: Mapping[str, Any],
    ) -> Space:
        """The protocol's own, or else the full-size one, on any hardware."""
        own = shipped(f"{self.name}/{method.name}")
        file = file or (str(own) if own.is_file() else None)
        space = load_space(method, dataset=dataset, on_gpu=True, file=file, settings=settings)
        trials = self.trials.get(method.name, self.other_trials)
        return replace(space, trials=self.trials.get(f"{method.name}/{dataset}", trials))


# TabReD gives its costly nets 25 trials. Those that it lacks are counted by their cost.
_COSTLY = (
    "ft-transformer",
    "tabr",
    "trompt",
    "transtab",
    "cm2",
    "masktab",
    "met",
    "met-s",
    "met-r",
)
TABRED = Protocol(
    name="tabred",
    seeds=15,
    trials=dict.fromkeys(("xgboost", "lightgbm", "catboost"), 200)
    | dict.fromkeys(_COSTLY, 25)
    | {"tabr/homesite": 100},
    other_trials=100,
)
PROTOCOLS = {TABRED.name: TABRED}
