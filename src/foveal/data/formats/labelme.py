"""labelme and X-AnyLabeling: a JSON file of shapes for each image."""

import math
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

import msgspec

from foveal.data.conventions import Convention
from foveal.data.formats.annotated import Annotated, add_annotated, decide_task
from foveal.data.label_table import IGNORED, Box, Entry, LabelTable, declared_size
from foveal.data.listing import Listing
from foveal.data.shapes import around_ellipse, around_polygon
from foveal.data.text import MEGABYTE, LabelError, parse_json, read_text, tidy
from foveal.data.walk import folder_of

LIMIT = 256 * MEGABYTE
"""A file may embed its image."""
_OUTLINES = ("rectangle", "polygon", "rotation", "oriented_rectangle", "quadrilateral", "cuboid", "mask")


class _Shape(msgspec.Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None
    difficult: bool | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    flags: dict[str, bool] | None = None
    image_path: str | None = None
    image_width: float | None = None
    image_height: float | None = None


def recognises(start: str) -> bool:
    return '"imagePath"' in start or '"imageData"' in start or ('"shapes"' in start and '"points"' in start)


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table, images = LabelTable("labelme"), []
    pairs = listing.index.pair_files(files)
    taken = {image for image in pairs.values() if isinstance(image, str)}
    for file in files:
        try:
            content = parse_json(read_text(file, LIMIT), _File, "a valid labelme file")
            image = listing.index.or_declared(pairs[file], content.image_path, file, taken)
            size = declared_size(content.image_width, content.image_height)
            images.append(_annotated(Entry(image, file, size=size), content))
        except LabelError as error:
            table.skip(file, error)
    decide_task(images, table)
    table.begin(Convention(folder_of(files[0]), units="pixels"))
    add_annotated(images, table)
    return table


def _annotated(entry: Entry, content: _File) -> Annotated:
    image = Annotated(entry, tags=[tidy(name) for name, is_set in (content.flags or {}).items() if is_set])
    objects: defaultdict[object, list[Box]] = defaultdict(list)
    for index, shape in enumerate(content.shapes):
        kind, name = tidy(shape.shape_type or "polygon").lower(), tidy(str(shape.label))
        if kind == "circle" and len(shape.points) == 2:
            radius = math.dist(*shape.points)
            corners = around_ellipse(*shape.points[0], radius, radius)
        elif kind in _OUTLINES:
            corners = around_polygon(list(chain(*shape.points)))
        else:
            image.unread.append(kind)
            continue
        if not name:
            raise LabelError("a shape has no label. Add it")
        # Polygons of one label and group are the visible parts of one object.
        key = (name, shape.group_id) if kind == "polygon" and shape.group_id is not None else index
        objects[key].append(Box(IGNORED if name == "__ignore__" else name, corners, bool(shape.difficult)))
    for parts in objects.values():
        corners = around_polygon([value for part in parts for value in part.values])
        image.boxes.append(Box(parts[0].name, corners, parts[0].difficult))
    return image
