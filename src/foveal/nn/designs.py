"""Every multi-branch block as data. `RFB` builds any of them."""

from dataclasses import dataclass, replace
from typing import Literal

Layer = tuple[int, int, float]
"""A convolution's kernel height, kernel width, and output channels as a multiple of the block's unit."""


@dataclass(frozen=True)
class Branch:
    """Convolutions that set the field's size, then a 3x3 whose dilation sets its eccentricity.

    The last of `layers` carries the block's stride. A branch without `dilation` ends there.

    Example:
        >>> three_by_three = Branch(layers=((1, 1, 1), (3, 3, 2)), dilation=3)
    """

    layers: tuple[Layer, ...]
    dilation: int | None = None


@dataclass(frozen=True)
class Design:
    """A block's layout.

    Attributes:
        divisor: The block's unit of width is its input channels divided by this.
        ending: What each branch's dilated 3x3 is.
        select: Mix the branches by SK's selection instead of concatenating them. They must be equally wide.
        identity: Use no convolution in the shortcut where the shapes allow.
        linear_openers: The first layer of each branch has no ReLU.

    Example:
        >>> design = Design(divisor=4, branches=(foveal.nn.Branch(((1, 1, 1),), dilation=2),))
        >>> foveal.nn.RFB(16, variant=design)(torch.zeros(1, 16, 8, 8)).shape
        torch.Size([1, 16, 8, 8])
    """

    divisor: int
    branches: tuple[Branch, ...]
    ending: Literal["conv", "depthwise", "max-pool", "average-pool", "deformable"] = "conv"
    select: bool = False
    identity: bool = False
    linear_openers: bool = False


def _design(divisor: int, *branches: tuple[list[Layer], int | None]) -> Design:
    return Design(divisor, tuple(Branch(tuple(layers), dilation) for layers, dilation in branches))


_OPEN: Layer = (1, 1, 1)
_ONE: list[Layer] = [(1, 1, 2)]
_THREE: list[Layer] = [_OPEN, (3, 3, 2)]
_FIVE: list[Layer] = [_OPEN, (3, 3, 1.5), (3, 3, 2)]
_SEVEN: list[Layer] = [_OPEN, (1, 7, 1.5), (7, 1, 2)]
_TALL: list[Layer] = [_OPEN, (3, 1, 1)]
_WIDE: list[Layer] = [_OPEN, (1, 3, 1)]
_WIDE_THEN_TALL: list[Layer] = [(1, 1, 0.5), (1, 3, 0.75), (3, 1, 1)]
_TALL_THEN_WIDE: list[Layer] = [(1, 1, 0.5), (3, 1, 0.75), (1, 3, 1)]

_RFB = _design(8, (_ONE, 2), (_THREE, 3), (_FIVE, 5))
_RFB_S = _design(4, ([_OPEN], 1), (_TALL, 3), (_WIDE, 3), (_WIDE_THEN_TALL, 5))
_MOBILE = _design(8, ([_OPEN, (1, 3, 1.5), (3, 1, 1.5)], 3), ([_OPEN, (3, 3, 1.5), (3, 3, 1.5)], 5))
_GROWING = _design(3, ([_OPEN], 1), ([_OPEN, (3, 3, 1)], 2), ([_OPEN, (3, 3, 1), (3, 3, 1)], 3))

DESIGNS: dict[str, Design] = {
    # As released by RFB Net's authors.
    "rfb": _RFB,
    "rfb-near": _design(8, (_ONE, 1), (_THREE, 2), (_FIVE, 3)),
    "rfb-s": _RFB_S,
    "e": _design(8, (_ONE, 1), (_THREE, 3), (_FIVE, 5), (_SEVEN, 7)),
    "e-c": _design(8, (_ONE, 1), (_THREE, 3), (_SEVEN, 7)),
    "e-s": _design(
        8, ([_OPEN], 1), (_TALL, 3), (_WIDE, 3), (_TALL, 5), (_WIDE, 5), (_WIDE_THEN_TALL, 7), (_TALL_THEN_WIDE, 7)
    ),
    "mobile": replace(_MOBILE, ending="depthwise", identity=True),
    "mobile-s": replace(_RFB_S, ending="depthwise", identity=True),
    # As released with the Ultra-Light face detector.
    "face": replace(_design(8, (_THREE, 2), (_THREE, 3), (_FIVE, 5)), linear_openers=True),
    # As drawn in the RFB paper, and as measured for its tables.
    "rfb-figure": _design(8, (_ONE, 1), (_THREE, 3), (_FIVE, 5)),
    "rfb-two-branch": _design(8, (_THREE, 3), (_FIVE, 5)),
    # Reconstructions of the paper's comparison blocks, which its authors did not release.
    "max-pool": replace(_RFB, ending="max-pool"),
    "average-pool": replace(_RFB, ending="average-pool"),
    "inception": _design(8, (_ONE, None), (_THREE, None), (_FIVE, None)),
    "inception-l": _design(
        8, (_THREE, None), ([_OPEN, (1, 9, 1.5), (9, 1, 2)], None), ([_OPEN, (1, 15, 1.5), (15, 1, 2)], None)
    ),
    "aspp-s": _design(8, (_ONE, 1), (_ONE, 4), (_ONE, 7)),
    "deformable": replace(_design(8, ([(1, 1, 4)], 1)), ending="deformable"),
    # foveal's own.
    "selective": replace(_GROWING, select=True, identity=True),
}
