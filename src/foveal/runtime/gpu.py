"""What makes inference quick on a GPU: replaying whole passes, and sending back only the final detections."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import batched_nms

from foveal.runtime.engines import Wanted


class Replay:
    """A network as CUDA graphs, one for each power of two of batch size. Its outputs last until its next call."""

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self._network, self._device = network, device
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, Tensor, Sequence[Tensor]]] = {}

    def __call__(self, images: Tensor) -> Sequence[Tensor]:
        count = 1 << (len(images) - 1).bit_length()
        with torch.cuda.device(self._device):
            if count not in self._graphs:
                self._graphs[count] = self._capture(images.new_zeros(count, *images.shape[1:], device=self._device))
            graph, inputs, outputs = self._graphs[count]
            inputs[: len(images)].copy_(images, non_blocking=True)
            graph.replay()
        return [output[: len(images)] for output in outputs]

    def _capture(self, inputs: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Sequence[Tensor]]:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(3):  # cuDNN chooses its kernels, and the priors reach the device
                self._network(inputs)
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):  # other threads pin memory
            outputs = self._network(inputs)
        return graph, inputs, outputs


def survivors(boxes: Tensor, scores: Tensor, wanted: Wanted) -> tuple[Tensor, Tensor]:
    """Threshold and suppress a whole batch. Returns the graph's outputs with a row per survivor, padded with zeros."""
    decoding, classes = wanted.decoding, scores.shape[2]
    images, rows, class_ids = (scores > decoding.conf).nonzero(as_tuple=True)
    found, chances = boxes[images, rows], scores[images, rows, class_ids]
    pixels = found.double() * boxes.new_tensor(wanted.sizes).repeat(1, 2)[images]
    pixels[:, 2:] += decoding.inclusive
    # Groups are kept apart by shifting them, which needs positive coordinates and all of double's digits.
    pixels -= pixels.min() if len(pixels) else 0
    kept = batched_nms(pixels, chances.double(), images * classes + class_ids, decoding.iou)
    kept = kept[images[kept].argsort(stable=True)]
    owners = images[kept]
    ranks = torch.arange(len(kept), device=kept.device) - torch.searchsorted(owners, owners)
    kept, owners, ranks = (values[ranks < decoding.limit] for values in (kept, owners, ranks))
    shape = len(boxes), int(ranks.max()) + 1 if len(ranks) else 0
    return (
        boxes.new_zeros(*shape, 4).index_put_((owners, ranks), found[kept]),
        scores.new_zeros(*shape, classes).index_put_((owners, ranks, class_ids[kept]), chances[kept]),
    )
