"""The sweeps behind each paper's main table, and a rough count of their GPU hours."""

import math
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from masklab.data.names import OBESITY_FOLDS, TABRED
from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, MemoryRows
from masklab.data.schema import ROW_ID, Schema
from masklab.data.text import HASH, with_text
from masklab.experiments import protocols
from masklab.methods import find_method
from masklab.methods.neural import NeuralMethod
from masklab.methods.trees import TreeMethod
from masklab.training.world import Draws, World

# Measured on one H100 (docs/speed.md). Every net is taken to reach the same rate of arithmetic.
MASKTAB_COLUMNS, MASKTAB_ROWS_PER_SECOND = 696, 10_863
# Assumed.
EPOCHS, SECONDS_PER_STEP = 30, 0.002  # of a stage that stops early; the least for a step
ROUNDS, CELLS_PER_SECOND = 1000, 2e9  # of a GBDT on a GPU
WIDTHS, N_ROWS = (10, 20, 30), 8  # of the tables on which arithmetic is counted


@dataclass(frozen=True)
class Shape:
    n_train: int
    n_columns: int
    n_folds: int = 1


@dataclass(frozen=True)
class Grid:
    datasets: dict[str, Shape]
    methods: tuple[str, ...]


GRIDS = {
    "masktab": Grid(  # its Table 2
        {name: Shape(table.rows[0], table.n_columns) for name, table in TABRED.items()},
        (
            *("masktab", "xgboost", "lightgbm", "catboost", "mlp", "snn", "dcnv2", "resnet"),
            *("mlp-plr", "trompt", "ft-transformer", "tabr", "tabnet", "transtab", "cm2"),
        ),
    ),
    "met": Grid(  # its Tables 1 and 2, with LightGBM for their GBDT
        {
            "fashion-mnist": Shape(54_000, 784),
            "cifar10": Shape(45_000, 3072),
            "mnist": Shape(54_000, 784),
            "covtype": Shape(11_340, 12),
            "obesity": Shape(202, 465, OBESITY_FOLDS),
            "income": Shape(27_146, 14),
            "criteo": Shape(34_380_463, 39),
            "arrhythmia": Shape(348, 279),
            "thyroid": Shape(6000, 21),
        },
        (
            *("met", "met-s", "lightgbm", "random-forest", "mlp"),
            *("rf-g", "met-r", "vime", "dacl", "subtab"),
        ),
    ),
}


def gpu_hours(
    name: str, dataset: str, shape: Shape, *, trials: int | None, seeds: int | None
) -> float:
    """Of a sweep under TabReD's protocol, with every run from the middle of its space."""
    kind, protocol = find_method(name), protocols.TABRED
    space = protocol.space(kind, dataset=dataset, file=None, settings={})
    n_runs = shape.n_folds * ((trials or space.trials) + (seeds or protocol.seeds) - 1)
    method = kind.configure(space.fixed | space.middle, dataset=dataset)
    if isinstance(method, TreeMethod):
        per_round = max(SECONDS_PER_STEP, shape.n_train * shape.n_columns / CELLS_PER_SECOND)
        return n_runs * ROUNDS * per_round / 3600 if name in ("xgboost", "catboost") else 0.0
    assert isinstance(method, NeuralMethod)
    seconds = 0.0
    for stage, flops in zip(method.stages(), flops_per_row(method, shape.n_columns), strict=True):
        schedule = stage.schedule
        steps_per_epoch = math.ceil(shape.n_train / schedule.rows_per_step(shape.n_train))
        n_steps = schedule.count_steps(steps_per_epoch)
        if stage.stop_on == "metric":
            n_steps = min(n_steps, EPOCHS * min(steps_per_epoch, schedule.check_every))
        n_rows = min(shape.n_train, schedule.rows_per_step(shape.n_train))
        seconds += n_steps * max(SECONDS_PER_STEP, n_rows * flops / _flops_per_second())
    return n_runs * seconds / 3600


@cache
def _flops_per_second() -> float:
    method = find_method("masktab").configure({})
    assert isinstance(method, NeuralMethod)
    return MASKTAB_ROWS_PER_SECOND * flops_per_row(method, MASKTAB_COLUMNS)[0]


_counted: dict[str, np.ndarray] = {}


def flops_per_row(method: NeuralMethod[Any], n_columns: int) -> list[float]:
    """In each stage. Counted on three narrow tables, as it is at most quadratic in the width."""
    key = method.name + method.config.model_dump_json(exclude={"batch_size", "check_every"})
    if key not in _counted:
        _counted[key] = np.polyfit(WIDTHS, [count_flops(method, width) for width in WIDTHS], 2)
    curves = _counted[key].clip(min=0).T
    return [float(np.polyval(curve, n_columns)) for curve in curves]


def count_flops(method: NeuralMethod[Any], n_columns: int) -> list[float]:
    """For a row of a synthetic table, forward and backward, in each stage."""
    random = np.random.default_rng(0)
    numbers = {f"x{index}": random.normal(size=N_ROWS) for index in range(n_columns)}
    table = pa.table(numbers | {"y": random.normal(size=N_ROWS), ROW_ID: np.arange(N_ROWS)})
    schema = Schema(numeric=tuple(numbers), categorical=(), target="y", task="regression")
    preprocessor = Preprocessor.fit(schema, lambda: [table], method.encoding())
    if method.encoding().text_model:
        preprocessor = with_text(preprocessor, HASH)
    arrays, network, counts = preprocessor.transform(table), method.build(preprocessor), []
    network.attach(MemoryRows(arrays), World())
    for stage in method.stages():
        batch = Batch.of(arrays)
        if stage.frozen:
            batch = replace(batch, features=stage.frozen(network, batch))
        with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
            losses = stage.loss(network, batch, Draws(World(), seed=0, n_rows=N_ROWS))
            torch.stack([*losses.terms.values()]).sum().backward()
        counts.append(counter.get_total_flops() / N_ROWS)
    return counts
