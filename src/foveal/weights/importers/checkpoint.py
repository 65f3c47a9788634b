"""`foveal import`: recognising others' checkpoints by their keys and shapes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from msgspec.structs import replace

from foveal import files
from foveal.card import Card, SizeLike
from foveal.errors import FovealError, UsageError
from foveal.files import StrPath
from foveal.models.registry import build, new_card
from foveal.models.ssd import Priors
from foveal.seeding import seeded
from foveal.weights import class_names
from foveal.weights.importers import layouts
from foveal.weights.importers.layouts import StateDict
from foveal.weights.importers.state_dicts import read_state_dict
from foveal.weights.networks import save_network

_KNOWN = "foveal reads RFB Net's authors' networks, timm's SK models and the Ultra-Light face detector"


def import_checkpoint(
    file: StrPath, *, out: StrPath, classes: Sequence[str] | None = None, size: SizeLike | None = None
) -> Card:
    """Convert a checkpoint into a model file. No code in the checkpoint is run.

    Args:
        file: A checkpoint of RFB Net's authors, of timm's SK models or of the Ultra-Light face detector.
        out: The model file to write.
        classes: The class names in order, without the background. VOC's, COCO's and ImageNet's are known.
        size: The input size, if it is not the architecture's own.

    Returns:
        The model's card.

    Raises:
        FovealError: The checkpoint is damaged, holds Python objects, or is of another network.
        UsageError: The number of names is not the checkpoint's number of classes.

    Example:
        >>> torch.save(timm.create_model("skresnet18", num_classes=2).state_dict(), "pets.pth")
        >>> foveal.import_checkpoint("pets.pth", out="pets.safetensors", classes=["cat", "dog"]).architecture
        'skresnet18'
    """
    path = Path(file)
    files.refuse_overwriting([Path(out)], [path])
    mismatches = []
    for card, weights in _candidates(read_state_dict(path), path):
        with torch.device("meta"):
            mismatches.append((_mismatches(build(card).state_dict(), weights), card.architecture))
        if not mismatches[-1][0]:
            break
    else:
        if not mismatches:
            raise FovealError(f"{path}: not a checkpoint that foveal knows. {_KNOWN}.")
        faults, nearest = min(mismatches, key=lambda entry: len(entry[0]))
        raise FovealError(f"{path}: resembles {nearest}, but {faults[0]} (one of {len(faults)} differences). {_KNOWN}.")

    if broken := [name for name, tensor in weights.items() if not tensor.isfinite().all()]:
        raise FovealError(f"{path}: {broken[0]} holds NaN or infinity. Import an earlier checkpoint.")
    if classes is not None:
        if len(classes) != len(card.classes) or len(set(classes)) != len(classes):
            raise UsageError(f"{path} has {len(card.classes)} classes: give that many different names, no background.")
        card = replace(card, classes=tuple(classes), original_ids=None)
    card = replace(card.resized(size), origin=f"Imported from {path.name}, a checkpoint of {card.origin}")
    with seeded(0):
        network = build(card)
    network.load_state_dict(weights, strict=False)
    save_network(network, card, Path(out))
    return card


def _mismatches(expected: StateDict, found: StateDict) -> list[str]:
    faults = [f"{name} is unexpected" for name in found if name not in expected]
    for name, tensor in expected.items():
        if name in found and found[name].shape != tensor.shape:
            faults.append(f"{name} has shape {list(found[name].shape)}, not {list(tensor.shape)}")
        elif name not in found and not name.endswith("num_batches_tracked"):
            faults.append(f"{name} is missing")
    return faults


def _candidates(weights: StateDict, path: Path) -> Iterator[tuple[Card, StateDict]]:
    """What the checkpoint may be, each with its weights under our names."""

    def rows(name: str) -> int:
        return len(weights[name]) if name in weights and weights[name].ndim and weights[name].numel() else 0

    if (count := rows("conf.0.weight") // 6 - 1) > 0:
        renamed = layouts.from_rfbnet(weights)
        yield from ((card, renamed) for card in _rfbnet_cards(count))
    elif (count := rows("classification_headers.3.weight") // 3 - 1) > 0:
        name = "rfb-face-640" if "640" in path.stem else "rfb-face-320"  # the two differ only in input size
        for block in ("face", "none"):
            card = new_card(name, ("face",) if count == 1 else class_names.numbered(count), block=block)
            yield replace(card, origin="Linzaer's Ultra-Light face detector"), layouts.from_ultralight(weights)
    elif (count := rows("fc.weight")) and any(".attn.fc_select." in name for name in weights):
        names, ids = class_names.imagenet() if count == 1000 else (class_names.numbered(count), None)
        for name in ("skresnet18", "skresnet34", "skresnext50"):
            yield replace(new_card(name, names), original_ids=ids, origin="timm"), layouts.from_timm(weights)


def _rfbnet_cards(count: int) -> Iterator[Card]:
    names = {20: class_names.VOC, 80: class_names.COCO}.get(count) or class_names.numbered(count)
    priors: Priors = "coco" if count == 80 else "voc"
    cards = [new_card(f"rfbnet{kind}-vgg", names, priors=priors) for kind in ("300", "512", "512e")]
    for card in [*cards, new_card("rfbnet300-mobilenet", names)]:
        mean = (123.68, 116.78, 103.94) if "mobilenet" in card.architecture else (123, 117, 104)
        yield replace(
            card,
            original_ids=class_names.COCO_IDS if count == 80 else None,
            preprocessing=replace(card.preprocessing, mean=mean, std=(1, 1, 1)),
            decoding=replace(card.decoding, voc_shift=0 if count == 80 else 1),
            origin="RFB Net's authors' code",
        )
