import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import scramble_norms

import foveal
from foveal.models.detector import Raw
from foveal.training import losses
from foveal.training.batches import Target
from foveal.training.gradients import Depthwise
from foveal.training.recipes import PAPERS
from foveal.training.speed import training_view

NONE = torch.zeros(0, 4)
EMPTY = Target(torch.zeros(0, dtype=torch.long), NONE, NONE)


def test_each_box_claims_a_prior_and_the_later_one_wins():
    priors = torch.tensor([[0, 0, 4, 4], [0, 0, 5, 4], [6, 6, 9, 9], [20, 20, 21, 21.0]])
    boxes = torch.tensor([[0, 0, 4, 4], [6, 6, 8, 7], [7, 7, 8, 8.0]])
    owners, matched = losses.match_priors(boxes, priors, 0.5)
    assert matched.tolist() == [True, True, True, False] and owners[:3].tolist() == [0, 0, 2]


def test_multibox_worked_by_hand():
    priors = torch.tensor([[0.1 + 0.2 * column, 0.5, 0.2, 0.2] for column in range(5)])
    logits = torch.tensor([[[0, 0], [0, 3], [0, 1], [-500, -498], [0, -1.0]]])
    raw = Raw(torch.full((1, 5, 4), 2.0), logits, priors)
    target = Target(torch.tensor([0]), torch.tensor([[0, 0.4, 0.2, 0.6]]), NONE)
    total, count = losses.multibox(foveal.create("rfb-face-320"), raw, [target], 0.5)
    negatives = sum(math.log(1 + math.exp(margin)) for margin in (3, 2, 1))
    assert (float(total), count) == (pytest.approx(4 * 1.5 + math.log(2) + negatives, abs=1e-3), 1)


@pytest.mark.parametrize("name", ["rfb-face-320", "foveal-n"])
def test_backgrounds_teach_and_crowds_do_not(name):
    network = foveal.create(name, classes=1)
    raw = network(torch.randn(1, 3, 64, 64))

    def loss(target):
        return (
            losses.multibox(network, raw, [target], 0.5)
            if network.background
            else losses.aligned(network, raw, [target])
        ).total

    assert 0 < loss(EMPTY) < math.inf
    assert loss(EMPTY._replace(crowds=torch.tensor([[-1, -1, 2, 2.0]]))) == 0


def test_an_object_smaller_than_any_cell_is_assigned():
    network = foveal.create("foveal-n", classes=1)
    raw = network(torch.randn(1, 3, 64, 64))
    speck = Target(torch.tensor([0]), torch.tensor([[15, 15, 17, 17.0]]) / 64, NONE)
    cells, _, quality = losses.assign(network.boxes(raw)[0], raw.logits[0], raw.priors, speck)
    assert len(cells) and quality.max() > 0


def test_the_papers_schedules():
    rfb, sk = PAPERS["vgg"], PAPERS["imagenet"]
    assert [rfb.rate * rfb.pace(epoch / 250) for epoch in (0, 5, 149, 151, 201)] == pytest.approx(
        [1e-6, 4e-3, 4e-3, 4e-4, 4e-5]
    )
    assert [sk.rate * sk.pace(epoch / 100) for epoch in (0, 31, 61, 91)] == pytest.approx([0.1, 0.01, 1e-3, 1e-4])


def test_the_quick_view_has_the_networks_own_gradients():
    network, images = scramble_norms(foveal.create("foveal-s", classes=2)), torch.randn(2, 3, 64, 96)
    view = training_view(network, finetune=True).eval()
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    quick, plain = (
        torch.autograd.grad(each(images).logits.sum() + each(images).offsets.sum(), learning)
        for each in (view, network)
    )
    assert 100 < len(learning) < len(list(network.parameters()))
    torch.testing.assert_close(quick, plain, atol=1e-3, rtol=1e-3)


@given(st.sampled_from([3, 5]), st.integers(1, 2), st.integers(1, 3), st.integers(1, 7), st.booleans())
def test_the_depthwise_gradient_is_pytorchs(kernel, stride, dilation, side, bias):
    conv = torch.nn.Conv2d(4, 4, kernel, stride, dilation * (kernel // 2), dilation, groups=4, bias=bias)
    inputs = [torch.randn(2, 4, side, 6, requires_grad=True), *conv.parameters()]
    outputs = Depthwise.apply(inputs[0], conv.weight, conv.bias, conv), conv(inputs[0])
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), inputs) for each in outputs), atol=1e-4, rtol=1e-4
    )
