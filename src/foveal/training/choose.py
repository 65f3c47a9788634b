"""The choices that a user need not make: validation split, starting weights, input size, batch and length."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import nn

from foveal import boxes as geometry
from foveal import parallel
from foveal.card import Card, Size
from foveal.data.classes import match_classes
from foveal.data.sample import Dataset, Sample
from foveal.errors import FovealError, UsageError
from foveal.files import StrPath
from foveal.models.locate import locate, looks_like_a_name
from foveal.models.registry import build, lookup, new_card
from foveal.models.store import has_weights, open_model
from foveal.models.transfer import with_classes
from foveal.progress import say
from foveal.training.recipes import Recipe

DEFAULT_MODELS = {
    ("detect", "default"): "foveal-s",
    ("classify", "default"): "sk-mobilenetv3",
    ("detect", "paper"): "rfbnet300-vgg",
    ("classify", "paper"): "sknet50",
}


def splits(dataset: Dataset, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Training and validation samples. Without `val`, a tenth of each class is set aside; `test` is never used."""
    if "train" not in dataset.splits:
        if len(dataset.splits) > 1 or "test" in dataset.splits:
            raise FovealError(
                f"{dataset.path}: has no train split, only {' and '.join(dataset.splits)}. Name one `train`."
            )
    elif "val" in dataset.splits:
        return dataset.splits["train"], dataset.splits["val"]
    samples = dataset.splits.get("train") or dataset.splits["val"]
    counts = np.bincount(np.concatenate([sample.class_ids for sample in samples]))
    by_rarest = defaultdict(list)
    for row in np.random.default_rng(seed).permutation(len(samples)).tolist():
        by_rarest[min(samples[row].class_ids.tolist(), key=counts.__getitem__, default=-1)].append(row)
    fraction = min(0.1, 2000 / len(samples))
    aside = {row for rows in by_rarest.values() if len(rows) > 1 for row in rows[: math.ceil(fraction * len(rows))]}
    if not aside:
        say("There are too few images to set any aside, so the scores are those of the training images.")
        return samples, samples
    return [sample for row, sample in enumerate(samples) if row not in aside], [samples[row] for row in sorted(aside)]


def fingerprint(dataset: Dataset, samples: Sequence[Sample]) -> str:
    """A digest of names and labels that survives moving the data's folder."""
    digest = hashlib.sha256(ascii(dataset.classes).encode())
    for sample in samples:
        digest.update(ascii(sample.path.name).encode() + sample.class_ids.tobytes() + sample.boxes.tobytes())
    return digest.hexdigest()


def start(
    model: StrPath, dataset: Dataset, options: dict[str, Any], *, pretrained: bool
) -> tuple[nn.Module, Card, bool]:
    """The network to start from, its card, and whether its backbone is worth preserving."""
    named = looks_like_a_name(model)
    ids = tuple(dataset.original_ids) if dataset.original_ids else None
    if named:
        _require_task(model, lookup(str(model)).task, dataset)
    if named and not (pretrained and has_weights(str(model)) and not options):
        card = new_card(str(model), dataset.classes, **options)
        imagenet = pretrained and lookup(str(model)).imagenet
        origin = f"{model} with an ImageNet backbone" if imagenet else f"{model} with random weights"
        return build(card, imagenet=imagenet), replace(card, original_ids=ids, origin=origin), imagenet
    if options or not pretrained:
        raise UsageError(f"{model}: a model file brings its own architecture and weights. Name a model to change them.")

    path = locate(model)
    network, old = open_model(path)
    _require_task(model, old.task, dataset)
    kept = match_classes(dataset.classes, old)
    card = replace(
        old,
        classes=tuple(dataset.classes),
        original_ids=ids,
        decoding=replace(old.decoding, voc_shift=0),
        origin=f"{model if named else path.name} ({old.origin})",
    )
    if card.classes != old.classes:
        say(f"The model already knows {len(kept)} of the {len(card.classes)} classes, and learns the others anew.")
    return with_classes(network, old, card, kept), card, bool(kept) or not lookup(card.architecture).specialised


def _require_task(model: StrPath, task: str, dataset: Dataset) -> None:
    if task != dataset.task:
        raise FovealError(
            f"{model} cannot {dataset.task}, which is what {dataset.path} is labelled for. Leave --model out."
        )


def input_size(card: Card, samples: Sequence[Sample]) -> Size:
    """The model's own size, but smaller for many tiny images, larger for small objects, and shaped like the photos."""
    own = card.preprocessing.size
    sizes = np.array([sample.size for sample in samples], float)
    native = float(np.median(np.sqrt(sizes.prod(1))))
    if card.task == "classify":
        enough = _multiple_of_32(max(160, native))
        return own if enough >= min(own) or len(samples) < 5000 else (enough, enough)
    objects = np.concatenate(
        [np.sqrt(geometry.area(s.boxes / np.tile(size, 2))) for s, size in zip(samples, sizes, strict=True)]
    )
    if lookup(card.architecture).paper or not len(objects):
        return own
    usual = math.sqrt(math.prod(lookup(card.architecture).preprocessing.size))
    # Four objects in five should span over three of the finest cells. Classes weigh the same, as they do in the score.
    class_ids = np.concatenate([sample.class_ids for sample in samples])
    small = np.percentile(objects, 20, weights=1 / np.bincount(class_ids)[class_ids], method="inverted_cdf")
    side = min(np.clip(26 / small, usual, 1.75 * usual), max(native, usual / 2))
    low, aspect, high = np.percentile(sizes[:, 0] / sizes[:, 1], [15, 50, 85])
    stretch = 1 if low <= 1 <= high else math.sqrt(np.clip(aspect, 1 / 4, 4))
    return _multiple_of_32(side * stretch), _multiple_of_32(side / stretch)


def batch_size(card: Card, recipe: Recipe, images: int) -> int:
    """Images per step, over all processes. On a CPU, small batches are as quick per image and give more steps."""
    each = (16 if card.task == "detect" else 32) * (2 if torch.cuda.is_available() else 1)
    if not recipe.published and images < 1000:
        each //= 2
    wanted = min(each * parallel.world_size(), images, recipe.published.batch if recipe.published else images)
    return max(wanted, parallel.world_size())


def epochs(card: Card, recipe: Recipe, images: int, *, finetune: bool) -> int:
    """Enough to show a small data set many times, and a large one a few."""
    if recipe.published:
        return recipe.published.epochs
    views = (1000 if card.task == "detect" else 400) * math.sqrt(images) * (1 if finetune else 4)
    return int(np.clip(round(views / images), 5, 200))


def _multiple_of_32(side: float) -> int:
    return 32 * max(1, round(side / 32))
