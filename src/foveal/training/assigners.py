"""Label assignment: which object each prior has to predict."""

import torch
from torch import Tensor

from foveal.models.compact import PRIOR_STRIDES
from foveal.training.box_ops import pairwise_iou
from foveal.training.targets import Objects

TOP_K = 10


def match_by_iou(boxes: Tensor, priors: Tensor, min_iou: float) -> tuple[Tensor, Tensor]:
    """SSD's matching, for one image: each prior's best box, and whether they match.

    Each box also claims its best prior. Of two that claim the same, the later one wins.
    """
    ious = pairwise_iou(boxes, priors)
    best_iou, best_box = ious.max(0)
    best_prior, box_indices = ious.argmax(1), torch.arange(len(boxes), device=boxes.device)
    matched_box = best_box.scatter_reduce(0, best_prior, box_indices, "amax", include_self=False)
    return matched_box, (best_iou >= min_iou).index_fill(0, best_prior, True)


@torch.no_grad()
def assign_task_aligned(boxes: Tensor, logits: Tensor, priors: Tensor, objects: Objects) -> Objects:
    """Give each object the cells inside it that already predict it best (Feng et al., 2021).

    Args:
        boxes, logits: The predictions, of shapes (N, P, 4) and (N, P, classes).

    Returns:
        For each of the P priors, its object. The weight is its target score: at most the object's best IoU, and 0
        for the background.
    """
    # An object smaller than the finest cells may hold no cell's centre, so it counts as that large.
    centres = (objects.boxes[..., :2] + objects.boxes[..., 2:]) / 2
    half_sizes = ((objects.boxes[..., 2:] - objects.boxes[..., :2]) / 2).maximum(0.75 * priors[0, 2:] / PRIOR_STRIDES)
    inside_x, inside_y = (
        (priors[:, axis] - centres[..., axis, None]).abs() < half_sizes[..., axis, None] for axis in (0, 1)
    )
    is_inside = inside_x & inside_y & (objects.weights[..., None] > 0)

    ious = pairwise_iou(objects.boxes, boxes).nan_to_num().clamp(min=1e-3) * is_inside
    scores = logits.transpose(1, 2).take_along_dim(objects.class_ids[..., None], dim=1).float().sigmoid()
    alignment = scores.clamp(min=1e-6).sqrt() * ious.square().square() * ious
    best_cells = alignment.topk(min(TOP_K, len(priors))).indices
    is_chosen = torch.zeros_like(is_inside).scatter(2, best_cells, True) & is_inside

    # A cell that several objects chose goes to the one that it overlaps most, with a bonus for surer labels.
    owners = (ious * is_chosen * (1 + objects.weights[..., None])).max(1).indices
    is_chosen &= torch.arange(ious.shape[1], device=ious.device)[:, None] == owners[:, None]
    alignment = alignment * is_chosen
    best_score = (ious * is_chosen).amax(2).clamp(min=0.1) * objects.weights
    target_scores = (alignment * (best_score / alignment.amax(2).clamp(min=1e-20))[..., None]).amax(1)
    target_boxes = objects.boxes.take_along_dim(owners[..., None], dim=1)
    return Objects(target_boxes, objects.class_ids.gather(1, owners), target_scores)
