"""From a network's output for one image to its result."""

from collections.abc import Sequence

import numpy as np

from foveal.boxes import box_area, clip_boxes, denormalise_boxes, inclusive_boxes
from foveal.card import Decoding, Size
from foveal.nms import Candidates, batched_nms
from foveal.results import Classification, Detections, Result
from foveal.runtime.engines import Output

LEFT_OUT = 2.0
"""The threshold of a class that is not wanted."""


def decode(output: Output, size: Size, classes: Sequence[str], decoding: Decoding) -> Result:
    """`size` is the original image's."""
    if not isinstance(output, Candidates):
        order = np.argsort(-output, kind="stable")
        if decoding.class_conf:
            order = order[np.array(decoding.thresholds(classes))[order] < LEFT_OUT]
        return Classification(output[order], order, classes)
    if decoding.class_conf:
        is_kept = output.scores > np.array(decoding.thresholds(classes), np.float32)[output.class_ids]
        output = Candidates(output.boxes[is_kept], output.scores[is_kept], output.class_ids[is_kept])
    boxes = denormalise_boxes(output.boxes, size)
    kept = batched_nms(
        inclusive_boxes(boxes) if decoding.inclusive else boxes,
        output.scores,
        output.class_ids,
        iou_threshold=decoding.iou,
        max_detections=decoding.limit + 1,  # one more shows whether the limit cut any off
    )
    truncated, kept = len(kept) > decoding.limit, kept[: decoding.limit]
    clipped = clip_boxes(boxes[kept], size)
    is_visible = box_area(clipped) > 0
    kept = kept[is_visible]
    return Detections(output.scores[kept], output.class_ids[kept], classes, clipped[is_visible], truncated)
