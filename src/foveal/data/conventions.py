"""Deciding how boxes are written: their units, what their four numbers mean, and which way up their images were.

Each is decided once, on all boxes of a label file, or of a data set that has a file for each image.
"""

from dataclasses import dataclass, field
from functools import reduce
from typing import Literal

import numpy as np

from foveal.arrays import BoolArray, FloatArray, IntArray
from foveal.data.images import SIDEWAYS_ORIENTATIONS
from foveal.data.text import LabelError

Layout = Literal["xyxy", "xywh", "cxcywh"]
LAYOUTS: dict[Layout, str] = {
    "xyxy": "two corners",
    "xywh": "a corner and a size",
    "cxcywh": "a centre and a size",
}
MAX_FRACTION = 1.5
"""Tools let a box pass the image's edge."""
_CLEAR_MAJORITY = 0.8
_MIN_MISFITS, _MIN_MISFIT_SHARE = 5, 0.2
"""A format's own layout is overruled if so many boxes do not fit their images in it, and all do in another."""


@dataclass(frozen=True)
class Convention:
    """What a format says about its boxes.

    Attributes:
        source: The file or folder that messages name.
        layouts: The readings that are possible, the usual one first.
        usual_in: The units in which the first layout holds unless the boxes contradict it.
        units: None leaves them to the evidence.
        is_upright: The tool always measures boxes after the EXIF rotation, whatever size it declares.
    """

    source: str
    layouts: tuple[Layout, ...] = ("xyxy",)
    usual_in: tuple[str, ...] = ("pixels", "fractions")
    units: Literal["pixels", "fractions"] | None = None
    is_upright: bool = False


@dataclass
class WrittenBoxes:
    """Boxes of one convention. `resolve` turns them into pixel corners in the upright images.

    Attributes:
        owners: Each box's image.
        sizes, declared_sizes, orientations: Each image's upright size, that in its labels or zeros, and its EXIF tag.
        is_scaled: The boxes were not written in the images' pixels.
        rejected: The images that contradict the rest, with the reason.
    """

    convention: Convention
    values: FloatArray
    owners: IntArray
    sizes: FloatArray
    declared_sizes: FloatArray
    orientations: IntArray
    is_scaled: bool = False
    decisions: list[str] = field(default_factory=list)
    rejected: dict[int, str] = field(default_factory=dict)

    def resolve(self) -> FloatArray:
        """Raises `LabelError` if two readings remain."""
        units = self.convention.units or self._decide_units()
        scales = self.sizes if units == "fractions" else self._resizing()
        self.is_scaled = scales is not None
        pixels = self.values if scales is None else self.values * np.tile(scales, 2)[self.owners]
        corners = to_corners(pixels, self._decide_layout(pixels, units))
        return corners if units == "fractions" or self.convention.is_upright else self._turn_upright(corners)

    def _resizing(self) -> FloatArray | None:
        """Each image's scale, if boxes fit the sizes that their labels declare, and not the smaller images."""
        is_measured = self.sizes.all(1) & self.declared_sizes.all(1)
        is_resized = is_measured & (np.sort(self.sizes) != np.sort(self.declared_sizes)).any(1)
        if not is_resized.any():
            return None
        rows = is_resized[self.owners]
        corners, owners = to_corners(self.values[rows], self.convention.layouts[0]), self.owners[rows]
        fits_declared = _fits(corners, self.declared_sizes[owners], slack=1)
        misfits = int((fits_declared & ~_fits(corners, self.sizes[owners], slack=0.1 * self.sizes[owners])).sum())
        if misfits <= _MIN_MISFIT_SHARE * len(corners):
            return None
        self.decisions.append(f"Images were resized after labelling, so boxes are too: {misfits} fit no other way.")
        return np.where(is_resized[:, None], self.sizes / np.maximum(self.declared_sizes, 1), 1)

    def _decide_units(self) -> str:
        is_small = reduce(np.logical_and, (abs(self.values) <= MAX_FRACTION).T)
        if not is_small.any():
            return "pixels"
        is_fraction = is_small & (self.values % 1 != 0).any(1)  # 0, 0, 1, 1 can be either
        in_fractions, in_pixels = (np.unique(self.owners[rows]) for rows in (is_fraction, ~is_small))
        if not len(in_fractions):
            return "pixels"
        in_fractions = np.setdiff1d(in_fractions, in_pixels)
        share = len(in_fractions) / (len(in_fractions) + len(in_pixels))
        if 1 - _CLEAR_MAJORITY < share < _CLEAR_MAJORITY:
            raise LabelError(
                f"{len(in_fractions)} images have boxes in fractions of the image, and {len(in_pixels)} in pixels. "
                "Write all in one unit"
            )
        if share < 0.5:
            odd_ones = np.unique(self.owners[is_fraction]).tolist()
            self.rejected |= dict.fromkeys(odd_ones, "has a box in fractions, where the others are in pixels")
            return "pixels"
        self.rejected |= dict.fromkeys(in_pixels.tolist(), "has a box in pixels, where the others are in fractions")
        self.decisions.append(f"Boxes are fractions of the image, since their values are at most {MAX_FRACTION}.")
        return "fractions"

    def _decide_layout(self, pixels: FloatArray, units: str) -> Layout:
        usual, *others = self.convention.layouts
        is_sideways = np.isin(self.orientations, SIDEWAYS_ORIENTATIONS)[:, None]
        limits = np.where(is_sideways, self.sizes.max(1, keepdims=True), self.sizes)[self.owners]
        counted = (limits[:, 0] > 0) & ~np.isin(self.owners, list(self.rejected))
        if not others or not counted.any():
            return usual

        def misfits(layout: Layout) -> int:
            return int((counted & ~_fits(to_corners(pixels, layout), limits, slack=0.02 * limits)).sum())

        total, is_usual = int(counted.sum()), units in self.convention.usual_in
        if is_usual and misfits(usual) < max(_MIN_MISFITS, _MIN_MISFIT_SHARE * total):
            return usual
        counts = {layout: misfits(layout) for layout in self.convention.layouts}
        fewest = min(counts.values())
        best = [layout for layout, count in counts.items() if count <= 2 * fewest]
        if is_usual and fewest > 0.01 * total:
            return usual
        if units == "pixels" and best == ["xywh", "cxcywh"]:  # tools that give centres also give fractions
            best = ["xywh"]
        if len(best) > 1:
            readings = " or ".join(LAYOUTS[layout] for layout in best)
            raise LabelError(f"a box's four numbers may be {readings}. Give them in columns xmin, ymin, xmax, ymax")
        most = max(counts.values())
        self.decisions.append(f"A box is {LAYOUTS[best[0]]}: read otherwise, {most} of {total} would not fit.")
        return best[0]

    def _turn_upright(self, corners: FloatArray) -> FloatArray:
        """Some tools ignore EXIF rotation. Boxes that fit only one way show it, and otherwise the declared sizes."""
        is_sideways = np.isin(self.orientations, SIDEWAYS_ORIENTATIONS)
        if not is_sideways.any():
            return corners
        sizes, ordered = self.sizes[self.owners], np.sort(corners.reshape(-1, 2, 2), 1).reshape(-1, 4)
        fits_upright, fits_stored = _fits(ordered, sizes, slack=1), _fits(ordered, sizes[:, ::-1], slack=1)
        only_upright = int((is_sideways[self.owners] & fits_upright & ~fits_stored).sum())
        only_stored = int((is_sideways[self.owners] & fits_stored & ~fits_upright).sum())
        is_oblong = is_sideways & (self.sizes[:, 0] != self.sizes[:, 1])
        declares_upright = is_oblong & (self.declared_sizes == self.sizes).all(1)
        declares_stored = is_oblong & (self.declared_sizes == self.sizes[:, ::-1]).all(1)

        if declares_stored.any() and declares_upright.any():
            turned, reason = declares_stored, "those images' labels declare the size before it"
        elif min(only_upright, only_stored) > (1 - _CLEAR_MAJORITY) * (only_upright + only_stored):
            raise LabelError(
                f"of photos with an EXIF rotation, {only_upright} boxes fit only the upright photo, and {only_stored} "
                "only the photo as it is stored. Label them all in one tool"
            )
        elif only_upright > only_stored or not (only_stored or declares_stored.any()):
            if declares_stored.any():
                self.decisions.append(f"Boxes follow the EXIF rotation, since {only_upright} fit no other way.")
            return corners
        else:
            turned = self.orientations != 1
            reason = f"{only_stored} fit no other way" if only_stored else "the labels declare the size before it"
        self.decisions.append(f"Boxes were drawn without the EXIF rotation, and are turned with it: {reason}.")
        rows = turned[self.owners]
        corners[rows] = _apply_orientation(corners[rows], sizes[rows], self.orientations[self.owners][rows])
        return corners


def to_corners(values: FloatArray, layout: Layout) -> FloatArray:
    first, second = values[:, :2], values[:, 2:]
    if layout == "cxcywh":
        return np.hstack([first - second / 2, first + second / 2])
    return np.hstack([first, first + second if layout == "xywh" else second])


def _fits(corners: FloatArray, sizes: FloatArray, slack: FloatArray | float) -> BoolArray:
    first, second = corners[:, :2], corners[:, 2:]
    fits = (first >= -slack) & (first < second) & (second <= sizes + slack)
    return np.asarray(fits[:, 0] & fits[:, 1])


def _apply_orientation(corners: FloatArray, upright_sizes: FloatArray, orientations: IntArray) -> FloatArray:
    """Move boxes on images as they are stored to where the EXIF orientations put them."""
    corners = np.where(np.isin(orientations, SIDEWAYS_ORIENTATIONS)[:, None], corners[:, [1, 0, 3, 2]], corners)
    is_flipped = np.column_stack([np.isin(orientations, (2, 3, 6, 7)), np.isin(orientations, (3, 4, 7, 8))])
    return np.where(np.tile(is_flipped, 2), np.tile(upright_sizes, 2) - corners[:, [2, 3, 0, 1]], corners)
