"""The network that a run starts from."""

from typing import NamedTuple

from msgspec.structs import replace
from torch import nn

from foveal.cache import digest
from foveal.caller import option
from foveal.card import Card
from foveal.data.classes import match_classes
from foveal.data.sample import Dataset
from foveal.errors import FovealError, UsageError
from foveal.models.dinov2 import DINOV2
from foveal.models.registry import BuildOptions, build, lookup, new_card
from foveal.progress import log
from foveal.weights.networks import load_network
from foveal.weights.pretrained import build_pretrained, has_pretrained_backbone
from foveal.weights.resolve import ModelRef
from foveal.weights.transfer import transfer_to_classes


class InitialModel(NamedTuple):
    """A network for the data's classes.

    Attributes:
        finetune: Its backbone is worth preserving.
        knows_classes: It was trained on all of the data's classes.
    """

    network: nn.Module
    card: Card
    finetune: bool
    knows_classes: bool = False


def identify(ref: ModelRef) -> str:
    """What a run stores of its initial model: the full name, or the file's digest."""
    return ref.tag.full_name if ref.tag else ref.architecture or digest(ref.read().content)


def initial_model(ref: ModelRef, dataset: Dataset, options: BuildOptions, *, pretrained: bool) -> InitialModel:
    original_ids = tuple(dataset.original_ids) if dataset.original_ids else None
    if ref.architecture:
        _require_task(ref, lookup(ref.architecture).task, dataset)
    if ref.architecture and (options or not pretrained or not ref.has_weights):
        card = new_card(ref.architecture, dataset.classes, **options)
        return _untrained(replace(card, original_ids=original_ids), pretrained=pretrained)
    if options or not pretrained:
        raise UsageError(f"{ref.path}: a model file brings its own architecture and weights. Name a model instead.")

    file = ref.read()
    old = file.card
    _require_task(ref, old.task, dataset)
    matches = match_classes(dataset.classes, old)
    card = replace(
        old,
        classes=tuple(dataset.classes),
        original_ids=original_ids,
        decoding=replace(old.decoding, voc_shift=0),
        origin=f"{ref.name} ({old.origin})",
    )
    if card.classes != old.classes:
        log(f"The model already knows {len(matches)} of the {len(card.classes)} classes, and learns any others anew.")
    network = transfer_to_classes(load_network(file), old, card, matches)
    finetune = bool(matches) or not lookup(card.architecture).is_specialised
    return InitialModel(network, card, finetune, knows_classes=len(matches) == len(card.classes))


def _untrained(card: Card, *, pretrained: bool) -> InitialModel:
    if "backbone" in card.options and "backbone" not in lookup(card.architecture).options:
        raise UsageError(
            f"{option('backbone')} is for foveal's own detectors, not for {card.architecture}. "
            f"Choose another network with {option('model')}."
        )
    if pretrained and has_pretrained_backbone(card):
        network, card = build_pretrained(card)
        return InitialModel(network, replace(card, origin=f"{card.architecture} with a pretrained backbone"), True)
    if card.options.get("backbone") == DINOV2:
        raise UsageError(f"DINOv2 stays frozen, so it needs its weights. Choose another {option('model')}.")
    return InitialModel(build(card), replace(card, origin=f"{card.architecture} with random weights"), False)


def _require_task(ref: ModelRef, task: str, dataset: Dataset) -> None:
    if task != dataset.task:
        raise FovealError(
            f"{ref.name} cannot {dataset.task}, which is what {dataset.path} is labelled for. "
            f"Leave {option('model')} out."
        )
