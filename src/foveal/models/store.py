"""Making networks, and keeping them in model files."""

from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from msgspec.structs import replace
from torch import nn

from foveal import files
from foveal.card import METADATA_KEY, Card
from foveal.errors import FovealError, UsageError, first_line, unknown
from foveal.files import StrPath
from foveal.models import labels
from foveal.models.backbones import timm_model
from foveal.models.layouts import from_timm
from foveal.models.locate import MODEL_FILE, locate, looks_like_a_name, read_card, stored_weights
from foveal.models.registry import ARCHITECTURES, build, lookup, new_card
from foveal.models.transfer import with_classes


def create(model: StrPath, *, classes: int | None = None, pretrained: bool = False, **options: Any) -> nn.Module:
    """A plain network, tensors in and out: a registry name, or the trained network in a model file.

    A classifier returns logits. A detector returns offsets, logits and priors.

    Args:
        classes: How many, never counting a background. A trained class head of another size is reset.
        pretrained: Start from the name's trained weights or, for a detector without any, from an ImageNet backbone.
        options: The builder's, such as `backbone="resnet18"` or `middle="sum"`.

    Example:
        >>> foveal.create("sknet50", classes=10)(torch.zeros(1, 3, 224, 224)).shape
        torch.Size([1, 10])
    """
    if classes is not None and classes < 1:
        raise UsageError(f"A network needs at least one class, not {classes}.")
    if not looks_like_a_name(model) and options:
        raise UsageError(f"{model}: a model file fixes its architecture, so it takes no options such as {options}.")
    if not looks_like_a_name(model) or (pretrained and has_weights(str(model)) and not options):
        network, card = open_model(locate(model))
        if classes in (None, len(card.classes)):
            return network
        return with_classes(network, card, replace(card, classes=labels.numbered(classes)), {})
    row = lookup(str(model))
    if pretrained and not row.imagenet:
        raise _no_weights(str(model))
    return build(new_card(str(model), labels.numbered(classes or row.classes), **options), imagenet=pretrained)


def untrained(name: str) -> tuple[nn.Module, Card]:
    """A registry name's network with random weights, the same each time, and its card."""
    card = new_card(name, labels.numbered(lookup(name).classes))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return build(card), card


def has_weights(name: str) -> bool:
    """Whether a registry name comes with a whole trained network."""
    row = lookup(name)
    return bool(row.timm) or (row.imagenet and row.task == "classify") or stored_weights(name).is_file()


def fetch(name: str, path: Path) -> None:
    """Download a registry name's ImageNet weights and keep them as a model file."""
    if name not in ARCHITECTURES:
        raise unknown("model", name, [*ARCHITECTURES, *(file.parent.name for file in Path().glob(f"*/{MODEL_FILE}"))])
    if not has_weights(name):
        raise _no_weights(name)
    names, ids = labels.imagenet()
    card = replace(new_card(name, names), original_ids=ids, origin="timm's ImageNet-1k weights", licence="Apache-2.0")
    network = build(card, imagenet=True)
    if source := lookup(name).timm:
        network.load_state_dict(from_timm(timm_model(source, pretrained=True).state_dict()))
    save_model(network, card, path)


def _no_weights(name: str) -> FovealError:
    return FovealError(f"{name} comes without trained weights. Train it with `foveal train`, or use `foveal import`.")


def open_model(path: Path) -> tuple[nn.Module, Card]:
    """The network in a model file, ready for evaluation, and its card."""
    card = read_card(path)
    try:
        with torch.random.fork_rng(devices=[]):
            network = build(card)
        network.load_state_dict(safetensors.torch.load_file(path))
    except (RuntimeError, UsageError) as error:
        raise FovealError(f"{path}: its weights do not fit its card ({first_line(error)}). Make it again.") from error
    return network.eval(), card


def save_model(network: nn.Module, card: Card, path: Path, *, half: bool = False) -> None:
    """Write a model file. `half` stores kernels in 16 bits; they are 32 again once opened."""
    tensors = {
        name: tensor.half() if half and tensor.ndim > 1 else tensor for name, tensor in network.state_dict().items()
    }
    files.write(path, safetensors.torch.save(storable(tensors), {METADATA_KEY: card.to_json()}), durable=True)


def storable(tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Copies as safetensors wants them: on the CPU, in row order, sharing no memory."""
    return {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()
    }
