"""Label a few photos, let foveal-l label the rest, and train the quick foveal-s on both.

python examples/label_loop.py LABELLED UNLABELLED OUT [MINUTES]
"""

import sys
from pathlib import Path

import foveal

labelled, unlabelled, out = sys.argv[1], sys.argv[2], Path(sys.argv[3])
minutes = float(sys.argv[4]) if len(sys.argv) > 4 else 5

teacher = foveal.train(labelled, model="foveal-l", out=out / "teacher", minutes=minutes)
model_labelled = foveal.label(teacher, unlabelled, out=out / "model-labelled")
print("Correct these first:", *(row["image"] for row in model_labelled.images[:5]))

student = foveal.train(labelled, model_labelled, out=out / "student", minutes=minutes)
print(f"The model is {student.model}. Score it on photos that people have labelled.")
