"""What identifies a run, and what is recorded of it."""

import secrets
import time
from typing import Any, Literal

from masklab.config import Document, digest
from masklab.storage import Location

Status = Literal["done", "pruned", "failed"]


class RunSpec(Document):
    """All that decides a result. Paths, devices and worker counts are not part of it."""

    run_id: str
    fingerprint: str
    split: str
    method: str
    method_version: int
    config: dict[str, Any]  # every setting, so that a later default cannot change a stored run
    seed: int


class RunRecord(Document):
    """Written last: an attempt without one never finished. It has no test field."""

    spec: RunSpec
    attempt: str
    dataset: str  # as it is shown
    status: Status
    validation: dict[str, float] = {}  # of a pruned run, the best before it was stopped
    steps: int = 0
    stopped_by: str | None = None
    seconds: float = 0.0
    fit_seconds: float = 0.0  # of those, in the method's own fit: not loading, saving or pausing
    wait_seconds: float = 0.0  # for Ray Data, on the Ray Train worker that waited longest
    predict_seconds: float = 0.0  # for the validation rows
    diagnostics: dict[str, float] = {}
    environment: dict[str, str] = {}
    error: str | None = None

    @property
    def key(self) -> str:
        return f"{self.spec.run_id}.{self.attempt}"


def run_id(
    *, fingerprint: str, split: str, method: str, version: int, changed: dict[str, Any], seed: int
) -> str:
    """`changed` holds the settings that are off their default, so a new one renames no old run."""
    return digest([fingerprint, split, method, version, changed, seed])


def new_attempt() -> str:
    """Sorts by time, and is unique, so that no file in the store has two writers."""
    return f"{time.strftime('%Y%m%dT%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


def record_file(store: Location, spec: RunSpec, attempt: str) -> Location:
    return store / "records" / f"{spec.run_id}.{attempt}.json"


def artifacts(store: Location, spec: RunSpec, attempt: str) -> Location:
    return store / "artifacts" / spec.run_id / attempt


def model_folder(store: Location, record: RunRecord) -> Location:
    return artifacts(store, record.spec, record.attempt) / "model"
