"""The lines of YOLO label files. After the class comes a box, a box with further values, or a polygon."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foveal.arrays import BoolArray, FloatArray
from foveal.data.conventions import MAX_FRACTION
from foveal.data.shapes import around_polygon
from foveal.data.text import LabelError, number

_MIN_EVIDENCE = 5
"""So many lines whose points all lie in the box before them are no polygons."""


class Row(NamedTuple):
    line: int
    values: list[float]


def parse_rows(text: str) -> list[Row]:
    rows = []
    for count, line in enumerate(text.splitlines(), 1):
        try:
            values = list(map(float, line.split()))
        except ValueError:
            content = line.partition("#")[0].replace(";", " ")
            if "." in content:  # beside decimal points, commas can only be separators
                content = content.replace(",", " ")
            values = [number(word, f"a value in line {count}") for word in content.split()]
        if values:
            rows.append(Row(count, values))
    return rows


def decide_long_lines(rows: Sequence[Row], has_keypoints: bool, decisions: list[str]) -> bool:
    """Whether lines of more than six values are boxes with further values, rather than polygons."""
    long_rows = [row.values[1:] for row in rows if len(row.values) > 6]
    if not long_rows:
        return False
    extras = "keypoints, since the configuration has `kpt_shape`" if has_keypoints else _extras(long_rows)
    decisions.append(f"Lines hold a box and then {extras}." if extras else "Polygons are read as their boxes.")
    return bool(extras)


def _extras(long_rows: Sequence[list[float]]) -> str | None:
    lengths = np.bincount([len(values) for values in long_rows])
    length = int(lengths.argmax())
    if lengths[length] < 0.9 * len(long_rows):
        return None
    values = np.array([values for values in long_rows if len(values) == length])
    rest = values[:, 4:]
    if length == 6 and ((rest[:, 1] % 1 == 0) & (rest[:, 1] >= 1)).all():
        if (rest[:, 1] == 1).all():
            raise LabelError("its lines may be triangles, or boxes with a confidence and a track id. Save only boxes")
        return "a confidence and a track id, since the last value is always a whole number"
    if length % 3 == 1 and np.isin(rest[:, 2::3], (0, 1, 2)).all():
        return "keypoints, since every third value is a visibility of 0, 1 or 2"
    for step in (2, 3):
        if not rest.shape[1] % step and _lie_in_box(values[:, :4], rest.reshape(len(rest), -1, step)).mean() >= 0.9:
            if len(values) < _MIN_EVIDENCE:
                raise LabelError("its lines may be polygons, or boxes with keypoints. Add `kpt_shape`, or save boxes")
            return "keypoints, since those points lie in the box"
    return None


def _lie_in_box(boxes: FloatArray, points: FloatArray) -> BoolArray:
    """For each line, whether it starts with a box inside the image that holds its points. Hidden points are 0, 0."""
    centres, half_sizes = boxes[:, None, :2], boxes[:, None, 2:] / 2
    is_inside = (abs(points[..., :2] - centres) <= 1.2 * half_sizes).all(2) | (points[..., :2] <= 0).all(2)
    return np.asarray(is_inside.all(1) & (abs(centres - 0.5) + half_sizes <= 0.51).all((1, 2)))


def to_box(row: Row, has_extras: bool) -> Sequence[float]:
    """The centre and the size, as fractions of the image."""
    values = row.values[1:]
    if len(values) in (4, 5) or (has_extras and len(values) > 4):  # a fifth value is a confidence or a track id
        box = values = values[:4]
    elif len(values) >= 6 and len(values) % 2 == 0:
        x1, y1, x2, y2 = around_polygon(values)
        box = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
    else:
        raise LabelError(f"line {row.line} is neither `class x y width height` nor a polygon. Correct it")
    if max(values) > MAX_FRACTION:
        raise LabelError(f"line {row.line} holds pixels where fractions belong. Divide by the image's width and height")
    return box
