"""What a command's runs have beyond a bare fit: checkpoints, curves and further attempts."""

import os
from dataclasses import dataclass, field

from masklab.config import seconds_from_environment
from masklab.runs.curves import Curves, MLflow, Sink, TensorBoard, mlflow_uri
from masklab.runs.spec import RunRecord, RunSpec
from masklab.storage import Location
from masklab.training.checkpoints import CHECKPOINT_SECONDS, ENDING

MOST_ATTEMPTS = 3  # in a row, that are lost with no new checkpoint between them


def checkpoint_seconds() -> float | None:
    name = "MASKLAB_CHECKPOINT_SECONDS"
    return seconds_from_environment(name, CHECKPOINT_SECONDS) if os.environ.get(name) else None


@dataclass(frozen=True, kw_only=True)
class Tracking:
    """Made on the driver, whose environment the workers may lack."""

    title: str  # such as "masktab on adult, trial 3"
    checkpoints: Location  # shared by the attempts that continue one another
    curves: Location
    experiment: str
    checkpoint_seconds: float | None = field(default_factory=checkpoint_seconds)
    mlflow: str | None = field(default_factory=mlflow_uri)

    def open_curves(self, spec: RunSpec) -> Curves:
        sinks: list[Sink] = [TensorBoard(self.curves)]
        if self.mlflow:
            sinks.append(MLflow(self.mlflow, self.experiment, self.title, spec))
        return Curves(sinks)


class Restarts:
    """A run may lose any number of spot nodes, but one that always dies at once is given up."""

    def __init__(self) -> None:
        self._lost: dict[Location, tuple[list[Location], int]] = {}

    def allow(self, tracking: Tracking, record: RunRecord) -> bool:
        if (record.status, record.stopped_by) != ("failed", "interruption"):
            return False
        newest = tracking.checkpoints.files(ENDING)[-1:]
        before, n_lost = self._lost.get(tracking.checkpoints, ([], 0))
        n_lost = n_lost + 1 if newest == before else 1
        self._lost[tracking.checkpoints] = (newest, n_lost)
        return n_lost < MOST_ATTEMPTS
