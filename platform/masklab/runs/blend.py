"""Any model folder as a weighted mean of members. A method's own model is a blend of one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from masklab.data.arrays import Arrays
from masklab.data.schema import Schema
from masklab.methods import ENSEMBLE
from masklab.runs.bundle import Bundle, Manifest, check_model, checksums, copy_model
from masklab.runs.spec import RunSpec
from masklab.stats.blending import calibrated
from masklab.storage import Location


def mixed(spec: RunSpec, members: Sequence[np.ndarray]) -> np.ndarray:
    """An ensemble's predictions from its members', which its spec has the weights of."""
    if spec.method != ENSEMBLE:
        return members[0].astype(np.float64)
    weights = spec.config["weights"].values()
    values = np.sum(
        [w * x.astype(np.float64) for w, x in zip(weights, members, strict=True)], axis=0
    )
    return calibrated(values, spec.config["calibration"]) if spec.config["calibration"] else values


@dataclass(frozen=True)
class Blend:
    spec: RunSpec
    members: list[Bundle]

    @classmethod
    def load(cls, folder: Location, *, device: str = "cpu", threads: int = 1) -> "Blend":
        spec, folders = (folder / "manifest.json").read_document(Manifest).spec, [folder]
        if spec.method == ENSEMBLE:
            check_model(folder)
            folders = [folder / _member(index) for index in range(len(spec.config["weights"]))]
        return cls(spec, [Bundle.load(each, device=device, threads=threads) for each in folders])

    @property
    def schema(self) -> Schema:
        return self.members[0].preprocessor.schema

    def encode(self, rows: pa.Table) -> list[Arrays]:
        """For each member, as each has a preprocessing of its own."""
        return [member.preprocessor.transform(rows) for member in self.members]

    def predict_encoded(self, encoded: list[Arrays]) -> np.ndarray:
        pairs = zip(self.members, encoded, strict=True)
        return mixed(self.spec, [member.predict_arrays(arrays) for member, arrays in pairs])

    def predict(self, rows: pa.Table) -> np.ndarray:
        """Class probabilities, or values as they are scored: perhaps logs."""
        if not len(rows):
            return np.empty((0, len(self.schema.classes)) if self.schema.classes else 0)
        return self.predict_encoded(self.encode(rows))


def _member(index: int) -> str:
    return f"members/{index}"


def save_ensemble(spec: RunSpec, members: Sequence[Location], folder: Location) -> None:
    """With copies of its members, so that the folder stands alone."""
    names = [
        f"{_member(index)}/{name}"
        for index, member in enumerate(members)
        for name in copy_model(member, folder / _member(index))
    ]
    manifests = [(member / "manifest.json").read_document(Manifest) for member in members]
    manifest = Manifest(
        spec=spec,
        environment=manifests[0].environment,
        sha256=checksums(folder, names),
        holds_training_rows=any(each.holds_training_rows for each in manifests),
    )
    (folder / "manifest.json").write_document(manifest)
