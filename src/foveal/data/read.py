"""Choosing a data set's format, and reading it."""

import gc
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from foveal.caller import option
from foveal.data.accounting import similar_classes, unused_files
from foveal.data.assemble import assemble
from foveal.data.formats import cifar, class_folders, csv_classes, foreign
from foveal.data.formats.yolo_config import CONFIG_SUFFIXES, is_name_list
from foveal.data.label_table import LabelTable
from foveal.data.listing import Listing
from foveal.data.sample import Dataset, Problem
from foveal.data.survey import READERS, Survey, survey
from foveal.data.text import LabelError, read_text, refusing
from foveal.data.walk import with_suffix
from foveal.errors import FovealError
from foveal.files import StrPath

MAX_UNLABELLED_SHARE = 0.25
"""If more of the images have no label file, they are more likely not labelled yet than background."""
_TABLES = ("CSV", "CSV of classes")


def read_dataset(data: StrPath, *, images: StrPath | None = None) -> Dataset:
    """Read labelled images, finding the format from the files.

    Args:
        data: A folder, or its annotation file.
        images: The images' folder, if they lie apart from the labels.

    Returns:
        The samples by split. Whatever was corrected or left out is in `problems`.

    Raises:
        FovealError: Nothing can be read, or the labels can be read in two ways.

    Example:
        >>> data = foveal.read_dataset("my-photos")
        >>> data.format, data.task, list(data.splits)
        ('VOC', 'detect', ['train', 'val'])
    """
    return read(data, images, trust_sizes=True)


def read(data: StrPath, images: StrPath | None, *, trust_sizes: bool) -> Dataset:
    """`read_dataset`. With `trust_sizes`, only a few of a COCO file's images are opened, unless those call for more."""
    path = Path(data)
    if not os.path.exists(path):
        raise FovealError(f"{path}: no such file or folder. Check the path.")
    if images is not None and not os.path.isdir(images):
        raise FovealError(f"{images}: no such folder. Check {option('images')}.")
    if path.is_file() and path.name.lower().endswith((".tar", ".tar.gz", ".tgz")):
        return without_empty_splits(cifar.read([str(path)], path))
    with _no_garbage_collection():
        listing = Listing(path if path.is_dir() else path.absolute().parent, None if images is None else Path(images))
        return without_empty_splits(_read(path, listing, trust_sizes))


def without_empty_splits(dataset: Dataset) -> Dataset:
    """Drop the splits that have no samples. If that is all of them, fail with the cause."""
    dataset.splits = {name: samples for name, samples in dataset.splits.items() if samples}
    if not dataset.splits or not dataset.classes:
        causes = [problem for problem in dataset.problems if problem.skipped] or dataset.problems
        cause = causes[0] if causes else f"{dataset.path}: its {dataset.format} labels name no objects. Label some."
        raise FovealError(f"Nothing could be read. {cause}")
    return dataset


def _read(path: Path, listing: Listing, trust_sizes: bool) -> Dataset:
    found = survey(listing.other_files, listing) if path.is_dir() else _survey_file(path, listing)
    formats = [name for name in found.readable if name not in _TABLES]
    formats = formats or [name for name in found.readable if name == "CSV"]  # beside others, a CSV is made from them
    if len(formats) > 1:
        choices = "; ".join(f"{name} in {_place(found.readable[name])}" for name in formats)
        raise FovealError(
            f"{path}: has labels in several formats ({choices}). Give one of those, with {option('images')} if need be."
        )
    if formats:
        table: LabelTable = READERS[formats[0]].read(found.readable[formats[0]], listing)
        _leave_out_foreign(table, found, listing)
    elif files := cifar.recognise(listing):
        return cifar.read(files, path)
    else:
        table = _read_classes(path, listing, found)
    dataset = assemble(table, listing, path, trust_sizes=trust_sizes and table.format == "COCO")
    dataset.problems += unused_files(dataset, listing, found, [*found.readable.get(table.format, []), *table.also_read])
    dataset.problems += similar_classes(dataset)
    if table.format == "YOLO":
        _note_unlabelled(dataset)
    return dataset


def _survey_file(path: Path, listing: Listing) -> Survey:
    """A file was given. YOLO's configuration and CIFAR's parts stand for the files around them."""
    file = os.path.abspath(path)
    if file.endswith(".bin"):
        return Survey()
    if file.lower().endswith((*CONFIG_SUFFIXES, ".txt")) or is_name_list(file):
        found = survey(with_suffix(listing.other_files, ".txt"), listing)
        if file.lower().endswith(CONFIG_SUFFIXES):
            return Survey({"YOLO": [*found.readable.get("YOLO", []), file]}, found.foreign)
        if found.readable:
            return found
    found = survey([file], listing)
    if not found.readable:
        unknown = "not a label file that foveal knows. Unpack it if need be, and give the folder"
        raise FovealError(f"{path}: {found.foreign.get(file, unknown)}.")
    return found


def _read_classes(path: Path, listing: Listing, found: Survey) -> LabelTable:
    """Class folders count only if no file says anything else about their images."""
    tables = found.readable.get("CSV of classes", [])
    try:
        if not listing.own_images or not path.is_dir():
            raise LabelError("holds no images and no labels that foveal knows. Check the path")
        folders = class_folders.read(listing)
    except LabelError:
        if tables:
            return csv_classes.read(tables, listing)
        _refuse_foreign(list(found.foreign), found, "")
        with refusing(str(path)):
            raise
    has_classes = len({entry.class_name for entry in folders.entries}) > 1
    if tables:
        table = csv_classes.read(tables, listing)
        by_folder = {entry.file: entry.class_name for entry in folders.entries}
        pairs = {(by_folder.get(entry.file), entry.class_name) for entry in table.entries}
        if not has_classes or not any(folder for folder, _ in pairs):
            return table
        if not len(pairs) == len(dict(pairs)) == len({name for _, name in pairs}):
            raise FovealError(
                f"{path}: its folders and {tables[0]} give different classes. "
                "Give that file in place of the folder, or move it away."
            )
        folders.decisions.append(f"{os.path.basename(tables[0])} agrees with the folders.")
    unexplained = [file for file in found.foreign if not (has_classes and _repeats_folders(file, found))]
    _refuse_foreign(unexplained, found, " If the folders are the classes, move it away." * has_classes)
    return folders


def _repeats_folders(file: str, found: Survey) -> bool:
    is_list = found.foreign[file] == foreign.UNKNOWN and file.lower().endswith((".txt", ".lst", ".list"))
    return is_list and foreign.repeats_folders(read_text(file, only_start=True))


def _refuse_foreign(files: Sequence[str], found: Survey, advice: str) -> None:
    if files:
        file = min(files, key=lambda file: (found.foreign[file] == foreign.UNKNOWN, file.count(os.sep)))
        more = f" Other files that are not read: {len(files) - 1}." * (len(files) > 1)
        raise FovealError(f"{file}: {found.foreign[file]}.{advice}{more}")


def _leave_out_foreign(table: LabelTable, found: Survey, listing: Listing) -> None:
    """An image without a label file is no background if a file that is not read may label it."""
    if not table.entries and not any(problem.skipped for problem in table.problems):
        _refuse_foreign(list(found.foreign), found, "")
    if any(entry.label_file == entry.file for entry in table.entries):
        others = [file for name, files in found.readable.items() if name != table.format for file in files]
        pairs = listing.index.pair_files([*found.foreign, *others])
        unread = {image: file for file, image in pairs.items() if isinstance(image, str)}
        for entry in table.entries:
            if entry.label_file == entry.file and entry.file in unread:
                table.skip(unread[entry.file], found.foreign.get(unread[entry.file], "is in another format"))
                entry.is_left_out = True


def _note_unlabelled(dataset: Dataset) -> None:
    samples = [sample for samples in dataset.splits.values() for sample in samples]
    if count := sum(not sample.has_labels for sample in samples):
        fact = f"{count} of {len(samples)} images have no label file"
        dataset.decisions.append(f"{fact}, and count as background.")
        if is_half_labelled(dataset):
            message = f"{fact}. If they have no objects, give each an empty one. Otherwise label them or move them."
            dataset.problems.append(Problem(str(dataset.path), message))


def is_half_labelled(dataset: Dataset) -> bool:
    """Whether so many images lack a label file that they are probably not background."""
    flags = [sample.has_labels for samples in dataset.splits.values() for sample in samples]
    return flags.count(False) > max(1, MAX_UNLABELLED_SHARE * len(flags))


def _place(files: Sequence[str]) -> str:
    return files[0] if len(files) == 1 else os.path.commonpath(files)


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
