"""From a table of labels to a data set: images are measured, and boxes resolved and cleaned, all at once."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.boxes import box_area
from foveal.data import images
from foveal.data.conventions import WrittenBoxes
from foveal.data.label_table import IGNORED, Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.sample import Dataset, Problem, Sample, class_sample, unreadable
from foveal.data.split_names import SPLITS
from foveal.data.text import refusing
from foveal.data.walk import folder_of
from foveal.errors import FovealError

SPOT_CHECKS = 32
"""Declared sizes are only trusted if so many images, from all over the table, have them and no EXIF rotation."""


def assemble(table: LabelTable, listing: Listing, path: Path, *, trust_sizes: bool) -> Dataset:
    classes, samples = _class_samples(table) if table.task == "classify" else _box_samples(table, trust_sizes)
    splits: dict[str, list[Sample]] = {name: [] for name in SPLITS}
    by_folders: dict[tuple[str, str], str] = {}
    for entry, sample in samples:
        if entry.split is None:
            folders = folder_of(entry.label_file), folder_of(entry.file)
            if folders not in by_folders:
                by_folders[folders] = listing.split_of(folders[0]) or listing.split_of(folders[1]) or "train"
            entry.split = by_folders[folders]
        splits[entry.split].append(sample)
    return Dataset(path, table.format, table.task, classes, splits, table.original_ids, table.problems, table.decisions)


def _class_samples(table: LabelTable) -> tuple[list[str], list[tuple[Entry, Sample]]]:
    names = {entry.class_name for entry in table.entries if entry.class_name}
    classes = [name for name in table.classes if name in names] if table.classes else sorted(names)
    class_ids = {name: class_id for class_id, name in enumerate(classes)}
    for entry in table.entries:  # a HEIC photo needs an extra, so it is tried now
        entry.is_left_out = entry.file.lower().endswith(images.HEIC_SUFFIXES) and not _read_header(entry, table)
    entries = [entry for entry in table.entries if not entry.is_left_out]
    rows = np.array([class_ids[entry.class_name or ""] for entry in entries], np.int64)[:, None]
    return classes, [(entry, class_sample(entry.file, row)) for entry, row in zip(entries, rows, strict=True)]


def _box_samples(table: LabelTable, trust_sizes: bool) -> tuple[list[str], list[tuple[Entry, Sample]]]:
    classes = sorted(set(table.names) - {IGNORED}) if table.classes is None else table.classes
    index = {name: class_id for class_id, name in enumerate(classes)} | {IGNORED: -1}
    order = np.argsort(table.owners, kind="stable").astype(np.intp)
    owners = np.array(table.owners, np.intp)[order]
    class_ids = np.fromiter(map(index.__getitem__, table.names), np.int64)[order]
    difficult, crowd = np.array(table.difficult, bool)[order], np.array(table.crowd, bool)[order] | (class_ids < 0)
    areas, values = np.array(table.areas, float)[order], np.array(table.values, float).reshape(-1, 4)[order]

    sizes, boxes = _resolve(table, values, owners, areas, trust_sizes)
    boxes, keep = _sanitise(table, boxes, sizes[owners], owners, 2 * class_ids + crowd)
    areas = np.where(areas > 0, areas, box_area(boxes))
    rows = np.flatnonzero(keep)
    # A region to ignore becomes a crowd of each class.
    rows = np.repeat(rows, np.where(class_ids[rows] < 0, len(classes), 1))
    class_ids, boxes, areas = class_ids[rows], boxes[rows], areas[rows]
    difficult, crowd = difficult[rows], crowd[rows]
    class_ids[class_ids < 0] = np.resize(np.arange(len(classes)), (class_ids < 0).sum())

    ends = np.searchsorted(owners[rows], np.arange(len(table.entries) + 1)).tolist()
    samples = []
    whole_sizes = zip(*sizes.astype(int).T.tolist(), strict=True)
    for entry, (start, end), size in zip(table.entries, pairwise(ends), whole_sizes, strict=True):
        if size[0] and not entry.is_left_out:
            own = slice(start, end)
            labels = class_ids[own], boxes[own], difficult[own], crowd[own], areas[own]
            has_labels = entry.label_file != entry.file
            samples.append((entry, Sample(entry.file, *labels, size, entry.image_id, None, has_labels)))
    return classes, samples


def _resolve(
    table: LabelTable, values: FloatArray, owners: IntArray, areas: FloatArray, trust_sizes: bool
) -> tuple[FloatArray, FloatArray]:
    """Each image's upright size, or zeros if it is left out, and the boxes as corners in its pixels."""
    declared = np.array([entry.size or (0, 0) for entry in table.entries], float).reshape(-1, 2)
    sizes, orientations = _measure(table, declared, trust_sizes)
    is_absurd = ~(abs(values) @ np.ones(4) < 1e9)
    rejected = dict.fromkeys(owners[is_absurd].tolist(), "has a box whose values are no usable numbers")
    values[is_absurd] = 0
    for first, end in pairwise([*table.conventions, len(table.entries)]):
        convention, own_images = table.conventions[first], slice(first, end)
        rows = slice(*np.searchsorted(owners, [first, end]))
        facts = sizes[own_images], declared[own_images], orientations[own_images]
        written = WrittenBoxes(convention, values[rows], owners[rows] - first, *facts)
        with refusing(convention.source):
            values[rows] = written.resolve()
        if written.is_scaled:
            areas[rows] = 0
        else:
            table.problems += _size_mismatches(table.entries[own_images], *facts)
        table.decisions += [f"{os.path.basename(convention.source)}: {decision}" for decision in written.decisions]
        rejected |= {first + row: reason for row, reason in written.rejected.items()}
    for row, reason in rejected.items():
        table.skip(table.entries[row].label_file, f"{os.path.basename(table.entries[row].file)} {reason}")
        sizes[row] = 0
    return sizes, values


def _measure(table: LabelTable, declared: FloatArray, trust_sizes: bool) -> tuple[FloatArray, IntArray]:
    """The images' upright sizes and EXIF orientations. An unreadable image has the size zero."""
    sizes, orientations = declared.copy(), np.ones(len(declared), np.intp)

    def read_headers(rows: IntArray) -> None:
        headers = [_read_header(table.entries[row], table) or ((0, 0), 1) for row in rows.tolist()]
        if headers:
            sizes[rows], orientations[rows] = zip(*headers, strict=True)

    is_read = ~declared.all(1) if trust_sizes else np.ones(len(declared), bool)
    is_read[:: 1 + len(declared) // SPOT_CHECKS] = True
    read_headers(np.flatnonzero(is_read))
    if (orientations != 1).any() or ((sizes != declared) & (declared > 0)).any():
        read_headers(np.flatnonzero(~is_read))
    return sizes, orientations


def _read_header(entry: Entry, table: LabelTable) -> tuple[tuple[int, int], int] | None:
    try:
        return images.read_header(entry.file)
    except FovealError as error:
        table.problems.append(unreadable(entry.file, error))
        return None


def _size_mismatches(
    entries: Sequence[Entry], sizes: FloatArray, declared: FloatArray, orientations: IntArray
) -> Iterator[Problem]:
    is_stored_size = np.isin(orientations, images.SIDEWAYS_ORIENTATIONS) & (declared == sizes[:, ::-1]).all(1)
    differs = sizes.all(1) & declared.all(1) & (declared != sizes).any(1)
    for row in np.flatnonzero(differs & ~is_stored_size).tolist():
        entry = entries[row]
        claimed, actual = (f"{width:g}x{height:g}" for width, height in (declared[row], sizes[row]))
        found = f"declares {claimed}, but {os.path.basename(entry.file)} is {actual}"
        yield Problem(entry.label_file, f"{found}. The image's size is used; check that the boxes fit.")


def _sanitise(
    table: LabelTable, written: FloatArray, sizes: FloatArray, owners: IntArray, kinds: IntArray
) -> tuple[FloatArray, BoolArray]:
    """Boxes in order and inside their images, and which of them to keep."""
    ordered = np.hstack([np.minimum(written[:, :2], written[:, 2:]), np.maximum(written[:, :2], written[:, 2:])])
    boxes = ordered.clip(0, np.tile(sizes, 2))
    has_area = box_area(boxes) > 0
    is_repeated = _repeats(np.column_stack([owners, kinds, boxes]))
    for rows, message in [
        (~has_area & (sizes[:, 0] > 0), "has no area inside the image, and is dropped"),
        (
            has_area & ((written[:, 0] > written[:, 2]) | (written[:, 1] > written[:, 3])),
            "has swapped corners, which are put in order",
        ),
        (has_area & ((abs(boxes - ordered) > 0.5) @ np.ones(4, bool)), "reaches outside the image, and is clipped"),
        (has_area & is_repeated, "is listed twice, and counts once"),
    ]:
        for row in np.flatnonzero(rows):
            entry, corners = table.entries[owners[row]], ", ".join(f"{value:g}" for value in written[row])
            table.problems.append(
                Problem(entry.label_file, f"box ({corners}) in {os.path.basename(entry.file)} {message}.")
            )
    return boxes, has_area & ~is_repeated


def _repeats(rows: FloatArray) -> BoolArray:
    """Which rows equal an earlier one. Sorting one mix of the columns is far quicker than sorting rows."""
    mixes = (rows * np.sqrt([1e7, 3, 5, 7, 11, 13])).sum(1)
    order = mixes.argsort(kind="stable")
    ties = np.flatnonzero(np.diff(mixes[order]) == 0)
    is_repeated = np.zeros(len(rows), bool)
    is_repeated[order[ties + 1]] = (rows[order[ties + 1]] == rows[order[ties]]).all(1)
    return is_repeated
