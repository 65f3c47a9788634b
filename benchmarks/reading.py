"""Time `read_dataset` on each format: `python benchmarks/reading.py WORK [--images 100000]`.

Each image has five boxes and is a small JPEG. The figure is the least processor time of three runs.
"""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

import cyclopts
import numpy as np

import foveal

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import lay_out
from test_formats import WRITERS


def generate(folder, kind, count):
    random = np.random.default_rng(0)
    corners = np.concatenate([random.integers(40, size=(count, 5, 2)), random.integers(60, 80, (count, 5, 2))], axis=2)
    corners[0, 0] = [100, 40, 150, 70]
    labels = {f"p{row}": [("Héron", box) for box in boxes] for row, boxes in enumerate(corners.tolist())}
    photo = (lay_out(folder.parent, {"photo.jpg": None}) / "photo.jpg").read_bytes()
    if kind == "class folders":
        lay_out(folder, {f"class{row % 100}/{stem}.jpg": photo for row, stem in enumerate(labels)})
    else:
        lay_out(folder, WRITERS[kind](labels) | {f"{stem}.jpg": photo for stem in labels})


def main(work: Path, *, images: int = 10_000, only: str = ""):
    for kind in only.split(",") if only else [*WRITERS, "class folders"]:
        folder = work / f"{kind.replace('/', ' ')}-{images}"
        if not folder.exists():
            generate(folder, kind, images)
        times = []
        with suppress(foveal.FovealError):
            for _ in range(3):
                started = time.process_time()
                dataset = foveal.read_dataset(folder)
                times.append(time.process_time() - started)
                assert len(dataset.splits["train"]) == images
        print(json.dumps({"format": kind, "images": images, "seconds": round(min(times), 3) if times else None}))


if __name__ == "__main__":
    cyclopts.run(main)
