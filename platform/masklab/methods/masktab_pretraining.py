"""One MaskTab for tables with different columns, which it tells apart by their text alone."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.errors import ConfigError, Diverged
from masklab.methods.masktab import MaskTab, MaskTabNetwork
from masklab.nn import kernels
from masklab.training.context import Context, Progress
from masklab.training.hardware import keep_freed_memory
from masklab.training.optimizer import AdamW
from masklab.training.pace import Pace
from masklab.training.world import Draws

# The rest of a MaskTab's weights have the same shapes on any table.
_OF_ONE_TABLE = (
    "embedding.names.own",
    "embedding.categories.own",
    "embedding.weight",
    "embedding.bias",
    "task_head.",
)
_SLOPE, _SLOPE_BY_NAME = "slope", "slope_by_name"

Weights = Mapping[str, Tensor]


def check_shareable(method: MaskTab) -> None:
    for key, needed in (("objective", "joint"), ("imputation", "mask")):
        if getattr(method.config, key) != needed:
            raise ConfigError(f"A model for several tables needs {key}={needed}. Leave it out.")


def _build(method: MaskTab, preprocessor: Preprocessor) -> MaskTabNetwork:
    network = method.build(preprocessor)
    with torch.random.fork_rng(devices=[]):  # a word has one target, whatever its table
        torch.manual_seed(0)
        network.embedding.fix_targets()
    return network


def _weights_of(network: MaskTabNetwork, shared: Weights) -> dict[str, Tensor]:
    """A numeric column's slope, which MaskTab learns for each column, follows from its name."""
    weights, embedding = dict(shared), network.embedding
    names = embedding.names.vectors[: len(embedding.weight)]
    slopes = weights.pop(_SLOPE) + names @ weights.pop(_SLOPE_BY_NAME)
    return weights | {"embedding.weight": slopes}


def adapted(method: MaskTab, preprocessor: Preprocessor, shared: Weights) -> MaskTabNetwork:
    """An ordinary MaskTab for this table, which starts from the shared weights."""
    network = _build(method, preprocessor)
    try:
        found = network.load_state_dict(_weights_of(network, shared), strict=False)
        fits = not found.unexpected_keys and all(
            key.startswith((*_OF_ONE_TABLE, "embedding.category_targets"))
            for key in found.missing_keys
        )
    except RuntimeError:
        fits = False
    if not fits:
        raise ConfigError(
            "These settings change the shape of the pretrained net. Leave its sizes alone."
        )
    return network


class _Table(nn.Module):
    """A table's net and its loss as one module, whose weights a call can replace."""

    def __init__(self, method: MaskTab, preprocessor: Preprocessor, rows: Rows) -> None:
        super().__init__()
        self.method, self.rows = method, rows
        self.network = _build(method, preprocessor).requires_grad_(False)
        self.network.task_head.requires_grad_(True)

    def batches(self, seed: int) -> Iterator[Batch]:
        for epoch in itertools.count():
            yield from self.rows.batches(self.method.config.batch_size, shuffle_seed=seed + epoch)

    def forward(self, batch: Batch, draws: Draws) -> Tensor:
        terms = self.method.masked_loss(self.network, batch, draws).terms
        return torch.stack(list(terms.values())).sum()

    def loss(self, shared: Weights, batch: Batch, draws: Draws) -> Tensor:
        weights = {f"network.{key}": x for key, x in _weights_of(self.network, shared).items()}
        with kernels.in_use(seed=draws.seed):
            loss: Tensor = torch.func.functional_call(self, weights, (batch, draws))
        return loss


def _first_weights(network: MaskTabNetwork) -> dict[str, nn.Parameter]:
    weights = {k: x for k, x in network.named_parameters() if not k.startswith(_OF_ONE_TABLE)}
    projection = network.embedding.names.project.weight
    drawn = projection.std() * torch.randn_like(projection.T)
    first = weights | {_SLOPE: torch.zeros_like(drawn[0]), _SLOPE_BY_NAME: drawn}
    return {key: nn.Parameter(x.detach().contiguous().clone()) for key, x in first.items()}


def pretrain_across(
    method: MaskTab, data: Sequence[tuple[Preprocessor, Rows]], context: Context, n_steps: int
) -> dict[str, Tensor]:
    """The tables take turns at MaskTab's joint loss. Each has only a task head of its own."""
    check_shareable(method)
    keep_freed_memory()
    torch.manual_seed(context.seed)
    world, (stage,) = context.world, method.stages()
    tables = [_Table(method, *each).to(world.device) for each in data]
    shared = _first_weights(tables[0].network)
    heads = [weight for table in tables for weight in table.network.task_head.parameters()]
    optimizer = AdamW([*shared.values(), *heads], weight_decay=method.config.weight_decay)
    once = replace(stage.schedule, decay="cosine", epochs=1, max_steps=None)
    pace = Pace(replace(stage, schedule=once), context, steps_per_epoch=n_steps, n_val=0)
    turns = itertools.cycle([(table, table.batches(context.seed)) for table in tables])
    for table, batches in itertools.islice(turns, n_steps):
        batch = next(batches).to(world.device)
        draws = Draws(world, seed=int(torch.randint(2**31, ())), n_rows=len(batch))
        optimizer.zero_grad()
        optimizer.lr.fill_(pace.lr)
        table.loss(shared, batch, draws).backward()
        optimizer.step()
        pace.advance()
        context.report(Progress(stage="pretrain", share_done=pace.share_done))
    if not all(weight.isfinite().all() for weight in shared.values()):
        raise Diverged("Pretraining diverged. Lower its learning rate, with --set lr=0.001.")
    return {key: weight.detach().cpu() for key, weight in shared.items()}
