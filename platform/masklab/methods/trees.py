"""What the trees share: their matrices, their clock and their outcome."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import ClassVar, TypeVar

import numpy as np
import torch

from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.rows import Batch, Rows, TuningData
from masklab.methods.base import Method, Model
from masklab.methods.settings.trees import GapsConfig, RoundsConfig
from masklab.methods.settings.trees import TreeConfig as TreeConfig
from masklab.metrics import merit
from masklab.nn.masking import hide_at_mixed_rates
from masklab.training.checkpoints import Snapshot, as_bytes, as_tensor
from masklab.training.context import Context, Outcome, Progress, StoppedBy, predict_rows
from masklab.training.estimate import Estimate
from masklab.training.world import World

ROWS_PER_BATCH = 65_536
ROUNDS_PER_ENTRY = 25  # of the history
SECONDS_PER_REPORT = 0.25  # for slow rounds: a report is also the chance to stop the run
SAMPLED_CELLS, SAMPLED_SECONDS = 2_000_000, 0.5  # of boosting, for an estimate


def features(batch: Batch) -> np.ndarray:
    """Numbers and then category codes (B, C), with NaN for a gap."""
    matrix = np.concatenate([batch.num.numpy(), batch.cat.numpy().astype(np.float32)], axis=1)
    matrix[batch.missing.numpy()] = np.nan
    return matrix


def per_class(predicted: np.ndarray, preprocessor: Preprocessor) -> np.ndarray:
    """A binary model's one probability as two. Anything else as it is."""
    if predicted.ndim == 1 and preprocessor.schema.task != "regression":
        return np.stack([1 - predicted, predicted], axis=1)
    return predicted


@dataclass(frozen=True)
class Matrix:
    x: np.ndarray
    y: np.ndarray
    weight: np.ndarray | None

    @classmethod
    def collect(cls, rows: Rows, *, has_classes: bool, n_rows: int | None = None) -> "Matrix":
        """All rows, or the first `n_rows`."""
        xs, ys, weights = [], [], []
        for batch in islice(rows.batches(n_rows or ROWS_PER_BATCH), 1 if n_rows else None):
            assert batch.y is not None
            # The libraries refuse a validation class that training never saw.
            known = batch.y.numpy() >= 0 if has_classes else slice(None)
            xs.append(features(batch)[known])
            ys.append(batch.y.numpy()[known])
            if batch.weight is not None:
                weights.append(batch.weight.numpy()[known])
        return cls(
            np.concatenate(xs), np.concatenate(ys), np.concatenate(weights) if weights else None
        )

    def with_gaps(self, config: RoundsConfig, context: Context) -> "Matrix":
        """A tree meets a row only once, so copies stand in for a net's epochs."""
        if not (isinstance(config, GapsConfig) and config.simulated_gaps):
            return self
        n_copies, (n_rows, n_columns) = config.gap_copies, self.x.shape
        random = np.random.default_rng([context.seed, context.world.rank])
        x = np.tile(self.x, (n_copies, 1))
        for copy in np.split(x, n_copies):
            draws = torch.from_numpy(random.random((n_rows, n_columns + 1), np.float32))
            hidden = hide_at_mixed_rates(
                draws, mask_prob=config.gap_prob, mask_ratio=config.simulated_gaps
            )
            copy[hidden.numpy()] = np.nan
        # Together they weigh as much as their row, so penalties keep their meaning.
        weight = np.ones(n_rows, np.float32) if self.weight is None else self.weight
        return Matrix(x, np.tile(self.y, n_copies), np.tile(weight / n_copies, n_copies))

    def of_all(self, world: World) -> "Matrix":
        """Every worker's rows. Of a table sorted by its target, one share may hold one class."""
        if world.size == 1:
            return self
        shares = world.gather(self)
        x, y = (np.concatenate([getattr(share, key) for share in shares]) for key in "xy")
        weights = [share.weight for share in shares if share.weight is not None]
        return Matrix(x, y, np.concatenate(weights) if weights else None)


@dataclass
class Referee:
    """Early stopping and the deadline, so that all libraries follow the same rule."""

    config: RoundsConfig
    context: Context
    preprocessor: Preprocessor
    started: float = field(default_factory=time.time)
    n_rounds: int = 0
    best_round: int = 0  # counted from 1
    best: float = 0.0
    stopped_by: StoppedBy = "budget"
    history: list[dict[str, float | str]] = field(default_factory=list)
    n_rows: int = 0  # that a round learns from, over all workers
    scores: list[float] = field(default_factory=list)
    _reported: float = 0.0
    _entered: tuple[float, int] = field(default_factory=lambda: (time.time(), 0))  # and the round
    _figures: dict[str, float] = field(default_factory=dict)

    @property
    def seconds_left(self) -> float:
        """For boosting. A tenth of the time is left for predicting and saving."""
        deadline = self.context.deadline
        return deadline - (deadline - self.started) / 10 - time.time() if deadline else math.inf

    def stops_after(self, score: float, *, by_clock: bool = True) -> bool:
        """Take a round's validation score: AUC, accuracy, or RMSE of the standardised target.

        Several workers go by the mean of their figures, so that no rounding can part them.
        """
        world = self.context.world
        score = self.note(world.mean(score))
        if self.n_rounds % ROUNDS_PER_ENTRY == 0:
            seconds, n_rounds = time.time() - self._entered[0], self.n_rounds - self._entered[1]
            self._entered = (time.time(), self.n_rounds)
            self._figures = {
                "step": self.n_rounds,
                self.preprocessor.schema.metric: score,
                "rows_per_second": self.n_rows * n_rounds / max(seconds, 1e-9),
            }
            self._report()
        elif time.time() > self._reported + SECONDS_PER_REPORT:
            self._report()
        is_timed = by_clock and self.context.deadline is not None
        if self.n_rounds - self.best_round >= self.config.rounds_of_patience:
            self.stopped_by = "patience"
        elif is_timed and world.mean(self.seconds_left) < 0:
            self.stopped_by = "clock" if self.n_rounds < self.config.rounds else "budget"
        return self.stopped_by != "budget"

    def note(self, score: float) -> float:
        """Count a round, and return its score in the target's units."""
        metric = self.preprocessor.schema.metric
        self.scores.append(score)
        score *= self.preprocessor.fitted.target_scale
        self.n_rounds += 1
        is_early = self.n_rounds <= getattr(self.config, "min_rounds", 1)
        if is_early or merit(metric, score) > merit(metric, self.best):
            self.best_round, self.best = self.n_rounds, score
        if self.n_rounds % ROUNDS_PER_ENTRY == 0:
            self.history.append({"stage": self.config.stage, "step": self.n_rounds, metric: score})
        return score

    def resume(self) -> bytes | None:
        """The library's state at the last checkpoint, whose rounds then count as done."""
        checkpoints = self.context.checkpoints
        if not (saved := checkpoints.latest() if checkpoints else None):
            return None
        for score in saved.facts["scores"]:
            self.note(score)
        self._entered = (time.time(), self.n_rounds)
        return as_bytes(saved.tensors["state"])

    def save_if_due(self, state: Callable[[], bytes], n_rounds: int | None = None) -> None:
        """After a round that was not the last. `state` is that after `n_rounds`, or else all."""
        checkpoints, scores = self.context.checkpoints, self.scores
        if checkpoints and self.n_rounds < self.config.rounds and checkpoints.is_due():
            scores = scores[:n_rounds]
            checkpoints.save(
                Snapshot({"state": as_tensor(state())}, {"scores": scores}, len(scores))
            )

    def _report(self) -> None:
        self._reported = time.time()
        self.context.report(
            Progress(
                stage=self.config.stage,
                share_done=self.n_rounds / self.config.rounds,
                best=self.best,
                figures=self._figures,
            )
        )


TreeConfigT = TypeVar("TreeConfigT", bound=RoundsConfig)


class TreeMethod(Method[TreeConfigT]):
    prediction_rows = ROWS_PER_BATCH
    gpu_caveat: ClassVar[str | None] = None  # how its settings differ on a GPU
    trainer: ClassVar[str | None] = None  # Ray Train's, if several workers can share its rows

    @classmethod
    def can_use_gpu(cls) -> bool:
        """Whether the installed library can. It then does, if its context's device is one."""
        return False

    @abstractmethod
    def boost(self, train: Matrix, val: Matrix, referee: Referee) -> Model:
        """Boost until the referee says stop, and keep the trees up to its best round."""

    def encoding(self) -> Encoding:
        config = self.config
        return Encoding(
            scaling="none", min_count=config.min_count, max_categories=config.max_categories
        )

    def fit(self, data: TuningData, context: Context) -> tuple[Model, Outcome]:
        has_classes = bool(data.preprocessor.schema.classes)
        train, val = (
            Matrix.collect(rows, has_classes=has_classes) for rows in (data.train, data.val)
        )
        n_rows = len(train.y) * context.world.size
        referee = Referee(self.config, context, data.preprocessor, n_rows=n_rows)
        model = self.boost(
            train.with_gaps(self.config, context), val.of_all(context.world), referee
        )
        started = time.time()
        validation = predict_rows(
            model.predict, data.val, data.preprocessor, context.world, batch_size=ROWS_PER_BATCH
        )
        return model, Outcome(
            steps=referee.n_rounds,
            stopped_by=referee.stopped_by,
            validation=validation,
            predict_seconds=time.time() - started,
            history=referee.history,
            diagnostics={"best_round": referee.best_round},
        )

    def estimate(self, data: TuningData, context: Context) -> Estimate:
        """From a few rounds on a sample. A round's time is taken to grow as the rows do."""
        schema, n_workers = data.preprocessor.schema, context.world.size
        context = replace(context, world=replace(context.world, rank=0, size=1))
        share = min(1.0, SAMPLED_CELLS / (data.n_train * len(schema.features)))
        train, val = (
            Matrix.collect(rows, has_classes=bool(schema.classes), n_rows=math.ceil(share * n_rows))
            for rows, n_rows in ((data.train, data.n_train), (data.val, data.n_val))
        )
        copied = train.with_gaps(self.config, context)

        def seconds(n_rounds: int) -> float:
            config = self.config.model_copy(update={"rounds": n_rounds, "patience": n_rounds})
            started = time.perf_counter()
            type(self)(config).boost(copied, val, Referee(config, context, data.preprocessor))
            return time.perf_counter() - started

        setting_up, n_rounds = min(seconds(1), seconds(1)), 4  # the first call loads things
        while (boosting := seconds(1 + n_rounds) - setting_up) < SAMPLED_SECONDS:
            if n_rounds >= self.config.rounds:
                break
            n_rounds *= 4
        scale = min(data.n_train, self.max_rows or math.inf) / n_workers / len(train.y)
        per_round = scale * max(boosting, 1e-6) / n_rounds
        return Estimate(
            seconds=scale * setting_up + per_round * self.config.rounds,
            epoch_seconds=per_round,
            rows_per_second=data.n_train / per_round,
            steps=self.config.rounds,
        )
