"""Transformer blocks in C, for the CPU, where PyTorch is slow on narrow heads and small tensors.

The kernels act only inside `in_use`. Outside it, the blocks are ordinary PyTorch, which can be
traced, exported and differentiated twice.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor

from masklab.nn.kernels.build import built


class Noise(ctypes.Structure):
    """A stack's dropout, as in noise.h."""

    _fields_ = [
        ("seed", ctypes.c_uint64),
        ("first_row", ctypes.c_int64),
        ("row_step", ctypes.c_int64),
        ("rate", ctypes.c_float),
    ]


@dataclass
class _Scope:
    seed: int
    first_row: int
    row_step: int
    n_stacks: int = 0


_scope: ContextVar[_Scope | None] = ContextVar("kernels", default=None)


@contextmanager
def in_use(*, seed: int = 0, first_row: int = 0, row_step: int = 1) -> Iterator[None]:
    """Row i counts as row `first_row + i * row_step` of the batch whose dropout has this seed."""
    token = _scope.set(_Scope(seed, first_row, row_step))
    try:
        yield
    finally:
        _scope.reset(token)


def can_take(tokens: Tensor) -> bool:
    """Under autocast they cannot: the processor's own bfloat16 products are then quicker."""
    if not tokens.is_cpu or torch.compiler.is_compiling() or _scope.get() is None:
        return False
    if tokens.dtype != torch.float32 or torch.is_autocast_enabled("cpu") or not tokens.numel():
        return False
    build = built()
    return build.library is not None and (build.threaded or torch.get_num_threads() == 1)


def next_noise(rate: float) -> Noise:
    scope = _scope.get()
    assert scope is not None
    scope.n_stacks += 1
    seed = scope.seed << 32 | scope.n_stacks << 16  # the lowest bits number a stack's dropouts
    return Noise(seed, scope.first_row, scope.row_step, rate)
