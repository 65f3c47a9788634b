import json
import os

import numpy as np
import onnx
import pytest
import safetensors.torch
from support import python, read_card, scene

import foveal
from foveal.deployment import int8, quantisers
from foveal.deployment.accuracy import AccuracyMetric

SCENES = [np.asarray(scene(np.random.default_rng(seed), 2)[0]) for seed in range(2)]


@pytest.fixture(scope="module")
def exported(detector, tmp_path_factory):
    return foveal.export(detector, out=tmp_path_factory.mktemp("export") / "shapes.onnx", size="128x96", nms=True).model


def test_an_export_runs_in_onnx_runtime_alone(exported, detector):
    session = pytest.importorskip("onnxruntime").InferenceSession(exported)
    card = json.loads(session.get_modelmeta().custom_metadata_map["foveal"])
    assert (card["classes"], card["preprocessing"]["size"]) == (["disc", "square"], [128, 96])
    images = [*SCENES, np.full_like(SCENES[0], 125)]
    (rows,) = session.run(["detections"], {"images": np.stack(images)})
    for number, wanted in enumerate(foveal.load(detector, size="128x96", backend="openvino")(images)):
        found = rows[rows[:, 0] == number]
        found = found[np.argsort(-found[:, 2])]
        assert found[:, 1].tolist() == wanted.class_ids.tolist() and bool(len(found)) == (number < 2)
        np.testing.assert_allclose(found[:, 3:] * (128, 96, 128, 96), wanted.boxes, atol=0.01)


def test_an_export_is_one_file_without_local_paths(exported):
    assert os.listdir(exported.parent) == ["shapes.onnx"]
    assert b".py" not in exported.read_bytes()


@pytest.mark.parametrize("backend", ["openvino", "onnxruntime"])
def test_an_export_reopens(backend, exported, detector):
    pytest.importorskip(backend)
    wanted = foveal.load(detector, size="128x96", backend="openvino")(SCENES[0])
    np.testing.assert_allclose(foveal.load(exported, backend=backend)(SCENES[0]).boxes, wanted.boxes, atol=0.01)


def test_openvinos_format(classifier, tmp_path, command):
    assert command("export", classifier, "--out", tmp_path / "a.xml").status == 0
    assert sorted(os.listdir(tmp_path)) == ["a.bin", "a.xml"]
    model = foveal.load(tmp_path / "a.xml")
    assert model.card == read_card(classifier)
    np.testing.assert_allclose(
        model(SCENES[0]).scores, foveal.load(classifier, backend="openvino")(SCENES[0]).scores, atol=1e-5
    )
    (tmp_path / "a.bin").unlink()
    assert "a.bin" in command("predict", tmp_path / "a.xml", "a.jpg").err


def test_an_export_that_differs_is_not_written(classifier, tmp_path):
    weights = safetensors.torch.load_file(classifier)
    weights["classifier.bias"][0] = np.nan
    safetensors.torch.save_file(weights, tmp_path / "nan.safetensors", {"foveal": read_card(classifier).to_json()})
    with pytest.raises(foveal.FovealError, match="differs from PyTorch"):
        foveal.export(tmp_path / "nan.safetensors", out=tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()


def test_int8_keeps_its_accuracy_without_vnni_too(detector, boxes_data, tmp_path, command):
    out = tmp_path / "int8.onnx"
    report = command("export", detector, "--out", out, "--int8", boxes_data, "--max-drop", 0.03, "--json").rows[0][
        "int8"
    ]
    assert (report["metric"], report["images"]) == ("VOC mAP", 24) and report["f32_score"] - report[
        "int8_score"
    ] <= 0.03
    assert quantisers.quantised_tensors(onnx.load(out))
    variables = {"ONEDNN_MAX_CPU_ISA": "AVX2", "FOVEAL_CACHE": tmp_path}
    facts = json.loads(python("-m", "foveal", "eval", out, boxes_data, "--json", **variables).stdout)
    assert facts["voc"] == pytest.approx(report["int8_score"], abs=0.02)


@pytest.mark.latest
def test_int8_without_labels_measures_agreement(classifier, classes_data, tmp_path):
    for file in classes_data.glob("val/*/*"):
        (tmp_path / file.name).symlink_to(file)
    report = foveal.export(classifier, out=tmp_path / "int8.xml", int8=tmp_path).int8
    assert report.metric == "agreement" and report.int8_score >= 0.99
    assert foveal.evaluate(tmp_path / "int8.xml", classes_data).metrics["top1"] > 0.9


def test_a_sensitive_layer_is_found_and_kept_in_float(classifier, classes_data, tmp_path, monkeypatch):
    place, spoilt = quantisers.insert_quantisers, []

    def with_a_coarse_quantiser(*arguments):
        graph = place(*arguments)
        spoilt.append(quantisers.quantised_tensors(graph)[1])
        (name,) = {
            node.input[1]
            for node in graph.graph.node
            if node.op_type == "QuantizeLinear" and node.input[0] == spoilt[0]
        }
        (scale,) = (tensor for tensor in graph.graph.initializer if tensor.name == name)
        scale.CopyFrom(onnx.numpy_helper.from_array(np.asarray(onnx.numpy_helper.to_array(scale) * 1000), name))
        return graph

    monkeypatch.setattr(quantisers, "insert_quantisers", with_a_coarse_quantiser)
    exported = foveal.export(classifier, out=tmp_path / "a.onnx", int8=classes_data, max_drop=0.05)
    assert exported.int8.in_float == 1 and spoilt[0] not in quantisers.quantised_tensors(onnx.load(exported))


def test_int8_that_loses_too_much_writes_nothing(classifier, classes_data, tmp_path, monkeypatch, command):
    monkeypatch.setattr(int8, "accuracy_metric", lambda *_: AccuracyMetric("top-1", 10, 1.0, lambda _: 0.5))
    done = command("export", classifier, "--out", tmp_path / "a.onnx", "--int8", classes_data)
    assert done.status == 1 and "--max-drop" in done.err and not os.listdir(tmp_path)


def test_bench_times_an_export(exported, command):
    (row,) = command("bench", exported, "--backend", "openvino", "--json").rows[0]["timings"]
    assert 0 < row["ms_quartiles"][0] <= row["ms"] <= row["ms_quartiles"][1] and row["per_second"] > 0
