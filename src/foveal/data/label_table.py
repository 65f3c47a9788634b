"""What a format's reader fills in: images, and their labels as they were written."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from foveal.card import Size, Task
from foveal.data.conventions import Convention
from foveal.data.pairing import Pairs
from foveal.data.sample import Problem
from foveal.data.text import LabelError
from foveal.errors import FovealError

IGNORED = "\0ignored"
"""In place of a class name: a region that is neither object nor background, for any class."""


class Box(NamedTuple):
    """An object. Its four `values` follow the table's latest `Convention`."""

    name: str
    values: Sequence[float]
    difficult: bool = False


@dataclass(slots=True)
class Entry:
    """A labelled image.

    Attributes:
        label_file: The image itself, if it has none.
        split: Only if its labels or their file name one. Otherwise the folders decide.
        size: As its label file declares it.
        class_name: For classification.
    """

    file: str
    label_file: str
    split: str | None = None
    size: Size | None = None
    image_id: int | str | None = None
    class_name: str | None = None
    is_left_out: bool = False


@dataclass
class LabelTable:
    """Images in rows, and their boxes in columns. `owners` holds each box's row in `entries`.

    Attributes:
        classes: Their order, if the format has one. Otherwise the names found are sorted.
        conventions: How boxes are written, by the row of `entries` from which each holds.
        decisions: What was concluded from the files, and why.
        also_read: The files that were read beside the label files, such as lists of classes.
        values: Four numbers a box.
        areas: COCO's own. Zero stands for the box's.
    """

    format: str
    task: Task = "detect"
    classes: list[str] | None = None
    original_ids: list[int | str] | None = None
    entries: list[Entry] = field(default_factory=list)
    conventions: dict[int, Convention] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    decisions: list[str] = field(default_factory=list)
    also_read: list[str] = field(default_factory=list)
    owners: array[int] = field(default_factory=lambda: array("q"))
    names: list[str] = field(default_factory=list)
    values: array[float] = field(default_factory=lambda: array("d"))
    difficult: bytearray = field(default_factory=bytearray)
    crowd: bytearray = field(default_factory=bytearray)
    areas: array[float] = field(default_factory=lambda: array("d"))

    def begin(self, convention: Convention) -> None:
        """Say how the boxes that follow are written. What it leaves open is decided on all of them together."""
        self.conventions[len(self.entries)] = convention

    def add(self, entry: Entry, boxes: Iterable[Box] = ()) -> None:
        for name, values, difficult in boxes:
            self.owners.append(len(self.entries))
            self.names.append(name)
            self.values.extend(values)
            self.difficult.append(difficult)
            self.crowd.append(False)
            self.areas.append(0)
        self.entries.append(entry)

    def skip(self, label_file: str, error: LabelError | str) -> None:
        """Report an unreadable label. Its image is left out, since it would teach that its objects are background."""
        self.problems.append(Problem(label_file, f"{error}. The image is left out.", skipped=True))

    def keep_paired(self, pairs: Pairs, label_file: str | None = None) -> dict[str, str]:
        """The labels that have an image. The others are reported under `label_file`, or else under their own names."""
        for label, image in pairs.items():
            if isinstance(image, LabelError):
                self.skip(label_file or label, image)
        return {label: image for label, image in pairs.items() if isinstance(image, str)}

    def choose_files(self, images: dict[str, set[str]], splits: dict[str, str | None]) -> list[str]:
        """Of label files, each with its images, those to read.

        A file of everything gives way to files of its splits. Two that label the same image are the user's to choose.
        """
        in_splits = set[str]().union(*(own for file, own in images.items() if splits[file]))
        chosen = [file for file, own in images.items() if splits[file] or not in_splits or not own <= in_splits]
        for file in images.keys() - chosen:
            self.problems.append(Problem(file, "is not read, since the splits' own files label the same images."))
        seen: dict[tuple[str | None, str], str] = {}
        for file in chosen if len(chosen) > 1 else []:
            for image in sorted(images[file]):
                if (other := seen.setdefault((splits[file], image), file)) != file:
                    raise FovealError(f"{other} and {file} both label {image}. Give one in place of the folder.")
        return chosen


def declared_size(width: float | str | None, height: float | str | None) -> Size | None:
    """The image size that a label file gives, unless that is absent or nonsense."""
    try:
        size = int(float(width or 0)), int(float(height or 0))
    except ValueError, OverflowError:
        return None
    return size if min(size) > 0 and max(size) < 2**31 else None
