"""Five blocks in a narrow top-down neck, each on foveal-s's ImageNet backbone."""

from pathlib import Path

import cyclopts
from arms import parameters, spread, train_arms

import foveal
from foveal.deployment.bench import contender
from foveal.deployment.timing import compare

BLOCKS = ("none", "inception", "aspp-s", "rfb-figure", "selective")
NECK = {"widths": [48, 96, 144], "bottom_up": False}


def main(data: Path, work: Path, *, epochs: int = 5):
    arms = train_arms(data, work, {block: NECK | {"block": block} for block in BLOCKS}, model="foveal-s", epochs=epochs)
    photos = [sample.file for sample in foveal.read_dataset(data).splits["val"][:16]]
    contenders = [contender(name, runs[0]) for name, runs in arms.items()]
    for (name, runs), timing in zip(arms.items(), compare(contenders, photos, rounds=15), strict=True):
        scores = (f"{key} {spread([run.history[-1][key] for run in runs])}" for key in ("voc07", "ap"))
        latency = "{:.2f} ms ({:.2f} to {:.2f})".format(timing["ms"], *timing["ms_quartiles"])
        print(f"{name:11}", parameters(runs[0]), *scores, latency, sep="  ")


cyclopts.run(main)
