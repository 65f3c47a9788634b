"""Class folders, with or without folders of splits."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foveal.arrays import ImageArray
from foveal.data.listing import SPLITS, Listing, split_named
from foveal.data.sample import Dataset, Problem, Sample
from foveal.data.text import tidy
from foveal.errors import FovealError

_NO_BOXES = np.zeros((0, 4)), np.zeros(0, bool), np.zeros(0, bool), np.zeros(0)


def classified(file: str, class_id: int, pixels: ImageArray | None = None) -> Sample:
    return Sample(file, np.array([class_id]), *_NO_BOXES, pixels=pixels)


def read(listing: Listing, path: Path) -> Dataset:
    files = listing.own_images
    if not files:
        raise FovealError(f"{path}: holds no images and no labels that foveal knows. Check the path.")
    top = os.path.commonpath(
        {os.path.dirname(file) for file in files}
    )  # an archive often unpacks into a folder of its own
    routes = [file.removeprefix(top).split(os.sep)[1:-1] for file in files]
    split_at = next((level for level in (0, 1) if _holds_splits(routes, level)), None)

    problems, rows = [], []
    for file, route in zip(files, routes, strict=True):
        split = "train"
        if split_at is not None:
            split = (split_named(route.pop(split_at)) or "") if len(route) > 1 else ""
        if route and split:
            rows.append((file, split, tidy(route[0])))
        else:
            problems.append(Problem(file, "lies outside the class folders, so it is left out."))
    classes = sorted({name for _, _, name in rows})
    if not rows and top != listing.root and os.path.basename(top).lower() not in ("images", "jpegimages", *SPLITS):
        rows, classes, problems = (
            [(file, "train", os.path.basename(top)) for file in files],
            [os.path.basename(top)],
            [],
        )
    if not rows or {"images", "jpegimages"} & {name.lower() for name in classes}:
        raise FovealError(
            f"{path}: has images but no labels. Add VOC, COCO, YOLO or CSV labels, or a folder per class."
        )

    index = {name: row for row, name in enumerate(classes)}
    splits: dict[str, list[Sample]] = {name: [] for name in SPLITS}
    for file, split, name in rows:
        splits[split].append(classified(file, index[name]))
    return Dataset(path, "class folders", "classify", classes, splits, problems=problems)


def _holds_splits(routes: Sequence[list[str]], level: int) -> bool:
    """Whether the folders at this depth are splits. A class called `train` has no class folders inside it."""
    names = {route[level] for route in routes if len(route) > 1}
    named = [name for name in names if split_named(name)]
    return bool(named) and (len(named) == len(names) or (level == 0 and len(named) > 1))
