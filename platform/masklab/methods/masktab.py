"""MaskTab: Masked Tabular Data Modeling for Learning with Missing Features."""

from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import RARE, Encoding, Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.methods.imputers.constant import ConstantImputer, Imputer
from masklab.methods.imputers.remasker import ReMasker
from masklab.methods.neural import NeuralMethod
from masklab.methods.settings.nets import MaskTabConfig as MaskTabConfig
from masklab.nn.blocks import SwiGLUBlock, run_blocks
from masklab.nn.embeddings import CellEmbedding
from masklab.nn.masking import simulate_missing
from masklab.training.stage import Losses, Network, Stage, in_pieces, mean_over_rows
from masklab.training.world import Draws, World

REMASKER_LR = 3e-3


def _imputer(config: MaskTabConfig, preprocessor: Preprocessor) -> Imputer | None:
    if config.imputation == "hyperimpute":
        from masklab.methods.imputers.hyperimpute import HyperImpute  # it loads LightGBM

        return HyperImpute(preprocessor)
    if config.imputation == "remasker":
        return ReMasker(preprocessor, config.remasker_blocks)
    return None if config.imputation == "mask" else ConstantImputer(preprocessor, config.imputation)


class MaskTabNetwork(Network):
    def __init__(self, config: MaskTabConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        d_token, n_blocks = config.d_token, config.n_blocks
        d_hidden = round(config.hidden_factor * d_token)
        self.widest = max(3 * d_token, 2 * d_hidden)
        self.embedding = CellEmbedding(preprocessor, d_token)
        self.blocks = nn.ModuleList(
            SwiGLUBlock(
                d_token=d_token,
                n_heads=config.n_heads,
                d_hidden=d_hidden,
                dropout=config.dropout,
            )
            for _ in range(n_blocks)
        )
        self.norm = nn.LayerNorm(d_token)
        self.numeric_head = nn.Linear(d_token, 1)
        self.categorical_head = nn.Linear(d_token, d_token)
        self.task_head = nn.Linear(d_token, self.d_output)
        choices = {"last": [n_blocks - 1], "first": [0], "all": list(range(n_blocks)), "none": []}
        self.masked_blocks = choices[config.masked_attention]
        self.imputer = _imputer(config, preprocessor)
        self.n_codes = preprocessor.n_codes
        is_masked = config.mask_prob * config.mask_ratio * config.reconstruction_weight > 0
        self.has_heads = is_masked and config.objective == "joint"  # that fit its final tokens

    def attach(self, train: Rows, world: World) -> None:
        if self.imputer:
            self.imputer.fit(train, world)

    @torch.no_grad()
    def filled(self, batch: Batch) -> Tensor:
        assert self.imputer is not None
        return self.imputer(batch) if batch.features is None else batch.features

    def encode(self, batch: Batch, missing: Tensor) -> Tensor:
        """The paper's H (B, C, D), with the cells in `missing` unseen."""
        if self.imputer:  # real gaps get its values, and only simulated ones the mask vector
            cells, n_numeric = self.filled(batch), batch.num.shape[1]
            num, cat = cells[:, :n_numeric], cells[:, n_numeric:].long()
            tokens = self.embedding(num, cat, missing & ~batch.missing)
        else:
            tokens = self.embedding(batch.num, batch.cat, missing)
        return self.norm(run_blocks(self.blocks, tokens, missing, self.masked_blocks))

    def task_output(self, tokens: Tensor) -> Tensor:
        return self.task_head(tokens.mean(dim=1))

    def forward(self, batch: Batch) -> Tensor:
        return self.task_output(self.encode(batch, batch.missing))

    def forward_in_pieces(self, batch: Batch) -> Tensor:
        if self.imputer:
            batch = replace(batch, features=self.filled(batch))
        with self.embedding.tables_kept(len(batch)):
            return in_pieces(self, batch, widest=self.widest)

    def represent_rows(self, batch: Batch) -> Tensor:
        return self.encode(batch, batch.missing).mean(dim=1)

    def guess_gaps(self, batch: Batch) -> Tensor | None:
        if self.imputer:
            return self.filled(batch)
        if not self.has_heads:
            return None
        tokens, n_numeric = self.encode(batch, batch.missing), batch.num.shape[1]
        cells = [self.numeric_head(tokens[:, :n_numeric])[..., 0]]
        directions = self.categorical_head(tokens[:, n_numeric:]).unbind(dim=1)
        targets = self.embedding.category_targets.split(self.n_codes) if self.n_codes else ()
        for direction, own in zip(directions, targets, strict=True):
            cosines = direction @ own.T
            cosines[:, RARE] = -torch.inf  # it has no label
            cells.append(cosines.argmax(dim=1, keepdim=True))
        return torch.cat(cells, dim=1)

    def repeated_blocks(self) -> list[nn.Module]:
        return list(self.blocks)


class MaskTab(NeuralMethod[MaskTabConfig]):
    name = "masktab"
    version = 3
    Config = MaskTabConfig
    task_parts = ("task_head",)

    def encoding(self) -> Encoding:
        return super().encoding().model_copy(update={"text_model": self.config.text_model})

    def build(self, preprocessor: Preprocessor) -> MaskTabNetwork:
        return MaskTabNetwork(self.config, preprocessor)

    def stages(self) -> list[Stage]:
        config = self.config
        if config.imputation != "remasker":
            return self._own_stages()
        schedule = config.schedule(lr=REMASKER_LR, epochs=config.remasker_epochs)
        imputer = Stage(
            name="remasker",
            loss=lambda network, batch, draws: network.imputer.loss(batch, draws),
            trains=("imputer",),
            schedule=replace(schedule, decay="cosine"),
            stop_on="budget",
            time_share=0.4,
            rowwise=self.is_built_in,
        )
        return [imputer, *self._own_stages()]

    def fine_tuning(self) -> list[Stage]:
        return self._own_stages()[-1:]

    def _own_stages(self) -> list[Stage]:
        config = self.config
        filled = None if config.imputation == "mask" else MaskTabNetwork.filled
        stage = partial(Stage, schedule=config.schedule(), rowwise=self.is_built_in, frozen=filled)
        body, heads = ("embedding", "blocks", "norm"), ("numeric_head", "categorical_head")
        if config.objective == "joint":
            trains = (*body, *heads, "task_head")
            return [stage(name="joint", loss=self.masked_loss, trains=trains)]
        task = stage(name="task", loss=self.task_loss, trains=(*body, "task_head"))
        pretrain = stage(
            name="pretrain",
            loss=partial(self.masked_loss, with_task=False),
            trains=(*body, *heads),
            schedule=config.schedule(epochs=config.pretrain_epochs),
            stop_on="budget",
            with_unlabelled=config.use_unlabelled,
            time_share=0.5,
        )
        return [task] if config.objective == "task" else [pretrain, task]

    def task_loss(self, network: MaskTabNetwork, batch: Batch, _: Draws) -> Losses:
        return Losses({"task": network.task_loss(network(batch), batch)})

    def masked_loss(
        self, network: MaskTabNetwork, batch: Batch, draws: Draws, *, with_task: bool = True
    ) -> Losses:
        """Eq. 7-9, from one pass: the task, too, sees the row with its cells hidden."""
        config, n_numeric = self.config, batch.num.shape[1]
        hidden = simulate_missing(
            batch.missing,
            draws.uniform(batch.missing.shape[1] + 1),
            mask_prob=config.mask_prob,
            mask_ratio=config.mask_ratio,
        )
        tokens = network.encode(batch, batch.missing | hidden)
        # The heads run on every cell and a factor picks the hidden ones. Indexing would stall
        # a GPU, and leave the heads without the gradient that DDP waits for when none is hidden.
        counts = config.reconstruction_weight * hidden
        if config.reconstruction == "mean":
            counts = counts / hidden.sum(dim=1, keepdim=True).clamp_min(1)
        numeric = (network.numeric_head(tokens[:, :n_numeric])[..., 0] - batch.num).square()
        directions = F.normalize(network.categorical_head(tokens[:, n_numeric:]), dim=-1)
        categorical = 1 - (directions * network.embedding.targets(batch.cat)).sum(dim=-1)
        terms = {
            "numeric": mean_over_rows((numeric * counts[:, :n_numeric]).sum(dim=1), batch),
            "categorical": mean_over_rows((categorical * counts[:, n_numeric:]).sum(dim=1), batch),
        }
        if with_task:
            terms["task"] = network.task_loss(network.task_output(tokens), batch)
        return Losses(terms)
