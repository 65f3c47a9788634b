"""What servers and notebooks need: other inputs, other outputs, and running without PyTorch."""

import io
import json
import pickle
import runpy

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from support import ASTRONAUT, ROOT, python

import foveal


@pytest.fixture(scope="module")
def model():
    return foveal.load("foveal-n")


def test_every_kind_of_input_gives_the_same_result(model):
    pixels, content = foveal.read_image(ASTRONAUT), ASTRONAUT.read_bytes()
    tensor, wanted = torch.tensor(pixels).permute(2, 0, 1), model(ASTRONAUT).to_dict()
    for image in (content, bytearray(content), io.BytesIO(content), tensor, tensor / 255):
        assert model(image).to_dict() == wanted
    assert model(pixels[..., ::-1], bgr=True).to_dict() == wanted
    for batch in (np.stack([pixels] * 2), torch.stack([tensor] * 2)):
        assert [found.to_dict() for found in model(batch)] == [wanted] * 2
    with pytest.raises(foveal.UsageError, match="from 0 to 1"):
        model(tensor - 128.0)


def test_results_go_into_notebooks_pandas_and_supervision(model):
    pixels = foveal.read_image(ASTRONAUT).copy()
    found = model(pixels)
    assert "<img" in found._repr_html_() and "<td>person</td>" in found._repr_html_()
    assert found.to_pandas().loc[0, ["label", "x2"]].tolist() == ["person", pytest.approx(found.boxes[0, 2], abs=0.01)]
    assert list(found[:0].to_pandas()) == list(found.to_pandas())
    converted = found.to_supervision()
    assert np.array_equal(converted.xyxy, found.boxes) and converted["class_name"][0] == "person"
    assert pickle.loads(pickle.dumps(found)).to_dict() == found.to_dict()
    del pixels  # a result keeps no pixels alive
    assert "<img" not in found._repr_html_()
    assert "&lt;b&gt;" in foveal.Classification(np.ones(1), np.zeros(1, int), ["<b>"])._repr_html_()


def test_the_server_example(monkeypatch):
    monkeypatch.setenv("MODEL", "foveal-n")
    client = TestClient(runpy.run_path(ROOT / "examples/server.py")["app"])
    assert client.post("/detect", content=ASTRONAUT.read_bytes()).json()["detections"][0]["label"] == "person"
    assert [client.post("/detect", content=content).status_code for content in (b"?", bytes(2**25))] == [400, 413]


def test_device_and_threads(model, command):
    assert foveal.load("foveal-n", device="cpu", threads=1)(ASTRONAUT).labels.tolist() == ["person"]
    assert "takes auto, cpu" in command("predict", "foveal-n", ASTRONAUT, "--device", "gpu").err
    assert "finds no cuda:99" in command("predict", "foveal-n", ASTRONAUT, "--device", "cuda:99").err


def test_runs_need_no_pytorch_and_training_names_its_extra(detector, classifier, boxes_data, classes_data, tmp_path):
    """`make test-base` does the like in a real base install."""
    calls = [
        ["eval", detector, boxes_data, "--report", tmp_path / "a.html"],
        ["label", classifier, classes_data / "val", "--out", tmp_path / "labelled"],
        ["train", boxes_data, "--out", tmp_path / "run"],
    ]
    code = f"""
import sys, foveal.cli
sys.modules.update(dict.fromkeys(["torch", "timm", "onnx", "matplotlib", "filelock", "psutil"]))
print([foveal.cli.run(call) for call in {json.dumps(calls, default=str)}])
"""
    done = python("-c", code, FOVEAL_CACHE=tmp_path / "cache")
    assert done.stdout.endswith("[0, 0, 1]\n") and done.stderr.endswith('pip install "foveal[train]"\n')
