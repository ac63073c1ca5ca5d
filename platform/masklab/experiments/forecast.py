"""How long a job will take. A guess on paper decides whether it is worth a few measured steps."""

import math
from typing import Any

from masklab.data.arrays import from_arrow
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import MemoryRows, Rows, StreamedRows
from masklab.errors import SettingsClash
from masklab.experiments.sweep import Request
from masklab.methods import find_method
from masklab.methods.base import Method
from masklab.methods.neural import NeuralMethod
from masklab.methods.trees import TreeMethod
from masklab.runs.fit import Job, tuning_data
from masklab.training.context import Context
from masklab.training.estimate import Estimate
from masklab.training.world import World

# A slow CPU core, so that the guess errs towards measuring.
FLOPS, SECONDS_PER_STEP, SECONDS_PER_BOOSTED_CELL = 1e10, 0.003, 2e-8


def method_of(job: Job) -> Method[Any]:
    return find_method(job.spec.method).configure(job.spec.config)


def guess(job: Job) -> tuple[float, float]:
    """Seconds for a run to its caps, and for one epoch or round. Never shown to anyone."""
    method, dataset = method_of(job), job.dataset
    if isinstance(method, TreeMethod):
        n_trees = max(1, len(dataset.schema.classes) - 1)
        n_cells = dataset.n_cells * method.config.n_copies
        per_round = n_cells * n_trees * SECONDS_PER_BOOSTED_CELL
        return per_round * method.config.rounds, per_round
    if not isinstance(method, NeuralMethod):
        return 0.0, 0.0
    n_columns = len(dataset.schema.features)
    try:
        network = method.build(Preprocessor.load(job.encoded.folder))
    except (MemoryError, RuntimeError):  # too large for this machine; the run's record will say
        return 0.0, 0.0
    n_weights = sum(parameter.numel() for parameter in network.parameters())
    per_row = 6 * n_weights * n_columns * (1 + n_columns / 128) / FLOPS  # the last is attention
    total = epoch = 0.0
    for stage in method.stages():
        schedule = stage.schedule
        n_rows = dataset.rows["train"] + dataset.rows["unlabelled"] * stage.with_unlabelled
        steps_per_epoch = math.ceil(n_rows / schedule.rows_per_step(n_rows))
        seconds = n_rows * per_row + steps_per_epoch * SECONDS_PER_STEP
        total += seconds * min(schedule.epochs, (schedule.max_steps or math.inf) / steps_per_epoch)
        epoch = max(epoch, seconds)
    return total, epoch


def measure(job: Job, keeps_rows: bool, world: World) -> Estimate | None:
    """On the first shard of each part, in the process that would run the job."""

    def first_shard(part: str) -> Rows:
        arrays = from_arrow(job.encoded.files(part)[0].read_table())
        return MemoryRows(arrays) if keeps_rows else StreamedRows(lambda: [arrays])

    data = tuning_data(job, *map(first_shard, job.parts))
    context = Context(seed=job.spec.seed, world=world, threads=job.threads)
    return method_of(job).estimate(data, context)


def typical_job(request: Request, threads: int) -> Job:
    """The middle of the space. Its first trial is often one of its cheapest."""
    try:
        return request.job(request.space.middle, threads=threads)
    except SettingsClash:
        return request.job(request.space.start, threads=threads)


def count_waves(request: Request, slots: int, n_folds: int) -> int:
    """How many runs a whole sweep takes one after another."""
    return n_folds * (math.ceil(request.n_trials / slots) + math.ceil((request.seeds - 1) / slots))


def cap_for(job: Job, estimate: Estimate, seconds: float) -> str:
    """A setting, as KEY=VALUE, that ends a run in about `seconds`."""
    method = method_of(job)
    n_steps = estimate.steps * seconds / estimate.seconds
    if not isinstance(method, NeuralMethod):
        return f"rounds={_rounded(n_steps)}"
    # It caps each stage, and the slowest may take its whole share.
    n_rows = round(estimate.rows_per_second * estimate.epoch_seconds)
    rows_per_step = method.stages()[-1].schedule.rows_per_step(n_rows)
    by_rate = seconds * estimate.rows_per_second / rows_per_step
    return f"max_steps={_rounded(min(n_steps, by_rate) / len(method.stages()))}"


def _rounded(count: float) -> int:
    """Down, to two digits."""
    whole = max(1, int(count))
    return whole - whole % int(10 ** max(0, len(str(whole)) - 2))
