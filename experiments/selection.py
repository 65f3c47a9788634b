"""SK against plain summation, a single branch and SE, in a narrow SKNet trained from scratch."""

from pathlib import Path

import cyclopts
from arms import parameters, spread, train_arms

import foveal

NARROW = {"width": 32, "inner": 0.5, "depths": [1, 2, 2], "groups": 1, "kernels": 3}


def main(data: Path, work: Path, *, epochs: int = 3, split: str = "test"):
    arms = {middle: NARROW | {"middle": middle} for middle in ("sk", "sum", "plain", "se")}
    for name, runs in train_arms(data, work, arms, model="sknet29", pretrained=False, epochs=epochs, batch=128).items():
        scores = [foveal.evaluate(run, data, split=split).metrics["top1"] for run in runs]
        print(f"{name:6}", parameters(runs[0]), f"top-1 {spread(scores)}", sep="  ")


cyclopts.run(main)
