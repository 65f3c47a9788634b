"""YOLO: one text file of relative boxes per image, in Ultralytics', Darknet's or labelImg's layout."""

import os
import re
from collections.abc import Sequence

from foveal.data.formats.yolo_config import NAME_FILES, Config, find_configs, read_config, split_images
from foveal.data.listing import Finder, Listing, split_named, stem, with_suffix
from foveal.data.sample import Problem
from foveal.data.table import Entry, Table
from foveal.data.text import LabelError, number, read_text

_ROW = re.compile(r"\s*\d+(?:\.0*)?(?:[\s,]+[-+\d.,eE]+){4}")


def recognise(listing: Listing) -> list[str]:
    """The folder's configuration files or, without any, one of its label files."""
    if configs := find_configs(listing):
        return configs
    texts = with_suffix(listing.files, ".txt")
    stems = {stem(image) for image in listing.images} if texts else set()
    for file in [file for file in texts if stem(file) in stems][:1000]:
        try:
            if _ROW.match(read_text(file)):
                return [file]
        except LabelError:
            return [file]  # reading will name the fault
    return []


def read(files: Sequence[str], listing: Listing) -> Table:
    config = read_config(files, listing)
    table = Table("YOLO", config.names)
    listed, texts = split_images(config, listing, table.problems)
    labels = _pair(texts, [image for _, image in listed] or listing.images, table)
    if not listed:
        folders = {os.path.dirname(image) for image in labels}
        near = [image for image in listing.images if os.path.dirname(image) in folders or _in_images(image, listing)]
        listed = [(listing.split_of(os.path.dirname(labels.get(image, image))), image) for image in near]
    for split, image in listed:
        with table.skipping(file := labels.get(image, image)):
            table.add(Entry(image, file, split, relative=True), _objects(file, config) if image in labels else [])
    if config.names is None:
        table.classes = [str(index) for index in range(max(map(int, table.names), default=-1) + 1)]
    return table


def _in_images(image: str, listing: Listing) -> bool:
    return "images" in image.removeprefix(listing.root).lower().split(os.sep)


def _pair(texts: Sequence[str], images: Sequence[str], table: Table) -> dict[str, str]:
    """The label file of each image that has one."""
    finder, strays = Finder(list(dict.fromkeys(images))), []
    labels: dict[str, str] = {}
    for file in texts:
        if os.path.basename(file).lower() in NAME_FILES:
            continue
        with table.skipping(file):
            image = finder.find(stem(file), file)
            if image is None or _apart(image, file):
                strays.append(file)
            elif (other := labels.setdefault(image, file)) != file:
                labels[image], unused = (file, other) if _usual(image, file) else (other, file)
                table.problems.append(Problem(unused, f"is not read, because {labels[image]} labels the same image."))
    folders = {os.path.dirname(file) for file in labels.values() if "labels" in file.split(os.sep)}
    for file in strays:
        if os.path.dirname(file) in folders:
            table.problems.append(Problem(file, "its image is not found, so it is left out.", skipped=True))
    return labels


def _usual(image: str, file: str) -> bool:
    return os.path.dirname(file) == "labels".join(os.path.dirname(image).rsplit("images", 1))


def _apart(image: str, file: str) -> bool:
    """Whether the two lie in the folders of different splits, and so only happen to share a name."""
    common = len(os.path.commonpath([image, file]))
    splits = {split_named(os.path.dirname(path[common:])) for path in (image, file)}
    return len(splits - {None}) > 1


def _objects(file: str, config: Config) -> list[tuple[str, list[float], bool]]:
    objects = []
    for count, line in enumerate(read_text(file).splitlines(), 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        words = text.split(",") if "." in text else [text]  # beside decimal points, commas can only be separators
        index, *values = (number(word, f"a value in line {count}") for word in " ".join(words).split())
        if len(values) in (4, 5) or (config.keypoints and len(values) > 4):  # a fifth value is a confidence
            x, y, width, height = values = values[:4]
            box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        elif len(values) >= 6 and len(values) % 2 == 0:
            box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
        else:
            raise LabelError(f"line {count} is neither `class x y width height` nor a polygon. Correct it")
        if max(values) > 1.5:
            raise LabelError(
                f"line {count} holds pixels where fractions belong. Divide by the image's width and height"
            )
        known = 100_000 if config.names is None else len(config.names)
        if not (index.is_integer() and 0 <= index < known):
            raise LabelError(
                f"line {count} has class {index:g}, but classes run from 0 to {known - 1}. Correct one of them"
            )
        objects.append((str(int(index)) if config.names is None else config.names[int(index)], box, False))
    return objects
