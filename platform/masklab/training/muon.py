"""Muon (Jordan et al., 2024) for a net's hidden matrices, and AdamW for its other weights."""

import torch
from torch import Tensor, nn

from masklab.training.optimizer import AdamW

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
N_ITERATIONS = 5


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with all singular values near 1."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = (matrix.T if is_tall else matrix) / (matrix.norm() + 1e-7)
    a, b, c = NEWTON_SCHULZ
    for _ in range(N_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if is_tall else x


class Muon(AdamW):
    """`torch.optim.Muon` works in bfloat16, which most CPUs only emulate.

    The `matrices` are among the `parameters`, and their rate is `factor` times the others'.
    """

    def __init__(
        self,
        parameters: list[nn.Parameter],
        matrices: list[Tensor],
        *,
        weight_decay: float,
        factor: float,
    ) -> None:
        others = [p for p in parameters if not any(p is matrix for matrix in matrices)]
        super().__init__(others, weight_decay=weight_decay)
        self.parameters, self.factor = parameters, factor
        self._momenta = {matrix: torch.zeros_like(matrix) for matrix in matrices}

    def tensors(self) -> list[Tensor]:
        return [*super().tensors(), *self._momenta.values()]

    @torch.no_grad()
    def step(self) -> None:
        super().step()
        lr = self.lr * self.factor
        for matrix, momentum in self._momenta.items():
            assert matrix.grad is not None
            momentum.lerp_(matrix.grad, 1 - MOMENTUM)
            direction = orthogonalised(matrix.grad.lerp(momentum, MOMENTUM))
            size = lr * max(1.0, matrix.shape[0] / matrix.shape[1]) ** 0.5
            matrix.mul_(1 - lr * self.weight_decay).addcmul_(direction, size, value=-1)
