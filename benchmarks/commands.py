"""Whole commands, from process start to exit, in seconds and peak memory.

python benchmarks/commands.py start FACE_MODEL PHOTO
python benchmarks/commands.py against-yolo PHOTOS VIDEO YOLO_COMMAND yolo26n.pt
python benchmarks/commands.py scale MODEL PHOTOS VIDEO
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path

import cyclopts

FOVEAL = Path(sys.executable).with_name("foveal")
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false"}
app = cyclopts.App(help=__doc__)


def measure(command):
    began = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def in_turn(commands, rounds):
    runs = [[measure(command) for command in commands.values()] for _ in range(rounds)]
    for name, results in zip(commands, zip(*runs, strict=True), strict=True):
        seconds, memory = zip(*results, strict=True)
        span = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{name:36} {statistics.median(seconds):7.2f} s ({span}) {min(memory):6.0f} MB", flush=True)


def linked(photos, count, folder):
    folder.mkdir(parents=True)
    for number, photo in enumerate(islice(cycle(sorted(photos.absolute().glob("*.jpg"))), count)):
        (folder / f"{number}.jpg").symlink_to(photo)
    return folder


@app.command
def start(model: Path, photo: Path):
    commands = {"foveal predict": [FOVEAL, "predict", model, photo], "foveal --help": [FOVEAL, "--help"]}
    in_turn(commands | {"import torch": [sys.executable, "-c", "import torch"]}, 9)


@app.command
def against_yolo(photos: Path, video: Path, yolo: Path, weights: Path, *, rounds: int = 3):
    """Both draw and save, as `yolo predict` does by default."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in {"1,000 photos": linked(photos, 1000, Path(scratch, "in")), "video": video}.items():
            ours = [FOVEAL, "predict", "foveal-s", source, "--save", Path(scratch, "ours")]
            theirs = [yolo, "predict", f"model={weights}", f"source={source}", "imgsz=320", f"project={scratch}"]
            in_turn({f"{name}, foveal": ours, f"{name}, yolo": theirs}, rounds)


@app.command
def scale(model: str, photos: Path, video: Path):
    """Ten times the input should cost ten times the time, and predicting no more memory."""
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        for count in (12_000, 120_000):
            file = coco_like(scratch / f"coco{count}", count)
            ours = [sys.executable, "-c", f"import foveal; foveal.read_dataset({str(file)!r})"]
            theirs = [sys.executable, "-c", f"from pycocotools.coco import COCO; COCO({str(file)!r})"]
            in_turn({f"{count:,} images' labels, foveal": ours, f"{count:,} images' labels, pycocotools": theirs}, 3)
        measure([FOVEAL, "predict", model, video])
        in_turn(
            {f"{n:,} photos": [FOVEAL, "predict", model, linked(photos, n, scratch / str(n))] for n in (1000, 10_000)},
            1,
        )
        measure([sys.executable, __file__, "repeat", video, scratch / "long.mp4"])
        in_turn(
            {
                "the video": [FOVEAL, "predict", model, video],
                "ten times as long": [FOVEAL, "predict", model, scratch / "long.mp4"],
            },
            1,
        )


@app.command(show=False)
def repeat(clip: Path, out: Path):
    """In a process of its own, since this one's memory counts towards its children's peaks."""
    from foveal.data.video import VideoReader
    from foveal.data.video_writer import VideoWriter

    with VideoWriter(out, VideoReader(clip).rate) as writer:
        for _ in range(10):
            for frame in VideoReader(clip):
                writer.write(frame.pixels)


def coco_like(folder, count):
    """COCO's proportions: seven objects an image, each outlined by 25 points. The images are empty files."""
    (folder / "images").mkdir(parents=True)
    outlines = [json.dumps([[round(random.uniform(0, 480), 2) for _ in range(50)]]) for _ in range(100)]
    images = [{"id": number, "file_name": f"{number:012}.jpg", "width": 640, "height": 480} for number in range(count)]
    for image in images:
        (folder / "images" / image["file_name"]).touch()
    head = json.dumps({"images": images, "categories": [{"id": n, "name": f"class {n}"} for n in range(80)]})
    with (folder / "instances.json").open("w") as file:
        file.write(head[:-1] + ', "annotations": [')
        for number in range(7 * count):
            box = [round(random.uniform(1, 240), 2) for _ in range(4)]
            note = {
                "id": number,
                "image_id": random.randrange(count),
                "category_id": number % 80,
                "bbox": box,
                "area": 99.5,
                "iscrowd": 0,
            }
            file.write(f'{"," * bool(number)}{{"segmentation": {random.choice(outlines)}, {json.dumps(note)[1:]}')
        file.write("]}")
    return folder / "instances.json"


if __name__ == "__main__":
    app()
