"""YOLO: one text file of relative boxes per image, in Ultralytics', Darknet's or labelImg's layout."""

import os
import re
from collections.abc import Sequence

from foveal.data.conventions import Convention
from foveal.data.formats.yolo_config import Config, listed_images, read_config
from foveal.data.formats.yolo_lines import Row, decide_long_lines, parse_rows, to_box
from foveal.data.label_table import Box, Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.pairing import ImageIndex
from foveal.data.sample import Problem
from foveal.data.text import LabelError, read_text, refusing
from foveal.data.walk import folder_of, with_suffix
from foveal.errors import FovealError

MAX_CLASSES = 100_000
_FIRST_ROW = re.compile(r"(?:\s*+#.*+)*+\s*+\d++(?:\.0*+(?:[eE]\+\d++)?)?(?:[ \t,;]++[-+\d.eE]++){4}")


def recognises(start: str) -> bool:
    return bool(_FIRST_ROW.match(start))


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    """`files` are the label files, and the configuration if there is one."""
    table = LabelTable("YOLO")
    config = read_config(files, listing, table)
    listed, outside_labels = listed_images(config, listing, table)
    index = listing.index
    if outside := [image for _, image in listed if not image.startswith(listing.root + os.sep)]:
        index = ImageIndex([*listing.own_images, *dict.fromkeys(outside)], listing.split_of)
    pairs = index.pair_files([*with_suffix(files, ".txt"), *outside_labels])
    label_files = {image: file for file, image in table.keep_paired(pairs).items()}
    has_strays = len(label_files) < len(pairs)
    if not listed:
        folders = set(map(folder_of, label_files))
        listed = [
            (None, image) for image in listing.images if folder_of(image) in folders or _in_images(image, listing)
        ]
    for image in sorted(label_files.keys() - {image for _, image in listed}):
        table.problems.append(Problem(label_files.pop(image), f"no split of {config.name} has its image."))

    rows: dict[str, list[Row]] = {}
    for file in label_files.values():
        try:
            rows[file] = parse_rows(read_text(file))
        except LabelError as error:
            table.skip(file, error)
    every_row = [row for own in rows.values() for row in own]
    source = folder_of(next(iter(rows), listing.root + os.sep))
    with refusing(source):
        has_extras = decide_long_lines(every_row, config.has_keypoints, table.decisions)
    names = _class_names(config, {row.values[0] for row in every_row})
    table.classes = names
    table.begin(Convention(source, ("cxcywh", "xyxy", "xywh"), units="fractions"))

    labelled_splits = {split or listing.split_of(folder_of(image)) for split, image in listed if image in label_files}
    for split, image in listed:
        file = label_files.get(image, image)
        if file in rows:
            try:
                table.add(Entry(image, file, split), [_box(row, names, has_extras) for row in rows[file]])
            except LabelError as error:
                table.skip(file, error)
        elif file == image and has_strays:
            reason = "has no label file, while some label files have no image. Pair them, or give it an empty one"
            table.skip(image, reason)
        elif file == image and (split or listing.split_of(folder_of(image))) in labelled_splits:
            table.add(Entry(image, image, split))
    return table


def _in_images(image: str, listing: Listing) -> bool:
    return "images" in image.removeprefix(listing.root).lower().split(os.sep)


def _class_names(config: Config, used: set[float]) -> list[str]:
    """A name for each class number. It refuses where the numbers in use could mean shifted names."""
    highest = int(max((number for number in used if 0 <= number < MAX_CLASSES), default=-1))
    if config.names is None:
        return [str(number) for number in range(highest + 1)]
    names, written = config.names, [name for name in config.names if name]
    if config.has_blank_lines:
        gaps = {number for number, name in enumerate(names) if not name}
        if highest < len(written) and (gaps & used or highest < min(gaps)):
            names = written
        elif highest < len(written):
            raise FovealError(
                f"{config.names_file}: line {min(gaps) + 1} is empty, which may be an unused class or nothing. "
                "Name the class, or delete the line."
            )
    if highest == len(names) and 0 not in used:
        raise FovealError(
            f"{config.names_file}: lists {len(names)} classes, and the labels use {highest} but never 0. Either they "
            "count from 1 or the last name is missing. Add an unused first name, or the last one."
        )
    return [name or f"unused {number}" for number, name in enumerate(names)]


def _box(row: Row, names: Sequence[str], has_extras: bool) -> Box:
    number, box = row.values[0], to_box(row, has_extras)
    if not (number.is_integer() and 0 <= number < len(names)):
        raise LabelError(
            f"line {row.line} has class {number:g}, but classes run from 0 to {len(names) - 1}. Correct one of them"
        )
    return Box(names[int(number)], box)
