"""Detect with the shipped weights in scikit-image's public-domain and CC0 photos: `python examples/demo.py OUT`."""

import sys
from pathlib import Path

import skimage.data
from PIL import Image

import foveal

out = Path(sys.argv[1])
(out / "photos").mkdir(parents=True, exist_ok=True)
for name in ("astronaut", "camera", "chelsea"):
    Image.fromarray(getattr(skimage.data, name)()).save(out / "photos" / f"{name}.jpg", quality=95)

for prediction in foveal.predict("foveal-s", out / "photos", save=out / "drawn"):
    found = prediction.result
    print(
        prediction.source,
        *(f"{label} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)),
        sep="  ",
    )
print(f"The drawn results are in {out / 'drawn'}.")
