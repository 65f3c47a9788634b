"""Count the objects that cross an upright line, in each direction. It needs the `track` extra.

python examples/count_crossings.py VIDEO_OR_URL X [MODEL]
"""

import sys
from collections import Counter

import foveal

MARGIN = 8  # pixels, so that an object that lingers on the line counts once

source, line = sys.argv[1], float(sys.argv[2])
model = sys.argv[3] if len(sys.argv) > 3 else "foveal-s"
sides, crossings = {}, Counter()

for prediction in foveal.stream(model, source, track=True):
    if prediction.error:
        sys.exit(str(prediction.error))
    found = prediction.result
    for track_id, label, (x1, _, x2, _) in zip(found.track_ids, found.labels, found.boxes, strict=True):
        offset = (x1 + x2) / 2 - line
        if abs(offset) > MARGIN:
            side = "right" if offset > 0 else "left"
            if sides.setdefault(track_id, side) != side:
                sides[track_id] = side
                crossings[f"{label} to the {side}"] += 1

for crossing, count in sorted(crossings.items()):
    print(count, crossing)
