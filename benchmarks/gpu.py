"""The PyTorch back end on a GPU.

python benchmarks/gpu.py network sknet50 --compile
python benchmarks/gpu.py files PHOTOS YOLO_PYTHON yolo26n.pt
"""

import os
import statistics
import time
from itertools import cycle, islice
from pathlib import Path

import cyclopts
import numpy as np
import torch

from foveal.cli.show import timings
from foveal.compile.end_to_end import EndToEnd
from foveal.compile.torch_engine import TorchEngine
from foveal.data.sources import image_paths
from foveal.deployment.bench import contender
from foveal.deployment.timing import Contender, compare
from foveal.weights.networks import random_network

os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
app = cyclopts.App(help=__doc__)


def milliseconds(run, images):
    started = time.perf_counter()
    run(images)
    return 1000 * (time.perf_counter() - started)


def best_scores(module):
    return torch.inference_mode()(lambda images: module(torch.from_numpy(images).cuda())[-1].flatten(1).amax(1).cpu())


@app.command
def network(*names: str, batches: tuple[int, ...] = (1, 64), rounds: int = 30, compile: bool = False):
    """From uint8 images in host memory to each one's best score there, in float16, on the same random weights."""
    for name in names:
        module, card = random_network(name)
        runner = TorchEngine(module.eval(), card, "cuda").runner(throughput=False)
        plain = EndToEnd(module.half(), card).to("cuda", memory_format=torch.channels_last)

        runs = {"foveal": lambda images, runner=runner: runner(images, 0.99), "eager": best_scores(plain)}
        if compile:
            runs["torch.compile"] = best_scores(torch.compile(plain, mode="reduce-overhead", dynamic=False))
        for batch in batches:
            shape = batch, *card.preprocessing.size[::-1], 3
            images = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
            turns = [[milliseconds(run, images) for run in runs.values()] for _ in range(3 + rounds)][3:]
            for title, times in zip(runs, zip(*turns, strict=True), strict=True):
                low, median, high = statistics.quantiles(times, n=4)
                print(f"{name:14} batch {batch:2}  {title:14} {median:7.2f} ms ({low:.2f} to {high:.2f})", flush=True)


@app.command
def files(photos: Path, yolo_python: Path, yolo_weights: Path):
    """From JPEG files to results, one at a time and as a list of 512. YOLO runs at 320, in its own environment."""
    os.environ["PYTHONPATH"] = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    contenders = [contender(name, name) for name in ("foveal-n", "foveal-s", "foveal-l")]
    contenders.append(Contender("yolo", "peers:yolo", {"model": str(yolo_weights), "half": True}, str(yolo_python)))
    rows = compare(contenders, list(islice(cycle(image_paths([photos])), 512)), rounds=3)
    print(*timings({"timings": rows}), sep="\n")


app()
