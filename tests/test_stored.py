"""Files of format version 1, which every later release must open. Never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
from support import PHOTO

import foveal
from foveal.models.locate import read_card

STORED = Path(__file__).parent / "stored/1"


def test_a_stored_model_gives_the_same_answer():
    found, wanted = foveal.load(STORED / "model.safetensors")(PHOTO), json.loads((STORED / "answer.json").read_text())
    assert dict(zip(found.labels, found.scores, strict=True)) == pytest.approx(wanted, abs=5e-3)


def test_a_stored_run_resumes(classes_data, tmp_path, capsys):
    trained = foveal.train(classes_data, out=shutil.copytree(STORED, tmp_path / "run"), resume=True)
    assert "resuming at step 20" in capsys.readouterr().err
    assert [row["epoch"] for row in trained.history] == list(range(1, 11)) and trained.best["top1"] > 0.9


def test_a_file_from_a_newer_release_says_so(tmp_path):
    card = json.loads(read_card(STORED / "model.safetensors").to_json()) | {"format_version": 2, "task": "segment"}
    safetensors.torch.save_file({}, tmp_path / "a.safetensors", {"foveal": json.dumps(card)})
    with pytest.raises(foveal.FovealError, match="a newer foveal wrote this"):
        foveal.load(tmp_path / "a.safetensors")
