import json
import os

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import ORACLES, PHOTO, authors_checkpoint, open_model, scramble_norms

import foveal
from foveal.compile.end_to_end import Normalise
from foveal.data.images import read_image
from foveal.runtime.preprocess import preprocess
from foveal.weights.importers.layouts import from_timm


@pytest.mark.parametrize("name", ["rfbnet300-vgg", "rfbnet512-vgg", "rfbnet512e-vgg", "rfbnet300-mobilenet"])
def test_rfb_nets_match_their_authors_code(name, tmp_path, command):
    expected = json.loads((ORACLES / f"{name}.expected.json").read_text())
    prefix = "module." if "512" in name else ""
    weights = {prefix + key: tensor for key, tensor in authors_checkpoint(name).items()}
    torch.save(weights, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    model = tmp_path / "new.safetensors"
    assert command("import", tmp_path / "old.pth", "--out", model, "--json").rows[0]["architecture"] == name

    network, card = open_model(model)
    assert card.classes[0] == {20: "aeroplane", 80: "person"}[expected["classes"]]
    with torch.no_grad():
        raw = network(Normalise(card)(torch.from_numpy(preprocess(read_image(PHOTO), card.preprocessing)[None])))
    assert len(raw.priors) == expected["priors"]
    for row in expected["rows"]:
        found = torch.cat([raw.priors[row["index"]], raw.offsets[0, row["index"]], raw.logits[0, row["index"], :4]])
        np.testing.assert_allclose(found, row["prior"] + row["offsets"] + row["first_logits"], atol=1e-3)

    backend = "torch" if "512" in name else "openvino"  # compiling the larger two takes a minute
    found = command("predict", model, PHOTO, "--conf", 0.01, "--backend", backend, "--json").rows[0]["detections"]
    for ours, theirs in zip(found[:10], expected["top_detections"], strict=True):
        assert ours["class_id"] == theirs["class_id"]
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-3)
        assert ours["box"] == pytest.approx(theirs["box"], abs=0.1)


@pytest.mark.parametrize("name", ["skresnet18", "skresnet34", "skresnext50_32x4d"])
def test_timms_models_give_timms_probabilities_from_the_file_on(name, tmp_path):
    theirs = scramble_norms(timm.create_model(name))
    torch.save({"state_dict": theirs.state_dict()}, tmp_path / "timm.pth")
    foveal.import_checkpoint(tmp_path / "timm.pth", out=tmp_path / "ours.safetensors")
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    with torch.no_grad():
        wanted = theirs(transform(Image.open(PHOTO).convert("RGB"))[None]).softmax(1)[0].numpy()
    found = foveal.load(tmp_path / "ours.safetensors", backend="openvino" if name == "skresnet18" else "torch")(PHOTO)
    assert wanted.max() > 1.2 * wanted.mean()
    np.testing.assert_allclose(found.scores, wanted[found.class_ids], rtol=1e-3, atol=1e-8)


def test_timms_hub_weights_load_by_name(monkeypatch):
    theirs = timm.create_model("skresnet18")
    monkeypatch.setattr("timm.create_model", lambda name, pretrained: {"skresnet18.ra_in1k": theirs}[name])
    ours = foveal.create("skresnet18", pretrained=True).state_dict()
    assert all(torch.equal(ours[key], tensor) for key, tensor in from_timm(theirs.state_dict()).items())


@pytest.mark.latest
def test_the_face_detector_finds_its_authors_faces(real, tmp_path, command):
    model, folder = tmp_path / "faces.safetensors", real / "oracles/ultraface"
    assert command("import", folder / "version-RFB-320.pth", "--out", model).status == 0
    rows = command("predict", model, real / "data/voc100/images", "--json").rows
    expected = json.loads((folder / "voc100.expected.json").read_text())
    assert len(rows) == 100
    for row in rows:
        for ours, theirs in zip(row["detections"], expected.get(os.path.basename(row["source"]), []), strict=True):
            assert ours["score"] == pytest.approx(theirs["score"], abs=1e-3)
            assert ours["box"] == pytest.approx(theirs["box"], abs=0.1)


def test_any_class_count_is_recognised(tmp_path):
    weights = authors_checkpoint("rfbnet300-mobilenet")
    weights |= {key: tensor[: len(tensor) // 81 * 3] for key, tensor in weights.items() if key.startswith("conf.")}
    torch.save(weights, tmp_path / "pets.pth")
    card = foveal.import_checkpoint(tmp_path / "pets.pth", out=tmp_path / "pets.safetensors", classes=["cat", "dog"])
    assert (card.architecture, card.classes) == ("rfbnet300-mobilenet", ("cat", "dog"))


class _Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("kind", ["pickle", "truncated", "unknown", "incomplete", "missing"])
def test_bad_checkpoints_get_one_line_and_run_no_code(kind, tmp_path, command):
    file, weights = tmp_path / "bad.pth", authors_checkpoint("rfbnet300-mobilenet")
    del weights["loc.2.bias"]
    if kind != "missing":
        torch.save({"pickle": _Trap(tmp_path / "ran"), "unknown": {"x": torch.ones(1)}}.get(kind, weights), file)
    if kind == "truncated":
        file.write_bytes(file.read_bytes()[:9999])
    done = command("import", file, "--out", tmp_path / "out.safetensors")
    assert (done.status, done.err.count("\n")) == (1, 1)
    assert "bad.pth" in done.err
    assert {path.name for path in tmp_path.iterdir()} <= {"bad.pth"}
