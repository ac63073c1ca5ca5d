"""How long a run would take, from a few of its steps."""

import statistics
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace

import torch

from masklab.data.rows import Batch, MemoryRows, TuningData
from masklab.training.context import Context
from masklab.training.feed import SHARE_FOR_ROWS
from masklab.training.hardware import spare_bytes
from masklab.training.loop import Plan, make_stepper
from masklab.training.stage import Network, Stage
from masklab.training.world import World

SECONDS_PER_CALL = 0.2  # a slower batch is timed on a part of its rows
SECONDS_PER_TIMING = 0.5
MOST_CALLS = 12


@dataclass(frozen=True, kw_only=True)
class Estimate:
    seconds: float  # of one run to its caps; stopping early can only shorten it
    epoch_seconds: float  # in the slowest stage
    rows_per_second: float  # likewise
    steps: int


def estimate(network: Network, stages: list[Stage], data: TuningData, context: Context) -> Estimate:
    """Trains `network` a little, on one batch. Workers are taken to add up without loss."""
    alone = replace(context.world, rank=0, size=1)
    network.to(alone.device).attach(data.train, alone)
    parts = [_estimate_stage(network, s, data, context.world, alone) for s in stages]
    slowest = max(parts, key=lambda part: part.epoch_seconds)
    return replace(
        slowest,
        seconds=sum(part.seconds for part in parts),
        steps=sum(part.steps for part in parts),
    )


def _estimate_stage(
    network: Network, stage: Stage, data: TuningData, world: World, alone: World
) -> Estimate:
    plan = Plan.of(stage, data, world)
    batch = next(data.train.batches(plan.rows_per_worker)).to(alone.device)
    stepper = make_stepper(network, stage, alone, seconds_left=lambda _: 0.0)
    n_checks = -(-plan.n_steps // plan.steps_per_check) if stage.stop_on == "metric" else 0
    n_trained = plan.n_rows * plan.n_steps / plan.steps_per_epoch
    n_predicted = n_checks * data.n_val
    per_encoding = n_encoded = 0.0
    if frozen := stage.frozen:
        per_encoding = _seconds_per_row(lambda rows: frozen(network, rows), batch)
        row = frozen(network, batch.take(slice(1)))
        batch = replace(batch, features=row.expand(len(batch), *row.shape[1:]).contiguous())
        n_kept = spare_bytes(alone) * SHARE_FOR_ROWS / row.nbytes * world.size
        keeps = isinstance(data.train, MemoryRows) and plan.n_rows < n_kept
        n_encoded = min(n_trained, plan.n_rows) + data.n_val if keeps else n_trained + n_predicted
    with closing(stepper):
        per_step = _seconds_per_row(lambda rows: stepper.step(rows, seed=0, lr=0.0), batch)
    per_prediction = _seconds_per_row(network.eval().predict, batch) if n_checks else 0.0
    seconds = n_trained * per_step + n_predicted * per_prediction + n_encoded * per_encoding
    rate = world.size / (per_step + per_encoding)
    return Estimate(
        seconds=seconds / world.size,
        epoch_seconds=plan.n_rows / rate,
        rows_per_second=rate,
        steps=plan.n_steps,
    )


def _seconds_per_row(work: Callable[[Batch], object], batch: Batch) -> float:
    def seconds(n_rows: int) -> float:
        started = time.perf_counter()
        work(batch.take(slice(n_rows)))
        if batch.row_id.is_cuda:
            torch.cuda.synchronize()
        return time.perf_counter() - started

    n_rows = len(batch) if batch.row_id.is_cuda else min(2, len(batch))
    seconds(n_rows)  # the first call sets things up
    while n_rows < len(batch):
        # The quicker of two, as one stall on a few rows would be multiplied by the whole batch.
        if (taken := min(seconds(n_rows), seconds(n_rows))) >= SECONDS_PER_CALL:
            return taken / n_rows
        n_rows = min(len(batch), n_rows * max(2, int(SECONDS_PER_CALL / taken)))
    times = [seconds(n_rows)]
    while len(times) < MOST_CALLS and sum(times) < SECONDS_PER_TIMING:
        times.append(seconds(n_rows))
    return statistics.median(times) / n_rows
