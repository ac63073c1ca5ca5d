"""MaskTab's tokens: a column's name plus its cell's value, or the shared mask (eq. 1-4)."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor


def _spread(vectors: Tensor) -> Tensor:
    """Centre a group of text vectors and scale it to a typical length of 1."""
    # Differs from paper: the pooled vectors of "num_1" and "num_2", or of integer codes, nearly
    # coincide. Used as they are, they cost 5 points of AUC on Adult with anonymous names.
    if len(vectors) < 2:
        return torch.zeros_like(vectors)
    centred = vectors - vectors.mean(dim=0)
    # Unit length, not unit entries: Adam would move a projection of those far too fast.
    return centred / centred.square().sum(dim=1).mean().sqrt().clamp_min(1e-4)


class TextEmbedding(nn.Module):
    """Frozen text vectors under a learned projection, plus a learned vector for each string."""

    vectors: Tensor

    def __init__(self, vectors: Tensor, d_token: int, bound: float) -> None:
        super().__init__()
        self.register_buffer("vectors", vectors, persistent=False)  # saved with the preprocessor
        self.project = nn.Linear(vectors.shape[1], d_token, bias=False)
        nn.init.uniform_(self.project.weight, -bound, bound)
        # Differs from paper: some strings pool to the same vector ("3467" and "3476").
        self.own = nn.Parameter(torch.zeros(len(vectors), d_token))
        self.kept: Tensor | None = None

    def table(self) -> Tensor:
        kept = self.kept  # once, as another thread's prediction may end meanwhile
        return self.project(self.vectors) + self.own if kept is None else kept

    def forward(self, index: Tensor) -> Tensor:
        # Project whichever is fewer. An exported graph must suit any number of rows.
        if (
            self.kept is None
            and not torch.compiler.is_exporting()
            and index.numel() < len(self.vectors)
        ):
            return self.project(self.vectors[index]) + F.embedding(index, self.own)
        return F.embedding(index, self.table())


class ColumnText(nn.Module):
    """The vectors of a table's column names and categories."""

    offsets: Tensor
    category_targets: Tensor

    def __init__(self, preprocessor: Preprocessor, d_token: int, *, category_divisor: int) -> None:
        """Categories start out smaller than names, by `category_divisor`."""
        super().__init__()
        names = torch.tensor(preprocessor.arrays["names"])
        words = torch.tensor(preprocessor.arrays["categories"])
        rare = torch.zeros(1, names.shape[1])  # code 0 has no text; it is all learned
        columns = words.split([n - 1 for n in preprocessor.n_codes]) if preprocessor.n_codes else ()
        categories = torch.cat([rare[:0], *(torch.cat([rare, _spread(c)]) for c in columns)])
        offsets = list(itertools.accumulate(preprocessor.n_codes, initial=0))[:-1]
        self.register_buffer("offsets", torch.tensor(offsets, dtype=torch.long), persistent=False)
        bound = 2 / d_token**0.5  # of the first weights
        self.names = TextEmbedding(_spread(names), d_token, bound)
        self.categories = TextEmbedding(categories, d_token, bound / category_divisor)

    def fix_targets(self) -> None:
        # Differs from paper: the cosine loss aims at a fixed projection of the text vector. Were
        # the target learned, all categories could merge and the loss reach 0.
        vectors = self.categories.vectors
        targets = vectors @ torch.randn(vectors.shape[1], self.categories.own.shape[1])
        has_text = vectors.any(dim=1, keepdim=True)
        targets = torch.where(has_text, targets, torch.randn_like(targets))
        self.register_buffer("category_targets", F.normalize(targets, dim=1))

    @contextmanager
    def tables_kept(self, n_rows: int) -> Iterator[None]:
        """Project the text once for so many rows, however many pieces they come in."""
        self.names.kept = self.names.table()
        if n_rows * len(self.offsets) >= len(self.categories.vectors):
            self.categories.kept = self.categories.table()
        try:
            yield
        finally:
            self.names.kept = self.categories.kept = None

    def targets(self, cat: Tensor) -> Tensor:
        """What the categorical head should give for these codes: (B, categorical columns, D)."""
        return self.category_targets[cat + self.offsets]


class CellEmbedding(ColumnText):
    def __init__(self, preprocessor: Preprocessor, d_token: int) -> None:
        super().__init__(preprocessor, d_token, category_divisor=3)
        n_numeric, bound = len(preprocessor.schema.numeric), 2 / d_token**0.5
        self.weight = nn.Parameter(torch.empty(n_numeric, d_token).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(n_numeric, d_token))
        self.mask = nn.Parameter(torch.empty(d_token).uniform_(-bound, bound) / 3)
        self.fix_targets()

    def forward(self, num: Tensor, cat: Tensor, missing: Tensor) -> Tensor:
        """Tokens (B, C, D)."""
        numeric = torch.addcmul(self.bias, num[..., None], self.weight)  # eq. 3
        values = torch.cat([numeric, self.categories(cat + self.offsets)], dim=1)
        return self.names.table() + torch.where(missing[..., None], self.mask, values)  # eq. 4
