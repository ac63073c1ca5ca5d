"""TabR (Gorishniy et al., 2024): an MLP that also reads the labels of the nearest training rows."""

import math
from typing import Any, Literal, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch, Rows
from masklab.methods.mlp_plr import PeriodicConfig
from masklab.methods.neural import NeuralMethod
from masklab.training.stage import Losses, Network, in_pieces
from masklab.training.world import World

FLOATS_PER_CHUNK = 2**23  # of candidates being encoded, and of their distances


class TabRConfig(PeriodicConfig):
    """The defaults are the paper's TabR-S."""

    d_block: int = Field(265, ge=1, description="Width of a row's representation and key")
    n_encoder_blocks: int = Field(0, ge=0, description="Before retrieval")
    n_blocks: int = Field(1, ge=1, description="After retrieval")
    dropout: float = Field(0.39, ge=0, lt=1, description="Inside the blocks")
    context_size: int = Field(96, ge=1, description="Rows that each row retrieves")
    context_dropout: float = Field(0.39, ge=0, lt=1, description="On their weights")
    max_candidates: int = Field(500_000, ge=1, description="Training rows kept to retrieve from")
    causal: bool = Field(False, description="Train on earlier rows alone: by --time, else by place")
    embedding: Literal["none", "periodic"] = Field("none", description="Of numbers")
    lr: float = Field(3e-4, gt=0, description="AdamW's rate")


class Candidates(nn.Module):
    """The training rows that can be retrieved. They are saved with the weights."""

    KEYS = ("num", "cat", "missing", "row_id", "y", "weight", "time")

    def __init__(self) -> None:
        super().__init__()
        for key in self.KEYS:
            self.register_buffer(key, torch.empty(0))

    def collect(self, train: Rows, world: World, most: int) -> None:
        """The first rows, which are a fair sample as they are shuffled."""
        rows = next(train.batches(math.ceil(most / world.size))).to(torch.device("cpu"))
        own = {"weight": torch.ones(len(rows)), "time": _times(rows)} | rows.tensors()
        shares = world.gather({key: own[key][own["weight"] > 0] for key in self.KEYS})
        for key in self.KEYS:
            setattr(self, key, torch.cat([share[key] for share in shares]).to(world.device))

    def rows(self) -> Batch:
        return Batch(**{key: self.get_buffer(key) for key in self.KEYS})

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        for key in self.KEYS:  # only the saved tensors know their sizes
            device = self.get_buffer(key).device
            setattr(self, key, torch.empty_like(state[prefix + key], device=device))
        super()._load_from_state_dict(state, prefix, *others)


def _times(rows: Batch) -> Tensor:
    return rows.row_id.double() if rows.time is None else rows.time


class TabRNetwork(Network):
    def __init__(self, config: TabRConfig, preprocessor: Preprocessor) -> None:
        super().__init__(preprocessor.schema)
        self.config, d = config, config.d_block
        is_periodic = config.embedding == "periodic"
        numbers = config.periodic(preprocessor, lite=True) if is_periodic else None
        self.inputs, self.candidates = config.inputs(preprocessor, numbers), Candidates()
        n_columns = len(preprocessor.schema.features)
        d_row = max(self.inputs.width, 2 * d, is_periodic * 4 * config.n_frequencies * n_columns)
        self.rows_per_encoding = max(1, FLOATS_PER_CHUNK // d_row)
        self.widest = max(64, config.context_size * d // n_columns)

        def block(*, norm: bool = True, bias: bool = True) -> nn.Sequential:
            hidden = nn.Linear(d, 2 * d), nn.ReLU(), nn.Dropout(config.dropout)
            return nn.Sequential(*[nn.LayerNorm(d)] * norm, *hidden, nn.Linear(2 * d, d, bias))

        self.project = nn.Linear(self.inputs.width, d)
        self.encoder = nn.ModuleList(block(norm=i > 0) for i in range(config.n_encoder_blocks))
        key_norm = nn.LayerNorm(d) if config.n_encoder_blocks else nn.Identity()
        self.key = nn.Sequential(key_norm, nn.Linear(d, d, bias=False))  # only differences count
        self.label = nn.Linear(self.d_output, d)
        nn.init.uniform_(self.label.weight, -1, 1)
        self.correction = block(norm=False, bias=False)
        self.context_dropout = nn.Dropout(config.context_dropout)
        self.predictor = nn.ModuleList(block() for _ in range(config.n_blocks))
        self.head = nn.Sequential(nn.LayerNorm(d), nn.ReLU(), nn.Linear(d, self.d_output))
        self._keys: Tensor | None = None  # of all candidates, while the weights stand still

    def attach(self, train: Rows, world: World) -> None:
        self.candidates.collect(train, world, self.config.max_candidates)

    def train(self, mode: bool = True) -> Self:
        self._keys = None
        return super().train(mode)

    def _apply(self, fn: Any, recurse: bool = True) -> Self:
        self._keys = None  # `.to` would leave them behind
        return super()._apply(fn, recurse)

    def encode(self, rows: Batch) -> tuple[Tensor, Tensor]:
        """The representations and the keys, each (B, D)."""
        x = self.project(self.inputs(rows))
        for block in self.encoder:
            x = x + block(x)
        return x, self.key(x)

    @torch.no_grad()
    def all_keys(self) -> Tensor:
        rows, size = self.candidates.rows(), self.rows_per_encoding
        starts = range(0, max(1, len(rows)), size)
        return torch.cat([self.encode(rows.take(slice(i, i + size)))[1] for i in starts])

    @torch.no_grad()
    def search(self, keys: Tensor, all_keys: Tensor, asking: Batch | None) -> tuple[Tensor, Tensor]:
        """The nearest candidates (B, K), and which of them may be used.

        The rows `asking` are training rows: none gets itself, nor, if causal, any but earlier rows.
        """
        candidates, size = self.candidates.rows(), max(1, FLOATS_PER_CHUNK // len(keys))
        scores, nearest = keys.new_empty(len(keys), 0), keys.new_empty(len(keys), 0).long()
        for start in range(0, len(all_keys), size):
            chunk = slice(start, start + size)
            # Minus half the squared distance, but for a term of the asking row's own.
            near = torch.addmm(all_keys[chunk].square().sum(dim=1) / -2, keys, all_keys[chunk].T)
            if asking is not None and self.config.causal:
                near.masked_fill_(_times(candidates)[chunk] >= _times(asking)[:, None], -math.inf)
            elif asking is not None:
                near.masked_fill_(candidates.row_id[chunk] == asking.row_id[:, None], -math.inf)
            found, places = near.topk(min(self.config.context_size, near.shape[1]), sorted=False)
            scores, nearest = torch.cat([scores, found], 1), torch.cat([nearest, places + start], 1)
            if start:
                scores, kept = scores.topk(min(self.config.context_size, scores.shape[1]))
                nearest = nearest.gather(1, kept)
        return nearest, scores > -math.inf

    def forward(self, batch: Batch, *, are_training_rows: bool = False) -> Tensor:
        x, keys = self.encode(batch)
        candidates = self.candidates.rows()
        all_keys = self.all_keys() if self._keys is None else self._keys
        nearest, usable = self.search(keys, all_keys, batch if are_training_rows else None)
        if torch.is_grad_enabled():  # only the rows that were found are encoded with a gradient
            found, places = nearest.unique(return_inverse=True)
            their_keys = F.embedding(places, self.encode(candidates.take(found))[1])
        else:
            their_keys = F.embedding(nearest, all_keys)
        assert candidates.y is not None
        assert candidates.weight is not None
        y, differences = candidates.y[nearest], keys[:, None] - their_keys
        labels = y[..., None] if self.is_regression else F.one_hot(y, self.d_output).float()
        values = self.label(labels) + self.correction(differences)  # eq. 5
        # A row of weight 2 draws as much attention as two such rows would.
        similarity = candidates.weight[nearest].log() - differences.square().sum(dim=-1)
        weights = similarity.masked_fill(~usable, -1e30).softmax(dim=-1) * usable
        x = x + (self.context_dropout(weights)[:, None] @ values)[:, 0]
        for block in self.predictor:
            x = x + block(x)
        return self.head(x)

    def forward_in_pieces(self, batch: Batch) -> Tensor:
        if self._keys is None:
            self._keys = self.all_keys()
        return in_pieces(self, batch, widest=self.widest)

    def losses(self, batch: Batch) -> Losses:
        self._keys = None
        return Losses({"task": self.task_loss(self(batch, are_training_rows=True), batch)})


class TabR(NeuralMethod[TabRConfig]):
    name = "tabr"
    Config = TabRConfig
    rowwise = False  # each piece of a batch would encode all candidates again
    keeps_training_rows = True

    def sample_note(self, n_train: int) -> str | None:
        most = self.config.max_candidates
        return (
            f"retrieves from a sample of {most:,} of {n_train:,} rows" if most < n_train else None
        )

    def build(self, preprocessor: Preprocessor) -> TabRNetwork:
        return TabRNetwork(self.config, preprocessor)
