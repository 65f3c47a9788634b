"""COCO: JSON files of images, categories and boxes. A polygon is only parsed where its box is missing."""

import os
from collections.abc import Sequence
from itertools import chain, compress
from operator import attrgetter, not_

import msgspec
import numpy as np

from foveal.data.conventions import Convention
from foveal.data.label_table import Entry, LabelTable, declared_size
from foveal.data.listing import Listing
from foveal.data.sample import Problem
from foveal.data.shapes import around_polygon
from foveal.data.text import MEGABYTE, START_BYTES, LabelError, parse_json, read_text, refusing, tidy

LIMIT = 2048 * MEGABYTE
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "image_info_")
Id = int | str


class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str = ""
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None

    @property
    def name(self) -> str:
        return self.file_name or self.coco_url or ""


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | float | None = None
    segmentation: msgspec.Raw = msgspec.Raw(b"[]")


class _Category(msgspec.Struct, gc=False):
    id: Id
    name: str | int
    supercategory: str | None = None


class _File[Annotation](msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Annotation] = []
    info: object = None


class _Owner(msgspec.Struct):
    image_id: Id


def recognises(start: str) -> bool:
    keys = {key for key in ("images", "categories", "annotations", "file_name", "image_id") if f'"{key}"' in start}
    is_whole = len(start) < START_BYTES // 2
    return not start.lstrip().startswith("[") and len(keys) >= 2 and ("images" in keys or not is_whole)


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table = LabelTable("COCO")
    wanted = [file for file in files if not os.path.basename(file).startswith(_OTHER_TASKS)] or files
    table.problems += [Problem(file, "is for another task, and is not read.") for file in files if file not in wanted]
    contents = {file: _parse(file) for file in wanted}
    images = {
        file: table.keep_paired(listing.index.pair_names((image.name for image in content.images), file), file)
        for file, content in contents.items()
    }
    splits = {file: listing.split_of(file) for file in wanted}
    chosen = table.choose_files({file: set(images[file].values()) for file in wanted}, splits)
    for file in chosen:
        _add(table, contents[file], file, splits[file], images[file])
    ids = _class_ids([contents[file].categories for file in chosen], set(table.names))
    table.classes, table.original_ids = list(ids), list(ids.values())
    return table


def _parse(file: str) -> _File[_Annotation]:
    with refusing(file):
        text = read_text(file, LIMIT)
        try:
            content = parse_json(text, _File[_Annotation], "a valid COCO file")
        except LabelError:  # one bad annotation must only cost its image
            raw = parse_json(text, _File[msgspec.Raw], "a valid COCO file")
            content = _File(raw.images, raw.categories, list(map(_parse_annotation, raw.annotations)), raw.info)
        if len({str(image.id) for image in content.images}) < len(content.images):
            raise LabelError("two images have the same id, so their boxes cannot be told apart. Renumber them")
        categories = {(str(category.id), category.name) for category in content.categories}
        if len(dict(categories)) < len(categories):
            raise LabelError("two categories have the same id, so their boxes cannot be told apart. Renumber them")
    return content


def _parse_annotation(raw: msgspec.Raw) -> _Annotation:
    try:
        return parse_json(raw, _Annotation, "an annotation")
    except LabelError:
        return _Annotation(parse_json(raw, _Owner, "a valid COCO file, since an annotation has no image").image_id)


def _add(table: LabelTable, content: _File[_Annotation], file: str, split: str | None, paths: dict[str, str]) -> None:
    names = {key: tidy(str(each.name)) for each in content.categories for key in (each.id, _respelt(each.id))}
    annotations, faults = content.annotations, {}
    for annotation in [each for each in annotations if not each.bbox or len(each.bbox) != 4 or not each.bbox[2]]:
        annotation.bbox = _polygon_bbox(annotation) or annotation.bbox
        if len(annotation.bbox or ()) != 4:
            faults[str(annotation.image_id)] = "no bbox of four numbers"
    class_names = [names.get(each.category_id, "") for each in annotations]  # type: ignore[arg-type]
    for annotation in compress(annotations, map(not_, class_names)) if "" in class_names else ():
        faults.setdefault(str(annotation.image_id), f"the unlisted or nameless category {annotation.category_id}")

    table.begin(Convention(file, ("xywh", "xyxy", "cxcywh"), is_upright="Label Studio" in str(content.info)))
    rows: dict[Id, int] = {}
    row_of_path: dict[str, int] = {}
    for image in content.images:
        row, path = -1, paths.get(image.name)
        if path and faults and (fault := faults.get(str(image.id))):
            table.skip(file, f"an annotation of {image.name} has {fault}")
        elif path and (row := row_of_path.setdefault(path, len(table.entries))) == len(table.entries):
            table.entries.append(Entry(path, file, split, declared_size(image.width, image.height), image.id))
        rows[image.id] = rows[_respelt(image.id)] = row

    owners = [rows.get(each.image_id, -1) for each in annotations]
    if -1 in owners:
        for image_id in dict.fromkeys(each.image_id for each in annotations if each.image_id not in rows):
            table.problems.append(Problem(file, f"annotations of the unlisted image {image_id} are dropped."))
        is_kept = [owner >= 0 for owner in owners]
        annotations, class_names = list(compress(annotations, is_kept)), list(compress(class_names, is_kept))
        owners = list(compress(owners, is_kept))
    values = np.fromiter(chain.from_iterable(map(attrgetter("bbox"), annotations)), float, 4 * len(annotations))
    table.values.frombytes(values.tobytes())
    table.owners.fromlist(owners)
    table.names += class_names
    table.areas.fromlist([each.area or 0.0 for each in annotations])
    table.crowd += bytes(map(bool, map(attrgetter("iscrowd"), annotations)))
    table.difficult += bytes(len(annotations))


def _polygon_bbox(annotation: _Annotation) -> tuple[float, ...] | None:
    try:
        x1, y1, x2, y2 = around_polygon(
            list(chain(*parse_json(annotation.segmentation, list[list[float]], "polygons")))
        )
    except LabelError:
        return None
    return x1, y1, x2 - x1, y2 - y1


def _class_ids(files: Sequence[Sequence[_Category]], used: set[str]) -> dict[str, Id]:
    """The files' own id for each class, in its order. Roboflow's category 0, only the others' parent, is none."""
    categories = [each for file in files for each in sorted(file, key=lambda category: str(category.id).zfill(20))]
    parents = {category.supercategory for category in categories}
    ids: dict[str, Id] = {}
    for category in categories:
        name = tidy(str(category.name))
        if name not in ids or (str(ids[name]) == "0" and name in parents):  # a real class may share the parent's name
            ids[name] = category.id
    unused_parents = {name for name, own in ids.items() if str(own) == "0" and name in parents} - used
    return {name: own for name, own in ids.items() if name not in unused_parents or len(ids) == 1}


def _respelt(key: Id) -> Id:
    """7 for "7", and "7" for 7: files mix the two."""
    return str(key) if isinstance(key, int) else int(key) if key.isdecimal() and str(int(key[:99])) == key else key
