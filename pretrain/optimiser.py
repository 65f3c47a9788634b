"""Muon for kernels and AdamW for the rest, with the learning rate in a tensor so that a CUDA graph can hold it."""

from collections import defaultdict
from collections.abc import Mapping

import torch
from torch import Tensor

from foveal.training.muon import orthogonalise, suits_muon

MOMENTUM = 0.92
ADAM_LR_RATIO = 0.15
"""AdamW's learning rate over Muon's, which is relative to each kernel's initial size."""


class Optimiser:
    """`peaks` gives each weight its peak learning rate. `adam_only` lists kernels that Muon should leave alone."""

    def __init__(self, peaks: Mapping[Tensor, float], adam_only: set[Tensor], *, weight_decay: float) -> None:
        self.weights, self.weight_decay = list(peaks), weight_decay
        device = self.weights[0].device
        by_shape, by_peak = defaultdict(list), defaultdict(list)
        for weight, peak in peaks.items():
            if suits_muon(weight) and weight not in adam_only:
                by_shape[weight.shape, peak].append(weight)
            else:
                by_peak[peak].append(weight)
        self.kernels = [(peak, kernels) for (_, peak), kernels in by_shape.items()]
        self.momenta = [torch.zeros_like(_matrices(kernels)) for _, kernels in self.kernels]
        self.sizes = [
            _matrices(kernels).square().mean((1, 2), keepdim=True).sqrt().clamp(min=0.01) for _, kernels in self.kernels
        ]
        groups = [
            {"params": weights, "peak": ADAM_LR_RATIO * peak, "lr": torch.zeros((), device=device)}
            for peak, weights in by_peak.items()
        ]
        self.adam = torch.optim.AdamW(
            groups, betas=(0.9, 0.99), weight_decay=0, fused=True, capturable=device.type == "cuda"
        )

    @torch.no_grad()
    def step(self, lr_factor: Tensor) -> None:
        """A gradient that is not finite is left out, without asking the host."""
        norm = torch.nn.utils.clip_grad_norm_(self.weights, 10.0, foreach=True)
        self.adam.found_inf = (~norm.isfinite()).float()
        for (peak, kernels), momentum, size in zip(self.kernels, self.momenta, self.sizes, strict=True):
            gradient, lr = _matrices([kernel.grad for kernel in kernels]).nan_to_num_(0, 0, 0), peak * lr_factor
            nesterov = gradient.lerp(momentum.lerp_(gradient, 1 - MOMENTUM), MOMENTUM)
            direction = orthogonalise(nesterov, steps=5, dtype=torch.bfloat16 if gradient.is_cuda else torch.float32)
            updates = (direction * size).add_(_matrices(kernels), alpha=self.weight_decay).mul_(lr)
            torch._foreach_sub_([_matrix(kernel) for kernel in kernels], updates.unbind())
        for group in self.adam.param_groups:
            group["lr"].copy_(group["peak"] * lr_factor)
        self.adam.step()

    def state(self) -> list[Tensor]:
        """Every tensor that a step changes, but for the weights."""
        return [*self.momenta, *(tensor for state in self.adam.state.values() for tensor in state.values())]


def _matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel with one row per output channel."""
    return kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1)


def _matrices(kernels: list[Tensor]) -> Tensor:
    return torch.stack([_matrix(kernel) for kernel in kernels])
