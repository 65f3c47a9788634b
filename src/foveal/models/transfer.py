"""Carrying a trained network over to other classes."""

from collections.abc import Mapping

import torch
from torch import nn

from foveal.card import Card
from foveal.models.detector import Detector
from foveal.models.registry import build


def with_classes(network: nn.Module, card: Card, wanted: Card, kept: Mapping[int, int]) -> nn.Module:
    """A network for `wanted`'s classes with all of this one's weights, but for the class head.

    `kept` maps new class numbers to old ones whose rows of the head are reused. The other rows start afresh.
    """
    fresh = build(wanted).eval()
    weights, start = network.state_dict(), fresh.state_dict()
    background = int(isinstance(network, Detector) and network.background)
    new_rows = [*range(background), *(row + background for row in kept)]
    old_rows = [*range(background), *(row + background for row in kept.values())]
    for name in class_head(network):
        head = start[name].unflatten(0, (-1, len(wanted.classes) + background))  # one group of rows per prior
        head[:, new_rows] = weights[name].unflatten(0, (-1, len(card.classes) + background))[:, old_rows]
        weights[name] = start[name]
    with torch.no_grad():
        fresh.load_state_dict(weights)
    return fresh


def class_head(network: nn.Module) -> list[str]:
    """The names of the parameters that have a row per class."""
    ends = [f"heads.{index}.logits" for index in range(len(network.heads))] if isinstance(network, Detector) else [""]
    names: list[str] = []
    for end in ends:
        layers = network.get_submodule(end).named_modules(prefix=end)
        last, _ = [entry for entry in layers if isinstance(entry[1], nn.Conv2d | nn.Linear)][-1]
        names += [f"{last}.weight", f"{last}.bias"]
    return names
