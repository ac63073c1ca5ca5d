"""The nets' settings."""

from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, model_validator

from masklab.config import Decay, Precision, Scaling
from masklab.methods.settings import MethodConfig

if TYPE_CHECKING:
    from torch import nn

    from masklab.training.stage import Schedule


class NetConfig(MethodConfig):
    scaling: Scaling = Field(
        "quantile", description="Of numeric columns: quantile, standard or none"
    )
    lr: float = Field(1e-4, gt=0, description="AdamW's rate in the first stage")
    decay: Decay = Field("constant", description="Of the rate: constant, or cosine after a warm-up")
    weight_decay: float = Field(0.01, ge=0, description="AdamW's weight decay")
    batch_size: int = Field(128, ge=1, description="Rows per step, over all workers")
    epochs: int = Field(100, ge=1, description="Cap on each stage's passes over the training rows")
    max_steps: int | None = Field(None, ge=1, description="Cap on each stage's steps")
    check_every: int = Field(5000, ge=1, description="Steps between validations, if under an epoch")
    patience: int = Field(16, ge=1, description="Validations without a new best before stopping")
    precision: Precision = Field(
        "auto", description="Of training: fp32, bf16, or auto: bf16 where the device has it"
    )

    def schedule(self, *, lr: float | None = None, epochs: int | None = None) -> "Schedule":
        """A stage's schedule, with a rate or a lower cap of its own."""
        from masklab.training.stage import Schedule

        return Schedule(
            lr=lr or self.lr,
            decay=self.decay,
            weight_decay=self.weight_decay,
            batch_size=self.batch_size,
            epochs=min(self.epochs, epochs or self.epochs),
            max_steps=self.max_steps,
            check_every=self.check_every,
            patience=self.patience,
            precision=self.precision,
        )


class MaskTabConfig(NetConfig):
    """The defaults are the paper's (sections 3.2 and 4.1) wherever it gives one."""

    mask_prob: float = Field(0.15, ge=0, le=1, description="Chance that a training row loses cells")
    mask_ratio: float = Field(0.3, ge=0, lt=1, description="Share of observed cells that it loses")
    n_blocks: int = Field(4, ge=1, description="Transformer blocks")
    n_heads: int = Field(8, ge=1, description="Attention heads; must divide d_token")
    d_token: int = Field(128, ge=2, description="Width of a cell's token")
    hidden_factor: float = Field(2.0, ge=0.5, description="SwiGLU's width over d_token")
    dropout: float = Field(0.15, ge=0, lt=1, description="In the feed-forward layers")
    text_model: str = Field("bert-base-uncased", description="A hub name, a folder, or 'hash'")
    # Lower than the other methods', as each category carries a 3 KB text vector.
    max_categories: int = Field(2000, ge=1, description="Codes per column; the commonest win")
    masked_attention: Literal["last", "first", "all", "none"] = Field(
        "last", description="Blocks in which gaps cannot be read: last, first, all or none"
    )
    objective: Literal["joint", "task", "pretrain_then_task"] = Field(
        "joint", description="joint, task or pretrain_then_task"
    )
    reconstruction_weight: float = Field(1.0, ge=0, description="Of both reconstruction losses")
    reconstruction: Literal["sum", "mean"] = Field(
        "sum", description="Over a row's hidden cells: sum or mean"
    )
    pretrain_epochs: int = Field(20, ge=1, description="Of pretrain_then_task's first stage")
    use_unlabelled: bool = Field(True, description="Pretrain on rows without a target too")
    imputation: Literal["mask", "zero", "mean", "mode", "hyperimpute", "remasker"] = Field(
        "mask", description="Of real gaps: mask, zero, mean, mode, hyperimpute or remasker"
    )
    remasker_epochs: int = Field(100, ge=1, description="Of that imputer's own training")
    remasker_blocks: int = Field(4, ge=1, description="In its encoder")

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.d_token % self.n_heads:
            raise ValueError(f"n_heads ({self.n_heads}) must divide d_token ({self.d_token})")
        return self


class MaskTabPlusConfig(NetConfig):
    """One default for all tables and all hardware."""

    scaling: Literal["quantile"] = Field("quantile", description="The bins need quantiles")
    mask_prob: float = Field(0.33, ge=0, le=1, description="Chance that a training row loses cells")
    mask_ratio: float = Field(0.15, ge=0, le=0.5, description="Mean share of cells that it loses")
    reconstruction_weight: float = Field(1.0, ge=0, description="Of the error in a hidden cell")
    n_bins: int = Field(128, ge=1, le=1000, description="Most pieces of a number's embedding")
    d_cell: int = Field(8, ge=1, description="Width of a cell's embedding")
    shrinkage: float = Field(10.0, ge=0, description="Pull of the bins and categories to zero")
    shortcut: bool = Field(True, description="Add a linear path from the cells to the output")
    n_members: int = Field(4, ge=1, description="MLPs in the ensemble, which share their layers")
    n_blocks: int = Field(2, ge=1, description="Their hidden layers")
    d_block: int = Field(128, ge=1, description="Their width")
    lr: float = Field(0.01, gt=0, description="AdamW's rate, for the embeddings and heads")
    muon_lr: float = Field(0.02, ge=0, description="Muon's, for the hidden layers; 0 is AdamW")
    averaging: float = Field(0.99, ge=0, lt=1, description="Decay of the weights' moving average")
    batch_size: int = Field(256, ge=1, description="Rows per step, over all workers")
    max_batch_size: int = Field(
        1024, ge=1, description="Up to which a large table doubles the default batch"
    )
    epochs: int = Field(1000, ge=1, description="Cap on passes over the training rows")
    patience_steps: int | None = Field(
        300, ge=1, description="Shortens the default patience to these steps, or 3 validations"
    )
    precision: Precision = Field("fp32", description="Of training: fp32, bf16 or auto")


class MetConfig(NetConfig):
    """On a table without a preset, each setting takes its commonest value in Tables 7 and 8."""

    scaling: Scaling = Field(
        "standard", description="Of numeric columns: quantile, standard or none"
    )
    weight_decay: float = Field(0.0, ge=0, description="AdamW's weight decay")
    mask_ratio: float = Field(0.7, gt=0, lt=1, description="Share of columns hidden in each row")
    d_token: int = Field(64, ge=2, description="Width of a token: its value and its position code")
    d_hidden: int = Field(64, ge=1, description="Width of the feed-forward layers")
    n_heads: int = Field(1, ge=1, description="Attention heads")
    d_attention: int | None = Field(None, ge=1, description="Width of each of them; else d_token")
    n_encoder_blocks: int = Field(6, ge=1, description="Encoder depth")
    n_decoder_blocks: int = Field(1, ge=1, description="Decoder depth")
    dropout: float = Field(0.1, ge=0, lt=1, description="In the encoder and decoder")
    pretrain_epochs: int = Field(50, ge=0, description="Of reconstruction; 0 is MET-R")
    use_unlabelled: bool = Field(True, description="Pretrain on rows without a target too")
    adv_weight: float = Field(1.0, ge=0, description="Of the adversarial loss; 0 is MET-S")
    adv_steps: int = Field(2, ge=0, description="Ascent steps on the perturbation")
    epsilon: float = Field(2.0, gt=0, description="Radius of a row's perturbation")
    adv_lr: Annotated[float, Field(gt=0)] | Literal["tied"] = Field(
        1e-2, description="Length of an ascent step, or 'tied': 2.5 x epsilon / adv_steps"
    )
    head_lr: float = Field(1e-3, gt=0, description="AdamW's rate for the head")
    head_depth: int = Field(2, ge=0, description="Hidden layers of the head")
    head_width: int = Field(256, ge=1, description="Their width")
    head_dropout: float = Field(0.0, ge=0, lt=1, description="After each of them")
    standardize_features: bool = Field(True, description="Scale the encoder's output for the head")
    pooling: Literal["flatten", "mean"] = Field(
        "flatten", description="Of the encoder's tokens for the head: flatten or mean"
    )
    mask_token: Literal["shared", "per_column", "through_encoder"] = Field(
        "shared", description="shared, per_column or through_encoder"
    )

    def blocks(self, n_blocks: int) -> "nn.Sequential":
        from masklab.nn.blocks import Blocks, PostNormBlock

        return Blocks(
            *(
                PostNormBlock(
                    d_token=self.d_token,
                    n_heads=self.n_heads,
                    d_head=self.d_attention or self.d_token,
                    d_hidden=self.d_hidden,
                    dropout=self.dropout,
                )
                for _ in range(n_blocks)
            )
        )


class MetSConfig(MetConfig):
    adv_weight: float = Field(0.0, ge=0, le=0, description="MET-S has no adversary")


class MetRConfig(MetConfig):
    pretrain_epochs: int = Field(0, ge=0, le=0, description="MET-R's encoder stays random")
