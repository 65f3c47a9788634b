"""Finding a data set's format, and reading it."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foveal.caller import option
from foveal.data.formats import cifar, class_folders, coco, csv, voc, yolo
from foveal.data.listing import Listing
from foveal.data.sample import Dataset
from foveal.errors import FovealError
from foveal.files import StrPath

_READERS = {"VOC": voc, "COCO": coco, "YOLO": yolo, "CSV": csv}
_SUFFIXES = {".xml": "VOC", ".json": "COCO", ".csv": "CSV", ".tsv": "CSV"}
_SUFFIXES |= dict.fromkeys([".yaml", ".yml", ".data", ".names", ".txt"], "YOLO")


def read_dataset(data: StrPath, *, images: StrPath | None = None) -> Dataset:
    """Read VOC, COCO, YOLO or CSV boxes, class folders, or CIFAR, finding the format from the files.

    Args:
        data: A folder, or its annotation file.
        images: The images' folder, if they lie apart from the labels.

    Returns:
        The samples by split. Whatever was corrected or left out is in `problems`.

    Raises:
        FovealError: Nothing can be read, or the labels are ambiguous.

    Example:
        >>> data = foveal.read_dataset("my-photos")
        >>> data.format, data.task, list(data.splits)
        ('VOC', 'detect', ['train', 'val'])
    """
    return read(data, images, trust_sizes=True)


def read(data: StrPath, images: StrPath | None, *, trust_sizes: bool) -> Dataset:
    """`read_dataset`. With `trust_sizes`, the images of a COCO file are not opened."""
    path = Path(data)
    if not path.exists():
        raise FovealError(f"{path}: no such file or folder. Check the path.")
    if images is not None and not os.path.isdir(images):
        raise FovealError(f"{images}: no such folder. Check {option('images')}.")
    with _no_garbage_collection():
        dataset = _read(path, None if images is None else Path(images), trust_sizes)
    return without_empty_splits(dataset)


def without_empty_splits(dataset: Dataset) -> Dataset:
    """Drop the splits that have no samples. If that is all of them, fail with the cause."""
    dataset.splits = {name: samples for name, samples in dataset.splits.items() if samples}
    if not dataset.splits or not dataset.classes:
        causes = [problem for problem in dataset.problems if problem.skipped] or dataset.problems
        cause = causes[0] if causes else f"{dataset.path}: its {dataset.format} labels name no objects. Label some."
        raise FovealError(f"Nothing could be read. {cause}")
    return dataset


def _read(path: Path, images: Path | None, trust_sizes: bool) -> Dataset:
    if path.is_file() and path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return cifar.read([str(path)], path)
    listing = Listing(path if path.is_dir() else path.absolute().parent, images)
    if path.is_file() and path.suffix != ".bin":
        if path.suffix.lower() not in _SUFFIXES:
            raise FovealError(f"{path}: not a label file that foveal knows. Unpack it if need be, and give the folder.")
        found = {_SUFFIXES[path.suffix.lower()]: [os.path.abspath(path)]}
    else:
        found = {name: files for name in ("VOC", "COCO", "YOLO") if (files := _READERS[name].recognise(listing))}
        if not found and (files := csv.recognise(listing)):  # beside other labels, a CSV file is made from them
            found = {"CSV": files}
    if len(found) > 1:
        choices = "; ".join(
            f"{name} in {files[0] if name == 'COCO' else os.path.dirname(files[0])}" for name, files in found.items()
        )
        raise FovealError(
            f"{path}: has labels in several formats ({choices}). Give one of those, with {option('images')} if need be."
        )
    for name, files in found.items():
        dataset: Dataset = _READERS[name].read(files, listing).finish(path, trust_sizes=trust_sizes and name == "COCO")
        return dataset
    if files := cifar.recognise(listing):
        return cifar.read(files, path)
    return class_folders.read(listing, path)


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Readers make millions of objects and no cycles. Searching them for cycles would take a third of the time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
