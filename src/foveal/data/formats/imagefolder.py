"""Hugging Face's imagefolder: `metadata.jsonl` has a line for each image, with its `objects` or its `label`."""

import io
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from foveal.data.conventions import Convention
from foveal.data.formats.annotated import Annotated, add_annotated, decide_task
from foveal.data.label_table import Box, Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.text import MEGABYTE, LabelError, parse_json, read_text, refusing, tidy

LIMIT = 512 * MEGABYTE
_CLASS_KEYS = ("category_name", "categories", "category", "label", "labels", "class", "category_id")
_BOX_KEYS = ("bbox", "bboxes", "boxes")
Fields = dict[str, Any]
_Values = tuple[float, float, float, float]


def recognises(start: str) -> bool:
    return '"file_name"' in start and any(f'"{key}"' in start for key in (*_BOX_KEYS, *_CLASS_KEYS))


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table = LabelTable("imagefolder")
    images = {file: _read_file(file, listing, table) for file in files}
    decide_task([image for own in images.values() for image in own], table)
    for file in files:
        table.begin(Convention(file, ("xywh", "xyxy", "cxcywh"), usual_in=("pixels",)))
        add_annotated(images[file], table)
    return table


def _read_file(file: str, listing: Listing, table: LabelTable) -> list[Annotated]:
    with refusing(file):
        lines = io.StringIO(read_text(file, LIMIT), newline=None).readlines()
    rows: list[tuple[int, Fields]] = []
    for count, line in enumerate(lines, 1):
        try:
            if line.strip():
                rows.append((count, parse_json(line, Fields, "valid JSON")))
        except LabelError as error:
            table.skip(file, f"line {count} is {error}")
    paths = table.keep_paired(listing.index.pair_names((str(row.get("file_name")) for _, row in rows), file), file)
    images: dict[str, Annotated] = {}
    faulty = set()
    for count, row in rows:
        if path := paths.get(str(row.get("file_name"))):
            try:
                _fill(images.setdefault(path, Annotated(Entry(path, file, listing.split_of(file)))), row)
            except (LabelError, msgspec.ValidationError) as error:
                table.skip(file, f"line {count} has a faulty label ({error}). Correct it")
                faulty.add(path)
    return [image for path, image in images.items() if path not in faulty]


def _fill(image: Annotated, row: Fields) -> None:
    """`objects` holds a list for each field, or is a list of objects."""
    objects = row.get("objects", row)
    if isinstance(objects, list):
        each_object = msgspec.convert(objects, list[Fields])
        boxes, labels = ([_first(each, keys) for each in each_object] for keys in (_BOX_KEYS, _CLASS_KEYS))
    else:
        fields = msgspec.convert(objects or {}, Fields)
        boxes, labels = _first(fields, _BOX_KEYS), _first(fields, _CLASS_KEYS)
    if boxes is None:
        image.tags += [] if labels is None else map(_name, labels if isinstance(labels, list) else [labels])
        return
    values = msgspec.convert(boxes, list[_Values], strict=False)
    names = ["object"] * len(values) if labels is None else list(map(_name, msgspec.convert(labels, list[Any])))
    if len(names) != len(values):
        raise LabelError(f"{len(values)} boxes have {len(names)} classes")
    image.boxes += map(Box, names, values, strict=True)


def _first(fields: Fields, keys: Sequence[str]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _name(label: object) -> str:
    if not isinstance(label, str | int | float) or not (name := tidy(str(label))):
        raise LabelError("a class is neither a name nor a number")
    return re.sub(r"\.0$", "", name) if isinstance(label, float) else name
