"""COCO: JSON files of images, categories and boxes. Masks are passed over without being parsed."""

import os
from collections.abc import Sequence
from itertools import chain

import msgspec
import numpy as np

from foveal.caller import option
from foveal.data.listing import Finder, Listing, with_suffix
from foveal.data.sample import Problem
from foveal.data.table import Entry, Table, drop_overlapping
from foveal.data.text import MEGABYTE, LabelError, read_text, tidy
from foveal.errors import FovealError, first_line

LIMIT = 2048 * MEGABYTE
Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    supercategory: str | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def recognise(listing: Listing) -> list[str]:
    files = with_suffix(listing.files, ".json")
    others = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
    files = [file for file in files if not os.path.basename(file).startswith(others)] or files
    return [file for file in files if _may_be_coco(file)]


def _may_be_coco(file: str) -> bool:
    try:
        text = '"images" "categories"' if os.path.getsize(file) > 8 * MEGABYTE else read_text(file)
    except LabelError, OSError:
        return False
    return '"images"' in text and ('"categories"' in text or '"annotations"' in text)


def read(files: Sequence[str], listing: Listing) -> Table:
    table, finder = Table("COCO"), Finder(listing.images)
    contents = {file: _parse(file) for file in files}
    splits = {file: listing.split_of(file) for file in files}
    found = {file: _find_images(content, file, finder, table) for file, content in contents.items()}
    if len(files) > 1:
        files = drop_overlapping({file: set(found[file].values()) for file in files}, splits)

    ids: dict[str, Id] = {}
    parents = set()
    for file in files:
        _add(table, contents[file], file, splits[file], found[file])
        for category in sorted(contents[file].categories, key=lambda category: str(category.id).zfill(20)):
            ids.setdefault(tidy(str(category.name)), category.id)
            parents.add(category.supercategory)
    # Roboflow adds a category 0 that is only the parent of the others.
    dummies = {name for name, number in ids.items() if str(number) == "0" and name in parents and len(ids) > 1}
    for name in dummies.difference(table.names):
        del ids[name]
    for name, number in ids.items():  # the dummy may share its name with a real class
        if name in dummies:
            twins = (c.id for file in files for c in contents[file].categories if tidy(str(c.name)) == name)
            ids[name] = next((twin for twin in twins if twin != number), number)
    table.classes, table.original_ids = list(ids), list(ids.values())
    return table


def _parse(file: str) -> _File:
    try:
        return msgspec.json.decode(read_text(file, LIMIT), type=_File, strict=False)
    except LabelError as error:
        raise FovealError(f"{file}: {error}.") from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise FovealError(f"{file}: not a valid COCO file ({first_line(error)}). Export it again.") from error


def _find_images(content: _File, file: str, finder: Finder, table: Table) -> dict[str, str]:
    """The image file of each id."""
    if len({str(image.id) for image in content.images}) < len(content.images):
        raise FovealError(f"{file}: two images have the same id, so their boxes cannot be told apart. Renumber them.")
    found = {}
    for image in content.images:
        try:
            if not (path := finder.find(image.file_name, file)):
                raise LabelError(f"{image.file_name} is not found. Name the images' folder with {option('images')}")
            found[str(image.id)] = path
        except LabelError as error:
            table.skip(file, error)
    return found


def _add(table: Table, content: _File, file: str, split: str | None, found: dict[str, str]) -> None:
    rows: dict[Id, int] = {}
    for image in content.images:
        row = len(table.entries) if (path := found.get(str(image.id))) else -1
        rows[image.id] = rows[_respelt(image.id)] = row
        if path:
            size = (int(image.width), int(image.height)) if image.width and image.height else None
            table.entries.append(Entry(path, file, split, size, image.id))
    names = {key: tidy(str(c.name)) for c in content.categories for key in (c.id, _respelt(c.id))}

    notes = [
        n
        for n in content.annotations
        if rows.get(n.image_id, -1) >= 0 and n.category_id in names and len(n.bbox or ()) == 4
    ]
    if len(notes) < len(content.annotations):
        for note in content.annotations:
            faults = {
                "names no listed image": note.image_id not in rows,
                f"has the unlisted category {note.category_id}": note.category_id not in names,
                "has no bbox of four numbers": len(note.bbox or ()) != 4,
            }
            if fault := next(filter(faults.get, faults), None):
                table.problems.append(Problem(file, f"an annotation of image {note.image_id} {fault}, and is dropped."))
    boxes = np.fromiter(chain.from_iterable([note.bbox or () for note in notes]), float, 4 * len(notes)).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    table.corners.frombytes(boxes.tobytes())
    table.owners += [rows[note.image_id] for note in notes]
    table.names += [names[note.category_id] for note in notes]
    table.areas += [note.area or 0 for note in notes]
    table.crowd += [bool(note.iscrowd) for note in notes]
    table.difficult += [False] * len(notes)


def _respelt(key: Id) -> Id:
    """7 for "7", and "7" for 7: files mix the two."""
    return str(key) if isinstance(key, int) else int(key) if key.isdecimal() and str(int(key[:99])) == key else key
