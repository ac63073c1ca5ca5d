"""The one training loop: every net is trained, validated and stopped here."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from masklab.data.rows import Batch, Rows, TuningData
from masklab.errors import RunError
from masklab.metrics import merit
from masklab.training.context import (
    Context,
    Outcome,
    Predictions,
    Progress,
    StoppedBy,
    predict_rows,
)
from masklab.training.feed import feed
from masklab.training.gpu import GpuStepper
from masklab.training.pace import Pace
from masklab.training.stage import Network, Stage
from masklab.training.step import Stepper
from masklab.training.world import World

STEPS_PER_REPORT = 16
SECONDS_PER_REPORT = 0.5  # for a lone worker's slow steps: a report is also the chance to stop it


def train(network: Network, stages: list[Stage], data: TuningData, context: Context) -> Outcome:
    """Run the stages in turn. The last stops on the metric, and its best weights are kept."""
    network.to(context.world.device).attach(data.train, context.world)
    runs = []
    for index, stage in enumerate(stages):
        runs.append(_StageRun(network, stage, data, context, index))
        runs[-1].run()
    network.eval()
    last = runs[-1]
    assert last.best is not None
    return Outcome(
        steps=sum(run.pace.step for run in runs),
        stopped_by="clock" if any(run.pace.hurried for run in runs) else last.stopped_by,
        validation=last.best.predictions,
        predict_seconds=(last.pace.seconds_per_prediction or 0.0) * data.n_val,
        history=[entry for run in runs for entry in run.history],
        diagnostics={key: figure for run in runs for key, figure in run.diagnostics.items()},
    )


def make_stepper(
    network: Network, stage: Stage, world: World, *, seconds_left: Callable[[float], float]
) -> Stepper:
    if world.device.type == "cuda":
        return GpuStepper(network, stage, world, seconds_left)
    return Stepper(network, stage, world)


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A stage's rows, and the steps that they make."""

    rows: Rows
    n_rows: int
    rows_per_worker: int
    steps_per_epoch: int
    steps_per_check: int
    n_steps: int

    @classmethod
    def of(cls, stage: Stage, data: TuningData, world: World) -> "Plan":
        schedule, rows, n_rows = stage.schedule, data.train, data.n_train
        if stage.with_unlabelled and data.unlabelled:
            rows, n_rows = data.unlabelled, data.n_unlabelled
        rows_per_worker = max(1, schedule.batch_size // world.size)
        steps_per_epoch = -(-(n_rows // world.size) // rows_per_worker)
        return cls(
            rows=rows,
            n_rows=n_rows,
            rows_per_worker=rows_per_worker,
            steps_per_epoch=steps_per_epoch,
            steps_per_check=min(steps_per_epoch, schedule.check_every),
            n_steps=schedule.count_steps(steps_per_epoch),
        )


@dataclass(frozen=True)
class _Best:
    score: float
    check: int
    predictions: Predictions
    weights: dict[str, Tensor]


class _StageRun:
    def __init__(
        self, network: Network, stage: Stage, data: TuningData, context: Context, index: int
    ) -> None:
        self.network, self.stage, self.data, self.context = network, stage, data, context
        self.index = index
        self.plan = plan = Plan.of(stage, data, context.world)
        self.pace = Pace(stage, context, steps_per_epoch=plan.steps_per_epoch, n_val=data.n_val)
        self.best: _Best | None = None
        self.stopped_by: StoppedBy = "budget"
        self.history: list[dict[str, float | str]] = []
        self.notes: dict[str, float] = defaultdict(float)  # sums over all steps
        self.diagnostics: dict[str, float] = {}
        self._reported = time.time()

    def run(self) -> None:
        network, stage, world, pace = self.network, self.stage, self.context.world, self.pace
        network.requires_grad_(False).eval()
        if stage.before:
            stage.before(network, self.data.train, world)
        rows = feed(self.plan.rows, network, stage, world)
        val = feed(self.data.val, network, stage, world)
        torch.manual_seed(self._seed(0, world.rank))  # for dropout outside the kernels
        stepper = make_stepper(network, stage, world, seconds_left=pace.seconds_left)
        with closing(stepper):
            self._step_until_stopped(stepper, rows, val)
            choices = {f"{stage.name}_{key}": float(x) for key, x in stepper.choices().items()}
        self.diagnostics = {key: total / pace.step for key, total in self.notes.items()} | choices
        if self.best:
            network.load_state_dict(self.best.weights)

    def _step_until_stopped(self, stepper: Stepper, rows: Rows, val: Rows) -> None:
        pace = self.pace
        recent: list[Tensor] = []
        for batch in self._batches(rows):
            recent.append(stepper.step(batch, seed=self._seed(1, pace.step), lr=pace.lr))
            pace.advance()
            if pace.step % self.plan.steps_per_check == 0 or pace.share_done == 1:
                self._record(stepper, recent)
                recent.clear()
                if not self._check(val):
                    break
                stepper.trained.train()
            elif pace.step % STEPS_PER_REPORT == 0 or self._report_is_due():
                self._report()

    def _seed(self, purpose: int, count: int) -> int:
        entropy = [self.context.seed, self.index, purpose, count]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _batches(self, rows: Rows) -> Iterator[Batch]:
        for epoch in itertools.count():
            yield from rows.batches(self.plan.rows_per_worker, shuffle_seed=self._seed(2, epoch))

    def _record(self, stepper: Stepper, recent: list[Tensor]) -> None:
        world = self.context.world
        means = (world.sum(torch.stack(recent).mean(dim=0)) / world.size).tolist()
        figures = dict(zip([*stepper.terms, *stepper.notes], means, strict=True))
        for key in stepper.notes:
            self.notes[key] += figures[key] * len(recent)
        self.history.append({"stage": self.stage.name, "step": self.pace.step, **figures})

    def _check(self, val: Rows) -> bool:
        """Validate, and say whether to go on. All workers see the same figures, so they agree."""
        goes_on = self.pace.share_done < 1
        self.context.world.share_running_figures(self.network)
        if not torch.stack([p.sum() for p in self.network.parameters()]).isfinite().all():
            return self._diverged()
        if self.stage.stop_on == "budget":
            return goes_on

        started, preprocessor = time.time(), self.data.preprocessor
        predictions = predict_rows(
            self.network.eval().predict, val, preprocessor, self.context.world
        )
        # Kept features make later validations quick, but no other rows.
        if not (self.stage.frozen and self.pace.seconds_per_prediction):
            self.pace.seconds_per_prediction = (time.time() - started) / self.data.n_val
        if not np.isfinite(predictions.values).all():
            return self._diverged()
        metric = preprocessor.schema.metric
        score = self.history[-1][metric] = predictions.score(preprocessor.schema)[metric]
        n_checks = len(self.history)
        if self.best is None or merit(metric, score) > merit(metric, self.best.score):
            weights = {key: tensor.clone() for key, tensor in self.network.state_dict().items()}
            self.best = _Best(score, n_checks, predictions, weights)
        elif goes_on and n_checks - self.best.check >= self.stage.schedule.patience:
            self.stopped_by, goes_on = "patience", False
        self._report(n_checks if goes_on else None)
        return goes_on

    def _diverged(self) -> bool:
        if self.best is None:
            raise RunError(
                f"Training diverged in its {self.stage.name} stage. Lower its learning rate."
            )
        self.stopped_by = "divergence"
        return False

    def _report_is_due(self) -> bool:
        return self.context.world.size == 1 and time.time() > self._reported + SECONDS_PER_REPORT

    def _report(self, n_checks: int | None = None) -> None:
        self._reported = time.time()
        best = self.best.score if self.best else None
        self.context.report(
            Progress(
                stage=self.stage.name, share_done=self.pace.share_done, best=best, n_checks=n_checks
            )
        )
