"""Five blocks in the neck of foveal-s, each from the same ImageNet backbone."""

from pathlib import Path

import cyclopts
from arms import spread, train_arms

import foveal


def main(data: Path, work: Path, *, epochs: int = 5):
    arms = {block: {"block": block} for block in ("none", "inception", "aspp-s", "rfb-figure", "selective")}
    for name, runs in train_arms(data, work, arms, model="foveal-s", epochs=epochs).items():
        (timing,) = foveal.bench(runs[0], backend="openvino")
        scores = (f"{key} {spread([run.history[-1][key] for run in runs])}" for key in ("voc07", "ap"))
        print(f"{name:11}", *scores, f"{timing['ms']:.2f} ms", sep="  ")


cyclopts.run(main)
