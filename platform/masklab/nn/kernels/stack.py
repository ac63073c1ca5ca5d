"""A stack of blocks as one operation, with its gradient."""

import ctypes
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from masklab.nn.kernels import Noise, next_noise
from masklab.nn.kernels.build import built

FLOATS_PER_THREAD = 4096  # of the tokens; with fewer, waking a thread costs more than it saves


@dataclass(frozen=True, kw_only=True)
class Design:
    """What the blocks of a stack have in common."""

    is_swiglu: bool  # and pre-norm; else ReLU and post-norm
    d_token: int
    n_heads: int
    d_head: int
    d_hidden: int
    eps: float


class _Stack(ctypes.Structure):
    """As in stack.c."""

    _fields_ = [
        *[(name, ctypes.c_long) for name in ("is_swiglu", "n_blocks", "n_rows", "n_cells")],
        *[(name, ctypes.c_long) for name in ("d_token", "n_heads", "d_head", "d_hidden")],
        ("threads", ctypes.c_long),
        ("eps", ctypes.c_float),
        ("noise", Noise),
        ("missing", ctypes.c_void_p),
        ("masked", ctypes.POINTER(ctypes.c_bool)),
        ("weights", ctypes.POINTER(ctypes.c_void_p)),
    ]


def run_stack(
    design: Design,
    tokens: Tensor,
    weights: list[Tensor],
    *,
    dropout: float,
    missing: Tensor | None,
    masked: list[bool],
) -> Tensor:
    """`weights` are in the order of stack.c. `masked` says of each block if it heeds `missing`."""
    n_rows, n_cells, _ = tokens.shape
    if missing is not None:
        missing = missing.bool().expand(n_rows, n_cells).contiguous()
    stack = _Stack(
        **vars(design),
        n_blocks=len(masked),
        n_rows=n_rows,
        n_cells=n_cells,
        threads=max(1, min(torch.get_num_threads(), n_rows, tokens.numel() // FLOATS_PER_THREAD)),
        noise=next_noise(dropout),
        missing=None if missing is None else missing.data_ptr(),
        masked=(ctypes.c_bool * len(masked))(*(m and missing is not None for m in masked)),
        weights=_addresses(weights),
    )
    if torch.is_grad_enabled():
        return _WithGradient.apply(stack, tokens, missing, *weights)
    return _run("stack_forward", stack, tokens, None)


class _WithGradient(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, stack: _Stack, tokens: Tensor, *others: Tensor) -> Tensor:
        # In slabs, as the allocator would not keep one large buffer for the next step.
        size = -(-stack.n_rows // stack.threads) * _count("kept_per_row", stack)
        kept = [tokens.new_empty(size) for _ in range(stack.n_blocks * stack.threads)]
        context.stack = stack
        context.save_for_backward(*others, *kept)  # `stack` points into the first
        return _run("stack_forward", stack, tokens, _addresses(kept))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_out: Tensor) -> Any:
        saved, n_slabs = context.saved_tensors, context.stack.n_blocks * context.stack.threads
        weights, kept = saved[1:-n_slabs], _addresses(saved[-n_slabs:])
        if not any(context.needs_input_grad[3:]):
            d_tokens = _run("stack_backward", context.stack, d_out, kept, None)
            return None, d_tokens, None, *[None] * len(weights)
        d_weights = [torch.empty_like(weight) for weight in weights]
        d_tokens = _run("stack_backward", context.stack, d_out, kept, _addresses(d_weights))
        return None, d_tokens, None, *d_weights


def _run(name: str, stack: _Stack, stream: Tensor, kept: Any, *more: Any) -> Tensor:
    stream = stream.clone(memory_format=torch.contiguous_format)  # it is changed in place
    room = stream.new_empty(stack.threads, _count("room_per_thread", stack))
    at_stream, at_room = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (stream, room))
    getattr(built().library, name)(ctypes.byref(stack), at_stream, kept, at_room, *more)
    return stream


def _count(name: str, stack: _Stack) -> int:
    function = getattr(built().library, name)
    function.restype = ctypes.c_long
    return int(function(ctypes.byref(stack)))


def _addresses(tensors: Sequence[Tensor]) -> Any:
    return (ctypes.c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
