"""Images of more than 8 bits a value, and how their values become the 256 levels that a network sees."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from foveal.arrays import ImageArray
from foveal.card import Levels

DeepArray = NDArray[np.generic]
ValueRange = tuple[float, float]
_NOMINAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)


def value_range(values: DeepArray) -> ValueRange:
    """The lowest and the highest value, apart from single dead or hot pixels and from NaN."""
    if (
        values.dtype.name == "uint16" and values.any() and not (values.astype(np.uint16) % 257).any()
    ):  # 8 bits, saved as 16
        return 0, 65535
    floats = values.astype(np.float32)
    is_finite = np.isfinite(floats)
    if not is_finite.all():
        floats[~is_finite] = np.median(floats[is_finite]) if is_finite.any() else 0
    smoothed = cv2.medianBlur(floats, 3)
    return float(smoothed.min()), float(smoothed.max())


def fit_levels(ranges: Sequence[ValueRange]) -> ValueRange:
    """The values to show as black and white, for images with these ranges. One image in a hundred may exceed them.

    Values that fill a quarter of a usual range, such as that of 12 bits, keep that range. Others are stretched.
    """
    lows, highs = np.transpose(ranges)
    low, high = float(np.percentile(lows, 1, method="lower")), float(np.percentile(highs, 99, method="higher"))
    white = next((white for white in _NOMINAL_WHITES if high <= white), None)
    if white and low >= 0 and (high - low >= white / 4 or high == low):
        return 0, white
    return low, max(high, low + max(abs(low), 1) * 1e-6)


def to_eight_bits(values: DeepArray, levels: Levels) -> ImageArray:
    floats = np.nan_to_num(values.astype(np.float32), posinf=1e30, neginf=-1e30)
    if levels == "image":
        black, white = fit_levels([value_range(values)])
    elif levels == "type":
        is_float = values.dtype.kind == "f"
        black, white = 0, next((white for white in (1, 255) if is_float and floats.max() <= white), 65535)
    else:
        black, white = levels
    return np.asarray(((floats.clip(black, white) - black) * (255 / (white - black))).round(), np.uint8)
