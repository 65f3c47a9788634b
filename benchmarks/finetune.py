"""Fine-tune with default options on each set of the suite, and score on images that the run never learnt from.

python benchmarks/finetune.py SETS WORK [--only ppe,bccd] [--yolov5 CHECKOUT --python PEER_PYTHON]

SETS holds a folder for each set, named as in the table below. WORK keeps the runs and results.jsonl.
With --yolov5, YOLOv5n is trained on each detection set for as long, and scored by the same code.
"""

import json
import random
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np

import foveal
from foveal.evaluation.scores import score_detections
from foveal.labelling.writers import Labelled, choose_writer


class Job(NamedTuple):
    """`images` cuts the training split down to so many; for a classifier, so many of each class."""

    data: str
    minutes: float
    split: str
    images: int | None = None
    model: str | None = None
    ignored: tuple[str, ...] = ()


SUITE = {
    "ppe": Job("ppe/ppe.yaml", 5, "val"),
    "aquarium": Job("aquarium", 5, "test"),
    "hit-uav": Job("hit-uav", 5, "test", ignored=("DontCare",)),
    "bccd": Job("bccd", 1, "test"),
    "road-signs": Job("road-signs", 5, "val"),
    "ppe-50": Job("ppe/ppe.yaml", 2, "val", images=50),
    "ppe-50-l": Job("ppe/ppe.yaml", 2, "val", images=50, model="foveal-l"),
    "imagenette": Job("imagenette-mini", 1, "val"),
    "cifar-10": Job("cifar-10", 3, "test", images=100),
}


def few(dataset, count):
    """A seeded choice of the training samples, and the rest."""
    samples, seen = dataset.splits["train"], Counter()
    chosen, rest = [], []
    for sample in random.Random(0).sample(samples, len(samples)):
        seen[key := sample.class_ids[0] if dataset.task == "classify" else None] += 1
        (chosen if seen[key] <= count else rest).append(sample)
    return chosen, rest


def write_set(dataset, samples, folder):
    """These samples as a data set of their own: YOLO, or class folders. The images are links."""
    writer, images = choose_writer(None, dataset.task, dataset.classes)[1], []
    for number, sample in enumerate(samples):
        scores = np.ones(len(sample.class_ids))
        result = foveal.Detections(scores, sample.class_ids, dataset.classes, sample.boxes)
        name = f"{writer.image_folder(result)}/{number}{sample.path.suffix}"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if not (folder / name).exists():
            (folder / name).symlink_to(sample.path)
        images.append(Labelled(name, sample.size, result, 0, sample.file, None))
    for name, text in writer.files(images, dataset.classes, folder.name):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def train(*arguments):
    """Run the command, and return its seconds."""
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "foveal", "train", *map(str, arguments), "--overwrite"], check=True)
    return round(time.monotonic() - began)


def figures(scores, ignored=()):
    if "top1" in scores.metrics:
        return {"top1": round(scores.metrics["top1"], 3)}
    rows = [row for name, row in scores.per_class.items() if name not in ignored]
    return {key: round(float(np.mean([row[key] for row in rows])), 3) for key in ("ap50", "ap")}


def run_foveal(job, data, dataset, folder):
    source = write_set(dataset, few(dataset, job.images)[0], folder / "data") if job.images else data
    model = ["--model", job.model] if job.model else []
    seconds = train(source, "--out", folder / "run", "--minutes", job.minutes, *model)
    return {"seconds": seconds, **figures(foveal.evaluate(folder / "run", data, split=job.split), job.ignored)}


def run_yolov5(job, dataset, folder, checkout, python):
    samples = dataset.splits[job.split]
    request = {
        "images": str(write_set(dataset, dataset.splits["train"], folder / "yolo") / "images/train"),
        "classes": dataset.classes,
        "seconds": 60 * job.minutes,
        "scored": [sample.file for sample in samples],
        "out": str(folder),
    }
    script = Path(__file__).with_name("yolov5_peer.py").absolute()
    subprocess.run([python, script], input=json.dumps(request), text=True, cwd=checkout, check=True)
    reply = json.loads((folder / "yolov5.json").read_text())
    tables = [np.array(rows, np.float32).reshape(-1, 6) for rows in reply.pop("detections")]
    results = [foveal.Detections(each[:, 4], each[:, 5].astype(int), dataset.classes, each[:, :4]) for each in tables]
    return reply | figures(
        score_detections(samples, results, dataset.classes, range(len(dataset.classes))), job.ignored
    )


def main(sets: Path, work: Path, *, only: str = "", yolov5: Path | None = None, python: str = "", ours: bool = True):
    for name in only.split(",") if only else SUITE:
        job, folder = SUITE[name], work.absolute() / name
        data = sets.absolute() / job.data
        dataset, rows = foveal.read_dataset(data), []
        if ours:
            rows.append({"model": job.model or "default", **run_foveal(job, data, dataset, folder)})
        if yolov5 and dataset.task == "detect" and not job.images:
            rows.append({"model": "YOLOv5n", **run_yolov5(job, dataset, folder, yolov5, python)})
        with (work / "results.jsonl").open("a") as results:
            for row in rows:
                for stream in (sys.stdout, results):
                    print(json.dumps({"set": name, "split": job.split, **row}), file=stream, flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
