"""AdamW as one fused call."""

import torch
from torch import nn
from torch.optim.adamw import adamw


class AdamW:
    """`torch.optim.AdamW(fused=True)`, whose first use would import PyTorch's compiler for seconds.

    The rate and the step counts are tensors on the device, so a CUDA graph can replay `step`.
    """

    def __init__(self, parameters: list[nn.Parameter], *, weight_decay: float) -> None:
        self.parameters, self.weight_decay = parameters, weight_decay
        device = parameters[0].device
        self.lr = torch.zeros((), device=device)
        self._states = [
            (p, torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=device))
            for p in parameters
        ]

    def tensors(self) -> list[torch.Tensor]:
        """All that it has learnt. To restore it, copy into them."""
        return [tensor for _, *state in self._states for tensor in state]

    def zero_grad(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    @torch.no_grad()
    def step(self) -> None:
        reached = [(p, p.grad, *state) for p, *state in self._states if p.grad is not None]
        parameters, gradients, means, squares, steps = map(list, zip(*reached, strict=True))
        adamw(
            parameters,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=True,
            capturable=self.lr.is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=self.lr,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
