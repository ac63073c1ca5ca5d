"""What a study has found on one dataset."""

from dataclasses import dataclass, field
from typing import Any

from masklab.stats.intervals import Interval, Outcome
from masklab.studies.declared import Analysis

CONTRAST = "high - low"  # a condition: the score on the rows with most gaps, less that with fewest


@dataclass(frozen=True, kw_only=True)
class Line:
    variant: str  # or a column, in a study of MET's position codes
    point: dict[str, Any] = field(default_factory=dict)
    condition: str | None = None  # the rows, the outage, or the nearest column
    score: Interval | None
    change: Interval | None = None  # of its own score, by the outage
    difference: Interval | None = None  # from the reference
    verdict: Outcome | None = None
    is_reference: bool = False
    seeds: int
    seconds: float = 0.0  # of a run, on average
    runs: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class Finding:
    study: str
    about: str
    analysis: Analysis
    dataset: str  # as it is shown
    metric: str
    log_target: bool
    part: str  # "test" or "validation"
    n_rows: int
    rows: list[Line]
    notes: list[str]
    n_failed: int = 0
    columns: list[str] = field(default_factory=list)  # of the two matrices, which are seeds' means
    similarity: list[list[float | None]] = field(default_factory=list)
    errors: list[list[float | None]] = field(default_factory=list)
