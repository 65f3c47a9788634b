"""IDF1 of `--track` on a MOTChallenge sequence: `python benchmarks/tracking.py SEQUENCE [--model M] [--size S]`."""

import json
from collections import Counter
from pathlib import Path

import cyclopts
import numpy as np
from scipy.optimize import linear_sum_assignment

import foveal
from foveal.boxes import box_iou


def main(sequence: Path, *, model: str = "foveal-s", size: str | None = None):
    """IDF1 pairs true and predicted identities one to one, so that they overlap by half in the most frames."""
    truth = np.loadtxt(sequence / "gt/gt.txt", delimiter=",")
    truth = truth[truth[:, 6] != 0]
    truth[:, 4:6] += truth[:, 2:4]
    overlaps, predicted = Counter(), 0
    for frame, prediction in enumerate(
        foveal.stream(model, sequence / "img1", track=True, classes="person", size=size), 1
    ):
        found, own = prediction.result, truth[truth[:, 0] == frame]
        predicted += len(found)
        overlaps.update(
            (int(own[a, 1]), found.track_ids[b]) for a, b in np.argwhere(box_iou(own[:, 2:6], found.boxes) >= 0.5)
        )
    counts = np.zeros(np.max(list(overlaps), axis=0) + 1)
    for pair, count in overlaps.items():
        counts[pair] = count
    matched = counts[linear_sum_assignment(counts, maximize=True)].sum()
    print(json.dumps({"model": model, "size": size, "idf1": round(2 * matched / (len(truth) + predicted), 3)}))


cyclopts.run(main)
