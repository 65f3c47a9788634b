"""The SK paper's fuse and select steps, which `SKConv` and `SelectiveRFB` share."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, reduce

import torch
from torch import Tensor, nn

from foveal.nn.layers import ConvNorm


class Sum(nn.Module):
    """Adds the branches: what is left of an SK unit without selection."""

    def forward(self, branches: Sequence[Tensor]) -> Tensor:
        return reduce(torch.add, branches)


class Gate(nn.Module):
    """From M branches of shape (N, C, H, W) to their selection weights, of shape (N, M, C)."""

    def __init__(self, channels: int, branches: int, hidden: int, momentum: float) -> None:
        super().__init__()
        self.squeeze = ConvNorm(channels, hidden, momentum=momentum)
        self.select = nn.Conv2d(hidden, branches * channels, 1, bias=False)
        for layer in (self.squeeze.conv, self.select):
            nn.init.normal_(layer.weight, std=0.01)

    def forward(self, branches: Sequence[Tensor]) -> Tensor:
        logits: Tensor = self.select(self.squeeze(pooled_sum(branches, training=self.training)))
        return logits.reshape(-1, len(branches), branches[0].shape[1]).softmax(1)


class Selection(nn.Module):
    """Mixes branches per channel, by weights that their pooled sum decides."""

    def __init__(self, channels: int, branches: int, hidden: int, momentum: float = 0.1) -> None:
        super().__init__()
        self.gate = Gate(channels, branches, hidden, momentum)

    def forward(self, branches: Sequence[Tensor]) -> Tensor:
        weights = self.gate(branches).to(branches[0].dtype)[..., None, None].unbind(1)
        mixed: Tensor = branches[0] * weights[0]
        for branch, weight in zip(branches[1:], weights[1:], strict=True):
            mixed = mixed.addcmul_(branch, weight)
        return mixed


def pooled_sum(branches: Sequence[Tensor], *, training: bool = False) -> Tensor:
    """The spatial mean of the branches' sum. Pooling comes first, so that the sum is never built."""
    if training and branches[0].is_cpu and branches[0].dtype != torch.float16:
        # A sum's gradient is only a view. A mean's is a whole map, and in the wrong memory order.
        cells = branches[0].shape[2] * branches[0].shape[3]
        return reduce(torch.add, [branch.sum((2, 3), keepdim=True) for branch in branches]) / cells
    return reduce(torch.add, [branch.mean((2, 3), keepdim=True) for branch in branches])


@contextmanager
def record_selection(network: nn.Module) -> Iterator[dict[str, Tensor]]:
    """Collect the selection weights of every unit in `network`, by the unit's name.

    Args:
        network: Any module that holds `SKConv` or `SelectiveRFB` units.

    Yields:
        The weights of the latest forward pass. Each has shape (N, branches, channels), and sums to one over branches.

    Example:
        >>> network = torch.nn.Sequential(foveal.nn.SKConv(32))
        >>> with record_selection(network) as weights:
        ...     _ = network(torch.randn(1, 32, 8, 8))
        >>> weights["0"].shape
        torch.Size([1, 2, 32])
    """
    weights: dict[str, Tensor] = {}

    def record(name: str, _gate: nn.Module, _inputs: object, output: Tensor) -> None:
        weights[name] = output.detach()

    with ExitStack() as hooks:
        for name, module in network.named_modules():
            if isinstance(module, Gate):
                unit = name.removesuffix("merge.gate").rstrip(".")
                hooks.enter_context(module.register_forward_hook(partial(record, unit)))
        yield weights
