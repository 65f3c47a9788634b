"""Detect with the shipped weights in the photos beside this file: `python examples/demo.py OUT`."""

import sys
from pathlib import Path

import foveal

photos = Path(__file__).parent / "photos"
drawn = Path(sys.argv[1]) / "drawn"

for prediction in foveal.predict("foveal-s", photos, save=drawn):
    found = prediction.result
    objects = [f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
    print(Path(prediction.source).name, *objects, sep="  ")
