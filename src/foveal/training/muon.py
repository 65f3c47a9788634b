"""Muon: momentum, orthogonalised by Newton-Schulz iterations (Jordan et al., 2024)."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from foveal.amp import has_bfloat16

MOMENTUM = 0.9


class Muon(Optimizer):
    """The learning rate is relative to each kernel's initial size, so that one rate suits any pretrained backbone.

    PyTorch's own takes only matrices. It and timm's always compute in bfloat16, which most CPUs emulate slowly.
    At a learning rate of 0, a step only updates the momentum.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            for weight in weights:
                if "momentum" not in self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(weight)
                    self.state[weight]["size"] = weight.square().mean().sqrt().clamp(min=0.01)
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            if not group["lr"]:
                continue
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            dtype = torch.bfloat16 if has_bfloat16(weights[0].device) else torch.float32
            for weight, nesterov in zip(weights, torch._foreach_lerp(gradients, momenta, MOMENTUM), strict=True):
                direction = orthogonalise(nesterov.flatten(1)[None], steps=4, dtype=dtype).view(weight.shape)
                weight.addcmul_(direction, self.state[weight]["size"], value=-group["lr"])


def suits_muon(weight: Tensor) -> bool:
    """Whether a weight is a dense kernel, rather than a bias, a depthwise kernel or one that reads RGB."""
    return weight.ndim > 1 and min(weight.shape[:2]) > 3


def orthogonalise(matrices: Tensor, *, steps: int, dtype: torch.dtype) -> Tensor:
    """For each of a stack of matrices, nearly the closest one with equal singular values, with entries of about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT, steps=steps, dtype=dtype).mT.contiguous()
    estimate: Tensor = (matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)).to(dtype)
    for _ in range(steps):
        gram = estimate @ estimate.mT
        polynomial = gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315)
        estimate = estimate.baddbmm(polynomial, estimate, beta=3.4445)
    return estimate.float() * math.sqrt(matrices.shape[2])
