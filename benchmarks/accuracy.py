"""Train with the command's defaults, and score on images that the run never saw.

python benchmarks/accuracy.py train BCCD --minutes 2
python benchmarks/accuracy.py few-shot CIFAR-10 --minutes 3
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import cyclopts
from PIL import Image

import foveal

app = cyclopts.App(help=__doc__)


@app.command
def train(data: Path, *options: str, minutes: float, split: str = "test"):
    """Run `foveal train`, with any further options after `--`, and score the model on `split`."""
    with tempfile.TemporaryDirectory() as run:
        began = time.monotonic()
        command = [sys.executable, "-m", "foveal", "train", data, "--out", run, "--minutes", str(minutes), *options]
        facts = json.loads(subprocess.run([*command, "--json"], stdout=subprocess.PIPE, check=False).stdout)
        seconds = round(time.monotonic() - began)
        scores = foveal.evaluate(run, data, split=split).metrics
    figures = {name: round(scores[name], 4) for name in ("top1", "top5", "voc07", "ap50", "ap") if name in scores}
    print(json.dumps({"data": data.name, "seconds": seconds, "epochs": facts["epochs"], split: figures}))


@app.command
def few_shot(data: Path, *, minutes: float, images: int = 100, plain: bool = False):
    """Train on a seeded choice of `images` per class; score on all of test. `plain` leaves out the SK units."""
    dataset, seen = foveal.read_dataset(data), Counter()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "few")
        for sample in random.Random(0).sample(dataset.splits["train"], len(dataset.splits["train"])):
            seen[name := dataset.classes[sample.class_ids[0]]] += 1
            if seen[name] <= images:
                (folder / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(foveal.read_image(sample.source)).save(folder / name / f"{seen[name]}.png")
        run = foveal.train(
            folder, out=Path(scratch, "run"), minutes=minutes, options={"select": False} if plain else None
        )
        top1 = foveal.evaluate(run, data, split="test").metrics["top1"]
    print(json.dumps({"sk": not plain, "val": run.best["top1"], "epochs": run.history[-1]["epoch"], "test": top1}))


app()
