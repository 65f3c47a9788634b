"""`foveal.create`: a plain PyTorch network."""

from typing import Unpack

from msgspec.structs import replace
from torch import nn

from foveal.errors import UsageError
from foveal.files import StrPath
from foveal.models.registry import BuildOptions, build, lookup, new_card
from foveal.weights import class_names
from foveal.weights.networks import load_network
from foveal.weights.pretrained import build_pretrained, has_pretrained_backbone
from foveal.weights.resolve import no_weights, resolve
from foveal.weights.transfer import transfer_to_classes


def create(
    model: StrPath, *, classes: int | None = None, pretrained: bool = False, **options: Unpack[BuildOptions]
) -> nn.Module:
    """Build a network that takes and returns tensors.

    Args:
        model: A name from `foveal models`, or a model file or a run's folder, whose trained network is returned.
        classes: How many, never counting a background. A trained class head of another size is reset.
        pretrained: Start from the name's trained weights. With options, or for a detector that has no weights,
            start from a pretrained backbone.
        **options: The builder's, such as `backbone="resnet18"` or `middle="sum"`.

    Returns:
        A classifier, which returns logits, or a `Detector`.

    Raises:
        UsageError: The name is unknown, or the options do not suit it.
        FovealError: The weights do not exist, are damaged, or cannot be downloaded.

    Example:
        >>> foveal.create("sknet26", classes=10)(torch.zeros(1, 3, 224, 224)).shape
        torch.Size([1, 10])
    """
    if classes is not None and classes < 1:
        raise UsageError(f"A network needs at least one class, not {classes}.")
    ref = resolve(model)
    if ref.architecture is None and options:
        raise UsageError(f"{model}: a model file fixes its architecture, so it takes no options such as {options}.")

    if ref.architecture is None or (pretrained and ref.has_weights and not options):
        file = ref.read()
        network = load_network(file)
        if classes is None or classes == len(file.card.classes):
            return network
        return transfer_to_classes(network, file.card, replace(file.card, classes=class_names.numbered(classes)), {})

    default_count = len(ref.tag.classes) if ref.tag and ref.tag.classes else lookup(ref.architecture).classes
    card = new_card(ref.architecture, class_names.numbered(classes or default_count), **options)
    if not pretrained:
        return build(card)
    if not has_pretrained_backbone(card):
        raise no_weights(ref.name)
    return build_pretrained(card)[0]
