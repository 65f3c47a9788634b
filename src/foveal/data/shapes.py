"""The upright box around each shape that labelling tools draw. Angles are in degrees, clockwise."""

import math
from collections.abc import Sequence

from foveal.data.text import LabelError

Corners = tuple[float, float, float, float]


def around_polygon(coordinates: Sequence[float]) -> Corners:
    """`coordinates` are x and y in turn."""
    if len(coordinates) < 4 or len(coordinates) % 2:
        raise LabelError(f"a shape has {len(coordinates)} coordinates. Draw it again")
    xs, ys = coordinates[::2], coordinates[1::2]
    return min(xs), min(ys), max(xs), max(ys)


def around_rectangle(x: float, y: float, width: float, height: float, angle: float) -> Corners:
    """The rectangle turns about its centre, `x` and `y`."""
    cos, sin = map(abs, direction(angle))
    return _centred(x, y, (width * cos + height * sin) / 2, (width * sin + height * cos) / 2)


def around_ellipse(x: float, y: float, radius_x: float, radius_y: float, angle: float = 0) -> Corners:
    cos, sin = direction(angle)
    return _centred(x, y, math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos))


def direction(angle: float) -> tuple[float, float]:
    """The cosine and the sine."""
    radians = math.radians(angle % 360) if math.isfinite(angle) else math.nan
    return math.cos(radians), math.sin(radians)


def _centred(x: float, y: float, half_width: float, half_height: float) -> Corners:
    return x - half_width, y - half_height, x + half_width, y + half_height
