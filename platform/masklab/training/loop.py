"""The one training loop: every optimiser step of every net happens here."""

import itertools
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from masklab.data.rows import Batch, TuningData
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
from masklab.training.pace import Pace
from masklab.training.stage import Losses, Network, Stage
from masklab.training.world import Draws

STEPS_PER_REPORT = 16


def train(network: Network, stages: list[Stage], data: TuningData, context: Context) -> Outcome:
    """Run the stages in turn. The last stops on the metric, and its best weights are kept."""
    network.to(context.world.device)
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
        diagnostics={
            key: total / run.pace.step for run in runs for key, total in run.notes.items()
        },
    )


class _Objective(nn.Module):
    """Network and loss as one module: DDP only averages gradients of what passes through it."""

    def __init__(self, network: Network, stage: Stage) -> None:
        super().__init__()
        self.network, self.stage = network, stage

    def forward(self, batch: Batch, draws: Draws) -> Losses:
        return self.stage.loss(self.network, batch, draws)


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
        self.rows, n_rows = data.train, data.n_train
        if stage.with_unlabelled and data.unlabelled:
            self.rows, n_rows = data.unlabelled, data.n_unlabelled
        self.rows_per_worker = max(1, stage.schedule.batch_size // context.world.size)
        steps_per_epoch = -(-(n_rows // context.world.size) // self.rows_per_worker)
        self.steps_per_check = min(steps_per_epoch, stage.schedule.check_every)
        self.pace = Pace(stage, context, steps_per_epoch=steps_per_epoch, n_val=data.n_val)
        self.best: _Best | None = None
        self.stopped_by: StoppedBy = "budget"
        self.history: list[dict[str, float | str]] = []
        self.notes: dict[str, float] = defaultdict(float)  # sums over all steps

    def run(self) -> None:
        network, stage, world, pace = self.network, self.stage, self.context.world, self.pace
        network.requires_grad_(False).eval()
        if stage.before:
            stage.before(network, self.data.train, world)
        trained = (
            nn.ModuleList(map(network.get_submodule, stage.trains)).requires_grad_(True).train()
        )
        optimizer = torch.optim.AdamW(
            trained.parameters(), weight_decay=stage.schedule.weight_decay, fused=True
        )
        objective = world.wrap(_Objective(network, stage))
        torch.manual_seed(self._seed(0, world.rank))  # for dropout
        recent: list[Tensor] = []  # kept on the device: reading a loss would wait for its step
        for batch in self._batches():
            draws = Draws(world, seed=self._seed(1, pace.step), n_rows=len(batch))
            losses = objective(batch.to(world.device), draws)
            optimizer.param_groups[0]["lr"] = pace.lr
            optimizer.zero_grad()
            torch.stack(list(losses.terms.values())).sum().backward()
            optimizer.step()
            recent.append(torch.stack([*losses.terms.values(), *losses.notes.values()]).detach())
            pace.advance()
            if pace.step % self.steps_per_check == 0 or pace.share_done == 1:
                self._record(losses, recent)
                recent.clear()
                if not self._check():
                    break
                trained.train()
            elif pace.step % STEPS_PER_REPORT == 0:
                self._report()
        if self.best:
            network.load_state_dict(self.best.weights)

    def _seed(self, purpose: int, count: int) -> int:
        entropy = [self.context.seed, self.index, purpose, count]
        return int(np.random.SeedSequence(entropy).generate_state(1)[0])

    def _batches(self) -> Iterator[Batch]:
        for epoch in itertools.count():
            yield from self.rows.batches(self.rows_per_worker, shuffle_seed=self._seed(2, epoch))

    def _record(self, losses: Losses, recent: list[Tensor]) -> None:
        world = self.context.world
        means = (world.sum(torch.stack(recent).mean(dim=0)) / world.size).tolist()
        figures = dict(zip([*losses.terms, *losses.notes], means, strict=True))
        for key in losses.notes:
            self.notes[key] += figures[key] * len(recent)
        self.history.append({"stage": self.stage.name, "step": self.pace.step, **figures})

    def _check(self) -> bool:
        """Validate, and say whether to go on. All workers see the same figures, so they agree."""
        goes_on = self.pace.share_done < 1
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            return self._diverged()
        if self.stage.stop_on == "budget":
            return goes_on

        started, preprocessor = time.time(), self.data.preprocessor
        predictions = predict_rows(
            self.network.eval().predict, self.data.val, preprocessor, self.context.world
        )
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

    def _report(self, n_checks: int | None = None) -> None:
        best = self.best.score if self.best else None
        self.context.report(
            Progress(
                stage=self.stage.name, share_done=self.pace.share_done, best=best, n_checks=n_checks
            )
        )
