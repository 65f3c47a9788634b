"""CSV files with a row per box, read by the names in their header."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from foveal.caller import option
from foveal.data.listing import Finder, Listing, split_named, with_suffix
from foveal.data.table import Entry, Table, drop_overlapping
from foveal.data.text import MEGABYTE, LabelError, number, read_text, tidy
from foveal.errors import FovealError

LIMIT = 1024 * MEGABYTE
_NAMES = {
    "file": "filename file filepath imagepath imagename imagefile image img path imageid frame",
    "class": "class classname label labelname category categoryname name type",
    "x1": "xmin x1 left minx bboxx x",
    "y1": "ymin y1 top miny bboxy y",
    "x2": "xmax x2 right maxx",
    "y2": "ymax y2 bottom maxy",
    "width": "bboxwidth bboxw w width",
    "height": "bboxheight bboxh h height",
    "split": "split set subset",
}
_THOUSANDS = re.compile(r"\s*[1-9]\d?,\d{3}\s*")
Rows = list[tuple[int, dict[str, str]]]
"""Each row's line number, and its cells by our column names."""


class _Header(NamedTuple):
    delimiter: str
    line: int
    columns: dict[str, int]


def recognise(listing: Listing) -> list[str]:
    return [file for file in with_suffix(listing.files, ".csv", ".tsv") if _has_boxes(file)]


def _has_boxes(file: str) -> bool:
    try:
        return _header(read_text(file, LIMIT)) is not None
    except LabelError:
        return True  # reading will name the fault


def read(files: Sequence[str], listing: Listing) -> Table:
    table, finder = Table("CSV"), Finder(listing.images)
    contents = {file: _rows_by_image(file) for file in files}
    splits = {file: listing.split_of(file) for file in files}
    for file in drop_overlapping({file: set(contents[file]) for file in files}, splits):
        for name, rows in contents[file].items():
            with table.skipping(file):
                if not (image := finder.find(name, file)):
                    raise LabelError(
                        f"{name!r} in line {rows[0][0]} is not found. Name its folder with {option('images')}"
                    )
                objects = [_object(line, cells) for line, cells in rows if cells.get("class") or cells["x1"]]
                relative = all(0 <= value <= 1.001 for _, box, _ in objects for value in box)
                split = split_named(rows[0][1].get("split", "")) or splits[file]
                table.add(Entry(image, file, split, relative=relative), objects)
    return table


def _header(text: str) -> _Header | None:
    """The first of the top lines that names an image and a box. Titles may stand above it."""
    for count, line in enumerate(islice(io.StringIO(text[:65536], newline=""), 20), 1):
        for delimiter in ",;\t|":
            cells = [
                re.sub(r"\(.*\)|[\W_]", "", cell.lower()) for cell in next(csv.reader([line], delimiter=delimiter), [])
            ]
            found = {
                ours: [cells.index(name) for name in names.split() if name in cells] for ours, names in _NAMES.items()
            }
            columns = {ours: places[0] for ours, places in found.items() if places}
            if {"file", "x1", "y1"} <= set(columns) and (
                {"x2", "y2"} <= set(columns) or {"width", "height"} <= set(columns)
            ):
                known = {place for places in found.values() for place in places}
                spare = [place for place, cell in enumerate(cells) if cell and place not in known]
                if len(spare) == 1:
                    columns.setdefault("class", spare[0])
                if spare and "class" not in columns:
                    raise LabelError("no column is clearly the class. Call that column `class`")
                return _Header(delimiter, count, columns)
    return None


def _rows_by_image(file: str) -> dict[str, Rows]:
    images: defaultdict[str, Rows] = defaultdict(list)
    try:
        text = read_text(file, LIMIT)
        if (header := _header(text)) is None:
            raise LabelError("has no header of boxes. Name its columns filename, class, xmin, ymin, xmax, ymax")
        lines = islice(io.StringIO(text, newline=""), header.line, None)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True, strict=True)
        for row in reader:
            cells = {name: tidy(row[place]) if place < len(row) else "" for name, place in header.columns.items()}
            line = header.line + reader.line_num
            if header.delimiter != ";" and (unclear := next(filter(_THOUSANDS.fullmatch, cells.values()), None)):
                raise LabelError(f"{unclear} in line {line} may be a decimal or thousands. Save numbers without commas")
            if any(cells.values()) and not cells["file"].startswith("# "):
                images[cells["file"]].append((line, cells))
    except (LabelError, csv.Error) as error:
        raise FovealError(f"{file}: {error}.") from error
    return images


def _object(line: int, cells: dict[str, str]) -> tuple[str, list[float], bool]:
    cornered = "x2" in cells and "y2" in cells
    columns = ("x1", "y1", *(("x2", "y2") if cornered else ("width", "height")))
    x, y, right, bottom = (number(cells[column], f"{column} in line {line}") for column in columns)
    if not (name := cells.get("class", "object")):
        raise LabelError(f"line {line} has a box but no class. Add it")
    return name, [x, y, right, bottom] if cornered else [x, y, x + right, y + bottom], False
