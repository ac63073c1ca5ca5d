"""A MaskTab that has learned from several tables, as one safetensors file."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch
from pydantic import ValidationError
from safetensors import SafetensorError

from masklab.config import Document
from masklab.data.prepared import PreparedDataset
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows, Rows
from masklab.data.text import with_text
from masklab.errors import ConfigError, StoreError
from masklab.methods.masktab import MaskTab
from masklab.methods.masktab_pretraining import check_shareable, pretrain_across
from masklab.shipping.folders import SUFFIX
from masklab.storage import Location, check_folder
from masklab.training.checkpoints import as_bytes, as_tensor
from masklab.training.context import Context

MOST_ROWS = 100_000  # of each table, as all are in memory at once
_ABOUT = "masklab.about"


class About(Document):
    format: int = 1
    datasets: list[str]
    steps: int
    seed: int
    settings: dict[str, Any]
    text_revision: str | None
    sha256: str  # of the weights


@dataclass(frozen=True)
class Pretrained:
    about: About
    weights: dict[str, torch.Tensor]

    @classmethod
    def on(
        cls, datasets: Sequence[PreparedDataset], method: MaskTab, context: Context, *, steps: int
    ) -> "Pretrained":
        """It reads training rows alone."""
        check_shareable(method)
        if steps < len(datasets):
            raise ConfigError(f"Each table needs a step. Pass --steps {len(datasets)} or more.")
        data = [_training_rows(dataset, method) for dataset in datasets]
        with torch.random.fork_rng(devices=[]):
            weights = pretrain_across(method, data, context, steps)
        about = About(
            datasets=[dataset.label for dataset in datasets],
            steps=steps,
            seed=context.seed,
            settings=method.config.model_dump(mode="json"),
            text_revision=data[0][0].fitted.text_revision,
            sha256=_sha256(weights),
        )
        return cls(about, weights)

    def save(self, file: Location) -> None:
        check_destination(file)
        about = as_tensor(self.about.model_dump_json().encode())
        file.write_bytes(safetensors.torch.save(self.weights | {_ABOUT: about}))

    @classmethod
    def load(cls, file: Location) -> "Pretrained":
        advice = f"Make one with: masklab pretrain DATASET... --out FILE{SUFFIX}"
        if not file.exists():
            raise StoreError(f"{file} does not exist. {advice}")
        try:
            weights = safetensors.torch.load(file.read_bytes())
            about = About.model_validate_json(as_bytes(weights.pop(_ABOUT)))
        except (SafetensorError, KeyError, ValidationError) as error:
            raise StoreError(f"{file} is no pretrained model, or is damaged. {advice}") from error
        file.check_format(about.format)
        if _sha256(weights) != about.sha256:
            raise StoreError(f"{file} is damaged. Restore it, or pretrain again.")
        return cls(about, weights)


def check_destination(file: Location) -> None:
    """Only an earlier pretrained model is replaced."""
    if not file.name.endswith(SUFFIX):
        raise ConfigError(f"--out {file} must end in {SUFFIX}, as in shared{SUFFIX}.")
    check_folder(Location(file.uri.rpartition("/")[0] or "/"), flag="--out")
    if file.exists():
        try:
            Pretrained.load(file)
        except StoreError as error:
            raise StoreError(
                f"{file} is no whole pretrained model. Choose another --out."
            ) from error


def _training_rows(dataset: PreparedDataset, method: MaskTab) -> tuple[Preprocessor, Rows]:
    rows = dataset.sample("train", MOST_ROWS)
    preprocessor = Preprocessor.fit(dataset.schema, lambda: [rows], method.encoding())
    rows_read = MemoryRows(preprocessor.transform(rows))
    return with_text(preprocessor, method.config.text_model), rows_read


def _sha256(weights: dict[str, torch.Tensor]) -> str:
    content = b"".join(weights[key].numpy().tobytes() for key in sorted(weights))
    return hashlib.sha256(content).hexdigest()
