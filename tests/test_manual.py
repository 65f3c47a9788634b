"""The manual's code, and the examples."""

import re
import shlex
from itertools import pairwise
from pathlib import Path

import onnx
import pytest
import timm
import torch
from PIL import Image
from support import PHOTO, ROOT, authors_checkpoint, python, shapes, write_clip

import foveal

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if samples(page, "python")], ids=lambda page: page.name)
def test_python_samples_run(page, boxes_data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("my-photos").symlink_to(boxes_data)
    Image.open(PHOTO).convert("RGB").save("photo.jpg")
    for sample in samples(page, "python"):
        if "import onnxruntime" in sample:
            pytest.importorskip("onnxruntime")
        exec(sample, {})
        assert capsys.readouterr().out or "print(" not in sample


def commands(page):
    return re.findall(r"\bfoveal ([a-z]+ [^#\n]*)", "".join(samples(page, "sh")))


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands_run(page, request, tmp_path, monkeypatch, command):
    """As written, but in one process, and with training cut to one small epoch that downloads nothing."""
    monkeypatch.chdir(tmp_path)
    shapes(Path("my-photos"), "detect", train=8, val=4, test=2)
    Image.open(PHOTO).convert("RGB").save("photo.jpg")
    write_clip(Path("clip.mp4"))
    shapes(Path("more-photos"), "detect", train=4)
    if page.name in ("export.md", "evaluation.md", "labelling.md"):
        Path("run").symlink_to(request.getfixturevalue("detector").parent)
    if page.name == "import.md":
        torch.save(authors_checkpoint("rfbnet300-vgg"), "RFBNet300_VOC_80_7.pth")
        torch.save(timm.create_model("skresnet18", num_classes=2).state_dict(), "pets.pth")
    for line in dict.fromkeys(commands(page)):
        if line.startswith("train"):
            line = re.sub(r"--(minutes|epochs|size) \d+", "", line) + " --epochs 1 --size 96"
        words = shlex.split(line)
        done = command(*words)
        assert (done.status, bool(done.out)) == (0, True), done.err
        for option, value in pairwise(words):
            assert option not in ("--out", "--save") or Path(value).exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_files_that_the_manual_names_exist(page):
    files = {
        path.as_posix()
        for folder in ("src", "benchmarks", "tools", "experiments", "pretrain", "tests", "tools")
        for path in (ROOT / folder).rglob("*.py")
    }
    for name in re.findall(r"`(?:python )?([\w/]+\.py)\b", page.read_text()):
        assert any(file.endswith(f"/{name}") for file in files), name


def test_the_demo(tmp_path):
    lines = python(ROOT / "examples/demo.py", tmp_path).stdout.splitlines()
    assert [line.split()[:2] for line in lines] == [
        ["astronaut.jpg", "person"],
        ["cameraman.jpg", "person"],
        ["cat.jpg", "cat"],
    ]
    for photo in (ROOT / "examples/photos").glob("*.jpg"):
        difference = abs(foveal.read_image(tmp_path / "drawn" / photo.name).astype(int) - foveal.read_image(photo))
        assert 0.002 < (difference > 60).mean() < 0.2  # drawn on, and not painted over


def test_photos_to_int8(boxes_data, detector, tmp_path):
    write_clip(tmp_path / "clip.mp4")
    printed = python(
        ROOT / "examples/photos_to_int8.py", boxes_data, tmp_path / "clip.mp4", tmp_path / "out", 1, detector
    ).stdout
    assert 8 <= int(re.search(r"(\d+) objects in 5 frames", printed)[1]) <= 12


def test_own_network(tmp_path):
    python(ROOT / "examples/own_network.py", shapes(tmp_path / "data", "classify", train=8, val=4), tmp_path / "run")
    assert "Softmax" in {node.op_type for node in onnx.load(tmp_path / "run/model.onnx").graph.node}


def test_old_checkpoint(tmp_path):
    torch.save(authors_checkpoint("rfbnet300-mobilenet"), tmp_path / "old.pth")
    data = shapes(tmp_path / "data", "detect", train=4, val=2)
    assert "'square'" in python(ROOT / "examples/old_checkpoint.py", tmp_path / "old.pth", data, tmp_path, 1).stdout
