import pytest
import torch
import torchvision
from hypothesis import given
from hypothesis import strategies as st
from support import scramble_norms

import foveal
from foveal.compile.winograd import use_winograd
from foveal.nn import DESIGNS, RFB, SKConv
from foveal.nn.selection import Gate


def assert_fuses_exactly(module, images):
    for gate in (layer for layer in module.modules() if isinstance(layer, Gate)):
        for layer in (gate.squeeze.conv, gate.select):
            torch.nn.init.normal_(layer.weight, std=0.2)
    with torch.no_grad():
        wanted, fused = scramble_norms(module)(images), foveal.fuse(module)
        torch.testing.assert_close(fused(images), wanted, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(foveal.fuse(fused)(images), wanted, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(module(images), wanted, atol=0, rtol=0)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules())


@given(
    groups=st.sampled_from([1, 2, 4, 8]),
    widths=st.tuples(*[st.sampled_from([1, 2, 3, 4, 8])] * 2),
    stride=st.integers(1, 2),
    dilations=st.lists(st.integers(1, 3), min_size=1, max_size=3),
    flags=st.fixed_dictionaries({name: st.booleans() for name in ("select", "split_input", "norm", "relu")}),
)
def test_sk_units(groups, widths, stride, dilations, flags):
    channels = groups * widths[0] * (len(dilations) if flags["split_input"] else 1)
    unit = SKConv(channels, groups * widths[1], stride=stride, dilations=dilations, groups=groups, **flags)
    assert_fuses_exactly(unit, torch.randn(2, channels, 7, 5))


@pytest.mark.parametrize("variant", DESIGNS)
@given(
    widths=st.sampled_from([(16, 16), (24, 10), (3, 9)]),
    stride=st.integers(1, 2),
    scale=st.sampled_from([1, 0.1]),
    side=st.integers(1, 8),
)
def test_rfbs(variant, widths, stride, scale, side):
    assert_fuses_exactly(RFB(*widths, stride=stride, variant=variant, scale=scale), torch.randn(2, widths[0], side, 6))


@pytest.mark.parametrize("name", ["foveal-n", "rfbnet300-mobilenet", "rfb-face-320", "sk-shufflenetv2-0.5"])
def test_whole_networks(name):
    assert_fuses_exactly(foveal.create(name, classes=3), torch.randn(2, 3, 64, 80))


def test_a_users_network():
    network = torchvision.models.resnet18(num_classes=4)
    network.layer2[1].conv1, network.layer3[1] = SKConv(128), RFB(256)
    images = torch.randn(1, 3, 64, 64)
    with torch.no_grad():
        torch.testing.assert_close(foveal.fuse(scramble_norms(network))(images), network(images), atol=1e-4, rtol=1e-4)


def test_a_convolution_that_is_read_twice_keeps_its_batchnorm():
    class Branching(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv2d(2, 2, 1), torch.nn.BatchNorm2d(2)

        def forward(self, images):
            features = self.conv(images)
            return self.norm(features) + features

    module, images = scramble_norms(Branching()), torch.randn(1, 2, 3, 3)
    torch.testing.assert_close(foveal.fuse(module)(images), module(images))


@given(rows=st.integers(12, 66), columns=st.integers(1, 5), bias=st.booleans())
def test_winograd(rows, columns, bias):
    network, images = (
        torch.nn.Sequential(torch.nn.Conv2d(128, 130, 3, padding=1, bias=bias)),
        torch.randn(2, 128, rows, columns),
    )
    wanted = network(images)
    use_winograd(network)
    assert not isinstance(network[0], torch.nn.Conv2d)
    torch.testing.assert_close(network(images), wanted, atol=1e-4, rtol=1e-4)
