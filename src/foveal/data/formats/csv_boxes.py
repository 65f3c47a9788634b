"""CSV files with a row per box."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from foveal.data.conventions import MAX_FRACTION, Convention, Layout
from foveal.data.formats.csv_numbers import number_parser
from foveal.data.formats.csv_table import CLASS_NAMES, SPLIT_NAMES, CsvTable, Row, is_number, open_table
from foveal.data.label_table import Box, Entry, LabelTable
from foveal.data.listing import Listing
from foveal.data.split_names import split_named
from foveal.data.text import LabelError, refusing, tidy

_WIDTH, _HEIGHT = "bboxwidth boxwidth bboxw bbw w width", "bboxheight boxheight bboxh bbh h height"
_X, _Y = "xmin x1 x0 left minx xtl bboxleft", "ymin y1 y0 top miny ytl bboxtop"
_NAMED_COLUMNS: list[tuple[tuple[Layout, ...], tuple[str, ...]]] = [
    (("xyxy",), ("x0", "y0", "x1", "y1")),
    (("xyxy",), (f"{_X} bboxx x", f"{_Y} bboxy y", "xmax x2 right maxx xbr", "ymax y2 bottom maxy ybr")),
    (("cxcywh",), ("xcenter xcentre centerx centrex cx xc", "ycenter ycentre centery centrey cy yc", _WIDTH, _HEIGHT)),
    (("xywh",), (_X, _Y, _WIDTH, _HEIGHT)),
    (("xywh", "cxcywh"), ("bboxx x", "bboxy y", _WIDTH, _HEIGHT)),
]
"""The layouts that columns of these names can have."""
_LIST_NAMES = "bbox box boundingbox bndbox"
_OTHER_NAMES = "source confidence score area imagewidth imageheight imgwidth imgheight depth difficult iscrowd"
_KNOWN_NAMES = " ".join([_OTHER_NAMES, _LIST_NAMES, *(names for _, columns in _NAMED_COLUMNS for names in columns)])
_PLACEHOLDERS = ([0, 0, 0, 0], [0, 0, 1, 1], [-1, -1, -1, -1])
_EMPTY = {"", "nan", "na", "n/a", "null", "none", "-", "[]"}


class _Columns(NamedTuple):
    """`box` has four columns, or one that lists four numbers."""

    box: list[int]
    class_name: int | None
    convention: Convention


def recognises(csv: CsvTable) -> bool:
    return _box_columns(csv) is not None


def read(files: Sequence[str], listing: Listing) -> LabelTable:
    table = LabelTable("CSV")
    contents = {file: _read_file(file, listing, table) for file in files}
    splits = {file: listing.split_of(file) for file in files}
    images = {file: {entry.file for entry, _ in contents[file][1]} for file in files}
    for file in table.choose_files(images, splits):
        convention, labelled = contents[file]
        table.begin(convention)
        for entry, boxes in labelled:
            table.add(entry, boxes)
    return table


def _read_file(file: str, listing: Listing, table: LabelTable) -> tuple[Convention, list[tuple[Entry, list[Box]]]]:
    with refusing(file):
        csv = open_table(file, listing.index)
        columns = _columns(csv)
        rows = list(csv.rows())
        cells = [_box_cells(row, columns.box) for row in rows]
        parse = number_parser([cell for own in cells for cell in own], csv.delimiter)
    if columns.class_name is None:
        table.decisions.append(f"{os.path.basename(file)}: no column is a class, so all boxes are `object`.")
    written = ["object"] * len(rows) if columns.class_name is None else [row.cells[columns.class_name] for row in rows]
    names = {name: tidy(name) for name in set(written)}
    boxes_of_rows = [list(map(parse, own)) for own in cells]
    # Beside boxes in pixels, a class that only ever has 0, 0, 1, 1 stands for "no finding".
    placeholders = _PLACEHOLDERS if any(max(own, default=0) > MAX_FRACTION for own in boxes_of_rows) else ()
    with_boxes = {
        names[name] for name, own in zip(written, boxes_of_rows, strict=True) if own and own not in placeholders
    }

    image_names = dict.fromkeys(row.cells[csv.file_column] for row in rows)
    paths = table.keep_paired(listing.index.pair_names(filter(None, image_names), file), file)
    split_column, file_split = csv.column(SPLIT_NAMES), listing.split_of(file)
    boxes: defaultdict[tuple[str, str | None], list[Box]] = defaultdict(list)
    faults: dict[str, str] = {}
    for row, values, written_name in zip(rows, boxes_of_rows, written, strict=True):
        name = names[written_name]
        values = [] if name not in with_boxes and values in placeholders else values
        is_box = len(values) == 4 and math.isfinite(sum(values))
        if is_box and not row.cells[csv.file_column] and row.is_whole:
            with refusing(file):
                raise LabelError(f"line {row.line} has a box but no image. Name the image in each row")
        if not (path := paths.get(row.cells[csv.file_column])):
            continue
        own_boxes = boxes[path, (split_column is not None and split_named(row.cells[split_column])) or file_split]
        if not row.is_whole:
            faults[path] = f"line {row.line} has a stray quote or {csv.delimiter!r}. Correct it"
        elif is_box and name:
            own_boxes.append(Box(name, values))
        elif is_box:
            faults[path] = f"line {row.line} has a box but no class. Add it"
        elif values or (name and name in with_boxes and columns.class_name is not None):  # else: no objects
            faults[path] = f"the box in line {row.line} is not four numbers. Correct it"
    for fault in faults.values():
        table.skip(file, fault)
    labelled = [(Entry(path, file, split), own) for (path, split), own in boxes.items() if path not in faults]
    return columns.convention, labelled


def _box_cells(row: Row, columns: Sequence[int]) -> list[str]:
    """The row's numbers as text, or nothing if it has no box."""
    cells = [row.cells[column] for column in columns]
    if cells[0].strip().lower() in _EMPTY and all(cell.strip().lower() in _EMPTY for cell in cells):
        return []
    return cells if len(cells) > 1 else re.findall(r"[^][()\s,;]+", cells[0]) or [""]


def _columns(csv: CsvTable) -> _Columns:
    if (found := _box_columns(csv)) is None:
        raise LabelError("has no columns of boxes. Name its columns filename, class, xmin, ymin, xmax, ymax")
    box, convention = found
    if not csv.header:
        others = [column for column in range(max(map(len, csv.top_rows))) if column not in (csv.file_column, *box)]
        others = [column for column in others if csv.top_cells([column])]
        candidates = [column for column in others if not _is_numeric(csv, column)] or others
    elif (named := csv.column(CLASS_NAMES)) is not None:
        candidates = [named]
    else:
        candidates = csv.spare_columns(_KNOWN_NAMES)
    if len(candidates) > 1:
        raise LabelError("no column is clearly the class. Call that column `class`")
    return _Columns(box, next(iter(candidates), None), convention)


def _box_columns(csv: CsvTable) -> tuple[list[int], Convention] | None:
    if not csv.header:
        return _unnamed_box_columns(csv)
    for layouts, names in _NAMED_COLUMNS:
        columns = [column for each in names if (column := csv.column(each)) is not None]
        if len(columns) == 4:
            return columns, Convention(csv.file, layouts, usual_in=("pixels",))
    if (column := csv.column(_LIST_NAMES)) is not None:
        return [column], Convention(csv.file, ("xywh", "xyxy", "cxcywh"), usual_in=())
    return None


def _unnamed_box_columns(csv: CsvTable) -> tuple[list[int], Convention] | None:
    """The one run of exactly four numeric columns. Corners are usual, as in keras-retinanet's files."""
    columns = range(max(map(len, csv.top_rows)))
    for share in (0.5, 0.99):  # most of a column of classes may be numbers too
        kinds = "".join("n" if each != csv.file_column and _is_numeric(csv, each, share) else "-" for each in columns)
        if len(runs := list(re.finditer("(?<!n)n{4}(?!n)", kinds))) == 1:
            break
    else:
        return None
    return list(range(*runs[0].span())), Convention(csv.file, ("xyxy", "xywh", "cxcywh"), usual_in=("pixels",))


def _is_numeric(csv: CsvTable, column: int, share: float = 0.5) -> bool:
    cells = [cell for cell in csv.top_cells([column]) if cell.lower() not in _EMPTY]
    return sum(map(is_number, cells)) > share * len(cells)
