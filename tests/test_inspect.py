import html.parser

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import element, lay_out, open_model, voc
from torch import nn
from torch.nn import functional

import foveal
from foveal.inspection.effective import Heatmap, effective_fields
from foveal.inspection.enlargement import enlargement
from foveal.inspection.fields import trace
from foveal.inspection.sizes import object_sizes
from foveal.nn import DESIGNS, RFB, SKConv
from foveal.weights.networks import save_network


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, features):
        return self.function(features)


def field_of(module, channels=3, side=64):
    return trace(module.eval(), torch.zeros(1, channels, side, side), [""])[""]


@pytest.mark.parametrize(
    ("module", "extent", "stride", "whole"),
    [
        (nn.Sequential(nn.Conv2d(8, 8, 7, 2, 3), nn.MaxPool2d(3, 2), nn.Conv2d(8, 8, 3, dilation=2)), 27, 4, False),
        (SKConv(8, stride=2), 5, 2, True),
        (SKConv(8, select=False), 5, 1, False),
        (RFB(8), 15, 1, False),
        (RFB(8, variant="selective"), 11, 1, True),
        (nn.Sequential(nn.Conv2d(8, 8, 3), nn.GroupNorm(2, 8)), 3, 1, True),
    ],
)
def test_fields_worked_by_hand(module, extent, stride, whole):
    field = field_of(module, 8)
    assert [(axis.extent, axis.stride) for axis in field.axes] == [(extent, stride)] * 2 and field.whole == whole


def test_vggs_published_fields():
    network = foveal.create("ssd300-vgg").backbone[:30]
    fields = trace(network, torch.zeros(1, 3, 64, 64), ["21", "28"])
    assert [field.axes[0].extent for field in fields.values()] == [92, 196]  # conv4_3 and conv5_3


STEPS = [
    lambda: nn.Conv2d(2, 2, (3, 1), 2, 1),
    lambda: nn.Conv2d(2, 2, 3, padding="same", dilation=(1, 2)),
    lambda: nn.ConvTranspose2d(2, 2, 4, 2, 1),
    lambda: nn.AvgPool2d(2),
    lambda: nn.AdaptiveAvgPool2d(50),
    lambda: nn.Upsample(scale_factor=2),
    lambda: nn.Upsample(scale_factor=2, mode="bilinear"),
    lambda: Apply(lambda x: functional.pad(x, [3, 0, 1, 2])),
    lambda: Apply(lambda x: x[:, :, 1::2, 2:]),
    lambda: Apply(lambda x: x + functional.avg_pool2d(x, 3, 1, 1)),
    lambda: nn.Sequential(
        Apply(lambda x: x.permute(0, 2, 3, 1)), nn.Linear(2, 2), Apply(lambda x: x.permute(0, 3, 1, 2))
    ),
]


def assert_is_the_gradients_support(network, channels):
    field = field_of(network, channels, 96)
    heat = effective_fields(network, torch.randn(3, channels, 96, 96), {"": field})[""]
    for axis, seen in zip(field.axes, np.nonzero(heat.values), strict=True):
        assert (axis.first[len(axis.first) // 2], axis.last[len(axis.first) // 2]) == (seen.min(), seen.max())
    assert not field.whole


@given(st.lists(st.sampled_from(STEPS), min_size=1, max_size=3))
def test_fields_are_the_gradients_support(steps):
    assert_is_the_gradients_support(nn.Sequential(*(step() for step in steps)), 2)


@pytest.mark.parametrize("variant", sorted(set(DESIGNS) - {"selective", "deformable"}))
def test_blocks_fields_are_the_gradients_support(variant):
    assert_is_the_gradients_support(RFB(8, stride=2, variant=variant, unit=12), 8)


def test_the_radius_of_an_even_disc():
    disc = np.hypot(*(np.indices((101, 101)) - 50)) <= 40
    assert Heatmap(disc / disc.sum(), (50, 50)).radius() == pytest.approx(40 / 2**0.5, abs=0.5)


def test_enlargement_sees_a_gate_that_follows_the_objects_size():
    unit = SKConv(3, 1, min_hidden=1).eval()
    for name, weight in unit.named_parameters():
        if "norm" not in name:
            nn.init.constant_(weight, 0.05)
    unit.merge.gate.select.weight.data[:, 0, 0, 0] = torch.tensor([-9.0, 9.0])
    spot = np.zeros((32, 32, 3), np.uint8)
    spot[12:20, 12:20] = 1
    found = enlargement(
        unit,
        lambda batch: torch.tensor(np.stack(batch)).permute(0, 3, 1, 2).float(),
        [spot, 0 * spot],
        ["spot", "dark"],
    )
    (classes,) = (each["by_class"] for each in found["units"].values())
    assert 0 < classes["spot"][0] < classes["spot"][1] < classes["spot"][2] and classes["dark"] == [0, 0, 0]


@pytest.mark.parametrize(
    ("side", "size", "advice"), [(4, (160, 80), "size='480x256'"), (4, (64, 32), "tile=64"), (20, (160, 80), "suits")]
)
def test_suggestions(side, size, advice, tmp_path):
    dataset = foveal.read_dataset(lay_out(tmp_path, {"a.jpg": None, "a.xml": voc(element("ant", [0, 0, side, side]))}))
    assert advice in object_sizes(dataset, size, 8, 500)["suggestion"]


def test_the_page_is_self_contained_and_names_stay_text(boxes_data, detector, tmp_path, command):
    network, card = open_model(detector)
    hostile = '"><script>$\\frac$'
    card = foveal.card.msgspec.structs.replace(card, classes=(hostile, "square"))
    save_network(network, card, tmp_path / "m.safetensors")
    done = command(
        "inspect", tmp_path / "m.safetensors", boxes_data, "--label", hostile, "--out", tmp_path / "a.html", "--json"
    )
    assert [level["stride"] for level in done.rows[0]["levels"]] == [[8, 8], [16, 16], [32, 32]]
    assert done.rows[0]["objects"]["objects"] == 176 and len(done.rows[0]["enlargement"]["units"]) == 3

    tags, parser = [], html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed((tmp_path / "a.html").read_text())
    pictures = [attributes for tag, attributes in tags if tag == "img"]
    assert "script" not in dict(tags) and sum(each["alt"].startswith(hostile) for each in pictures) == 4
    assert all(each["src"].startswith("data:") for each in pictures)


def test_any_module_can_be_inspected_and_is_left_as_it_was():
    network = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), SKConv(8), RFB(8, stride=2))
    facts = foveal.inspect(network, size=64)
    assert [(row["name"], row["field"][0], row["global"]) for row in facts["layers"]] == [
        ("0", 3, False),
        ("1", 11, True),
        ("2", 59, True),
    ]
    assert network.training and all(weight.requires_grad and weight.grad is None for weight in network.parameters())
