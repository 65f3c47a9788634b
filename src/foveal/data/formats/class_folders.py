"""Class folders, with or without folders of splits."""

import os
import re
from collections import defaultdict
from collections.abc import Collection

from foveal.data.label_table import Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.split_names import SPLITS, SplitNames, plain_split
from foveal.data.text import LabelError, tidy
from foveal.data.walk import folder_of, stem

_IMAGE_FOLDER = re.compile(r"(?:jpeg|png)?(?:image|img)s?(?:[ _-]?part)?[ _-]?\d*", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"(?:mask|label|annotation|seg|segmentation|gt|ground_?truth)s?", re.IGNORECASE)
_Routes = dict[str, list[str]]
"""For each folder of images, the names of the folders that lead to it."""


def read(listing: Listing) -> LabelTable:
    """Raises `LabelError` if the folders are no classes, or can be read in two ways."""
    table = LabelTable("class folders", "classify")
    folders = set(map(folder_of, listing.own_images))
    top = os.path.commonpath(folders)  # an archive often unpacks into a folder of its own
    routes = {folder: folder.removeprefix(top).split(os.sep)[1:] for folder in folders}
    if len(folders) == 1 and top != listing.root and not plain_split(os.path.basename(top)):
        routes[top] = [os.path.basename(top)]
    splits = _take_splits(routes, table)
    routes = {folder: route for folder, route in routes.items() if route and splits[folder]}
    classes = {folder: tidy(route[0]) for folder, route in routes.items() if not _IMAGE_FOLDER.fullmatch(route[0])}
    names = set(classes.values())
    has_image_folder = any(splits[folder] == "train" for folder in routes.keys() - classes.keys())
    if not names or has_image_folder or _are_splits(names) or _has_masks(listing.own_images, classes):
        raise LabelError("has images but no labels. Add label files, or a folder for each class")
    _require_one_reading(routes.values())
    table.decisions.append("No file labels the images, so each folder is a class.")
    for file in listing.own_images:
        if (folder := folder_of(file)) in classes:
            table.entries.append(Entry(file, file, splits[folder], class_name=classes[folder]))
    return table


def _take_splits(routes: _Routes, table: LabelTable) -> dict[str, str | None]:
    """Each folder's split, whose name is taken out of its route. Splits lie above the classes, or just below them."""
    for level in (0, 1):
        deep = {route[level] for route in routes.values() if len(route) > 1}
        split_names = SplitNames(route[level] for route in routes.values() if len(route) > 1 or route[level:])
        named = {name: split for name in deep if (split := split_names.of([name]))}
        if not named or (len(named) < len(deep) and (level or len(named) == 1)):
            continue
        splits = {}
        for folder, route in routes.items():
            name = route.pop(level) if len(route) > 1 else ""
            splits[folder] = named.get(name)
            if route == [name]:
                route.clear()
        _take_wrappers(routes, splits)
        table.decisions.append(f"These folders are splits: {', '.join(sorted(named))}.")
        return splits
    return dict.fromkeys(routes, "train")


def _take_wrappers(routes: _Routes, splits: dict[str, str | None]) -> None:
    """Take out a folder that holds all of a split's class folders, as in `train/train/cat` or `val/images/cat`."""
    classes: set[str] = set()
    for split in SPLITS:
        own = [route for folder, route in routes.items() if splits[folder] == split and route]
        while len(outer := {route[0] for route in own}) == 1 and not outer & classes and all(r[1:] for r in own):
            for route in own:
                del route[0]
        classes |= outer


def _are_splits(names: Collection[str]) -> bool:
    """A class may be called `train`, but not beside one called `test`."""
    split_names = SplitNames(names)
    splits = {split_names.of([name]) for name in names}
    return "train" in splits and len(splits - {None}) > 1 and len(names) <= 4


def _has_masks(files: Collection[str], classes: dict[str, str]) -> bool:
    """Whether a folder such as `masks` holds PNG files that are named as the other folders' photos."""
    masks = {folder for folder, name in classes.items() if _MASK_FOLDER.fullmatch(name)}
    mask_files = [file for file in files if folder_of(file) in masks] if masks else []
    if not mask_files or not all(file.lower().endswith((".png", ".tif", ".gif")) for file in mask_files):
        return False
    return len(classes) == 2 * len(masks) and 2 * len(mask_files) == len(files) and _share_stems(files)


def _share_stems(files: Collection[str]) -> bool:
    return 2 * len({re.sub(r"[_-]?(mask|gt|seg|label)", "", stem(file)) for file in files}) <= len(files)


def _require_one_reading(routes: Collection[list[str]]) -> None:
    """If every folder holds folders of the same names, those may be the classes. `batch1` and `batch2` are not."""
    inner = defaultdict(set)
    for outer, *rest in routes:
        inner[outer].add(rest[0] if rest else "")
    first, *others = inner.values()
    is_numbered = len({re.sub(r"\d+", "", name) for name in first}) == 1
    if others and not is_numbered and "" not in first and all(other == first for other in others):
        outer_names, inner_names = (", ".join(sorted(names)[:3]) for names in (inner, first))
        raise LabelError(
            f"its classes may be the outer folders ({outer_names}) or the inner ones ({inner_names}). "
            "Put each class's images straight into its folder"
        )
