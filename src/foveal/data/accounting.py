"""Accounting for every file: each is an image or a label that was used, is known clutter, or is named in a problem."""

import os
import re
import unicodedata
from collections.abc import Collection, Iterator
from itertools import filterfalse

from foveal.data.listing import Listing
from foveal.data.sample import Dataset, Problem
from foveal.data.survey import Survey, is_clutter
from foveal.data.walk import folder_of

_RAW_SUFFIXES = (".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2")
_UNREAD_IMAGE_SUFFIXES = (*_RAW_SUFFIXES, ".jxl", ".jp2", ".dcm", ".exr", ".psd", ".svg", ".tga")


def similar_classes(dataset: Dataset) -> Iterator[Problem]:
    """Names stay as written, so a slip of the keyboard makes a class of its own."""
    seen: dict[str, str] = {}
    for name in dataset.classes:
        key = re.sub(r"[\s_]|\.$", "", unicodedata.normalize("NFKC", name).casefold())
        if len(key) > 1 and (other := seen.setdefault(key, name)) != name:
            yield Problem(str(dataset.path), f"{other!r} and {name!r} are two classes. If they are one, rename one.")


def unused_files(dataset: Dataset, listing: Listing, found: Survey, read_files: Collection[str]) -> Iterator[Problem]:
    """A problem for each file that is neither used nor named yet.

    If the data set was given by its label file, only the images beside those that it labels are its business.
    """
    used = {sample.file for samples in dataset.splits.values() for sample in samples}
    images, others = listing.own_images, listing.other_files
    if not dataset.path.is_dir() or listing.image_root:
        folders = set(map(folder_of, used))
        images = [file for file in listing.images if folder_of(file) in folders]
    used |= {*read_files, *(problem.file for problem in dataset.problems)}
    reason = "lies outside the class folders" if dataset.format == "class folders" else "has no usable label"
    yield from (Problem(file, f"{reason}, so it is left out.") for file in filterfalse(used.__contains__, images))
    if not dataset.path.is_dir():
        return

    formats = {file: name for name, files in found.readable.items() if name != dataset.format for file in files}
    for file in (file for file in others if file not in used):
        if file in formats:
            yield Problem(file, f"is not read ({formats[file]}). To use it, give it in place of the folder.")
        elif file in found.foreign:
            yield Problem(file, f"is not read: {found.foreign[file]}.")
        elif file.endswith(os.sep):
            yield Problem(file, "is locked or too deep to enter, so it is left out.", skipped=True)
        elif file.lower().endswith(_UNREAD_IMAGE_SUFFIXES):
            yield Problem(file, "is in an image format that foveal does not read. Save it as PNG.", skipped=True)
        elif not is_clutter(file):
            yield Problem(file, "is neither an image nor a label, and is not read.")
