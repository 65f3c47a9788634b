"""Non-maximum suppression (NMS) inside an exported graph."""

import onnx
import onnx.parser

from foveal.card import Card

_STEPS = """
nms (float[batch, P, 4] boxes, float[batch, P, C] scores) => (float[count, 7] detections) {{
    nms_limit = Constant <value = int64[1] {{{limit}}}> ()
    nms_iou = Constant <value = float[1] {{{iou:.6f}}}> ()
    nms_conf = Constant <value = float[1] {{{lowest:.6f}}}> ()
    nms_thresholds = Constant <value = float[{classes}] {{{thresholds}}}> ()
    nms_one = Constant <value = int64[1] {{1}}> ()
    nms_image_and_class = Constant <value = int64[2] {{0, 1}}> ()
    nms_image_and_box = Constant <value = int64[2] {{0, 2}}> ()
    nms_low = Constant <value = float {{0.0}}> ()
    nms_high = Constant <value = float {{1.0}}> ()
    nms_passes = Greater (scores, nms_thresholds)
    nms_passed = Where (nms_passes, scores, nms_low)
    nms_by_class = Transpose <perm = [0, 2, 1]> (nms_passed)
    nms_kept = NonMaxSuppression (boxes, nms_by_class, nms_limit, nms_iou, nms_conf)
    nms_integers = Gather <axis = 1> (nms_kept, nms_image_and_class)
    nms_names = Cast <to = 1> (nms_integers)
    nms_flat = GatherND (nms_by_class, nms_kept)
    nms_scores = Unsqueeze (nms_flat, nms_one)
    nms_rows = Gather <axis = 1> (nms_kept, nms_image_and_box)
    nms_corners = GatherND (boxes, nms_rows)
    nms_boxes = Clip (nms_corners, nms_low, nms_high)
    detections = Concat <axis = 1> (nms_names, nms_scores, nms_boxes)
}}
"""


def with_nms(model: onnx.ModelProto, card: Card) -> onnx.ModelProto:
    """Add the output `detections`, by the card's thresholds. `limit` then counts per class and image."""
    decoding, thresholds = card.decoding, card.decoding.thresholds(card.classes)
    listed = ", ".join(f"{threshold:.6f}" for threshold in thresholds)
    values = {"limit": decoding.limit, "iou": decoding.iou, "lowest": min(thresholds), "classes": len(thresholds)}
    steps = onnx.parser.parse_graph(_STEPS.format(thresholds=listed, **values))
    model.graph.node.extend(steps.node)
    model.graph.output.extend(steps.output)
    return model
