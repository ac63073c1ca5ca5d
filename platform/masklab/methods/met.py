"""MET: Masked Encoding for Tabular Data, with its variants MET-S and MET-R."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.methods.met_presets import PRESETS
from masklab.methods.neural import NeuralMethod
from masklab.methods.settings.nets import MetConfig as MetConfig
from masklab.methods.settings.nets import MetRConfig as MetRConfig
from masklab.methods.settings.nets import MetSConfig as MetSConfig
from masklab.nn.blocks import mlp
from masklab.nn.inputs import scalar_cells
from masklab.nn.masking import count_visible
from masklab.nn.norms import BATCHES_FOR_MOMENTS as BATCHES_FOR_MOMENTS
from masklab.nn.norms import measure_moments
from masklab.training.stage import Losses, Network, Stage, in_pieces, mean_over_rows, task_losses
from masklab.training.world import Draws, World

TIED_REACH = 2.5  # tied steps add up to this many radii: enough to cross the ball
MASKS_PER_GUESS = 8
GENTLE = 0.1  # the rate of fine-tuning, over that of pretraining


class Autoencoder(nn.Module):
    def __init__(self, config: MetConfig, n_columns: int) -> None:
        super().__init__()
        # Small, as in the authors' code: codes from N(0, 1) would bury the structure they learn.
        self.positions = nn.Parameter(
            torch.empty(n_columns, config.d_token - 1).uniform_(-0.05, 0.05)
        )
        is_shared = config.mask_token != "per_column"
        self.mask_token = nn.Parameter(torch.zeros(1 if is_shared else n_columns))
        self.encodes_masks = config.mask_token == "through_encoder"
        self.averages = config.pooling == "mean"
        self.encoder = config.blocks(config.n_encoder_blocks)
        self.decoder = config.blocks(config.n_decoder_blocks)
        # Differs from paper: one map for each token, as in the authors' code, not one over all.
        self.project = nn.Linear(config.d_token, 1)

    def tokens(self, values: Tensor, columns: Tensor) -> Tensor:
        """Eq. 2 and 4: each value (B, K) joined to the code of its column (B, K)."""
        return torch.cat([values[..., None], F.embedding(columns, self.positions)], dim=-1)

    def encode(self, x: Tensor) -> Tensor:
        """The representation of whole rows: flattened (B, C x D), unless it is averaged."""
        columns = torch.arange(x.shape[1], device=x.device).expand_as(x)
        encoded = self.encoder(self.tokens(x, columns))
        return encoded.mean(dim=1) if self.averages else encoded.flatten(1)

    def forward(self, visible: Tensor, order: Tensor) -> Tensor:
        """Eq. 1: all columns in `order` (B, C), from the values (B, K) of its first K."""
        shown, masked = order[:, : visible.shape[1]], order[:, visible.shape[1] :]
        mask = self.mask_token
        masks = mask[masked] if len(mask) > 1 else mask.expand(masked.shape)
        tokens, blanks = self.tokens(visible, shown), self.tokens(masks, masked)
        if self.encodes_masks:
            encoded = self.encoder(torch.cat([tokens, blanks], dim=1))
        else:
            encoded = torch.cat([self.encoder(tokens), blanks], dim=1)
        return self.project(self.decoder(encoded))[..., 0]


class MetNetwork(Network):
    code_moments: Tensor
    feature_moments: Tensor

    def __init__(self, config: MetConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        n_columns = len(preprocessor.schema.features)
        d_features = config.d_token * (1 if config.pooling == "mean" else n_columns)
        self.widest = max(
            3 * config.n_heads * (config.d_attention or config.d_token), config.d_hidden
        )
        self.n_visible = count_visible(n_columns, config.mask_ratio) * bool(config.pretrain_epochs)
        self.autoencoder = Autoencoder(config, n_columns)
        widths = [d_features, *[config.head_width] * config.head_depth, self.d_output]
        self.head = mlp(widths, dropout=config.head_dropout)
        code_moments = torch.tensor(preprocessor.arrays["code_moments"], dtype=torch.float32)
        self.register_buffer("code_moments", code_moments, persistent=False)
        self.register_buffer("feature_moments", torch.tensor([[0.0], [1.0]]).repeat(1, d_features))

    def values(self, batch: Batch) -> Tensor:
        return scalar_cells(batch, self.code_moments)

    def features(self, batch: Batch) -> Tensor:
        encoded = self.autoencoder.encode(self.values(batch))
        return (encoded - self.feature_moments[0]) / self.feature_moments[1]

    def frozen_features(self, batch: Batch) -> Tensor:
        return in_pieces(self.features, batch, widest=self.widest)

    def forward(self, batch: Batch) -> Tensor:
        return self.head(self.features(batch) if batch.features is None else batch.features)

    def forward_in_pieces(self, batch: Batch) -> Tensor:
        if type(self) is not MetNetwork:
            return super().forward_in_pieces(batch)
        # The head takes the rows together, as its weights may be far larger than any cache.
        return self.head(self.frozen_features(batch) if batch.features is None else batch.features)

    def represent_rows(self, batch: Batch) -> Tensor:
        return self.features(batch)

    def guess_gaps(self, batch: Batch) -> Tensor | None:
        """The mean over some masks that show as many columns as in training, gaps last."""
        if not self.n_visible:
            return None
        x, n_numeric = self.values(batch), batch.num.shape[1]
        lots = torch.rand(MASKS_PER_GUESS, x.shape[1], generator=torch.Generator().manual_seed(0))
        mean = torch.zeros_like(x)
        for own in lots.to(x.device):
            order = (own + batch.missing).argsort(dim=1)
            rebuilt = self.autoencoder(x.gather(1, order[:, : self.n_visible]), order)
            mean.scatter_add_(1, order, rebuilt / MASKS_PER_GUESS)
        codes = mean[:, n_numeric:] * self.code_moments[1] + self.code_moments[0]
        # Near the mean code it knows little, and the commonest category is then the best guess.
        codes = codes.masked_fill(mean[:, n_numeric:] < 0.5, 1.0)
        return torch.cat([mean[:, :n_numeric], codes], dim=1)

    def repeated_blocks(self) -> list[nn.Module]:
        return [*self.autoencoder.encoder, *self.autoencoder.decoder]

    def measure_features(self, train: Rows, world: World) -> None:
        # Differs from paper: the frozen features are standardised. Most of each one is its
        # column's constant code, and unscaled they cost the head 4 points on the toy task.
        def encode(rows: Batch) -> Tensor:
            return self.autoencoder.encode(self.values(rows))

        in_bounds = partial(in_pieces, encode, widest=self.widest)
        self.feature_moments.copy_(measure_moments(in_bounds, train, world))


@contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """The adversary needs no gradients of weights, nor the activations that they are made from."""
    trained = [weight for weight in module.parameters() if weight.requires_grad]
    for weight in trained:
        weight.requires_grad = False
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad = True


class Met(NeuralMethod[MetConfig]):
    name = "met"
    version = 3
    Config = MetConfig
    presets = PRESETS
    task_parts = ("head",)

    def build(self, preprocessor: Preprocessor) -> MetNetwork:
        return MetNetwork(self.config, preprocessor)

    def stages(self) -> list[Stage]:
        config = self.config
        pretrain = Stage(
            name="pretrain",
            loss=self.reconstruction_loss,
            trains=("autoencoder",),
            schedule=config.schedule(epochs=config.pretrain_epochs),
            stop_on="budget",
            with_unlabelled=config.use_unlabelled,
            time_share=0.6,
            rowwise=self.is_built_in,
        )
        head = Stage(
            name="head",
            loss=task_losses,
            trains=("head",),
            schedule=config.schedule(lr=config.head_lr),
            before=MetNetwork.measure_features if config.standardize_features else None,
            rowwise=self.is_built_in,
            frozen=MetNetwork.frozen_features if self.is_built_in else None,
        )
        return [pretrain, head] if config.pretrain_epochs else [head]

    def fine_tuning(self) -> list[Stage]:
        """The head first, lest its random weights undo the encoder."""
        whole = Stage(
            name="whole",
            loss=task_losses,
            trains=("autoencoder.encoder", "head"),
            schedule=self.config.schedule(lr=GENTLE * self.config.lr),
            rowwise=self.is_built_in,
        )
        return [self.stages()[-1], whole]

    def reconstruction_loss(self, network: MetNetwork, batch: Batch, draws: Draws) -> Losses:
        """Eq. 5-7 by Algorithm 1, on one mask per row for the clean and all perturbed passes."""
        config, n_columns = self.config, batch.missing.shape[1]
        n_visible = count_visible(n_columns, config.mask_ratio)
        order = draws.uniform(n_columns).argsort(dim=1)
        x = network.values(batch).gather(1, order)
        observed = ~batch.missing.gather(1, order)  # a gap has no value to reconstruct

        def errors(delta: Tensor | float) -> Tensor:
            return (network.autoencoder(x[:, :n_visible] + delta, order) - x).square() * observed

        clean = errors(0.0)
        terms = {"reconstruction": mean_over_rows(clean.sum(dim=1), batch)}
        error, count = (
            mean_over_rows(cells[:, n_visible:].sum(dim=1).float(), batch)
            for cells in (clean, observed)
        )
        notes = {"masked_error": error / count.clamp_min(1e-12)}
        if not config.adv_weight:
            return Losses(terms, notes)

        # Differs from paper: only visible columns are perturbed, as no other reaches the encoder.
        delta = draws.normal(n_visible) / n_columns**0.5
        projected = torch.zeros((), device=x.device)
        with _frozen(network.autoencoder):
            for _ in range(config.adv_steps):
                (gradient,) = torch.autograd.grad(errors(delta.requires_grad_()).sum(), delta)
                delta = delta.detach() + self.ascent_step * F.normalize(gradient, dim=1)
                length = delta.norm(dim=1, keepdim=True)
                projected += (length > config.epsilon).float().mean() / config.adv_steps
                delta = delta * (config.epsilon / length).clamp_max(1.0)
        terms["adversarial"] = config.adv_weight * mean_over_rows(errors(delta).sum(dim=1), batch)
        return Losses(terms, notes | {"projection_rate": projected})

    @property
    def ascent_step(self) -> float:
        config = self.config
        tied = TIED_REACH * config.epsilon / config.adv_steps
        return tied if config.adv_lr == "tied" else config.adv_lr


class MetS(Met):
    name = "met-s"
    Config = MetSConfig


class MetR(Met):
    name = "met-r"
    version = 2  # it has no pretraining, so not every change to MET's results is one to its own
    Config = MetRConfig
