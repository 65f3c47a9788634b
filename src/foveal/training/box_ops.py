"""Box overlaps on tensors. Unlike torchvision's, they broadcast and keep fixed shapes, so a GPU never waits."""

from torch import Tensor


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """From boxes of shapes (..., A, 4) and (..., B, 4) to (..., A, B)."""
    intersection, union = _intersection_and_union(first.unsqueeze(-2), second.unsqueeze(-3))
    return intersection / union


def giou_loss(first: Tensor, second: Tensor) -> Tensor:
    """One minus the generalised IoU (Rezatofighi et al., 2019) of corresponding boxes."""
    intersection, union = _intersection_and_union(first, second)
    hull_sides = first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])
    hull = hull_sides[..., 0] * hull_sides[..., 1] + 1e-10
    loss: Tensor = 2 - intersection / union - union / hull
    return loss


def _intersection_and_union(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    ax1, ay1, ax2, ay2 = first.movedim(-1, 0).contiguous()
    bx1, by1, bx2, by2 = second.movedim(-1, 0).contiguous()
    width = (ax2.minimum(bx2) - ax1.maximum(bx1)).clamp(min=0)
    height = (ay2.minimum(by2) - ay1.maximum(by1)).clamp(min=0)
    intersection = width * height
    return intersection, ((ax2 - ax1) * (ay2 - ay1) + 1e-10) + (bx2 - bx1) * (by2 - by1) - intersection
