"""The back ends that run a network. PyTorch's is in `foveal.compile.torch_engine`."""

from collections.abc import Callable, Sequence
from typing import Protocol

from foveal.arrays import FloatArray, ImageArray
from foveal.nms import Candidates, select_candidates

Output = FloatArray | Candidates
"""What a network makes of one image: class probabilities, or the boxes that go on to NMS."""
Runner = Callable[[ImageArray, float], Sequence[Output]]
"""From uint8 images of shape (N, H, W, 3), and a score threshold, to each image's output. Any thread may call it."""


class Engine(Protocol):
    name: str
    batch_size: int
    """The most images that a runner takes at a time."""

    def runner(self, *, throughput: bool) -> Runner:
        """A runner that is tuned for one image's latency, or for many images from several threads."""


def to_output(arrays: Sequence[FloatArray], conf: float) -> Output:
    """From a graph's outputs for a batch of one. The result shares no memory with them."""
    if len(arrays) == 1:
        return arrays[0][0].copy()  # type: ignore[no-any-return]
    boxes, scores = arrays
    return select_candidates(boxes[0], scores[0], conf)
