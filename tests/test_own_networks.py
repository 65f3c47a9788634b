"""Users' own modules and timm's networks go through every verb, and their runs need no code of theirs."""

from itertools import pairwise

import numpy as np
import pytest
import timm
import torch
from support import PHOTO, read_card, scramble_norms
from torch import nn

import foveal
from foveal.compile.end_to_end import EndToEnd
from foveal.nn import Branch, Design, SKConv
from foveal.runtime.engines.openvino import compile_model
from foveal.runtime.graphs import to_openvino
from foveal.weights.model_file import read_model_file
from foveal.weights.networks import random_network, save_network
from foveal.weights.portable import SHIPPED_GRAPHS, shipped_graph, with_weights

QUICK = {"mirror": True, "colour": True}


class Tutorial(nn.Module):
    """As beginners write them: for one size, with `view`, and for ten classes."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU(), SKConv(16, groups=1))
        self.pool, self.linear = nn.MaxPool2d(6), nn.Linear(16 * 4 * 4, 10)

    def forward(self, images):
        features = self.pool(self.features(images))
        return self.linear(features.view(features.size(0), -1))


def test_a_module_trains_and_its_run_works_without_it(classes_data, tmp_path, command):
    network, run = Tutorial(), tmp_path / "run"
    with pytest.raises(foveal.UsageError, match="Give the size that it takes"):
        foveal.train(classes_data, model=network, out=run, epochs=1, **QUICK)
    trained = foveal.train(classes_data, model=network, out=run, size=48, epochs=15, **QUICK)
    assert trained.best["top1"] > 0.9 and network.linear.out_features == 2
    assert foveal.evaluate(network, classes_data).metrics["top1"] == pytest.approx(trained.best["top1"], abs=0.05)

    wanted = foveal.load(network, backend="torch")(PHOTO).scores[0]
    assert command("export", run, "--out", tmp_path / "a.xml", "--int8", classes_data, "--max-drop", 0.1).status == 0
    for model, tolerance in [(run, 1e-4), (tmp_path / "a.xml", 0.15)]:
        (row,) = command("predict", model, PHOTO, "--json").rows
        assert row["top"][0]["score"] == pytest.approx(wanted, abs=tolerance)
    assert "network of your own" in command("predict", run, PHOTO, "--size", 64).err


def test_a_module_that_foveal_has_not_trained(classes_data, tmp_path):
    network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 2, bias=False))
    network[2].weight.data = torch.tensor([[1.0, 0, -1], [-1, 0, 1]])  # discs are red, and squares blue
    network.register_buffer("unused", torch.zeros(1))
    assert foveal.evaluate(network, classes_data).metrics["top1"] == 1
    exported = foveal.export(network, out=tmp_path / "a.onnx", size=32, int8=classes_data)
    assert foveal.load(exported).classes == ("disc", "square") and exported.int8.int8_score == 1
    assert foveal.bench(network, size=32, backend="openvino")[0]["ms"] > 0


def test_a_detector_takes_a_module_and_a_design(boxes_data, tmp_path, command):
    widths = [3, 8, 16, 16, 24, 24]
    stages = [
        nn.Sequential(nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU())
        for before, after in pairwise(widths)
    ]
    design = Design(divisor=2, branches=(Branch(((1, 1, 1),), dilation=2),))
    options = {"block": design, "widths": [16, 16, 16], "bottom_up": False}
    run = foveal.train(
        boxes_data, out=tmp_path, backbone=nn.Sequential(*stages), options=options, size=96, epochs=15, **QUICK
    )
    assert run.best["ap50"] > 0.5
    assert command("eval", tmp_path, boxes_data, "--json").rows[0]["ap50"] == pytest.approx(run.best["ap50"], abs=0.03)
    assert read_card(run.model).options["block"]["branches"] == [{"layers": [[1, 1, 1]], "dilation": 2}]


def test_a_timm_classifier(classes_data, tmp_path, command):
    options = "--model", "test_vit", "--no-pretrained", "--epochs", 1, "--mirror", "--colour"
    assert command("train", classes_data, "--out", tmp_path, *options).status == 0
    preprocessing, config = read_card(tmp_path / "model.safetensors").preprocessing, timm.get_pretrained_cfg("test_vit")
    assert (preprocessing.crop, preprocessing.mean[0]) == (None, 255 * config.mean[0])
    assert foveal.load(tmp_path, backend="torch")(PHOTO).labels[0] in ("disc", "square")


@pytest.mark.parametrize("name", SHIPPED_GRAPHS)
def test_a_shipped_graph_is_its_network_at_any_size(name, tmp_path):
    """If this fails, run tools/make_graphs.py."""
    network, card = random_network(name)
    save_network(scramble_norms(network), card := card.resized("100x72"), tmp_path / "a.safetensors")
    graph = with_weights(shipped_graph(card), read_model_file(tmp_path / "a.safetensors"), card)
    images = np.random.default_rng(0).integers(256, size=(2, 72, 100, 3), dtype=np.uint8)
    with torch.no_grad():
        wanted = EndToEnd(network.eval(), card)(torch.from_numpy(images))
    for found, expected in zip(compile_model(to_openvino(graph))(images).values(), wanted, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
