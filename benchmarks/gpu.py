"""The PyTorch back end on a GPU, beside eager PyTorch and torch.compile at the same precision.

python benchmarks/gpu.py sknet50
python benchmarks/gpu.py rfbnet300-vgg

Each goes from uint8 images in host memory to the network's outputs in host memory, on the same random weights.
"""

import statistics
import time

import cyclopts
import numpy as np
import torch

from foveal.models.device import best_device
from foveal.models.graph import EndToEnd
from foveal.models.store import untrained
from foveal.runtime.torch_engine import Torch


def milliseconds(run, images):
    began = time.perf_counter()
    run(images)
    return 1000 * (time.perf_counter() - began)


def main(name: str, *, batches: tuple[int, ...] = (1, 64), rounds: int = 50):
    (network, card), device = untrained(name), best_device()
    ours = Torch(network.eval(), card).runner(many=False)
    plain = EndToEnd(network.half() if device.type == "cuda" else network, card)
    plain.to(device, memory_format=torch.channels_last)

    def around(module):
        return torch.inference_mode()(lambda images: [out.cpu() for out in module(torch.from_numpy(images).to(device))])

    runs = {"foveal": ours, "eager": around(plain)}
    if device.type == "cuda":
        runs["torch.compile"] = around(torch.compile(plain, mode="reduce-overhead", dynamic=False))
    for batch in batches:
        images = np.random.default_rng(0).integers(256, size=(batch, *card.preprocessing.size[::-1], 3), dtype=np.uint8)
        turns = [[milliseconds(run, images) for run in runs.values()] for _ in range(3 + rounds)][3:]
        for title, times in zip(runs, zip(*turns, strict=True), strict=True):
            low, median, high = statistics.quantiles(times, n=4)
            print(f"{device.type}, batch {batch:2}  {title:14} {median:8.2f} ms ({low:.2f} to {high:.2f})")


cyclopts.run(main)
