"""What identifies a run, and what is recorded of it."""

import secrets
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from masklab.config import Document, digest
from masklab.errors import StoreError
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
    # Of a failed run: "divergence", "interruption" if it lost a process or memory, or None.
    stopped_by: str | None = None
    seconds: float = 0.0
    fit_seconds: float = 0.0  # of those, in the method's own fit: not loading, saving or pausing
    wait_seconds: float = 0.0  # for Ray Data, on the Ray Train worker that waited longest
    predict_seconds: float = 0.0  # for the validation rows
    diagnostics: dict[str, float] = {}
    environment: dict[str, str] = {}
    error: str | None = None
    resumed_step: int | None = None  # of the checkpoint that it went on from
    sample: str | None = None  # how it used only some of the training rows
    notes: list[str] = []  # faults that it got past

    @property
    def is_final(self) -> bool:
        """Whether its checkpoints are of no more use."""
        return self.status == "done" or self.stopped_by in ("scheduler", "divergence")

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


def whole_runs(store: Location, spec: RunSpec) -> Iterator[RunRecord]:
    """The attempts that finished without being cut by a clock, from the earliest."""
    for folder in (store / "artifacts" / spec.run_id).folders():
        with suppress(StoreError):  # it never finished, or its record is damaged
            record = record_file(store, spec, folder.name).read_document(RunRecord)
            if record.status == "done" and record.stopped_by != "clock":
                yield record


def model_folder(store: Location, record: RunRecord) -> Location:
    return artifacts(store, record.spec, record.attempt) / "model"
