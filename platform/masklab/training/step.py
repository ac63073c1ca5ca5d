"""One optimiser step. A batch is taken in pieces that fit, and their gradients are added up."""

import itertools
import weakref
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor, nn

from masklab.data.rows import Batch
from masklab.errors import RunError
from masklab.nn import kernels
from masklab.training import hardware
from masklab.training.average import WeightAverage
from masklab.training.muon import Muon
from masklab.training.optimizer import AdamW
from masklab.training.stage import Losses, Network, Schedule, Stage
from masklab.training.world import Draws, World

SHARE_FOR_ACTIVATIONS = 0.35  # of spare memory: gradients need some, and a CUDA graph its own
PIECE_OVER_WEIGHTS = 4  # each piece adds up a whole gradient, which must not outweigh its work


class _Objective(nn.Module):
    """Network and loss as one module: DDP only averages gradients of what passes through it."""

    def __init__(self, network: Network, stage: Stage) -> None:
        super().__init__()
        self.network, self.stage = network, stage

    def forward(self, batch: Batch, draws: Draws) -> Losses:
        return self.stage.loss(self.network, batch, draws)


def _optimizer(network: Network, weights: list[nn.Parameter], schedule: Schedule) -> AdamW:
    if not schedule.muon_lr:
        return AdamW(weights, weight_decay=schedule.weight_decay)
    matrices = [matrix for matrix in network.hidden_matrices() if matrix.requires_grad]
    factor = schedule.muon_lr / schedule.lr
    return Muon(weights, matrices, weight_decay=schedule.weight_decay, factor=factor)


class Stepper:
    """Trains the stage's part of a network that is on the world's device, and freezes the rest."""

    def __init__(self, network: Network, stage: Stage, world: World) -> None:
        self.network, self.stage, self.world = network, stage, world
        network.requires_grad_(False).eval()
        self.trained = nn.ModuleList(map(network.get_submodule, stage.trains))
        weights = list(self.trained.requires_grad_(True).train().parameters())
        self.optimizer = _optimizer(network, weights, stage.schedule)
        decay = stage.schedule.averaging
        self._average = WeightAverage(weights, decay) if decay else None
        self.n_weights = sum(weight.numel() for weight in weights)
        precision = stage.schedule.precision
        if precision == "auto" and not stage.rowwise:  # autocast refuses some losses
            precision = "fp32"
        self.bf16 = hardware.uses_bf16(precision, world.device, self.trained)
        self.rows_per_piece: int | None = None  # measured on the first batch
        self.terms: list[str] = []  # the names of a step's figures: these, then the notes
        self.notes: list[str] = []
        self._most_pieces = 1
        self._objective = world.wrap(_Objective(network, stage))

    def step(self, batch: Batch, *, seed: int, lr: float) -> Tensor:
        """The losses and notes. They stay on the device: reading them would wait for the step."""
        self.optimizer.lr.fill_(lr)
        draws = Draws(self.world, seed=seed, n_rows=len(batch))
        while True:
            try:
                return self.update(batch, draws)
            except torch.OutOfMemoryError as error:
                self._halve_pieces(len(batch), error)

    def update(self, batch: Batch, draws: Draws) -> Tensor:
        figures = self.accumulate(batch, draws)
        self.optimizer.step()
        if self._average:
            self._average.update()
        return figures

    def averaged(self) -> AbstractContextManager[None]:
        """While the net has the weights to validate."""
        return self._average.in_place() if self._average else nullcontext()

    def tensors(self) -> list[Tensor]:
        """All that it has learnt beside the weights. To restore it, copy into them."""
        return self.optimizer.tensors() + (self._average.tensors() if self._average else [])

    def accumulate(self, batch: Batch, draws: Draws) -> Tensor:
        """Leave the whole batch's gradient in the weights."""
        self.optimizer.zero_grad()
        pieces, figures = self.pieces(batch), []
        self._most_pieces = max(self._most_pieces, len(pieces))
        for rows in pieces:
            # Workers exchange gradients once, after their last piece.
            is_quiet = self.world.size > 1 and rows is not pieces[-1]
            with self._objective.no_sync() if is_quiet else nullcontext():  # type: ignore[operator]
                with self._forward(draws.seed, rows.start):
                    losses = self._objective(batch.take(rows), draws.piece(rows))
                self.terms, self.notes = list(losses.terms), list(losses.notes)
                notes = (note.detach() for note in losses.notes.values())
                own = torch.stack([*losses.terms.values(), *notes])
                own = own * ((rows.stop - rows.start) / len(batch))
                own[: len(self.terms)].sum().backward()
            figures.append(own.detach())
        return torch.stack(figures).sum(dim=0)

    def pieces(self, batch: Batch) -> list[slice]:
        if not self.stage.rowwise:
            return [slice(0, len(batch))]
        if self.rows_per_piece is None:
            self.rows_per_piece = self._rows_that_fit(batch)
        n_pieces = -(-len(batch) // self.rows_per_piece)
        edges = [len(batch) * index // n_pieces for index in range(n_pieces + 1)]
        return [slice(*pair) for pair in itertools.pairwise(edges)]

    def choices(self) -> dict[str, float]:
        """What was chosen for this device, for the run's record."""
        return {"bf16": self.bf16, "pieces": self._most_pieces}

    def close(self) -> None:
        """Free what the steps held on the device."""
        self.optimizer.zero_grad()

    def rehearse(self, batch: Batch) -> Tensor:
        """The loss, on this worker alone."""
        with self._forward(0, 0):
            draws = Draws(self.world, seed=0, n_rows=len(batch))
            return torch.stack([*self.stage.loss(self.network, batch, draws).terms.values()]).sum()

    @contextmanager
    def _forward(self, seed: int, first_row: int) -> Iterator[None]:
        world = self.world
        # A cache of cast weights would outlive the CUDA graph's view of them.
        lower = (
            torch.autocast(world.device.type, torch.bfloat16, cache_enabled=False)
            if self.bf16
            else nullcontext()
        )
        first_row = world.rank + first_row * world.size
        with lower, kernels.in_use(seed=seed, first_row=first_row, row_step=world.size):
            yield

    def _rows_that_fit(self, batch: Batch) -> int:
        if len(batch) < 2:
            return 1
        one, two = (self._bytes_kept(batch.take(slice(n_rows))) for n_rows in (1, 2))
        per_row = max(1, two - one)  # which leaves out the weights
        n_rows = int(hardware.spare_bytes(self.world) * SHARE_FOR_ACTIVATIONS / per_row)
        if self.world.device.type == "cpu":
            room = hardware.PIECE_BYTES * max(1, len(self.network.repeated_blocks()))
            room = max(room, PIECE_OVER_WEIGHTS * 4 * self.n_weights)
            n_rows = min(n_rows, max(1, room // per_row) * torch.get_num_threads())
        return max(1, min(n_rows, hardware.MOST_ROWS))

    def _bytes_kept(self, batch: Batch) -> int:
        """What the forward pass holds for the backward one."""
        saved: list[weakref.ref[Tensor]] = []

        def note(tensor: Tensor) -> Tensor:
            saved.append(weakref.ref(alias := tensor.detach()))
            return alias

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            loss = self.rehearse(batch)
        storages = [t.untyped_storage() for ref in saved if (t := ref()) is not None]
        del loss
        return sum({storage.data_ptr(): storage.nbytes() for storage in storages}.values())

    def _halve_pieces(self, n_rows: int, error: Exception) -> None:
        n_rows = min(n_rows, self.rows_per_piece or 1)
        # Workers may be halfway through exchanging gradients, and could not start again.
        if n_rows == 1 or self.world.size > 1:
            raise RunError(
                "The GPU ran out of memory. Give the run more of it with --gpus, end what else "
                "uses it, or choose a smaller model."
            ) from error
        self.rows_per_piece = n_rows // 2
