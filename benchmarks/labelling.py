"""The pre-labelling loop, and the ranking of suspect labels.

python benchmarks/labelling.py loop DATA WORK
python benchmarks/labelling.py suspects MODEL DATA
"""

import json
import random
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cyclopts
import numpy as np
from finetune import few, figures, train, write_set

import foveal
from foveal.evaluation.suspects import find_suspects

app = cyclopts.App(help=__doc__)


@app.command
def loop(data: Path, work: Path, *, labelled: int = 100, minutes: float = 5):
    """examples/label_loop.py on a few of the training labels, beside foveal-s on those alone, scored on val."""
    dataset = foveal.read_dataset(data)
    chosen, rest = few(dataset, labelled)
    known, unknown = write_set(dataset, chosen, work / "few"), write_set(dataset, rest, work / "rest") / "images"
    example = Path(__file__).parents[1] / "examples/label_loop.py"
    subprocess.run([sys.executable, example, known, unknown, work, str(minutes)], check=True)
    train(known, "--out", work / "alone", "--minutes", minutes)
    for name in ("alone", "teacher", "student"):
        print(json.dumps({"model": name, **figures(foveal.evaluate(work / name, data, split="val"))}), flush=True)


@app.command
def suspects(model: Path, data: Path, *, split: str = "val", rounds: int = 30):
    """Delete or rename a box in a tenth of the images. Report the share of those in the first 15% of the list."""
    scores, shares = foveal.evaluate(model, data, split=split), []
    class_count = len(scores.results[0].classes)
    for draw in map(random.Random, range(rounds)):
        samples = list(scores.samples)
        rows = draw.sample([row for row, sample in enumerate(samples) if len(sample.boxes)], len(samples) // 10)
        for row in rows:
            sample, box = samples[row], draw.randrange(len(samples[row].boxes))
            if draw.random() < 0.5:
                columns = ("class_ids", "boxes", "difficult", "crowd", "areas")
                samples[row] = replace(sample, **{name: np.delete(getattr(sample, name), box, 0) for name in columns})
            else:
                class_ids = sample.class_ids.copy()
                class_ids[box] = (class_ids[box] + draw.randrange(1, class_count)) % class_count
                samples[row] = replace(sample, class_ids=class_ids)
        ranked = find_suspects(samples, scores.results, None, scores.per_class)
        first = {suspect.source for suspect in ranked[: round(0.15 * len(ranked))]}
        shares.append(np.mean([samples[row].file in first for row in rows]))
    print(json.dumps({"data": data.name, "split": split, "share": round(float(np.mean(shares)), 3)}))


app()
