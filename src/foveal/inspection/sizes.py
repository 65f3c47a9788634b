"""A data set's objects against what a detector's levels see."""

import math
from typing import Any

import numpy as np

from foveal.boxes import box_area
from foveal.caller import option
from foveal.card import Size
from foveal.data.sample import Dataset

CELLS = 2
"""An object should span this many of the finest level's cells."""


def object_sizes(dataset: Dataset, size: Size, finest_stride: float, widest_field: int) -> dict[str, Any] | None:
    """The objects' sides in the network's pixels, as a histogram and percentiles, with a suggestion."""
    samples = [sample for split in dataset.splits.values() for sample in split if sample.size and len(sample.boxes)]
    if not samples:
        return None
    photos = np.array([sample.size for sample in samples])
    scaled = [sample.boxes * np.tile(size / photo, 2) for sample, photo in zip(samples, photos, strict=True)]
    sides = np.sqrt(box_area(np.concatenate(scaled)))
    small, median, large = np.percentile(sides, [20, 50, 80])
    growth = CELLS * finest_stride / small
    detail = float(np.median(np.sqrt(photos.prod(1) / math.prod(size))))

    facts = f"Four objects in five span {small:.0f} pixels or more, and the finest cells lie {finest_stride:.0f} apart."
    if growth > 2 and detail > 2:
        tile = _round_up(max(size) * max(1, detail / growth))
        advice = f"Use {option('tile', tile)}, so that small objects reach the network larger."
    elif growth > 1:
        advice = f"Use {option('size', _scaled(size, min(growth, 3)))}, so that small objects span more cells."
    elif growth < 0.3 or large > widest_field:
        advice = f"The objects are large: {option('size', _scaled(size, 0.7))} should do, and is quicker."
    else:
        advice = "The input size suits these objects."
    counts, edges = np.histogram(sides, np.geomspace(min(4, sides.min()), max(*size, sides.max()), 33))
    percentiles = {"p20": round(small, 1), "median": round(median, 1), "p80": round(large, 1)}
    return {
        "objects": len(sides),
        **percentiles,
        "counts": counts.tolist(),
        "edges": edges.round(2).tolist(),
        "suggestion": f"{facts} {advice}",
    }


def _scaled(size: Size, factor: float) -> str:
    return f"{_round_up(size[0] * factor)}x{_round_up(size[1] * factor)}"


def _round_up(side: float) -> int:
    return 32 * math.ceil(side / 32)
