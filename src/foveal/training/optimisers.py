"""The optimisers: the papers' SGD, and by default Muon for kernels with AdamW for the rest."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from foveal.models.device import has_bfloat16
from foveal.models.transfer import class_head
from foveal.training.speed import backbone_of


class Muon(Optimizer):
    """Momentum, orthogonalised by Newton-Schulz iterations (Jordan et al., 2024).

    PyTorch's own takes only matrices and always computes in bfloat16, which most CPUs emulate slowly. Here the
    rate is also relative to each kernel's size, so that one rate suits any pretrained backbone.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, {})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                if "momentum" not in (state := self.state[weight]):
                    state["momentum"] = torch.zeros_like(weight)
                    state["size"] = weight.square().mean().sqrt().clamp(min=0.01)
                state["momentum"].lerp_(weight.grad, 0.1)
                if not group["lr"]:
                    continue
                direction = _orthogonal(weight.grad.lerp(state["momentum"], 0.9).flatten(1)).view(weight.shape)
                weight.mul_(1 - group["lr"] * group["weight_decay"]).addcmul_(
                    direction, state["size"], value=-group["lr"]
                )


def _orthogonal(matrix: Tensor) -> Tensor:
    """Nearly the closest matrix whose singular values are all equal, scaled so that its entries are about 1."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    estimate: Tensor = (matrix / (matrix.norm() + 1e-12)).to(
        torch.bfloat16 if has_bfloat16(matrix.device) else torch.float32
    )
    for _ in range(4):
        gram = estimate @ estimate.T
        estimate = torch.addmm(
            estimate, torch.addmm(gram, gram, gram, beta=-4.775, alpha=2.0315), estimate, beta=3.4445
        )
    return estimate.float() * math.sqrt(matrix.shape[1])


def default_optimisers(network: nn.Module, rate: float, *, finetune: bool) -> list[Optimizer]:
    """Each group's `peak` is its highest rate. A pretrained backbone learns more slowly than the rest.

    Its kernels move only at `every` fourth step, by four steps' worth, since orthogonalising them is costly.
    """
    ends = {network.get_parameter(name) for name in class_head(network)}
    slow = set(backbone_of(network).parameters()) - ends if finetune else set()
    ends |= set(network.get_submodule("heads").parameters()) if hasattr(network, "heads") else set()
    kernels: list[dict[str, Any]] = []
    others: list[dict[str, Any]] = []
    for pace, is_slow in [(1.0, False), (0.07, True)]:
        weights = [weight for weight in network.parameters() if weight.requires_grad and (weight in slow) == is_slow]
        dense = dict.fromkeys(w for w in weights if w.ndim > 1 and min(w.shape[:2]) > 3 and w not in ends)
        kernels.append({"params": list(dense), "peak": rate * pace, "weight_decay": 0.01, "every": 4 if is_slow else 1})
        others.append({"params": [weight for weight in weights if weight not in dense], "peak": rate * pace / 5})
    return [Muon(kernels), torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=True)]


def paper_optimisers(network: nn.Module, rate: float, decay: float, *, decay_norms: bool) -> list[Optimizer]:
    groups = [
        {"params": [w for w in network.parameters() if (w.ndim > 1) == kernel], "peak": rate, "weight_decay": amount}
        for kernel, amount in [(True, decay), (False, decay * decay_norms)]
    ]
    return [torch.optim.SGD(groups, momentum=0.9)]
