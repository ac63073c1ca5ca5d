"""What every method offers, trees and nets alike."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Generic, Protocol, Self, TypeVar

import numpy as np
import torch
from pydantic import ValidationError

from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.rows import Batch, TuningData
from masklab.errors import ConfigError, SettingsClash, suggest
from masklab.methods.settings import MethodConfig as MethodConfig
from masklab.training.context import Context, Outcome
from masklab.training.estimate import Estimate

PRESET = "preset"  # accepted beside the settings, by methods that have presets


class Model(Protocol):
    def predict(self, batch: Batch) -> np.ndarray:
        """Class probabilities (B, classes), or standardised values (B,)."""

    def to_bytes(self) -> bytes:
        """The content of the method's `model_file`. Never a pickle."""


ConfigT = TypeVar("ConfigT", bound=MethodConfig)


class Method(ABC, Generic[ConfigT]):
    name: ClassVar[str]
    version: ClassVar[int] = 1  # raise it when results or a default change
    Config: type[ConfigT]
    model_file: ClassVar[str]
    distributed: ClassVar[bool] = False  # whether it runs on Ray Train workers and GPUs
    prediction_rows: ClassVar[int | None] = None  # per batch, if not chosen by the table's width
    keeps_training_rows: ClassVar[bool] = False  # whether its saved model holds some of them
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}  # by dataset

    def __init__(self, config: ConfigT) -> None:
        self.config = config

    @property
    def uses_unlabelled(self) -> bool:
        """Whether `fit` wants `data.unlabelled`, on a dataset that has such rows."""
        return False

    @property
    def max_rows(self) -> int | None:
        """A cap on the training rows that a lone worker reads for it."""
        return None

    def sample_note(self, n_train: int) -> str | None:
        """For the leaderboard, if it uses only some of so many training rows."""
        if self.max_rows and self.max_rows < n_train:
            return f"trained on a sample of {self.max_rows:,} of {n_train:,} rows"
        return None

    @abstractmethod
    def encoding(self) -> Encoding: ...

    @abstractmethod
    def fit(self, data: TuningData, context: Context) -> tuple[Model, Outcome]: ...

    def estimate(self, data: TuningData, context: Context) -> Estimate | None:
        """How long `fit` would take, if a few steps can tell."""
        return None

    @abstractmethod
    def load(
        self, content: bytes, preprocessor: Preprocessor, device: torch.device, threads: int
    ) -> Model: ...

    @classmethod
    def setting_names(cls) -> list[str]:
        return [*cls.Config.model_fields, *([PRESET] if cls.presets else [])]

    @classmethod
    def setting_name(cls, key: str, *, source: str) -> str:
        """The setting that `key` names, plainly or as METHOD.SETTING."""
        name = key.removeprefix(f"{cls.name}.")
        if name not in cls.setting_names():
            raise ConfigError(
                f"{source}: {cls.name} has no setting {key!r}. {suggest(name, cls.setting_names())}"
            )
        return name

    @classmethod
    def configure(
        cls, settings: Mapping[str, Any], *, dataset: str | None = None, source: str = "--set"
    ) -> Self:
        """The defaults, under the dataset's preset if it has one, under `settings`."""
        given = {cls.setting_name(key, source=source): value for key, value in settings.items()}
        preset = given.pop(PRESET, dataset if dataset in cls.presets else None)
        if preset is not None and preset not in cls.presets:
            raise ConfigError(
                f"{source}: {cls.name} has no preset {preset!r}. "
                f"{suggest(str(preset), cls.presets)}"
            )
        try:
            return cls(cls.Config(**{**cls.presets.get(preset, {}), **given}))
        except ValidationError as error:
            faults = error.errors()
            place = faults[0]["loc"][:1]
            rules = [
                f["msg"].removeprefix("Value error, ") for f in faults if f["loc"][:1] == place
            ]
            rule = ", or ".join(rules).replace("Input should", "it should")
            if not place:
                raise SettingsClash(
                    f"{source}: {cls.name}'s {rule}. Change one of them."
                ) from error
            raise ConfigError(
                f"{source}: {cls.name}'s {place[0]} cannot be {faults[0]['input']!r}: {rule}."
            ) from error
