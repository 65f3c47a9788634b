"""The folders to learn from, read into lists of photos with COCO's class ids."""

import random
from collections.abc import Sequence
from pathlib import Path

import msgspec

import foveal
from foveal.boxes import normalise_boxes
from foveal.data.classes import match_classes
from foveal.data.images import read_header
from foveal.data.sources import image_paths
from foveal.models.registry import new_card
from foveal.weights.class_names import COCO
from pretrain.photos import Photo


class Source(msgspec.Struct, forbid_unknown_fields=True):
    """One table of `sources.toml`. With a `limit`, a seeded choice of so many photos is used."""

    folder: str
    credit: str
    weight: float = 1.0
    labelled: bool = False
    limit: int | None = None


class Sources(msgspec.Struct, forbid_unknown_fields=True):
    validation: str
    sources: list[Source]


def read_source(root: Path, source: Source) -> list[Photo]:
    if source.labelled:
        photos = read_split(root / source.folder, "train")
    else:
        photos = [Photo(path, read_header(path)[0]) for path in image_paths([root.absolute() / source.folder])]
    random.Random(0).shuffle(photos)
    return photos[: source.limit]


def read_split(folder: Path, split: str) -> list[Photo]:
    """A split's photos. Labels of classes that COCO lacks, and crowds, are left out."""
    dataset = foveal.read_dataset(folder)
    to_coco = match_classes(dataset.classes, new_card("foveal-l", COCO))
    return [_photo(sample, to_coco, sorted(to_coco.values())) for sample in dataset.splits[split]]


def _photo(sample: foveal.Sample, to_coco: dict[int, int], annotated: Sequence[int]) -> Photo:
    rows = [row for row, class_id in enumerate(sample.class_ids) if class_id in to_coco and not sample.crowd[row]]
    return Photo(
        sample.file,
        sample.size,
        annotated=list(annotated),
        boxes=normalise_boxes(sample.boxes[rows], sample.size).round(4).tolist(),
        class_ids=[to_coco[class_id] for class_id in sample.class_ids[rows]],
        confidences=[1.0] * len(rows),
        difficult=sample.difficult[rows].tolist(),
    )
