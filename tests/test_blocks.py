import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import python, scramble_norms
from torch.nn import functional
from torchvision.ops import deform_conv2d

from foveal.nn import DESIGNS, RFB, SelectiveRFB, SKConv, record_selection
from foveal.nn.layers import DeformableConv


def test_sk_follows_the_papers_equations():
    unit = scramble_norms(SKConv(8, 12, kernels=(3, 5, 1), dilations=(2, 1, 1), groups=(4, 2, 1)))
    gate, images = unit.merge.gate, torch.randn(2, 8, 9, 7)
    torch.nn.init.normal_(gate.select.weight)
    split = torch.stack([branch(images) for branch in unit.branches], 1)
    z = gate.squeeze(split.sum(1).mean((2, 3), keepdim=True)).flatten(1)
    exponentials = torch.einsum("mcd,nd->nmc", gate.select.weight.view(3, 12, -1), z).exp()
    weights = exponentials / exponentials.sum(1, keepdim=True)
    torch.testing.assert_close(unit.selection_weights(images), weights)
    torch.testing.assert_close(unit(images), (split * weights[..., None, None]).sum(1))


def test_sk_defaults_are_the_papers():
    unit = SKConv(1024)
    assert [(b.conv.kernel_size, b.conv.dilation, b.conv.groups) for b in unit.branches] == [
        ((3, 3), (1, 1), 32),
        ((3, 3), (2, 2), 32),
    ]
    assert [SKConv(width).merge.gate.select.in_channels for width in (128, 1024)] == [32, 64]


def test_sk_can_add_its_branches():
    unit, images = SKConv(8, select=False).eval(), torch.randn(1, 8, 5, 5)
    torch.testing.assert_close(unit(images), unit.branches[0](images) + unit.branches[1](images))
    with pytest.raises(ValueError, match="no selection weights"):
        unit.selection_weights(images)


@pytest.mark.parametrize("options", [{"kernels": (3, 4)}, {"kernels": (3, 5), "groups": (1, 1, 1)}, {"reduction": 0}])
def test_sk_refuses_what_cannot_work(options):
    with pytest.raises(ValueError):
        SKConv(8, **options)


@pytest.mark.parametrize("variant", [*DESIGNS, "sk"])
@given(widths=st.tuples(*[st.integers(1, 20)] * 2), stride=st.integers(1, 3), size=st.tuples(*[st.integers(1, 9)] * 2))
def test_any_stride_width_and_size_trains_on_a_batch_of_one(variant, widths, stride, size):
    block = SKConv(*widths, stride=stride) if variant == "sk" else RFB(*widths, stride=stride, variant=variant)
    output = block(torch.randn(1, widths[0], *size))
    assert output.shape == (1, widths[1], *(-(-side // stride) for side in size))
    output.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in block.parameters())


def test_selection_is_recorded_by_unit():
    network = torch.nn.Sequential(SKConv(8), SelectiveRFB(8, 16, unit=4))
    with record_selection(network) as weights:
        network(torch.randn(2, 8, 6, 6))
    assert {name: tuple(value.shape) for name, value in weights.items()} == {"0": (2, 2, 8), "1": (2, 3, 4)}
    torch.testing.assert_close(weights["1"].sum(1), torch.ones(2, 4))


def test_deformable_convolution_equals_torchvisions():
    layer, images = DeformableConv(3).eval(), torch.randn(2, 3, 6, 7)
    torch.nn.init.normal_(layer.offsets.weight, std=0.3)
    wanted = deform_conv2d(images, layer.offsets(images), layer.mix.conv.weight.view(3, 3, 3, 3), padding=1)
    torch.testing.assert_close(layer(images), layer.mix.norm(wanted), atol=1e-5, rtol=1e-4)


def test_rfb_scales_its_projection():
    block, images = RFB(8, variant="mobile", scale=0.0).eval(), torch.randn(1, 8, 5, 5)
    torch.testing.assert_close(block(images), functional.relu(images))


def test_blocks_import_only_pytorch():
    code = "import sys, torch; before = set(sys.modules); import foveal.nn; print(*set(sys.modules) - before)"
    assert {name.partition(".")[0] for name in python("-c", code).stdout.split()} == {"foveal", "lazy_loader"}
