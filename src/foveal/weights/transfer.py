"""Carrying a trained network over to other classes."""

from collections.abc import Mapping

from torch import nn

from foveal.card import Card
from foveal.models.detector import Detector
from foveal.models.registry import build


def transfer_to_classes(network: nn.Module, old: Card, new: Card, matches: Mapping[int, int]) -> nn.Module:
    """A network for the `new` card's classes with all of this one's weights, but for the class head.

    `matches` maps new class ids to old ones whose rows of the head are reused. The other rows start afresh.
    """
    transferred = build(new).eval()
    tensors, fresh_tensors = network.state_dict(), transferred.state_dict()
    background = int(isinstance(network, Detector) and network.has_background)
    new_rows = [*range(background), *(class_id + background for class_id in matches)]
    old_rows = [*range(background), *(class_id + background for class_id in matches.values())]
    for name in class_head_names(network):
        # A head has one group of rows for each prior of a cell.
        old_head = tensors[name].unflatten(0, (-1, len(old.classes) + background))
        new_head = fresh_tensors[name].unflatten(0, (-1, len(new.classes) + background))
        new_head[:, new_rows] = old_head[:, old_rows]
        tensors[name] = new_head.flatten(0, 1)
    transferred.load_state_dict(tensors)
    return transferred


def class_head_names(network: nn.Module) -> list[str]:
    """The names of the parameters that have a row per class."""
    heads = [f"heads.{level}.logits" for level in range(len(network.heads))] if isinstance(network, Detector) else [""]
    names: list[str] = []
    for head in heads:
        layers = network.get_submodule(head).named_modules(prefix=head)
        for name, last in [each for each in layers if isinstance(each[1], nn.Conv2d | nn.Linear)][-1:]:
            names += [own for own, _ in last.named_parameters(prefix=name)]
    return names
