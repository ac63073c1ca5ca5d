"""The one training loop: every net is trained, validated and stopped here."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch

from masklab.data.rows import Batch, Rows, StreamedRows, TuningData
from masklab.errors import Diverged
from masklab.metrics import merit
from masklab.training.checkpoints import Snapshot
from masklab.training.context import Context, Outcome, Progress, StoppedBy, predict_rows
from masklab.training.course import Best, CountedRows, Course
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
    if isinstance(data.train, StreamedRows):
        pooled = data.unlabelled and CountedRows(data.unlabelled)
        data = replace(data, train=CountedRows(data.train), unlabelled=pooled)
    network.to(context.world.device).attach(data.train, context.world)
    saved = context.checkpoints.latest() if context.checkpoints else None
    course = Course.of(saved) if saved else Course()
    while True:
        run = _StageRun(network, stages[course.stage], data, context, course)
        run.run(saved)
        if course.stage == len(stages) - 1:
            break
        course, saved = course.next_stage(), None
    network.eval()
    assert course.best is not None
    return Outcome(
        steps=course.steps,
        stopped_by="clock" if course.hurried else run.stopped_by,
        validation=course.best.predictions,
        predict_seconds=(run.pace.seconds_per_prediction or 0.0) * data.n_val,
        history=course.history,
        diagnostics=course.diagnostics,
    )


def train_without_labels(
    network: Network, stages: list[Stage], data: TuningData, context: Context
) -> None:
    """Stages that stop on their budget, in one process."""
    network.to(context.world.device).attach(data.train, context.world)
    course = Course()
    for stage in stages:
        _StageRun(network, stage, data, context, course).run(None)
        course = course.next_stage()
    network.eval()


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
    patience: int

    @classmethod
    def of(cls, stage: Stage, data: TuningData, world: World) -> "Plan":
        schedule, rows, n_rows = stage.schedule, data.train, data.n_train
        if stage.with_unlabelled and data.unlabelled:
            rows, n_rows = data.unlabelled, data.n_unlabelled
        rows_per_worker = max(1, schedule.rows_per_step(n_rows) // world.size)
        steps_per_epoch = -(-(n_rows // world.size) // rows_per_worker)
        steps_per_check = min(steps_per_epoch, schedule.check_every)
        return cls(
            rows=rows,
            n_rows=n_rows,
            rows_per_worker=rows_per_worker,
            steps_per_epoch=steps_per_epoch,
            steps_per_check=steps_per_check,
            n_steps=schedule.count_steps(steps_per_epoch),
            patience=schedule.count_patience(steps_per_check),
        )


class _StageRun:
    def __init__(
        self, network: Network, stage: Stage, data: TuningData, context: Context, course: Course
    ) -> None:
        self.network, self.stage, self.data, self.context = network, stage, data, context
        self.course = course
        self.plan = plan = Plan.of(stage, data, context.world)
        self.pace = Pace(
            stage,
            context,
            steps_per_epoch=plan.steps_per_epoch,
            n_val=data.n_val,
            rows_per_step=stage.schedule.rows_per_step(plan.n_rows),
        )
        self.pace.resume(course.step, course.share_done)
        self.pace.seconds_per_prediction = course.seconds_per_prediction
        self.stopped_by: StoppedBy = "budget"
        self._figures: dict[str, float] = {}
        self._reported = time.time()
        self._checked = (course.step, time.perf_counter())

    def run(self, saved: Snapshot | None) -> None:
        network, stage, world, course = self.network, self.stage, self.context.world, self.course
        if saved:
            network.load_state_dict(saved.group("weights"))
        network.requires_grad_(False).eval()
        if stage.before:
            stage.before(network, self.data.train, world)
            if saved:  # it may have measured with weights that have learnt since
                network.load_state_dict(saved.group("weights"))
        rows = feed(self.plan.rows, network, stage, world)
        val = feed(self.data.val, network, stage, world)
        torch.manual_seed(self._seed(0, world.rank))  # for dropout outside the kernels
        stepper = make_stepper(network, stage, world, seconds_left=self.pace.seconds_left)
        with closing(stepper):
            batches = self._batches(rows)
            if saved:
                batches = self._resumed(batches, stepper, saved)
            self._step_until_stopped(stepper, batches, val)
            choices = {f"{stage.name}_{key}": float(x) for key, x in stepper.choices().items()}
        course.note(self.pace)
        course.diagnostics |= {key: total / course.step for key, total in course.notes.items()}
        course.diagnostics |= choices
        if course.best:
            network.load_state_dict(course.best.weights)

    def _step_until_stopped(self, stepper: Stepper, batches: Iterator[Batch], val: Rows) -> None:
        pace, recent = self.pace, self.course.recent
        for batch in batches:
            recent.append(stepper.step(batch, seed=self._seed(1, pace.step), lr=pace.lr))
            pace.advance()
            is_check = pace.step % self.plan.steps_per_check == 0 or pace.share_done == 1
            if is_check:
                self._record(stepper)
                with stepper.averaged():
                    if not self._check(val):
                        break
                stepper.trained.train()
                self._checked = (pace.step, time.perf_counter())
            elif pace.step % STEPS_PER_REPORT == 0 or self._report_is_due():
                self._report()
            else:
                continue
            if (checkpoints := self.context.checkpoints) and checkpoints.is_due():
                self.course.note(pace)
                self.course.passes = {key: rows.n_passes for key, rows in self._streams().items()}
                checkpoints.save(self.course.snapshot(stepper))

    def _seed(self, purpose: int, count: int) -> int:
        entropy = [self.context.seed, self.course.stage, purpose, count]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _batches(self, rows: Rows) -> Iterator[Batch]:
        for epoch in itertools.count(self.pace.step // self.plan.steps_per_epoch):
            yield from rows.batches(self.plan.rows_per_worker, shuffle_seed=self._seed(2, epoch))

    def _resumed(
        self, batches: Iterator[Batch], stepper: Stepper, saved: Snapshot
    ) -> Iterator[Batch]:
        """The epoch's batches that were trained on are read again, and passed over."""
        n_done = self.pace.step % self.plan.steps_per_epoch
        for key, rows in self._streams().items():
            is_in_a_pass = rows is self.plan.rows and n_done > 0
            rows.wind_to(self.course.passes.get(key, 0) - is_in_a_pass)
        first = next(batches)
        stepper.pieces(first)  # measuring draws random numbers, so it goes before they are set
        self.course.restore(stepper, saved)
        return itertools.islice(itertools.chain([first], batches), n_done, None)

    def _streams(self) -> dict[str, CountedRows]:
        return {key: rows for key, rows in vars(self.data).items() if isinstance(rows, CountedRows)}

    def _record(self, stepper: Stepper) -> None:
        world, course, step = self.context.world, self.course, self.pace.step
        means = (world.sum(torch.stack(course.recent).mean(dim=0)) / world.size).tolist()
        figures = dict(zip([*stepper.terms, *stepper.notes], means, strict=True))
        for key in stepper.notes:
            course.notes[key] = course.notes.get(key, 0.0) + figures[key] * len(course.recent)
        course.history.append({"stage": self.stage.name, "step": step, **figures})
        course.n_checks += 1
        course.recent.clear()
        n_rows = (step - self._checked[0]) * self.plan.n_rows / self.plan.steps_per_epoch
        self._figures = figures | {
            "step": step,
            "loss": sum(figures[key] for key in stepper.terms),
            "rows_per_second": n_rows / (time.perf_counter() - self._checked[1]),
        }

    def _check(self, val: Rows) -> bool:
        """Validate, and say whether to go on. All workers see the same figures, so they agree."""
        course, goes_on = self.course, self.pace.share_done < 1
        self.context.world.share_running_figures(self.network)
        if not torch.stack([p.sum() for p in self.network.parameters()]).isfinite().all():
            return self._diverged()
        if self.stage.stop_on == "budget":
            self._report()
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
        score = predictions.score(preprocessor.schema)[metric]
        course.history[-1][metric] = self._figures[metric] = score
        if course.best is None or merit(metric, score) > merit(metric, course.best.score):
            weights = {key: tensor.clone() for key, tensor in self.network.state_dict().items()}
            course.best = Best(score, course.n_checks, predictions, weights)
        elif goes_on and course.n_checks - course.best.check >= self.plan.patience:
            self.stopped_by, goes_on = "patience", False
        self._report(course.n_checks if goes_on else None)
        return goes_on

    def _diverged(self) -> bool:
        if self.course.best is None:
            raise Diverged(
                f"Training diverged in its {self.stage.name} stage. Lower its learning rate."
            )
        self.stopped_by = "divergence"
        return False

    def _report_is_due(self) -> bool:
        return self.context.world.size == 1 and time.time() > self._reported + SECONDS_PER_REPORT

    def _report(self, n_checks: int | None = None) -> None:
        self._reported, best = time.time(), self.course.best
        self.context.report(
            Progress(
                stage=self.stage.name,
                share_done=self.pace.share_done,
                best=best.score if best else None,
                n_checks=n_checks,
                figures=self._figures,
            )
        )
