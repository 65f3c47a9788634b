"""Drawn data, tiny models and label files for the tests."""

import json
import os
import subprocess
import sys
import zlib
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw

from foveal.data.video_writer import VideoWriter
from foveal.weights.model_file import read_model_file
from foveal.weights.networks import load_network

ORACLES = Path(__file__).parent / "oracles"
PHOTO = ORACLES / "photo.png"
ROOT = Path(__file__).parents[1]
ASTRONAUT = ROOT / "examples/photos/astronaut.jpg"

tiny_detector = {
    "model": "foveal-n",
    "backbone": "test_resnet",
    "options": {"widths": [16, 16, 16], "bottom_up": False},
    "pretrained": False,
    "size": 96,
    "mirror": True,
    "colour": True,
}
tiny_classifier = {
    "model": "sknet26",
    "options": {"width": 16, "depths": [1, 1], "groups": 2},
    "pretrained": False,
    "size": 48,
    "mirror": True,
    "colour": True,
}


def scene(random, count, size=(128, 96)):
    """An image of red discs and blue squares, each in its own part, and their names and boxes."""
    image = Image.fromarray(random.integers(90, 160, (size[1], size[0], 3), dtype=np.uint8))
    objects, part = [], size[0] // count
    for index in range(count):
        side = int(random.integers(24, 44) if count > 1 else random.integers(50, 70))
        x, y = index * part + int(random.integers(part - side)), int(random.integers(size[1] - side))
        name = ("disc", "square")[random.integers(2)]
        pen = ImageDraw.Draw(image)
        paint = pen.ellipse if name == "disc" else pen.rectangle
        paint([x, y, x + side - 1, y + side - 1], "red" if name == "disc" else "blue")
        objects.append((name, [x, y, x + side, y + side]))
    return image, objects


def shapes(folder, task, **counts):
    """A data set of scenes: VOC XML beside the images, or class folders."""
    random = np.random.default_rng(0)
    for split, count in counts.items():
        for number in range(count):
            image, objects = scene(random, 2 if task == "detect" else 1)
            path = folder / split / (objects[0][0] if task == "classify" else "") / f"{split}{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            image.save(path, quality=92)
            if task == "detect":
                path.with_suffix(".xml").write_text(voc(*(element(*each) for each in objects), size=image.size))
    return folder


def write_clip(path, frames=5):
    with VideoWriter(path, Fraction(10)) as writer:
        for seed in range(frames):
            writer.write(np.asarray(scene(np.random.default_rng(seed), 2)[0]))


def element(name, box, inside="", tag="object"):
    x1, y1, x2, y2 = box
    corners = f"<xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax>"
    return f"<{tag}><name>{name}</name>{inside}<bndbox>{corners}</bndbox></{tag}>"


def voc(*elements, size=(160, 80), filename=""):
    facts = f"<filename>{filename}</filename>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
    return "<annotation>\n" + facts + "\n".join(elements) + "\n</annotation>\n"


def lay_out(folder, files):
    """Write text, bytes, JSON or, for None, a blank image of 160x80."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (160, 80), tuple(zlib.crc32(name.encode()).to_bytes(4)[:3])).save(path)
        else:
            content = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def authors_checkpoint(name):
    weights = {}
    for key, (shape, centre, spread) in json.loads((ORACLES / f"{name}.layout.json").read_text()).items():
        random = np.random.RandomState(zlib.crc32(key.encode()))
        weights[key] = torch.tensor(random.uniform(-1, 1, shape) * spread + centre, dtype=torch.float32)
    return weights


@torch.no_grad()
def scramble_norms(network):
    """Give BatchNorms statistics as after training, so that mistakes in them show."""
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in (layer.weight, layer.running_var):
                tensor.uniform_(0.6, 1.1)
            for tensor in (layer.bias, layer.running_mean):
                tensor.uniform_(-0.2, 0.2)
    return network.eval()


def read_card(path):
    return read_model_file(Path(path)).card


def open_model(path):
    file = read_model_file(Path(path))
    return load_network(file), file.card


def python(*arguments, check=True, **variables):
    """Run Python in a process of its own."""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | {k: str(v) for k, v in variables.items()}
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, env=environment)
    assert not check or done.returncode == 0, done.stderr
    return done
