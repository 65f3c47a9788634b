"""The images that a network is inspected on."""

import os
from collections.abc import Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from foveal.arrays import ImageArray
from foveal.card import Card
from foveal.data.images import ImageSource, synthetic_image
from foveal.data.read import read_dataset
from foveal.data.sample import Dataset
from foveal.data.sources import image_paths
from foveal.errors import FovealError
from foveal.files import StrPath
from foveal.progress import log, printable
from foveal.runtime.preprocess import decode_for, preprocess

SYNTHETIC_IMAGES = 8


class Photo(NamedTuple):
    """An image as the network gets it. `aspect` is a pixel's height over its width, after stretching."""

    file: str
    label: str
    pixels: ImageArray
    aspect: float


def labelled_source(sources: Sequence[StrPath], images: StrPath | None) -> Dataset | None:
    """The data set that a single source is, if it is one."""
    if len(sources) != 1 or not (
        os.path.isdir(sources[0]) or str(sources[0]).lower().endswith((".json", ".yaml", ".yml", ".csv"))
    ):
        return None
    try:
        return read_dataset(sources[0], images=images)
    except FovealError as error:
        if not os.path.isdir(sources[0]) or images:
            raise
        log(f"No labels are used. ({error})")
        return None


def choose_photos(sources: Sequence[StrPath], dataset: Dataset | None, card: Card, limit: int) -> list[Photo]:
    """Up to `limit` images as the network gets them. Classes take turns."""
    groups: dict[str, list[tuple[str, ImageSource]]] = {}
    if dataset:
        for sample in dataset.splits.get("val") or next(iter(dataset.splits.values())):
            name = printable(dataset.classes[sample.class_ids[0]]) if dataset.task == "classify" else ""
            groups.setdefault(name, []).append((sample.file, sample.source))
    elif sources:
        groups[""] = [(path, path) for path in image_paths(sources)]
    else:
        groups[""] = [("", synthetic_image(card.preprocessing.size, seed)) for seed in range(SYNTHETIC_IMAGES)]
    turns = zip_longest(*([(name, *each) for each in group] for name, group in groups.items()))
    (width, height), photos = card.preprocessing.size, []
    for name, file, source in islice(filter(None, chain.from_iterable(turns)), limit):
        try:
            pixels, (columns, rows) = decode_for(source, card.preprocessing)
        except FovealError as error:
            log(error)
            continue
        aspect = 1 if card.preprocessing.crop else rows / height / (columns / width)
        photos.append(Photo(file, name, preprocess(pixels, card.preprocessing, (columns, rows)), aspect))
    if not photos:
        raise FovealError(f"{sources[0]}: has no image that can be read. Check the path.")
    return photos
