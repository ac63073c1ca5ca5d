"""How far a net's training has come: all that a checkpoint must hold to go on from there."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from masklab.data.rows import Batch, Rows
from masklab.training.checkpoints import Snapshot
from masklab.training.context import Predictions
from masklab.training.pace import Pace
from masklab.training.step import Stepper


@dataclass(frozen=True)
class Best:
    score: float
    check: int
    predictions: Predictions
    weights: dict[str, Tensor]


@dataclass
class CountedRows:
    """A stream, whose files come in an order that depends on how many passes it has begun."""

    rows: Rows
    n_passes: int = 0

    def batches(self, size: int, *, shuffle_seed: int | None = None) -> Iterator[Batch]:
        self.n_passes += 1
        return self.rows.batches(size, shuffle_seed=shuffle_seed)

    def wind_to(self, n_passes: int) -> None:
        while self.n_passes < n_passes:
            next(self.batches(1), None)


@dataclass(kw_only=True)
class Course:
    # Over all stages so far.
    stage: int = 0
    steps_before: int = 0
    hurried: bool = False
    history: list[dict[str, float | str]] = field(default_factory=list)
    diagnostics: dict[str, float] = field(default_factory=dict)
    passes: dict[str, int] = field(default_factory=dict)  # that each stream has begun
    # Of this stage.
    step: int = 0
    share_done: float = 0.0
    n_checks: int = 0
    seconds_per_prediction: float | None = None
    notes: dict[str, float] = field(default_factory=dict)  # sums over its steps
    recent: list[Tensor] = field(default_factory=list)  # each step's figures since the last check
    best: Best | None = None

    @property
    def steps(self) -> int:
        return self.steps_before + self.step

    def note(self, pace: Pace) -> None:
        self.step, self.share_done = pace.step, pace.share_done
        self.seconds_per_prediction = pace.seconds_per_prediction
        self.hurried |= pace.hurried

    def next_stage(self) -> "Course":
        return Course(
            stage=self.stage + 1,
            steps_before=self.steps,
            hurried=self.hurried,
            history=self.history,
            diagnostics=self.diagnostics,
        )

    def snapshot(self, stepper: Stepper) -> Snapshot:
        """Every worker must call it."""
        facts = {key: value for key, value in vars(self).items() if key not in ("recent", "best")}
        groups = {
            "weights": stepper.network.state_dict(),
            "optimizer": _numbered(stepper.tensors()),
            "random": _numbered(stepper.world.gather(torch.get_rng_state())),
        }
        if self.recent:  # the workers' mean, which each can then take for its own
            total = stepper.world.sum(torch.stack(self.recent))
            groups["recent"] = {"figures": total / stepper.world.size}
        if best := self.best:
            facts["best"] = [best.score, best.check]
            arrays = vars(best.predictions).items()
            groups["predictions"] = {key: torch.tensor(a) for key, a in arrays if a is not None}
            groups["best"] = best.weights
        return Snapshot.of(groups, facts, steps=self.steps, hurried=self.hurried)

    @classmethod
    def of(cls, saved: Snapshot) -> Self:
        facts = dict(saved.facts)
        if best := facts.get("best"):
            arrays = {key: tensor.numpy() for key, tensor in saved.group("predictions").items()}
            facts["best"] = Best(best[0], best[1], Predictions(**arrays), saved.group("best"))
        return cls(**facts)

    def restore(self, stepper: Stepper, saved: Snapshot) -> None:
        """What lives on the device or in torch itself, but for the weights."""
        world, states = stepper.world, saved.group("optimizer")
        for key, tensor in _numbered(stepper.tensors()).items():
            tensor.copy_(states[key])
        self.recent.extend(row.to(world.device) for row in saved.group("recent").get("figures", []))
        if (random := saved.group("random").get(str(world.rank))) is not None:
            torch.set_rng_state(random)


def _numbered(tensors: list[Tensor]) -> dict[str, Tensor]:
    return {str(index): tensor for index, tensor in enumerate(tensors)}
