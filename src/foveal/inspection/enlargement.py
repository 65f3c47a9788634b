"""The SK paper's experiment: does selection move to the wide branch as the object grows?"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foveal.arrays import ImageArray
from foveal.data.resize import resize
from foveal.nn import record_selection

FACTORS = (1.0, 1.5, 2.0)


def enlarged(pixels: ImageArray, factor: float) -> ImageArray:
    """The image's centre, scaled back to the whole size."""
    rows, columns = pixels.shape[:2]
    top, left = (round(side * (1 - 1 / factor) / 2) for side in (rows, columns))
    return resize(pixels[top : rows - top, left : columns - left], (columns, rows))


@torch.no_grad()
def enlargement(
    network: nn.Module,
    normalise: Callable[[Sequence[ImageArray]], Tensor],
    images: Sequence[ImageArray],
    labels: Sequence[str],
) -> dict[str, Any] | None:
    """The widest branch's weight minus the narrowest's, at each factor. None if the network selects nothing.

    Per unit: the `mean` over images and channels with its `error`, the first image's `channels`, and means `by_class`.
    `error` is the standard error of the change since 1.0x. The first branch counts as narrowest, the last as widest.
    """
    means: dict[str, list[Any]] = {}
    channels: dict[str, Any] = {}
    for pixels in images:
        with record_selection(network) as weights:
            network(normalise([enlarged(pixels, factor) for factor in FACTORS]))
        if not weights:
            return None
        for name, unit in weights.items():
            difference = (unit[:, -1] - unit[:, 0]).double().cpu().numpy()
            channels.setdefault(name, difference)
            means.setdefault(name, []).append(difference.mean(1))
    units = {}
    for name, rows in means.items():
        table = np.array(rows)
        units[name] = {
            "mean": table.mean(0).round(5).tolist(),
            "error": ((table - table[:, :1]).std(0) / np.sqrt(max(1, len(table) - 1))).round(5).tolist(),
            "channels": channels[name].round(4).tolist(),
            "by_class": {
                label: table[np.equal(labels, label)].mean(0).round(5).tolist() for label in sorted(set(labels))
            },
        }
    return {"factors": list(FACTORS), "images": len(images), "units": units}
