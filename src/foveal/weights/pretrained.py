"""Networks that start from others' pretrained weights: ImageNet classifiers, and detectors' backbones."""

from msgspec.structs import replace
from torch import Tensor, nn

from foveal.caller import option
from foveal.card import Card
from foveal.errors import FovealError
from foveal.models.dinov2 import DINOV2
from foveal.models.registry import ARCHITECTURES, MOBILENET_V1, VGG16, build, lookup, new_card
from foveal.models.selective import selective
from foveal.weights import class_names, hub
from foveal.weights.importers.layouts import from_timm
from foveal.weights.networks import save_network
from foveal.weights.tags import Tag, find_tag


def has_pretrained_backbone(card: Card) -> bool:
    return "backbone" in card.options or lookup(card.architecture).timm_base is not None


def build_pretrained(card: Card) -> tuple[nn.Module, Card]:
    """A network with a pretrained backbone and random heads. The card that is returned describes it."""
    base = lookup(card.architecture).timm_base
    if base == MOBILENET_V1:
        card = replace(card, options=card.options | {"relu6": True})
    network = build(card)
    if base and card.task == "classify":
        source = hub.pretrained_timm_model(base, num_classes=len(card.classes))
        network.load_state_dict((selective(source) if card.options.get("select", True) else source).state_dict())
    elif base:
        backbone = network.get_submodule("backbone")
        backbone.load_state_dict(_vgg16_state_dict() if base == VGG16 else _mobilenet_state_dict(backbone))
    elif (name := card.options["backbone"]) == DINOV2:
        network.get_submodule("backbone.encoder.vit").load_state_dict(hub.dinov2_state_dict())
    else:
        network.get_submodule("backbone.network").load_state_dict(_pyramid_state_dict(name))
    return network, card


def download_classifier(tag: Tag) -> None:
    """Download a tag's ImageNet weights, and keep them as a model file."""
    names, wordnet_ids = class_names.imagenet()
    card = new_card(tag.architecture, names)
    card = replace(card, original_ids=wordnet_ids, origin="timm's ImageNet-1k weights", licence="Apache-2.0")
    if has_pretrained_backbone(card):
        network, card = build_pretrained(card)
    else:
        network = build(card)
        network.load_state_dict(_sknet_state_dict(tag.architecture))
    save_network(network, card, tag.path)


def _sknet_state_dict(architecture: str) -> dict[str, Tensor]:
    tag = find_tag(architecture)
    if tag is None or tag.timm is None:
        raise FovealError(
            f"{architecture} comes without trained weights. Choose another, or use {option('pretrained', False)}."
        )
    return from_timm(hub.pretrained_timm_model(tag.timm).state_dict())


def _pyramid_state_dict(name: str) -> dict[str, Tensor]:
    if name in ARCHITECTURES:
        return {key: tensor for key, tensor in _sknet_state_dict(name).items() if not key.startswith("classifier.")}
    return hub.pretrained_timm_model(name, features_only=True).state_dict()


def _vgg16_state_dict() -> dict[str, Tensor]:
    source = hub.pretrained_timm_model(VGG16).state_dict()
    tensors = {key.removeprefix("features."): value for key, value in source.items() if key.startswith("features.")}
    # SSD's fc6 and fc7 keep every fourth unit, and every third of fc6's 7x7 taps.
    return tensors | {
        "31.weight": source["pre_logits.fc1.weight"][::4, :, ::3, ::3],
        "31.bias": source["pre_logits.fc1.bias"][::4],
        "33.weight": source["pre_logits.fc2.weight"][::4, ::4],
        "33.bias": source["pre_logits.fc2.bias"][::4],
    }


def _mobilenet_state_dict(backbone: nn.Module) -> dict[str, Tensor]:
    source = hub.pretrained_timm_model(MOBILENET_V1, num_classes=0).state_dict()
    return dict(zip(backbone.state_dict(), source.values(), strict=True))
