import pytest
import torch
import torchvision
from support import scramble_norms

import foveal
from foveal.models.backbones import timm_model
from foveal.models.detector import Detector
from foveal.models.registry import ARCHITECTURES
from foveal.nn import SKConv


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("sknet26", {}, 16_746_408),
        ("sknet50", {}, 27_479_784),
        ("sknet101", {}, 48_736_040),
        ("sknet29", {}, 27_813_450),
        ("resnext50", {}, 25_028_904),
        ("senet50", {}, 27_559_896),
        ("skresnext50", {}, 27_479_784),
        ("rfbnet300-vgg", {}, 36_531_296),
        ("rfbnet300-vgg", {"classes": 80}, 45_104_096),
        ("rfbnet300-vgg", {"block": "rfb-two-branch"}, 34_185_824),
        ("rfbnet512-vgg", {}, 37_417_910),
        ("rfbnet512-vgg", {"classes": 80}, 46_820_510),
        ("rfbnet512e-vgg", {}, 40_532_726),
        ("rfbnet512e-vgg", {"classes": 80}, 49_935_326),
        ("rfbnet300-mobilenet", {}, 6_754_208),
        ("rfbnet300-mobilenet", {"classes": 80}, 7_677_728),
        ("rfb-face-320", {}, 276_292),
        ("rfb-face-320", {"block": "none"}, 260_188),
    ],
)
def test_parameter_counts_are_the_papers(name, options, count):
    with torch.device("meta"):
        assert sum(weight.numel() for weight in foveal.create(name, **options).parameters()) == count


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_network_learns_from_one_small_non_square_image(name):
    network = foveal.create(name, classes=3)
    output = network(torch.randn(1, 3, 45, 70))
    if isinstance(network, Detector):
        assert network.boxes(output).shape == (1, len(output.priors), 4)
        assert network.scores(output).shape == (1, len(output.priors), 3)
        output = torch.cat([output.offsets, output.logits], 2)
    else:
        assert output.shape == (1, 3)
    output.square().mean().backward()
    learning = [weight for key, weight in network.named_parameters() if ".encoder." not in key]
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in learning)


@pytest.mark.parametrize(("name", "count"), [("ssd300-vgg", 8732), ("rfb-face-320", 4420), ("rfb-face-640", 17640)])
def test_prior_counts(name, count):
    width, height = ARCHITECTURES[name].preprocessing.size
    with torch.device("meta"):
        assert len(foveal.create(name)(torch.zeros(1, 3, height, width)).priors) == count


def test_decoding_undoes_encoding_in_a_batch():
    network = foveal.create("rfb-face-320").eval()
    raw = network(torch.zeros(2, 3, 32, 48))
    corners = torch.rand(2, len(raw.priors), 2)
    boxes = torch.cat([corners, corners + 0.01 + torch.rand_like(corners)], 2)
    torch.testing.assert_close(network.boxes(raw._replace(offsets=network.encode(boxes, raw.priors))), boxes)


def test_vgg_starts_from_imagenet_with_its_classifier_subsampled(monkeypatch):
    with torch.device("meta"):
        shapes = timm_model("vgg16").state_dict()
    # Broadcast views stand in for half a gigabyte of weights. Each value tells its own column.
    source = {key: torch.arange(float(value.shape[-1])).expand(value.shape) for key, value in shapes.items()}
    monkeypatch.setattr("foveal.weights.hub.timm_model", lambda *_, **__: type("", (), {"state_dict": source.copy}))
    layers = foveal.create("ssd300-vgg", pretrained=True).backbone
    assert layers[31].weight[5, 7].tolist() == [[0, 3, 6]] * 3
    assert layers[31].bias[:3].tolist() == [0, 4, 8]
    assert layers[0].bias[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("family", ["resnet18", "resnext50_32x4d", "mobilenet_v3_small"])
def test_selective_gives_the_same_answers_and_can_learn_the_wide_branch(family):
    network, images = scramble_norms(torchvision.models.get_model(family)), torch.randn(2, 3, 96, 96)
    wanted = network(images)
    kernels = sum(getattr(layer, "kernel_size", None) == (3, 3) for layer in network.modules())
    units = [layer for layer in foveal.selective(network).modules() if isinstance(layer, SKConv)]
    assert len(units) == kernels - family.startswith("mobile")  # its stem is a 3x3 too
    found = network(images)
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)
    found.square().sum().backward()
    assert all(unit.branches[1].conv.weight.grad.any() for unit in units)


@pytest.mark.parametrize("backbone", ["sknet26", "resnet10t"])
def test_compact_detectors_take_other_backbones(backbone):
    raw = foveal.create("foveal-n", classes=2, backbone=backbone).eval()(torch.zeros(1, 3, 64, 96))
    assert raw.logits.shape == (1, 8 * 12 + 4 * 6 + 2 * 3, 2)


def test_weights_that_cannot_be_downloaded_are_an_error(monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr("timm.create_model", offline)
    with pytest.raises(foveal.FovealError, match="pretrained=False"):
        foveal.create("rfbnet300-vgg", pretrained=True)


def test_a_mistyped_name_gets_a_suggestion():
    with pytest.raises(foveal.FovealError, match="Did you mean 'sknet50'"):
        foveal.create("sknet-50")
