"""Label Studio's JSON and JSON-MIN exports: tasks whose shapes are in percent of the image."""

import re
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import unquote

import msgspec

from foveal.data import images
from foveal.data.formats.annotated import Annotated, add_files
from foveal.data.label_table import Box, Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.sample import Problem
from foveal.data.shapes import Corners, around_ellipse, around_polygon, around_rectangle, direction
from foveal.data.text import MEGABYTE, LabelError, parse_json, read_text, refusing, tidy

LIMIT = 512 * MEGABYTE
_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "keypointlabels", "brushlabels", "labels")
Fields = dict[str, Any]


class _Region(msgspec.Struct, gc=False):
    """One result. Results that share an id describe one region, such as its shape and then its label."""

    id: str | int | None = None
    type: str = ""
    value: Fields = {}
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    result: list[_Region] = []
    was_cancelled: bool | None = None
    ground_truth: bool | None = None
    updated_at: str | None = None


class _Task(msgspec.Struct, gc=False):
    annotations: list[_Annotation] = []
    completions: list[_Annotation] = []
    predictions: list[_Annotation | int] = []


class _Geometry(msgspec.Struct, gc=False):
    x: float = 0
    y: float = 0
    width: float | None = None
    height: float | None = None
    radius_x: float | None = msgspec.field(default=None, name="radiusX")
    radius_y: float | None = msgspec.field(default=None, name="radiusY")
    rotation: float | None = None
    points: list[tuple[float, float]] | None = None


def recognises(start: str) -> bool:
    is_full = re.search('"(annotations|completions|predictions)"', start) and re.search('"(result|data)"', start)
    return bool(is_full and '"images"' not in start) or '"annotation_id"' in start or '"rectanglelabels"' in start


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table = LabelTable("Label Studio")
    tasks: dict[str, list[Fields]] = {}
    for file in files:
        with refusing(file):
            kind: Any = list[Fields] | Fields
            content = parse_json(read_text(file, LIMIT), kind, "a valid Label Studio export")
        tasks[file] = content if isinstance(content, list) else [content]
    is_annotated = any(
        task.get("annotations") or task.get("completions") or "data" not in task
        for own in tasks.values()
        for task in own
    )
    if not is_annotated:
        table.decisions.append("No task is annotated, so the predictions are read.")
    annotated = {file: list(_read_tasks(tasks[file], file, listing, table, is_annotated)) for file in files}
    add_files(annotated, listing, table, units="fractions")
    return table


def _read_tasks(
    tasks: Sequence[Fields], file: str, listing: Listing, table: LabelTable, is_annotated: bool
) -> Iterator[Annotated]:
    names = [_image_name(task) for task in tasks]
    paths = table.keep_paired(listing.index.pair_names(names, file), file)
    # JSON-MIN repeats a task for each of its annotations. The last one counts.
    for name, task in dict(zip(names, tasks, strict=True)).items():
        if name not in paths:
            continue
        try:
            regions = _regions(task, is_annotated) if "data" in task else _minimal_regions(task)
            if regions is None:
                table.problems.append(Problem(paths[name], "its task is not annotated, so it is left out."))
            else:
                yield _annotated(Entry(paths[name], file, listing.split_of(file)), regions)
        except (LabelError, msgspec.ValidationError) as error:
            table.skip(file, f"in the task of {name}, {error}")


def _image_name(task: Fields) -> str:
    """The path in a task's URL: an upload, a local file after `?d=`, or an object in cloud storage."""
    data = task["data"] if isinstance(task.get("data"), dict) else task
    urls = [value for value in [data.get("image"), *data.values()] if isinstance(value, str)]
    paths = [unquote(url.partition("?d=")[2] or url.partition("?")[0]) for url in urls]
    path = next((path for path in paths if path.lower().endswith(images.SUFFIXES)), next(iter(paths), ""))
    return re.sub(r"^/?data/upload/(\d+/)?", "", path)


def _regions(fields: Fields, is_annotated: bool) -> list[_Region] | None:
    """Those of the task's ground truth, or else of its latest annotation."""
    task = msgspec.convert(fields, _Task, strict=False)
    given = [*task.annotations, *task.completions] if is_annotated else task.predictions
    kept = [each for each in given if isinstance(each, _Annotation) and not each.was_cancelled]
    return max(kept[::-1], key=lambda each: (bool(each.ground_truth), each.updated_at or "")).result if kept else None


def _minimal_regions(task: Fields) -> list[_Region] | None:
    shapes = [each for value in task.values() if isinstance(value, list) for each in value if isinstance(each, dict)]
    regions = [msgspec.convert({**shape, "type": "shape", "value": shape}, _Region, strict=False) for shape in shapes]
    if isinstance(choice := task.get("choice"), str):
        regions.append(_Region(type="choices", value={"choices": [choice]}))
    return regions if regions or task.get("annotation_id") else None


def _annotated(entry: Entry, regions: Sequence[_Region]) -> Annotated:
    merged: dict[object, _Region] = {}
    for index, region in enumerate(regions):
        first = merged.setdefault(region.id or (index,), region)
        first.value = region.value | first.value
    image = Annotated(entry)
    for region in merged.values():
        labels: object = next((region.value[key] for key in (*_LABEL_KEYS, "choices") if region.value.get(key)), [])
        names = [tidy(str(name)) for name in msgspec.convert(labels, list[str | int])]
        if corners := _corners(region):
            if len(names) > 1:
                raise LabelError(f"a region has {len(names)} labels. Give it one")
            image.boxes.append(Box(names[0] if names else "object", corners))
        elif region.type == "choices":
            image.tags += names
        elif region.original_width:
            image.unread.append(region.type)
    return image


def _corners(region: _Region) -> Corners | None:
    """As fractions of the image. A shape turns in pixels, so that needs the image's aspect."""
    shape = msgspec.convert(region.value, _Geometry, strict=False)
    angle = shape.rotation or 0
    if angle and not (region.original_width and region.original_height):
        raise LabelError("a turned region has no `original_width` and `original_height`. Export it again")
    aspect = region.original_width / region.original_height if region.original_width and region.original_height else 1
    if shape.points:
        x1, y1, x2, y2 = around_polygon([value for x, y in shape.points for value in (x * aspect, y)])
    elif shape.width is not None and shape.height is not None:
        width, height, (cos, sin) = shape.width * aspect, shape.height, direction(angle)
        # It turns about its top left corner.
        x, y = shape.x * aspect + (width * cos - height * sin) / 2, shape.y + (width * sin + height * cos) / 2
        x1, y1, x2, y2 = around_rectangle(x, y, width, height, angle)
    elif shape.radius_x is not None and shape.radius_y is not None:
        x1, y1, x2, y2 = around_ellipse(shape.x * aspect, shape.y, shape.radius_x * aspect, shape.radius_y, angle)
    else:
        return None
    if not aspect > 0:
        raise LabelError("a region's `original_width` is not a size. Export it again")
    return x1 / aspect / 100, y1 / 100, x2 / aspect / 100, y2 / 100
