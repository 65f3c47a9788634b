"""The manual's code, and the examples."""

import re
import shlex
from fractions import Fraction
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image
from support import PHOTO, authors_checkpoint, python, scene

from foveal.cli.verbs import app
from foveal.data import video

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, "python")], ids=lambda page: page.name)
def test_python_samples_run(page, boxes_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my-photos").symlink_to(boxes_data)
    Image.open(PHOTO).convert("RGB").save("photo.jpg")
    for sample in samples(page, "python"):
        exec(sample, {})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in re.findall(r"\bfoveal ([a-z]+ [^#\n]*)", "".join(samples(page, "sh"))):
        assert app.parse_args(shlex.split(line), exit_on_error=False)[0].__module__ == "foveal.cli.verbs"
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()))


def test_the_demo(tmp_path):
    assert "person" in python(ROOT / "examples/demo.py", tmp_path).stdout
    assert len(list((tmp_path / "drawn").iterdir())) == 3


def test_photos_to_int8(boxes_data, tmp_path):
    with video.writing(tmp_path / "clip.mp4", Fraction(10)) as write:
        for seed in range(5):
            write(np.asarray(scene(np.random.default_rng(seed), 2)[0]))
    printed = python(ROOT / "examples/photos_to_int8.py", boxes_data, tmp_path / "clip.mp4", tmp_path / "out", 8).stdout
    assert 8 <= int(re.search(r"(\d+) objects in 5 frames", printed)[1]) <= 12


def test_own_network(tmp_path):
    python(ROOT / "examples/own_network.py", tmp_path / "a.onnx")
    assert "Sigmoid" in {node.op_type for node in onnx.load(tmp_path / "a.onnx").graph.node}


def test_old_checkpoint(boxes_data, tmp_path):
    torch.save(authors_checkpoint("rfbnet300-mobilenet"), tmp_path / "old.pth")
    assert (
        "'square'" in python(ROOT / "examples/old_checkpoint.py", tmp_path / "old.pth", boxes_data, tmp_path, 1).stdout
    )
