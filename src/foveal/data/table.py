"""What readers fill in, and its cleaning into samples. The cleaning works on all boxes at once."""

import os
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.boxes import box_area, denormalise_boxes
from foveal.card import Size
from foveal.data import images
from foveal.data.listing import SPLITS
from foveal.data.sample import Dataset, Problem, Sample
from foveal.data.text import LabelError
from foveal.errors import FovealError


@dataclass(slots=True)
class Entry:
    """An image, its label file, and the size that this file declares. `relative` boxes are fractions of the image."""

    file: str
    label_file: str
    split: str | None
    size: Size | None = None
    image_id: int | str | None = None
    relative: bool = False


@dataclass
class Table:
    """Images, and boxes in columns. `owners` holds each box's row in `entries`.

    Attributes:
        classes: Their order, if the format has one. Otherwise the names found are sorted.
        corners: Four numbers a box.
        areas: COCO's own; zero stands for the box's.
    """

    format: str
    classes: list[str] | None = None
    original_ids: list[int | str] | None = None
    entries: list[Entry] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    corners: array[float] = field(default_factory=lambda: array("d"))
    difficult: list[bool] = field(default_factory=list)
    crowd: list[bool] = field(default_factory=list)
    areas: list[float] = field(default_factory=list)

    def add(self, entry: Entry, objects: Iterable[tuple[str, Sequence[float], bool]]) -> None:
        """Add an image with its objects: each a class name, x1, y1, x2, y2, and whether it is difficult."""
        for name, box, difficult in objects:
            self.owners.append(len(self.entries))
            self.names.append(name)
            self.corners.extend(box)
            self.difficult.append(difficult)
            self.crowd.append(False)
            self.areas.append(0)
        self.entries.append(entry)

    def skip(self, label_file: str, error: LabelError) -> None:
        """Report an unreadable label. Its image is left out, since it would teach that its objects are background."""
        self.problems.append(Problem(label_file, f"{error}. The image is left out.", skipped=True))

    @contextmanager
    def skipping(self, label_file: str) -> Iterator[None]:
        try:
            yield
        except LabelError as error:
            self.skip(label_file, error)

    def note_unlabelled(self, found: Iterable[str]) -> None:
        """Report images that have no label although their neighbours do."""
        labelled = {entry.file for entry in self.entries}
        folders = {os.path.dirname(file) for file in labelled}
        loose = [file for file in found if file not in labelled and os.path.dirname(file) in folders]
        self.problems += [Problem(file, "has no usable label file, so it is left out.") for file in loose]

    def finish(self, path: Path, *, trust_sizes: bool) -> Dataset:
        """Measure the images, clip or drop invalid boxes, and group them into samples."""
        classes = sorted(set(self.names)) if self.classes is None else self.classes
        index = {name: row for row, name in enumerate(classes)}
        owners = np.array(self.owners, np.intp)
        order = owners.argsort(kind="stable")
        owners, class_ids = owners[order], np.array([index[name] for name in self.names], np.int64)[order]
        boxes = np.array(self.corners, float).reshape(-1, 4)[order]
        difficult, crowd = np.array(self.difficult, bool)[order], np.array(self.crowd, bool)[order]

        starts = np.searchsorted(owners, np.arange(len(self.entries) + 1))
        for row, entry in enumerate(self.entries):
            if not (trust_sizes and entry.size):
                self._measure(entry, boxes[starts[row] : starts[row + 1]])
        boxes, keep = self._sanitise(boxes, owners, 2 * class_ids + crowd)
        areas = np.array(self.areas, float)[order]
        areas = np.where(areas > 0, areas, box_area(boxes))
        class_ids, boxes, areas = class_ids[keep], boxes[keep], areas[keep]
        difficult, crowd = difficult[keep], crowd[keep]

        splits: dict[str, list[Sample]] = {name: [] for name in SPLITS}
        ends = np.searchsorted(owners[keep], np.arange(len(self.entries) + 1)).tolist()
        for entry, rows in zip(self.entries, map(slice, ends[:-1], ends[1:], strict=True), strict=True):
            if entry.size:
                labels = class_ids[rows], boxes[rows], difficult[rows], crowd[rows], areas[rows]
                splits[entry.split or "train"].append(Sample(entry.file, *labels, entry.size, entry.image_id))
        return Dataset(path, self.format, "detect", classes, splits, self.original_ids, self.problems)

    def _measure(self, entry: Entry, boxes: FloatArray) -> None:
        """Give the entry its image's true size, or none if that cannot be read, and put `boxes` in its pixels."""
        declared, entry.size = entry.size, None
        try:
            entry.size, orientation = images.read_header(entry.file)
        except FovealError as error:
            self.problems.append(unreadable(entry.file, error))
            return
        if entry.relative:
            boxes[:] = denormalise_boxes(boxes, entry.size)
        elif declared and declared != entry.size:
            outcome = "The image's size is used; check that the boxes fit."
            if (
                orientation in images.SIDEWAYS_ORIENTATIONS
                and declared == entry.size[::-1]
                and (boxes <= np.tile(declared, 2) + 1).all()
            ):
                boxes[:] = _upright(boxes, declared, orientation)
                outcome = "The boxes were drawn without its EXIF rotation, and are turned with it."
            sizes = (
                f"{declared[0]}x{declared[1]}, but {os.path.basename(entry.file)} is {entry.size[0]}x{entry.size[1]}"
            )
            self.problems.append(Problem(entry.label_file, f"declares {sizes}. {outcome}"))

    def _sanitise(self, written: FloatArray, owners: IntArray, kinds: IntArray) -> tuple[FloatArray, BoolArray]:
        """Boxes in order and inside their images, and which of them to keep."""
        limits = np.tile(np.array([entry.size or (0, 0) for entry in self.entries], float).reshape(-1, 2), 2)[owners]
        ordered = np.hstack([np.minimum(written[:, :2], written[:, 2:]), np.maximum(written[:, :2], written[:, 2:])])
        boxes = ordered.clip(0, limits)
        solid = box_area(boxes) > 0
        repeated = _repeats(np.column_stack([owners, kinds, boxes]))
        for rows, message in [
            (~solid & (limits[:, 0] > 0), "has no area inside the image, and is dropped"),
            (solid & (ordered != written).any(1), "has swapped corners, which are put in order"),
            (solid & (abs(boxes - ordered) > 0.5).any(1), "reaches outside the image, and is clipped"),
            (solid & repeated, "is listed twice, and counts once"),
        ]:
            for row in np.flatnonzero(rows):
                entry, corners = self.entries[owners[row]], ", ".join(f"{value:g}" for value in written[row])
                self.problems.append(
                    Problem(entry.label_file, f"box ({corners}) in {os.path.basename(entry.file)} {message}.")
                )
        return boxes, solid & ~repeated


def unreadable(file: str, error: FovealError) -> Problem:
    return Problem(file, f"{str(error).removeprefix(f'{file}: ')} It is left out.", skipped=True)


def _repeats(rows: FloatArray) -> BoolArray:
    """Which rows equal an earlier one. Sorting one mix of the columns is far quicker than sorting rows."""
    order = (rows * np.sqrt([1e7, 3, 5, 7, 11, 13])).sum(1).argsort(kind="stable")
    repeated = np.zeros(len(rows), bool)
    repeated[order[1:]] = (rows[order[1:]] == rows[order[:-1]]).all(1)
    return repeated


def _upright(boxes: FloatArray, stored: Size, orientation: int) -> FloatArray:
    """Boxes on an image as it is stored, moved to where a sideways EXIF orientation puts them."""
    turned = boxes[:, [1, 0, 3, 2]]
    if orientation in (6, 7):
        turned[:, [0, 2]] = stored[1] - turned[:, [2, 0]]
    if orientation in (7, 8):
        turned[:, [1, 3]] = stored[0] - turned[:, [3, 1]]
    return turned


def drop_overlapping(files: dict[str, set[str]], splits: dict[str, str | None]) -> list[str]:
    """Of label files, each with the images it names, those to read.

    A file of everything gives way to files of its splits. Two that label the same images are the user's to choose from.
    """
    in_splits = set().union(*(names for file, names in files.items() if splits[file]))
    chosen = [file for file, names in files.items() if splits[file] or not in_splits or not names <= in_splits]
    seen: dict[tuple[str | None, str], str] = {}
    for file in chosen:
        for name in files[file]:
            if (other := seen.setdefault((splits[file], name), file)) != file:
                raise FovealError(f"{other} and {file} both label {name}. Give the one to read in place of the folder.")
    return chosen
