"""The network that a run starts from."""

from typing import NamedTuple

from msgspec.structs import replace
from torch import nn

from foveal.cache import digest
from foveal.caller import option
from foveal.card import CUSTOM, Card, Size
from foveal.data.classes import match_classes
from foveal.data.sample import Dataset
from foveal.errors import FovealError, UsageError
from foveal.models import custom
from foveal.models.compact import CompactDetector
from foveal.models.dinov2 import DINOV2
from foveal.models.registry import ARCHITECTURES, BuildOptions, build, lookup, new_card
from foveal.progress import log
from foveal.training.defaults import FINETUNE_LR, GENTLE_LR
from foveal.weights.modules import card_of_module, own_copy
from foveal.weights.networks import load_network
from foveal.weights.pretrained import build_pretrained, has_pretrained_backbone
from foveal.weights.resolve import ModelRef
from foveal.weights.transfer import transfer_to_classes


class InitialModel(NamedTuple):
    """A network for the data's classes.

    Attributes:
        finetune: Its backbone is worth preserving.
        knows_classes: It was trained on all of the data's classes.
        is_trained: It is one of foveal's own detectors, and its neck is trained too.
        lr: The learning rate that suits it, if that is not the recipe's.
        takes_any_size: Otherwise it keeps the size in its card.
    """

    network: nn.Module
    card: Card
    finetune: bool
    knows_classes: bool = False
    is_trained: bool = False
    lr: float | None = None
    takes_any_size: bool = True


def identify(ref: ModelRef) -> str:
    """What a run stores of its initial model: the full name, or the file's digest."""
    if ref.module is not None:
        return ref.name
    return ref.tag.full_name if ref.tag else ref.architecture or digest(ref.read().content)


def from_module(module: nn.Module, dataset: Dataset, size: Size | None) -> InitialModel:
    """A copy of the user's classifier. Its last layer is replaced if it has another number of classes."""
    if dataset.task != "classify":
        cure = f"To detect, give it as {option('backbone')}."
        raise FovealError(f"{dataset.path}: has boxes, and a module as {option('model')} is a classifier. {cure}")
    card, network = card_of_module(module, size, dataset.classes), own_copy(module)
    state, size = custom.training_state(network), card.preprocessing.size
    if len(card.classes) != len(dataset.classes):
        log(f"The network has {len(card.classes)} outputs, so it gets a new last layer.")
        custom.resize_class_head(network, size, len(dataset.classes))
    custom.allow_channels_last(network, size)
    card = replace(card, classes=tuple(dataset.classes), original_ids=None, origin=f"a {type(module).__name__}")
    lr = GENTLE_LR if state == "mixed" else None
    return InitialModel(network, card, state == "trained", lr=lr, takes_any_size=custom.takes_any_size(network))


def with_backbone(ref: ModelRef, backbone: nn.Module, dataset: Dataset, options: BuildOptions) -> InitialModel:
    """One of foveal's own detectors, on a copy of the user's CNN."""
    if not ref.architecture or "backbone" not in lookup(ref.architecture).options:
        raise _backbone_is_misplaced(ref.name)
    _require_task(ref, "detect", dataset)
    card, backbone = new_card(ref.architecture, dataset.classes, **options | {"backbone": CUSTOM}), own_copy(backbone)
    card = replace(card, origin=f"{ref.architecture} on a {type(backbone).__name__}")
    return InitialModel(build(card, backbone), card, custom.training_state(backbone) == "trained")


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
        decoding=replace(old.decoding, voc_shift=0, class_conf={}),
        origin=f"{ref.name} ({old.origin})",
    )
    if card.classes != old.classes:
        log(f"The model already knows {len(matches)} of the {len(card.classes)} classes, and learns any others anew.")
    network = transfer_to_classes(load_network(file), old, card, matches)
    finetune = bool(matches) or not lookup(card.architecture).is_specialised
    is_trained, knows_classes = isinstance(network, CompactDetector), len(matches) == len(card.classes)
    lr = FINETUNE_LR if is_trained else None
    return InitialModel(network, card, finetune, knows_classes, is_trained, lr, _takes_any_size(network, card))


def _untrained(card: Card, *, pretrained: bool) -> InitialModel:
    if "backbone" in card.options and "backbone" not in lookup(card.architecture).options:
        raise _backbone_is_misplaced(card.architecture)
    if pretrained and has_pretrained_backbone(card):
        network, card = build_pretrained(card)
        card = replace(card, origin=f"{card.architecture} with a pretrained backbone")
        return InitialModel(network, card, True, takes_any_size=_takes_any_size(network, card))
    if card.options.get("backbone") == DINOV2:
        raise UsageError(f"DINOv2 stays frozen, so it needs its weights. Choose another {option('model')}.")
    network, card = build(card), replace(card, origin=f"{card.architecture} with random weights")
    return InitialModel(network, card, False, takes_any_size=_takes_any_size(network, card))


def _takes_any_size(network: nn.Module, card: Card) -> bool:
    """Some of timm's networks, such as vision transformers, take one size only."""
    return card.architecture in ARCHITECTURES or custom.takes_any_size(network)


def _backbone_is_misplaced(name: str) -> UsageError:
    return UsageError(
        f"{option('backbone')} is for foveal's own detectors, not for {name}. "
        f"Choose another network with {option('model')}."
    )


def _require_task(ref: ModelRef, task: str, dataset: Dataset) -> None:
    if task != dataset.task:
        raise FovealError(
            f"{ref.name} cannot {dataset.task}, which is what {dataset.path} is labelled for. "
            f"Leave {option('model')} out."
        )
