"""What speed.py times. Each contender works through the batches that it is given, without end."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import plain
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.rows import Batch, MemoryRows, TuningData
from masklab.data.schema import ROW_ID, Schema
from masklab.methods.masktab import MaskTab, MaskTabConfig
from masklab.methods.masktab_plus import MaskTabPlus, MaskTabPlusConfig
from masklab.methods.met import Met, MetConfig
from masklab.methods.neural import NeuralModel
from masklab.nn.masking import count_visible, simulate_missing
from masklab.training.context import Context
from masklab.training.hardware import uses_bf16
from masklab.training.world import World

N_ROWS, N_LEVELS, MISSING, D_TEXT = 1024, 20, 0.3, 768
ENDLESS = 10**9
MASKTAB, MET = MaskTabConfig(), MetConfig()  # the papers' sizes, and two adversarial steps


@dataclass(frozen=True, kw_only=True)
class Task:
    n_columns: int
    batch_size: int
    trains: bool  # or predicts
    device: str
    threads: int

    @property
    def side(self) -> int:
        """Of the matrices that measure the machine."""
        return 1024 if self.device == "cpu" else 8192


def synthetic_table(n_columns: int) -> tuple[Preprocessor, MemoryRows]:
    """An eighth of the columns are categories, as in HomeCredit. Text vectors are random."""
    random = np.random.default_rng(0)
    names, n_numeric = [f"column {i}" for i in range(n_columns)], n_columns - n_columns // 8
    columns = [random.normal(size=N_ROWS) for _ in names[:n_numeric]]
    columns += [random.integers(N_LEVELS, size=N_ROWS).astype(str) for _ in names[n_numeric:]]
    table = pa.table(
        {
            n: pa.array(c, mask=random.random(N_ROWS) < MISSING)
            for n, c in zip(names, columns, strict=True)
        }
        | {"y": random.choice(["no", "yes"], N_ROWS), ROW_ID: np.arange(N_ROWS)}
    )
    schema = Schema(
        numeric=tuple(names[:n_numeric]),
        categorical=tuple(names[n_numeric:]),
        target="y",
        task="binary",
        classes=("no", "yes"),
    )
    encoding = Encoding(scaling="standard", min_count=1, max_categories=N_LEVELS)
    preprocessor = Preprocessor.fit(schema, lambda: [table], encoding)
    for key, count in {"names": n_columns, "categories": N_LEVELS * (n_columns // 8)}.items():
        preprocessor.arrays[key] = random.standard_normal((count, D_TEXT), np.float32)
    return preprocessor, MemoryRows(preprocessor.transform(table))


@dataclass
class _Given:
    given: Iterator[Batch]

    def batches(self, size: int, *, shuffle_seed: int | None = None) -> Iterator[Batch]:
        return self.given


def ours(kind: Any, task: Task, preprocessor: Preprocessor, batches: Iterator[Batch]) -> None:
    """Through `fit` and `load`, as every command goes."""
    method = kind.configure({"batch_size": task.batch_size, "check_every": ENDLESS})
    device = torch.device(task.device)
    if task.trains:
        rows = _Given(batches)
        data = TuningData(preprocessor=preprocessor, train=rows, val=rows, n_train=ENDLESS, n_val=1)
        method.fit(data, Context(seed=0, world=World(device=device), threads=task.threads))
    weights = NeuralModel(method.build(preprocessor)).to_bytes()
    model = method.load(weights, preprocessor, device, task.threads)
    for batch in batches:
        model.predict(batch)


def masktab_plus(task: Task, preprocessor: Preprocessor, batches: Iterator[Batch]) -> None:
    """With the quantiles of a long table, so that it has all its bins."""
    for index in range(len(preprocessor.schema.numeric)):
        preprocessor.arrays[f"knots/{index}"] = np.tile(np.linspace(-3, 3, 1000), (2, 1))
    ours(MaskTabPlus, task, preprocessor, batches)


def _eager(
    task: Task,
    batches: Iterator[Batch],
    optimizer: torch.optim.Optimizer,
    loss: Callable[[Batch], Tensor],
    logits: Callable[[Batch], Tensor],
) -> None:
    for arrived in batches:
        batch = arrived.to(torch.device(task.device))
        if task.trains:
            optimizer.zero_grad()
            loss(batch).backward()
            optimizer.step()
        else:
            with torch.no_grad():
                logits(batch).softmax(dim=1).cpu()


def plain_masktab(task: Task, preprocessor: Preprocessor, batches: Iterator[Batch]) -> None:
    network = MaskTab(MASKTAB).build(preprocessor).to(task.device)
    dropout = partial(F.dropout, p=MASKTAB.dropout, training=task.trains)
    net = plain.Plain(plain.weights_of(network), dropout)

    def loss(batch: Batch) -> Tensor:
        draws = torch.rand(len(batch), task.n_columns + 1, device=task.device)
        hidden = simulate_missing(
            batch.missing, draws, mask_prob=MASKTAB.mask_prob, mask_ratio=MASKTAB.mask_ratio
        )
        return plain.masktab_loss(net, MASKTAB, batch, hidden)

    optimizer = torch.optim.AdamW(network.parameters(), MASKTAB.lr)
    _eager(task, batches, optimizer, loss, partial(plain.masktab_logits, net, MASKTAB))


def plain_met(task: Task, preprocessor: Preprocessor, batches: Iterator[Batch]) -> None:
    network = Met(MET).build(preprocessor).to(task.device)
    dropout = partial(F.dropout, p=MET.dropout, training=task.trains)
    net = plain.Plain(plain.weights_of(network), dropout)
    n_visible = count_visible(task.n_columns, MET.mask_ratio)

    def loss(batch: Batch) -> Tensor:
        order = torch.rand(batch.missing.shape, device=task.device).argsort(dim=1)
        noise = torch.randn(len(batch), n_visible, device=task.device)
        return plain.met_loss(net, MET, batch, order, noise)

    optimizer = torch.optim.AdamW(network.autoencoder.parameters(), MET.lr)
    _eager(task, batches, optimizer, loss, partial(plain.met_logits, net, MET))


def ft_transformer(task: Task, preprocessor: Preprocessor, batches: Iterator[Batch]) -> None:
    from rtdl_revisiting_models import FTTransformer

    model = FTTransformer(
        n_cont_features=len(preprocessor.schema.numeric),
        cat_cardinalities=preprocessor.n_codes,
        d_out=2,
        n_blocks=MASKTAB.n_blocks,
        d_block=MASKTAB.d_token,
        attention_n_heads=MASKTAB.n_heads,
        attention_dropout=0.0,
        ffn_d_hidden=None,
        ffn_d_hidden_multiplier=MASKTAB.hidden_factor,
        ffn_dropout=MASKTAB.dropout,
        residual_dropout=0.0,
    )
    model.to(task.device).train(task.trains)

    def logits(batch: Batch) -> Tensor:
        return model(batch.num, batch.cat if preprocessor.n_codes else None)

    def loss(batch: Batch) -> Tensor:
        assert batch.y is not None
        return F.cross_entropy(logits(batch), batch.y)

    optimizer = torch.optim.AdamW(model.make_parameter_groups(), MASKTAB.lr)
    _eager(task, batches, optimizer, loss, logits)


def matrix_multiply(task: Task, _: Preprocessor, batches: Iterator[Batch]) -> None:
    """One product for each batch, in the precision that masklab chooses for the task."""
    lower = task.trains and uses_bf16("auto", torch.device(task.device), torch.nn.Identity())
    dtype = torch.bfloat16 if lower else torch.float32
    a, b, out = torch.randn(3, task.side, task.side, device=task.device, dtype=dtype)
    for _batch in batches:
        torch.mm(a, b, out=out)


def _masktab_flops(task: Task) -> float:
    m, d = task.n_columns, MASKTAB.d_token
    forward = MASKTAB.n_blocks * m * (8 * d**2 + 6 * d**2 * MASKTAB.hidden_factor + 4 * m * d)
    return forward * (3 if task.trains else 1)


def _ft_transformer_flops(task: Task) -> float:
    """It has one token more, and its last block computes only that token's output."""
    m, d = task.n_columns + 1, MASKTAB.d_token
    block = _masktab_flops(replace(task, n_columns=m, trains=False)) / MASKTAB.n_blocks
    forward = (MASKTAB.n_blocks - 1 + 1 / m) * block + 4 * (m - 1) * d**2
    return forward * (3 if task.trains else 1)


def _plus_flops(task: Task) -> float:
    plus = MaskTabPlusConfig()
    d_inputs = task.n_columns * plus.d_cell + (plus.n_blocks - 1) * plus.d_block
    return 2 * plus.n_members * d_inputs * plus.d_block * (3 if task.trains else 1)


def _met_flops(task: Task) -> float:
    m, d = task.n_columns, MET.d_token

    def block(n_tokens: int) -> int:
        return n_tokens * (8 * d**2 + 4 * d * MET.d_hidden + 4 * n_tokens * d)

    if not task.trains:
        return MET.n_encoder_blocks * block(m) + 2 * m * d * MET.head_width
    encoder = MET.n_encoder_blocks * block(count_visible(m, MET.mask_ratio))
    return (encoder + MET.n_decoder_blocks * block(m)) * (6 + 2 * MET.adv_steps)


@dataclass(frozen=True)
class Contender:
    work: Callable[[Task, Preprocessor, Iterator[Batch]], None]
    flops_per_row: Callable[[Task], float]  # of the blocks' products, by the papers' equations


MACHINE, PLUS = "matrix multiply", "masktab-plus"
CONTENDERS = {
    MACHINE: Contender(matrix_multiply, lambda task: 2 * task.side**3 / task.batch_size),
    "MaskTab": Contender(partial(ours, MaskTab), _masktab_flops),
    "plain MaskTab": Contender(plain_masktab, _masktab_flops),
    "FT-Transformer": Contender(ft_transformer, _ft_transformer_flops),
    "MET": Contender(partial(ours, Met), _met_flops),
    "plain MET": Contender(plain_met, _met_flops),
    PLUS: Contender(masktab_plus, _plus_flops),
}
