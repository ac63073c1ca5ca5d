"""A trained model with its preprocessing, as a folder. It holds no pickle and needs no download."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from masklab.config import Document
from masklab.data.arrays import Arrays
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows
from masklab.errors import StoreError
from masklab.methods import find_method
from masklab.methods.base import Method, Model
from masklab.runs.spec import RunSpec
from masklab.storage import Location
from masklab.training.context import Predictions, predict_rows
from masklab.training.world import World


class Manifest(Document):
    spec: RunSpec
    environment: dict[str, str]
    sha256: dict[str, str]  # by file
    holds_training_rows: bool = False
    is_encoder: bool = False  # if so, it learned without labels, and cannot predict


@dataclass(frozen=True)
class Bundle:
    spec: RunSpec
    method: Method[Any]
    preprocessor: Preprocessor
    model: Model
    is_encoder: bool = False

    def predict(self, rows: pa.Table) -> Predictions:
        """Score rows that have the columns of a shard."""
        return self._predict(self.preprocessor.transform(rows))

    def predict_arrays(self, arrays: Arrays) -> np.ndarray:
        """Score preprocessed rows, and keep their order."""
        numbered = arrays | {"row_id": np.arange(len(arrays["num"]))}
        return self._predict(numbered).values

    def _predict(self, arrays: Arrays) -> Predictions:
        return predict_rows(
            self.model.predict,
            MemoryRows(arrays),
            self.preprocessor,
            World(),
            batch_size=self.method.prediction_rows,
        )

    def save(self, folder: Location, environment: dict[str, str]) -> None:
        self.preprocessor.save(folder)
        (folder / self.method.model_file).write_bytes(self.model.to_bytes())
        sha256 = checksums(folder, [file.name for file in folder.files("")])
        manifest = Manifest(
            spec=self.spec,
            environment=environment,
            sha256=sha256,
            holds_training_rows=self.method.keeps_training_rows,
            is_encoder=self.is_encoder,
        )
        (folder / "manifest.json").write_document(manifest)

    @classmethod
    def load(cls, folder: Location, *, device: str = "cpu", threads: int = 1) -> "Bundle":
        manifest = check_model(folder)
        method = find_method(manifest.spec.method).configure(
            manifest.spec.config, source=str(folder)
        )
        preprocessor = Preprocessor.load(folder)
        content = (folder / method.model_file).read_bytes()
        model = method.load(content, preprocessor, torch.device(device), threads)
        return cls(manifest.spec, method, preprocessor, model, manifest.is_encoder)


def check_model(folder: Location) -> Manifest:
    manifest = (folder / "manifest.json").read_document(Manifest)
    for name, expected in manifest.sha256.items():
        if ".." in name.split("/") or _sha256(folder / name) != expected:
            raise StoreError(f"{folder / name} is damaged. Restore it, or train again.")
    return manifest


def checksums(folder: Location, names: list[str]) -> dict[str, str]:
    return {name: _sha256(folder / name) for name in names}


def copy_model(folder: Location, to: Location) -> list[str]:
    """The names of its files. The manifest comes last, and commits the copy."""
    names = [*check_model(folder).sha256, "manifest.json"]
    for name in names:
        (to / name).write_bytes((folder / name).read_bytes())
    return names


def _sha256(file: Location) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()
