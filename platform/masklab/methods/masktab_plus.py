"""MaskTab's gap vectors, hidden cells and joint loss, in a net whose cost is linear in columns."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import RARE, Preprocessor
from masklab.data.rows import Batch
from masklab.methods.neural import NeuralMethod
from masklab.methods.settings.nets import MaskTabPlusConfig as MaskTabPlusConfig
from masklab.nn.binned import BinnedCells
from masklab.nn.masking import hide_at_mixed_rates
from masklab.training.stage import Losses, Network, Stage, mean_over_rows
from masklab.training.world import Draws


class MemberHeads(nn.Module):
    """From (members, B, width) to (B, members, d_output), by a linear layer for each member."""

    def __init__(self, n_members: int, width: int, d_output: int) -> None:
        super().__init__()
        weight = torch.empty(n_members, width, d_output).uniform_(-1, 1) / width**0.5
        self.weight = nn.Parameter(weight)
        self.bias = nn.Parameter(torch.zeros(n_members, 1, d_output))

    def forward(self, states: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, states, self.weight).transpose(0, 1)


class MaskTabPlusNetwork(Network):
    """As in TabM-mini, members differ only in how they scale the input, and in their heads."""

    category_targets: Tensor

    def __init__(self, config: MaskTabPlusConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        n_members, d_cell, width = config.n_members, config.d_cell, config.d_block
        self.n_numeric, self.n_codes = len(preprocessor.schema.numeric), preprocessor.n_codes
        self.d_cell, n_columns = d_cell, len(preprocessor.schema.features)
        self.cells = BinnedCells(preprocessor, n_bins=config.n_bins, d_cell=d_cell)
        self.widest = n_members * max(d_cell, width // n_columns)
        self.views = nn.Parameter(
            torch.randn(n_members, 1, n_columns).repeat_interleave(d_cell, dim=2)
        )
        widths = [n_columns * d_cell, *[width] * (config.n_blocks - 1)]
        self.layers = nn.ModuleList(nn.Linear(d_in, width) for d_in in widths)
        self.task_head = MemberHeads(n_members, width, self.d_output)
        self.shortcut = nn.ParameterList(
            [torch.zeros(widths[0], self.d_output)] if config.shortcut else []
        )
        self.cell_head = nn.Linear(width, self.n_numeric + len(self.n_codes) * d_cell)
        # Fixed, as learned targets could all merge.
        targets = F.normalize(torch.randn(sum(self.n_codes), d_cell), dim=1)
        self.register_buffer("category_targets", targets)
        self.rebuilds = config.mask_prob * config.mask_ratio * config.reconstruction_weight > 0

    def encode(self, batch: Batch, missing: Tensor) -> tuple[Tensor, Tensor]:
        """The members' states (members, B, width) and outputs, without the cells in `missing`."""
        cells = self.cells(batch.num, batch.cat, missing).flatten(1)
        first, *others = self.layers
        weight, bias = first.get_parameter("weight"), first.get_parameter("bias")
        if torch.compiler.is_exporting() or len(cells) < 2 * len(weight):
            states = first(cells * self.views).relu()
        else:  # the same, by scaling the weights, as they are fewer than the cells
            scaled = (weight * self.views).flatten(0, 1)
            states = (cells @ scaled.T).unflatten(1, (len(self.views), -1)) + bias
            states = states.relu().transpose(0, 1).contiguous()
        for layer in others:
            states = layer(states).relu()
        outputs = self.task_head(states)
        for linear in self.shortcut:
            outputs = outputs + (cells @ linear)[:, None]
        return states, outputs

    def rebuild(self, states: Tensor) -> tuple[Tensor, Tensor]:
        """The numbers (B, N), and the categories' targets (B, categorical columns, D)."""
        cells = self.cell_head(states.mean(dim=0))
        directions = cells[:, self.n_numeric :].unflatten(1, (len(self.n_codes), self.d_cell))
        return cells[:, : self.n_numeric], directions

    def forward(self, batch: Batch) -> Tensor:
        return self.members_mean(self.encode(batch, batch.missing)[1])

    def represent_rows(self, batch: Batch) -> Tensor:
        return self.encode(batch, batch.missing)[0].mean(dim=0)

    def guess_gaps(self, batch: Batch) -> Tensor | None:
        if not self.rebuilds:
            return None
        numbers, directions = self.rebuild(self.encode(batch, batch.missing)[0])
        cells, targets = [numbers], self.category_targets.split(self.n_codes or [0])
        for direction, own in zip(directions.unbind(dim=1), targets, strict=False):
            nearness = direction @ own.T
            nearness[:, RARE] = -torch.inf  # it has no label
            cells.append(nearness.argmax(dim=1, keepdim=True))
        return torch.cat(cells, dim=1)

    def hidden_matrices(self) -> list[Tensor]:
        return [layer.get_parameter("weight") for layer in self.layers]


class MaskTabPlus(NeuralMethod[MaskTabPlusConfig]):
    name = "masktab-plus"
    Config = MaskTabPlusConfig
    task_parts = ("task_head", "shortcut")

    def build(self, preprocessor: Preprocessor) -> MaskTabPlusNetwork:
        return MaskTabPlusNetwork(self.config, preprocessor)

    def stages(self) -> list[Stage]:
        config, rowwise, default = self.config, self.is_built_in, MaskTabPlusConfig()
        schedule = replace(
            config.schedule(),
            muon_lr=config.muon_lr,
            averaging=config.averaging,
            # What a user has chosen stays as it is.
            max_batch_size=config.max_batch_size if config.batch_size == default.batch_size else 0,
            patience_steps=config.patience_steps if config.patience == default.patience else None,
        )
        return [
            Stage(name="joint", loss=self.loss, trains=("",), schedule=schedule, rowwise=rowwise)
        ]

    def loss(self, network: MaskTabPlusNetwork, batch: Batch, draws: Draws) -> Losses:
        config, n_columns = self.config, batch.missing.shape[1]
        hidden = ~batch.missing & hide_at_mixed_rates(
            draws.uniform(n_columns + 1), mask_prob=config.mask_prob, mask_ratio=config.mask_ratio
        )
        states, outputs = network.encode(batch, batch.missing | hidden)
        numbers, directions = network.rebuild(states)
        targets = network.category_targets[batch.cat + network.cells.offsets]
        errors = [(numbers - batch.num).square(), (directions - targets).square().sum(dim=2)]
        # Over the cells that a row is expected to hide, so that no width outweighs the task.
        weight = config.reconstruction_weight / (
            n_columns * config.mask_prob * config.mask_ratio or 1
        )
        cells = weight * (torch.cat(errors, dim=1) * hidden).sum(dim=1)
        task = network.members_loss(outputs, batch)
        # As a prior would: more where the target is noisy, and less where rows are many.
        detail = config.shrinkage * task.detach() / network.n_train * network.cells.detail()
        return Losses({"task": task, "cells": mean_over_rows(cells, batch), "detail": detail})
