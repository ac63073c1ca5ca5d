"""What the baseline nets share: their settings, and the two ways in which they are pretrained."""

from abc import abstractmethod
from typing import Any, Self, TypeVar

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from masklab.data.preprocessing import Encoding, Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.methods.neural import NetConfig, NeuralMethod
from masklab.nn.blocks import mlp
from masklab.nn.inputs import EmbeddedNumbers, FlatInputs
from masklab.nn.norms import measure_moments
from masklab.nn.phrases import GatedEncoder, Phrases
from masklab.training.stage import Losses, Network, Stage, task_losses
from masklab.training.world import Draws, World


class BaselineConfig(NetConfig):
    lr: float = Field(1e-3, gt=0, description="AdamW's rate in the first stage")
    weight_decay: float = Field(1e-5, ge=0, description="AdamW's weight decay")
    batch_size: int = Field(256, ge=1, description="Rows per step, over all workers")
    epochs: int = Field(1000, ge=1, description="Cap on each stage's passes over the training rows")


class FlatConfig(BaselineConfig):
    """Of a net that takes a row as one vector."""

    max_one_hot: int = Field(64, ge=0, description="A column with more categories is embedded")
    d_category: int = Field(8, ge=1, description="Width of those embeddings")

    def inputs(
        self,
        preprocessor: Preprocessor,
        numbers: EmbeddedNumbers | None = None,
        *,
        learned: bool = True,
    ) -> FlatInputs:
        return FlatInputs(
            preprocessor,
            max_one_hot=self.max_one_hot,
            d_category=self.d_category,
            numbers=numbers,
            learned=learned,
        )


class FlatNetwork(Network):
    def __init__(self, preprocessor: Preprocessor, inputs: FlatInputs, body: nn.Module) -> None:
        super().__init__(preprocessor.schema)
        self.inputs, self.body = inputs, body

    def forward(self, batch: Batch) -> Tensor:
        return self.body(self.inputs(batch))


class AttentionConfig(BaselineConfig):
    n_blocks: int = Field(2, ge=1, description="Transformer blocks")
    d_token: int = Field(128, ge=2, description="Width of a cell's token")
    n_heads: int = Field(8, ge=1, description="Attention heads; must divide d_token")
    hidden_factor: float = Field(2.0, ge=0.5, description="Feed-forward width over d_token")
    dropout: float = Field(0.0, ge=0, lt=1, description="In the blocks")
    lr: float = Field(1e-4, gt=0, description="AdamW's rate in the first stage")

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.d_token % self.n_heads:
            raise ValueError(f"n_heads ({self.n_heads}) must divide d_token ({self.d_token})")
        return self


class PretrainConfig(BaselineConfig):
    pretrain_epochs: int = Field(20, ge=0, description="Of the stage without labels; 0 skips it")
    use_unlabelled: bool = Field(True, description="Pretrain on rows without a target too")

    def pretraining(self, loss: Any, *trains: str, rowwise: bool = False) -> list[Stage]:
        stage = Stage(
            name="pretrain",
            loss=loss,
            trains=trains,
            schedule=self.schedule(epochs=self.pretrain_epochs),
            stop_on="budget",
            with_unlabelled=self.use_unlabelled,
            time_share=0.5,
            rowwise=rowwise,
        )
        return [stage] if self.pretrain_epochs else []


class HeadConfig(BaselineConfig):
    """MET's head."""

    head_depth: int = Field(2, ge=0, description="Hidden layers of the head")
    head_width: int = Field(256, ge=1, description="Their width")
    head_dropout: float = Field(0.0, ge=0, lt=1, description="After each of them")


class ProbeConfig(FlatConfig, PretrainConfig, HeadConfig):
    head_lr: float = Field(1e-3, gt=0, description="AdamW's rate for the head")


class ProbedNetwork(Network):
    """A head on frozen features, which are standardised as MET's are."""

    moments: Tensor

    def __init__(self, config: HeadConfig, preprocessor: Preprocessor, d_features: int) -> None:
        super().__init__(preprocessor.schema)
        widths = [d_features, *[config.head_width] * config.head_depth, self.d_output]
        self.head = mlp(widths, dropout=config.head_dropout)
        self.register_buffer("moments", torch.tensor([[0.0], [1.0]]).repeat(1, d_features))

    @abstractmethod
    def represent(self, batch: Batch) -> Tensor: ...

    @torch.no_grad()
    def features(self, batch: Batch) -> Tensor:
        return (self.represent(batch) - self.moments[0]) / self.moments[1]

    def represent_rows(self, batch: Batch) -> Tensor:
        return self.features(batch)

    def measure_features(self, train: Rows, world: World) -> None:
        self.moments.copy_(measure_moments(self.represent, train, world))

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.features(batch) if batch.features is None else batch.features)


def head_stage(config: NetConfig, lr: float, *, loss: Any = task_losses, rowwise: bool) -> Stage:
    return Stage(
        name="head",
        loss=loss,
        trains=("head",),
        schedule=config.schedule(lr=lr),
        before=ProbedNetwork.measure_features,
        frozen=ProbedNetwork.features,
        rowwise=rowwise,
    )


class PhraseConfig(AttentionConfig, PretrainConfig):
    text_model: str = Field("bert-base-uncased", description="A hub name, a folder, or 'hash'")
    # Lower than the other methods', as each category carries a 3 KB text vector.
    max_categories: int = Field(2000, ge=1, description="Codes per column; the commonest win")


class PhraseNetwork(Network):
    def __init__(self, config: PhraseConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        d_token = config.d_token
        d_hidden = round(config.hidden_factor * d_token)
        self.widest = max(3 * d_token, d_hidden)
        self.phrases = Phrases(preprocessor, d_token)
        self.encoder = GatedEncoder(
            n_blocks=config.n_blocks,
            d_token=d_token,
            n_heads=config.n_heads,
            d_hidden=d_hidden,
            dropout=config.dropout,
        )
        self.head = nn.Sequential(nn.LayerNorm(d_token), nn.Linear(d_token, self.d_output))

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.encoder.summary(self.phrases(batch)))

    def repeated_blocks(self) -> list[nn.Module]:
        return list(self.encoder.blocks)


PhraseConfigT = TypeVar("PhraseConfigT", bound=PhraseConfig)


class PhraseMethod(NeuralMethod[PhraseConfigT]):
    """Pretrained through its network's `pretext` layers, and then fine-tuned whole."""

    pretrains_rowwise: bool

    @abstractmethod
    def pretext_loss(self, network: Any, batch: Batch, draws: Draws) -> Losses: ...

    def encoding(self) -> Encoding:
        return super().encoding().model_copy(update={"text_model": self.config.text_model})

    def stages(self) -> list[Stage]:
        config, body = self.config, ("phrases", "encoder")
        rowwise = self.is_built_in and self.pretrains_rowwise
        task = Stage(
            name="task",
            loss=task_losses,
            trains=(*body, "head"),
            schedule=config.schedule(),
            rowwise=self.is_built_in,
        )
        return [*config.pretraining(self.pretext_loss, *body, "pretext", rowwise=rowwise), task]
