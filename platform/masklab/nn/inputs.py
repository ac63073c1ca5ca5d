"""A batch as the input of a net: one vector, a token for each cell, or a number for each cell.

A missing category is a level of its own, apart from an unseen one. A missing number is its column's
centre, and is marked as missing.
"""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from masklab.data.preprocessing import Preprocessor
from masklab.data.rows import Batch


def scalar_cells(batch: Batch, code_moments: Tensor) -> Tensor:
    """MET's x (B, C): a category is its code, standardised like any number."""
    codes = (batch.cat - code_moments[0]) / code_moments[1]
    # Differs from paper, which has no gaps: one is read as 0, the centre of its column.
    return torch.cat([batch.num, codes], dim=1).masked_fill(batch.missing, 0.0)


class Levels(nn.Module):
    """Numbers the levels of some categorical columns in one run. Each column's gap is its last."""

    columns: Tensor
    gap_codes: Tensor
    offsets: Tensor

    def __init__(self, preprocessor: Preprocessor, columns: list[int] | None = None) -> None:
        super().__init__()
        n_codes = preprocessor.n_codes
        self.chosen = list(range(len(n_codes))) if columns is None else columns
        self.sizes = [n_codes[column] + 1 for column in self.chosen]
        *offsets, self.n_levels = itertools.accumulate(self.sizes, initial=0)
        gap_codes = [size - 1 for size in self.sizes]
        for name, values in (
            ("columns", self.chosen),
            ("gap_codes", gap_codes),
            ("offsets", offsets),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)

    def forward(self, batch: Batch) -> Tensor:
        missing = batch.missing[:, batch.num.shape[1] :].index_select(1, self.columns)
        codes = batch.cat.index_select(1, self.columns)
        return torch.where(missing, self.gap_codes, codes) + self.offsets


class EmbeddedNumbers(nn.Module):
    """Wraps a map from numbers (B, N) to vectors (B, N, D). A gap adds a vector of its column."""

    def __init__(self, embedding: nn.Module, n_numeric: int, d_embedding: int) -> None:
        super().__init__()
        self.embedding, self.d_embedding = embedding, d_embedding
        self.gap = nn.Parameter(torch.zeros(n_numeric, d_embedding))

    def forward(self, batch: Batch) -> Tensor:
        missing = batch.missing[:, : batch.num.shape[1], None]
        return self.embedding(batch.num) + missing * self.gap


class FlatInputs(nn.Module):
    """Rows as vectors (B, width): numbers, marks of their gaps, one-hot levels, embedded levels.

    A column with more than `max_one_hot` levels is embedded, so the width does not grow with its
    vocabulary. Unless `learned`, those vectors stay random: a reconstruction cannot shrink them.
    """

    marked: Tensor
    table: Tensor

    def __init__(
        self,
        preprocessor: Preprocessor,
        *,
        max_one_hot: int,
        d_category: int,
        numbers: EmbeddedNumbers | None = None,
        learned: bool = True,
    ) -> None:
        super().__init__()
        n_numeric, n_codes = len(preprocessor.schema.numeric), preprocessor.n_codes
        self.numbers = numbers
        marked = [] if numbers else preprocessor.arrays["has_gaps"].nonzero()[0].tolist()
        self.register_buffer("marked", torch.tensor(marked, dtype=torch.long), persistent=False)
        self.few = Levels(preprocessor, [i for i, n in enumerate(n_codes) if n <= max_one_hot])
        self.many = Levels(preprocessor, [i for i, n in enumerate(n_codes) if n > max_one_hot])
        table = torch.randn(self.many.n_levels, d_category) / d_category**0.5
        if learned and len(table):
            self.table = nn.Parameter(table / 4)  # small, as a seldom seen level stays near it
        else:
            self.register_buffer("table", table)
        # Each run of coordinates: the column that it comes from, and its length.
        self.runs = [
            *((column, numbers.d_embedding if numbers else 1) for column in range(n_numeric)),
            *((column, 1) for column in marked),
            *((n_numeric + i, n) for i, n in zip(self.few.chosen, self.few.sizes, strict=True)),
            *((n_numeric + i, d_category) for i in self.many.chosen),
        ]
        self.width = sum(length for _, length in self.runs)

    def forward(self, batch: Batch) -> Tensor:
        parts = [self.numbers(batch).flatten(1) if self.numbers else batch.num]
        if len(self.marked):
            parts.append(batch.missing.index_select(1, self.marked).float())
        if self.few.chosen:
            zeros = batch.num.new_zeros(batch.num.shape[0], self.few.n_levels)
            parts.append(zeros.scatter_(1, self.few(batch), 1.0))
        if self.many.chosen:
            parts.append(F.embedding(self.many(batch), self.table).flatten(1))
        return torch.cat(parts, dim=1)


class CellTokens(nn.Module):
    """Tokens (B, C, D): a line for each numeric column, and a vector for each level."""

    def __init__(self, preprocessor: Preprocessor, d_token: int) -> None:
        super().__init__()
        n_numeric, n_columns = len(preprocessor.schema.numeric), len(preprocessor.schema.features)
        self.levels = Levels(preprocessor)

        def drawn(n_vectors: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(n_vectors, d_token).uniform_(-1, 1) / d_token**0.5)

        self.slope, self.table = drawn(n_numeric), drawn(self.levels.n_levels)
        self.bias = drawn(n_columns)
        self.gap = nn.Parameter(torch.zeros(n_numeric, d_token))

    def forward(self, batch: Batch) -> Tensor:
        missing = batch.missing[:, : batch.num.shape[1], None]
        numeric = batch.num[..., None] * self.slope + missing * self.gap
        return torch.cat([numeric, F.embedding(self.levels(batch), self.table)], dim=1) + self.bias
