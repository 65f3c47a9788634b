"""An exponential moving average (EMA) of a network's weights."""

import copy

import torch
from torch import Tensor, nn


class ModelEma:
    """`module` is a copy of the network that holds the average. Frozen weights are not updated, to save the time."""

    def __init__(self, network: nn.Module) -> None:
        self.module = copy.deepcopy(network).eval().requires_grad_(False)
        live, averaged = network.state_dict(keep_vars=True), self.module.state_dict()
        self.names = [name for name, tensor in live.items() if tensor.is_floating_point() and not _is_frozen(tensor)]
        self._live = [live[name].detach() for name in self.names]
        self._averaged = [averaged[name] for name in self.names]

    def update(self, rate: float | Tensor) -> None:
        """Move the average by this fraction, which is one minus the decay. A CUDA graph needs it as a tensor."""
        if isinstance(rate, Tensor):
            torch._foreach_add_(
                self._averaged, torch._foreach_mul(torch._foreach_sub(self._live, self._averaged), rate)
            )
        else:
            torch._foreach_lerp_(self._averaged, self._live, rate)

    def state_dict(self) -> dict[str, Tensor]:
        """The tensors that differ from the network's."""
        return dict(zip(self.names, self._averaged, strict=True))


def ema_rate(step: int) -> float:
    """With this rate, the average spans about the last twentieth of the steps so far, up to a thousand."""
    return max(0.001, 20 / (20 + step))


def _is_frozen(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and not tensor.requires_grad
