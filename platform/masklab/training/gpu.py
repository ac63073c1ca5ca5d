"""Steps on a GPU: replayed as a CUDA graph, and compiled, wherever that is measured to pay."""

import gc
import time
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from masklab.data.rows import Batch
from masklab.nn.kernels.build import is_switched_off
from masklab.training.stage import Network, Stage
from masklab.training.step import Stepper
from masklab.training.world import Draws, World

STEPS_AHEAD = 4  # that the host may queue; with more, the clock would lose track of the GPU
STEPS_TIMED = 8
SECONDS_WORTH_COMPILING = 300.0  # left in the stage; compiling takes up to a minute


@dataclass(frozen=True)
class _Graph:
    """A whole step, which reads and writes the same memory on each replay."""

    graph: "torch.cuda.CUDAGraph"
    batch: Batch
    draws: Draws
    figures: Tensor

    def replay(self, batch: Batch, seed: int) -> Tensor:
        for key, tensor in batch.tensors().items():
            getattr(self.batch, key).copy_(tensor)
        self.draws.draw_again(seed)
        self.graph.replay()
        return self.figures.clone()


@contextmanager
def compiled(forwards: dict[nn.Module, Callable[..., Tensor]]) -> Iterator[None]:
    """Only for a while, so that predicting and odd batches cause no further compiling."""
    for block, forward in forwards.items():
        vars(block)["forward"] = forward
    try:
        yield
    finally:
        for block in forwards:
            del vars(block)["forward"]


@contextmanager
def refusing_to_wait() -> Iterator[None]:
    """Raises where the host would wait for the GPU. In a capture, that would spoil later steps."""
    with warnings.catch_warnings(action="ignore"):  # that the mode is a prototype
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def _without_collection() -> Iterator[None]:
    """Freeing an earlier graph or kernel in the middle of a capture would spoil it."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GpuStepper(Stepper):
    """`seconds_left` gives the stage's remaining time from the time of one step."""

    def __init__(
        self, network: Network, stage: Stage, world: World, seconds_left: Callable[[float], float]
    ) -> None:
        super().__init__(network, stage, world)
        self.graph: _Graph | None = None
        self.forwards: dict[nn.Module, Callable[..., Tensor]] = {}  # of compiled blocks
        self._seconds_left = seconds_left
        self._n_rows = 0  # of a full batch
        self._queued: deque[torch.cuda.Event] = deque()
        self._improving: Generator[None, None, None] | None = None

    def step(self, batch: Batch, *, seed: int, lr: float) -> Tensor:
        if not self._improving and self.stage.rowwise and not is_switched_off():
            self._n_rows, self._improving = len(batch), self._improve(batch)
        if not self._improving or len(batch) != self._n_rows:
            return super().step(batch, seed=seed, lr=lr)
        next(self._improving, None)
        if self.graph:
            self.optimizer.lr.fill_(lr)
            figures = self.graph.replay(batch, seed)
        else:
            with compiled(self.forwards):
                figures = super().step(batch, seed=seed, lr=lr)
        self._queued.append(torch.cuda.current_stream().record_event())
        if len(self._queued) > STEPS_AHEAD:
            self._queued.popleft().synchronize()
        return figures

    def choices(self) -> dict[str, float]:
        return super().choices() | {"cuda_graph": bool(self.graph), "compiled": bool(self.forwards)}

    def close(self) -> None:
        super().close()
        self.graph = self._improving = None  # the generator refers back to this stepper

    def _improve(self, batch: Batch) -> Generator[None, None, None]:
        """Each `yield` lets one real step run."""
        yield  # it settles the size of a piece
        self._capture(batch)
        plain = yield from self._time_steps()
        blocks = self.network.repeated_blocks()
        blocks = [block for block in blocks if any(p.requires_grad for p in block.parameters())]
        if not blocks or self._seconds_left(plain) < SECONDS_WORTH_COMPILING:
            return
        torch.compiler.reset()  # earlier trials in this process may have used up its recompiles
        self.forwards = {block: torch.compile(block.forward, dynamic=False) for block in blocks}
        try:
            self._rehearse_pieces(batch)
        except Exception:  # Triton or its C compiler is missing, and each fails in its own way
            self.forwards = {}
            return
        self._capture(batch)
        if (yield from self._time_steps()) > plain:
            self.forwards = {}
            self._capture(batch)

    def _time_steps(self) -> Generator[None, None, float]:
        """The quickest, as a validation may fall between two of them."""
        seconds = []
        for _ in range(STEPS_TIMED):
            torch.cuda.synchronize()
            started = time.perf_counter()
            yield
            torch.cuda.synchronize()
            seconds.append(time.perf_counter() - started)
        return min(seconds)

    def _rehearse_pieces(self, batch: Batch) -> None:
        with compiled(self.forwards):
            for n_rows in {rows.stop - rows.start for rows in self.pieces(batch)}:
                loss = self.rehearse(batch.take(slice(n_rows)))
                torch.autograd.grad(loss, self.optimizer.parameters, allow_unused=True)

    def _capture(self, batch: Batch) -> None:
        """Not under DDP, whose exchange of gradients has its own rules for being captured."""
        self.graph = None
        if self.world.size > 1:
            return
        inputs = Batch(**{key: tensor.clone() for key, tensor in batch.tensors().items()})
        draws = Draws(self.world, seed=0, n_rows=len(batch))
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        try:
            # A capture that fails would not leave the stream by itself.
            with compiled(self.forwards), torch.cuda.stream(stream):
                # Libraries set themselves up, and the draws get their memory, outside the graph.
                with refusing_to_wait():
                    self.accumulate(inputs, draws)
                self.optimizer.zero_grad()
                capture = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
                with _without_collection(), capture:
                    figures = self.update(inputs, draws)
        except RuntimeError:  # it needs more memory than there is, or waits for the GPU
            return
        finally:
            torch.cuda.current_stream().wait_stream(stream)
        self.graph = _Graph(graph, inputs, draws, figures)
