"""The model files that go into the package: in 16 bits, without DINOv2, and with their credits."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace
from torch import nn

from foveal.card import METADATA_KEY, Card
from foveal.models.dinov2 import DINOV2
from foveal.models.registry import new_card
from foveal.weights.class_names import COCO, COCO_IDS
from foveal.weights.networks import FROZEN_ENCODER, save_tensors


def shipped_card(name: str, training: Mapping[str, object], conf: float, credits: Sequence[str]) -> Card:
    """`credits` names each source of photos with its terms."""
    card = new_card(name, COCO)
    backbone = card.options["backbone"]
    if backbone == DINOV2:
        teachers = "DETR ResNet-50 (Apache-2.0)"
        backbone_terms = "The backbone is Meta's DINOv2-S (Apache-2.0), trained on LVD-142M"
    else:
        teachers = "DETR ResNet-50 and foveal-l (on DINOv2-S; both Apache-2.0), and distilled from foveal-l"
        backbone_terms = "The backbone is timm's (Apache-2.0), trained on ImageNet (non-commercial research)"
    return replace(
        card,
        original_ids=COCO_IDS,
        decoding=replace(card.decoding, conf=conf),
        origin=f"timm's {backbone}, trained on people's labels and on model labels from {teachers}",
        licence=f"{backbone_terms}. The photos: {'; '.join(credits)}.",
        training=dict(training),
    )


def save_shipped(network: nn.Module, card: Card, path: Path) -> None:
    tensors = {
        name: tensor.half() if tensor.ndim > 1 else tensor
        for name, tensor in network.state_dict().items()
        if not name.startswith(FROZEN_ENCODER)
    }
    save_tensors(tensors, {METADATA_KEY: card.to_json()}, path)
