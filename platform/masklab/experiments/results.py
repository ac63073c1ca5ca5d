"""What a sweep leaves in the store."""

import statistics
from typing import Any

from masklab.config import Document
from masklab.runs.spec import RunRecord, Status
from masklab.storage import Location


class Trial(Document):
    run: str | None  # None if its settings clashed, so that it never started
    attempt: str | None = None
    config: dict[str, Any]
    status: Status
    validation: dict[str, float] | None = None
    stopped_by: str | None = None
    seconds: float = 0.0
    fit_seconds: float = 0.0
    diagnostics: dict[str, float] = {}
    error: str | None = None

    @classmethod
    def of(cls, record: RunRecord) -> "Trial":
        kept = {"attempt", "status", "stopped_by", "seconds", "fit_seconds", "diagnostics", "error"}
        return cls(
            run=record.spec.run_id,
            config=record.spec.config,
            validation=record.validation or None,
            **record.model_dump(include=kept),
        )


class Final(Document):
    """The chosen settings on one seed."""

    record: RunRecord
    test: dict[str, float] | None = None


class SweepResult(Document):
    sweep: str
    attempt: str
    name: str  # its row on the leaderboard
    method: str
    dataset: str
    fingerprint: str
    split: str
    space: dict[str, Any]
    minutes: float | None
    search_minutes: float | None = None
    seeds_wanted: int
    trials: list[Trial]
    best: Trial | None
    finals: list[Final]  # by seed; the first is the winning trial itself
    seconds: float
    finished: float  # as time.time()
    error: str | None = None
    flags: list[str] = []  # of a `sweep` command that repeats it

    @property
    def key(self) -> str:
        return f"{self.sweep}.{self.attempt}"

    @property
    def done(self) -> list[Final]:
        return [final for final in self.finals if final.record.status == "done"]

    @property
    def test_scores(self) -> list[dict[str, float]]:
        return [final.test for final in self.finals if final.test]

    @property
    def test(self) -> dict[str, float] | None:
        """Each metric's mean over the seeds."""
        scores = self.test_scores
        return {m: statistics.fmean(s[m] for s in scores) for m in scores[0]} if scores else None

    def write(self, store: Location) -> None:
        (store / "results" / f"{self.key}.json").write_document(self)
