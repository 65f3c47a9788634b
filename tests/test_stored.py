"""Files that releases wrote, by format version. Every later release must open them. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from support import PHOTO, read_card

import foveal

CLASSIFIER = Path(__file__).parent / "stored/1"
DETECTORS = [CLASSIFIER.parent / version / "detector" for version in "12"]


def test_a_stored_classifier_gives_the_same_answer():
    found = foveal.load(CLASSIFIER / "model.safetensors")(PHOTO)
    wanted = json.loads((CLASSIFIER / "answer.json").read_text())
    assert dict(zip(found.labels, found.scores, strict=True)) == pytest.approx(wanted, abs=5e-3)


@pytest.mark.parametrize("folder", DETECTORS)
@pytest.mark.parametrize(("file", "backend"), [("model.safetensors", "torch"), ("export.onnx", "openvino")])
def test_a_stored_detector_gives_the_same_answer(file, backend, folder):
    found = foveal.load(folder / file, backend=backend)(DETECTORS[0] / "scene.png").to_dict()["detections"]
    wanted = json.loads((folder / "answer.json").read_text())["detections"]
    assert [row["label"] for row in found] == [row["label"] for row in wanted]
    for ours, theirs in zip(found, wanted, strict=True):
        assert ours["score"] == pytest.approx(theirs["score"], abs=5e-3)
        assert ours["box"] == pytest.approx(theirs["box"], abs=0.2)


def test_a_stored_classifier_run_resumes(classes_data, tmp_path, capsys):
    trained = foveal.train(classes_data, out=shutil.copytree(CLASSIFIER, tmp_path / "run"), resume=True)
    assert "resuming at step 20" in capsys.readouterr().err
    assert [row["epoch"] for row in trained.history] == list(range(1, 11)) and trained.best["top1"] > 0.9


@pytest.mark.parametrize("folder", DETECTORS)
def test_a_stored_detector_run_resumes(folder, boxes_data, tmp_path, capsys):
    trained = foveal.train(boxes_data, out=shutil.copytree(folder, tmp_path / "run"), resume=True)
    assert "resuming at step 140" in capsys.readouterr().err
    assert [row["epoch"] for row in trained.history] == list(range(1, 21))
    assert trained.history[-1]["ap"] > 0.7  # twenty steps from random weights reach 0.05


@pytest.mark.parametrize(
    "newer", [{"format_version": 99, "task": "segment"}, {"masks": True}, {"decoding": {"soft_nms": 0.5}}]
)
def test_a_file_from_a_newer_release_says_so(newer, tmp_path):
    card = json.loads(read_card(CLASSIFIER / "model.safetensors").to_json()) | newer
    safetensors.torch.save_file({}, tmp_path / "a.safetensors", {"foveal": json.dumps(card)})
    with pytest.raises(foveal.FovealError, match="a newer foveal wrote this"):
        foveal.load(tmp_path / "a.safetensors")
