"""A run's learning curves as they grow: for TensorBoard in the store, and for MLflow if asked."""

import os
import struct
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from masklab.errors import ConfigError, first_line
from masklab.runs.spec import RunSpec
from masklab.storage import Location
from masklab.training.context import Progress

SECONDS_PER_FLUSH = 30.0
MLFLOW_BATCH = 1000  # its limit


@dataclass(frozen=True)
class Point:
    stage: str
    step: int
    time: float
    figures: Mapping[str, float]

    def tagged(self) -> dict[str, float]:
        return {f"{self.stage}/{key}": x for key, x in self.figures.items() if key != "step"}


class Sink(Protocol):
    def write(self, points: list[Point]) -> None: ...

    def close(self, status: str) -> None: ...


class Curves:
    """Watching never fails a run: a sink that cannot be written is told of, and tried again."""

    def __init__(self, sinks: list[Sink]) -> None:
        self._waiting: dict[Sink, list[Point]] = {sink: [] for sink in sinks}
        self._last: tuple[str, float] | None = None
        self._flushed = time.monotonic()
        self.faults: dict[Sink, str] = {}

    def add(self, progress: Progress) -> None:
        step = progress.figures.get("step")
        if step is None or self._last == (progress.stage, step):
            return
        self._last = (progress.stage, step)
        for points in self._waiting.values():
            points.append(Point(progress.stage, int(step), time.time(), progress.figures))
        if time.monotonic() > self._flushed + SECONDS_PER_FLUSH:
            self.flush()

    def flush(self) -> None:
        for sink, points in self._waiting.items():
            try:
                if points:
                    sink.write(points)
                    points.clear()
                    self.faults.pop(sink, None)
            except Exception as error:
                self.faults[sink] = f"{type(sink).__name__} lacks some curves: {first_line(error)}"
        self._flushed = time.monotonic()

    def close(self, status: str) -> None:
        self.flush()
        for sink in self._waiting:
            with suppress(Exception):
                sink.close(status)


class TensorBoard:
    """A new file for each flush, since S3 has no appends."""

    def __init__(self, folder: Location) -> None:
        self._folder = folder.with_patience(0)

    def write(self, points: list[Point]) -> None:
        from tensorboardX.proto.event_pb2 import Event
        from tensorboardX.record_writer import masked_crc32c

        records = []
        for point in points:
            event = Event(wall_time=point.time, step=point.step)
            for tag, value in point.tagged().items():
                event.summary.value.add(tag=tag, simple_value=value)
            content = event.SerializeToString()
            for part in (struct.pack("<Q", len(content)), content):
                records += [part, struct.pack("<I", masked_crc32c(part))]
        file = self._folder / f"events.out.tfevents.{time.time():.6f}"
        file.write_bytes(b"".join(records), durable=False)

    def close(self, status: str) -> None:
        """Its files have no end."""


class MLflow:
    def __init__(self, uri: str, experiment: str, title: str, spec: RunSpec) -> None:
        self._uri, self._experiment, self._title, self._spec = uri, experiment, title, spec
        self._run: str | None = None

    def write(self, points: list[Point]) -> None:
        client = _mlflow_client(self._uri)
        from mlflow.entities import Metric, Param

        if self._run is None:
            spec, experiment = self._spec, mlflow_experiment(self._uri, self._experiment)
            tags = {key: str(value) for key, value in spec.model_dump(exclude={"config"}).items()}
            self._run = client.create_run(experiment, tags=tags, run_name=self._title).info.run_id
            client.log_batch(self._run, params=[Param(k, str(v)) for k, v in spec.config.items()])
        metrics = [
            Metric(tag, value, int(1000 * point.time), point.step)
            for point in points
            for tag, value in point.tagged().items()
        ]
        for start in range(0, len(metrics), MLFLOW_BATCH):
            client.log_batch(self._run, metrics=metrics[start : start + MLFLOW_BATCH])

    def close(self, status: str) -> None:
        if self._run:
            _mlflow_client(self._uri).set_terminated(self._run, status)


def experiment_name(dataset: str) -> str:
    return f"masklab-{dataset}"


def mlflow_uri() -> str | None:
    return os.environ.get("MASKLAB_MLFLOW") or None


def mlflow_experiment(uri: str, name: str) -> str:
    """Its id. A command asks first, so that its runs do not race to make it."""
    client = _mlflow_client(uri)
    try:
        found = client.get_experiment_by_name(name)
        return str(found.experiment_id if found else client.create_experiment(name))
    except Exception as error:
        raise _unusable(error) from error


def _mlflow_client(uri: str) -> Any:
    # Its defaults would hold training up for minutes, and report usage to its makers.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "10")
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    try:
        from mlflow.tracking import MlflowClient

        return MlflowClient(uri)
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"MASKLAB_MLFLOW is set, and {error.name} is not installed. "
            "In masklab's folder, run: pip install '.[mlflow]'"
        ) from error
    except Exception as error:
        raise _unusable(error) from error


def _unusable(error: Exception) -> ConfigError:
    return ConfigError(
        f"Cannot use the MLflow that MASKLAB_MLFLOW names: {first_line(error)}. "
        "Start it, correct the address, or unset the variable."
    )
