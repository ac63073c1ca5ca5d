"""How a net describes its training to the loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.config import Decay as Decay
from masklab.data.rows import Batch, Rows
from masklab.data.schema import Schema
from masklab.nn import kernels
from masklab.training.hardware import MOST_ROWS, PIECE_BYTES, Precision
from masklab.training.world import Draws, World

LONG_EPOCH = 64  # steps
LEAST_PATIENCE = 3  # validations, as one or two may be bad by chance


def output_width(schema: Schema) -> int:
    return 1 if schema.task == "regression" else len(schema.classes)


class Network(nn.Module):
    """`forward(batch)` gives (B, d_output): class logits, or a standardised value."""

    widest = 512  # the most floats that it holds for a cell, which sizes the pieces of a prediction
    n_train = math.inf  # the rows that it is trained on, once they are known

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        self.is_regression = schema.task == "regression"
        self.d_output = output_width(schema)

    def attach(self, train: Rows, world: World) -> None:
        """Called once before training, for a net that keeps something of the training rows."""

    def losses(self, batch: Batch) -> "Losses":
        """What a supervised stage minimises."""
        return Losses({"task": self.task_loss(self(batch), batch)})

    def task_loss(self, output: Tensor, batch: Batch) -> Tensor:
        assert batch.y is not None
        if self.is_regression:
            return mean_over_rows((output[:, 0] - batch.y).square(), batch)
        return mean_over_rows(F.cross_entropy(output, batch.y, reduction="none"), batch)

    def members_loss(self, outputs: Tensor, batch: Batch) -> Tensor:
        """The mean loss of predictions (B, members, d_output), not the loss of their mean."""
        assert batch.y is not None
        y = batch.y[:, None].expand(outputs.shape[:2])
        if self.is_regression:
            return mean_over_rows((outputs[..., 0] - y).square().mean(dim=1), batch)
        losses = F.cross_entropy(outputs.transpose(1, 2), y, reduction="none")
        return mean_over_rows(losses.mean(dim=1), batch)

    def members_mean(self, outputs: Tensor) -> Tensor:
        """The mean of the members' values, or the log of the mean of their probabilities."""
        if self.is_regression:
            return outputs.mean(dim=1)
        return outputs.log_softmax(dim=-1).logsumexp(dim=1) - math.log(outputs.shape[1])

    def represent_rows(self, batch: Batch) -> Tensor | None:
        """Each row's representation (B, width), if the net has one to offer."""
        return None

    def guess_gaps(self, batch: Batch) -> Tensor | None:
        """A guess at every gap (B, C), as a scaled number or a code, if the net has learned to."""
        return None

    def hidden_matrices(self) -> list[Tensor]:
        """The weights that Muon may train: those of linear layers, but not of the heads."""
        return []

    def repeated_blocks(self) -> list[nn.Module]:
        """They size the pieces of a batch on a CPU, and are compiled on a GPU."""
        return []

    def forward_in_pieces(self, batch: Batch) -> Tensor:
        """`forward`, as prediction runs it."""
        return in_pieces(self, batch, widest=self.widest)

    @torch.no_grad()
    def predict(self, batch: Batch) -> np.ndarray:
        """In float32 on any device, so that a model scores as it did in validation."""
        output = self.forward_in_pieces(batch.to(next(self.parameters()).device))
        values: Tensor = output[:, 0] if self.is_regression else output.softmax(dim=1)
        return values.cpu().numpy()


@torch.no_grad()
def in_pieces(work: Callable[[Batch], Tensor], batch: Batch, *, widest: int) -> Tensor:
    """`work(batch)` by the kernels, in bounded memory. `widest` is a cell's most floats."""
    n_rows = max(1, PIECE_BYTES // (4 * widest * batch.missing.shape[1]))
    n_rows = min(MOST_ROWS, n_rows * (torch.get_num_threads() if batch.missing.is_cpu else 8))
    with kernels.in_use():
        starts = range(0, max(1, len(batch)), n_rows)
        return torch.cat([work(batch.take(slice(start, start + n_rows))) for start in starts])


def mean_over_rows(losses: Tensor, batch: Batch) -> Tensor:
    return (losses if batch.weight is None else losses * batch.weight).mean()


@dataclass(frozen=True)
class Losses:
    terms: dict[str, Tensor]  # summed and minimised
    notes: dict[str, Tensor] = field(default_factory=dict)  # only recorded


def task_losses(network: Network, batch: Batch, _: Draws) -> Losses:
    return network.losses(batch)


@dataclass(frozen=True, kw_only=True)
class Schedule:
    lr: float
    decay: Decay
    weight_decay: float
    batch_size: int  # over all workers
    epochs: int
    max_steps: int | None
    check_every: int  # steps between validations, where an epoch is longer
    patience: int  # validations without a new best
    max_batch_size: int = 0  # up to which a large table doubles the batch
    patience_steps: int | None = None  # shortens patience, where validations are far apart
    precision: Precision = "fp32"
    muon_lr: float = 0.0  # for the net's `hidden_matrices`; at 0, AdamW trains them too
    averaging: float = 0.0  # the decay of a moving average of the weights, if one is validated

    def rows_per_step(self, n_rows: int) -> int:
        size = self.batch_size
        while n_rows > LONG_EPOCH * size and 2 * size <= self.max_batch_size:
            size *= 2
        return size

    def count_steps(self, steps_per_epoch: int) -> int:
        n_steps = self.epochs * steps_per_epoch
        return min(n_steps, self.max_steps or n_steps)

    def count_patience(self, steps_per_check: int) -> int:
        if self.patience_steps is None:
            return self.patience
        return min(self.patience, max(LEAST_PATIENCE, -(-self.patience_steps // steps_per_check)))


@dataclass(frozen=True, kw_only=True)
class Stage:
    name: str
    loss: Callable[[Any, Batch, Draws], Losses]  # takes the network
    trains: tuple[str, ...]  # the network's submodules, or "" for all of it; the rest is frozen
    schedule: Schedule
    stop_on: Literal["metric", "budget"] = "metric"  # a label-free stage has no metric
    with_unlabelled: bool = False  # whether rows without a target join in; batches then have no y
    time_share: float = 1.0  # of what is left, under a deadline
    before: Callable[[Any, Rows, World], None] | None = None  # sees the training rows
    # The loss is a mean over rows, keeps no state and never reads a tensor's value. Only then may
    # a batch be taken in pieces, a step be replayed as a CUDA graph, and `auto` mean bfloat16.
    rowwise: bool = False
    frozen: Callable[[Any, Batch], Tensor] | None = None  # gives `batch.features`, once if they fit
