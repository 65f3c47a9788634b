import math

import numpy as np
import pytest
import timm.utils
import torch
import torchvision.ops
from hypothesis import given
from hypothesis import strategies as st
from support import scramble_norms

import foveal
from foveal.models.detector import DetectorOutput
from foveal.training import losses
from foveal.training.assigners import assign_task_aligned, match_by_iou
from foveal.training.box_ops import giou_loss, pairwise_iou
from foveal.training.cpu_conv import DepthwiseConv
from foveal.training.data_loader import collate_boxes
from foveal.training.ema import ModelEma
from foveal.training.finetune import prepare_for_training
from foveal.training.muon import orthogonalise
from foveal.training.recipes import PAPER_RECIPES
from foveal.training.transforms import Example


def targets(*images, crowd=False):
    """Each image is a list of boxes of class 0."""
    return collate_boxes(
        [
            Example(None, np.zeros(len(boxes), int), np.reshape(boxes, (-1, 4)), np.full(len(boxes), crowd))
            for boxes in images
        ]
    )


def random_boxes(count):
    corners = torch.rand(count, 2) * 0.6
    return torch.cat([corners, corners + 0.05 + 0.3 * torch.rand(count, 2)], dim=1)


def test_box_overlaps_equal_torchvisions():
    first, second = random_boxes(30), random_boxes(30)
    torch.testing.assert_close(pairwise_iou(first, second[:7]), torchvision.ops.box_iou(first, second[:7]))
    torch.testing.assert_close(giou_loss(first, second), torchvision.ops.generalized_box_iou_loss(first, second))


def test_padding_changes_no_assignment():
    """A GPU assigns a whole padded batch at once, and a CPU each image alone."""
    network = foveal.create("foveal-n", classes=1)
    output, images = network(torch.randn(3, 3, 64, 64)), [random_boxes(count).numpy() for count in (5, 0, 2)]
    boxes = network.boxes(output)
    together = assign_task_aligned(boxes, output.logits, output.priors, targets(*images).objects)
    assert (together.weights > 0).sum(1).tolist()[1] == 0 and together.weights[2].any()
    for row, image in enumerate(images):
        alone = assign_task_aligned(boxes[[row]], output.logits[[row]], output.priors, targets(image).objects)
        is_positive = alone.weights[0] > 0
        torch.testing.assert_close(together.weights[row], alone.weights[0])
        torch.testing.assert_close(together.boxes[row, is_positive], alone.boxes[0, is_positive])


def test_the_ema_equals_timms():
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 1), torch.nn.BatchNorm2d(3))
    ours, theirs = ModelEma(network), timm.utils.ModelEmaV3(network, decay=0.75)
    for _ in range(3):
        network(torch.randn(2, 2, 3, 3))
        torch.nn.init.normal_(network[0].weight)
        ours.update(0.25)
        theirs.update(network)
    assert len(ours.state_dict()) == 6
    for name, tensor in ours.state_dict().items():
        torch.testing.assert_close(tensor, theirs.module.state_dict()[name])


@pytest.mark.parametrize("shape", [(6, 40), (40, 6)])
def test_muon_evens_out_singular_values_and_keeps_directions(shape):
    matrix = torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = (left.T @ orthogonalise(matrix[None], steps=4, dtype=torch.float32)[0] @ right.T) / 40**0.5
    torch.testing.assert_close(values, torch.eye(6), atol=0.35, rtol=0)


def test_each_box_claims_a_prior_and_the_later_one_wins():
    priors = torch.tensor([[0, 0, 4, 4], [0, 0, 5, 4], [6, 6, 9, 9], [20, 20, 21, 21.0]])
    boxes = torch.tensor([[0, 0, 4, 4], [6, 6, 8, 7], [7, 7, 8, 8.0]])
    owners, matched = match_by_iou(boxes, priors, 0.5)
    assert matched.tolist() == [True, True, True, False] and owners[:3].tolist() == [0, 0, 2]


def test_multibox_worked_by_hand():
    priors = torch.tensor([[0.1 + 0.2 * column, 0.5, 0.2, 0.2] for column in range(5)])
    logits = torch.tensor([[[0, 0], [0, 3], [0, 1], [-500, -498], [0, -1.0]]])
    raw = DetectorOutput(torch.full((1, 5, 4), 2.0), logits, priors)
    total, count = losses.multibox_loss(foveal.create("rfb-face-320"), raw, targets([[0, 0.4, 0.2, 0.6]]), 0.5)
    negatives = sum(math.log(1 + math.exp(margin)) for margin in (3, 2, 1))
    assert (float(total), count) == (pytest.approx(4 * 1.5 + math.log(2) + negatives, abs=1e-3), 1)


@pytest.mark.parametrize("name", ["rfb-face-320", "foveal-n"])
def test_backgrounds_teach_and_crowds_do_not(name):
    network = foveal.create(name, classes=1)
    raw = network(torch.randn(1, 3, 64, 64))

    def loss(labels):
        return losses.compute_loss(network, raw, labels, PAPER_RECIPES["vgg"]).total

    assert 0 < loss(targets([])) < math.inf
    assert loss(targets([[-1, -1, 2, 2.0]], crowd=True)) == 0


def test_an_object_smaller_than_any_cell_is_assigned():
    network = foveal.create("foveal-n", classes=1)
    raw = network(torch.randn(1, 3, 64, 64))
    speck = targets([np.array([15, 15, 17, 17]) / 64])
    assert assign_task_aligned(network.boxes(raw), raw.logits, raw.priors, speck.objects).weights.max() > 0


def test_the_papers_schedules():
    rfb, sk = PAPER_RECIPES["vgg"], PAPER_RECIPES["imagenet"]
    assert [rfb.lr * rfb.lr_schedule(epoch / 250, 0) for epoch in (0, 5, 149, 151, 201)] == pytest.approx(
        [1e-6, 4e-3, 4e-3, 4e-4, 4e-5]
    )
    assert [sk.lr * sk.lr_schedule(epoch / 100, 0) for epoch in (0, 31, 61, 91)] == pytest.approx(
        [0.1, 0.01, 1e-3, 1e-4]
    )


def test_the_quick_view_has_the_networks_own_gradients():
    network, images = scramble_norms(foveal.create("foveal-s", classes=2)), torch.randn(2, 3, 64, 96)
    view = prepare_for_training(network, (128, 128), finetune=True).eval()
    learning = [weight for weight in network.parameters() if weight.requires_grad]
    quick, plain = (
        torch.autograd.grad(each(images).logits.sum() + each(images).offsets.sum(), learning)
        for each in (view, network)
    )
    assert 100 < len(learning) < len(list(network.parameters()))
    torch.testing.assert_close(quick, plain, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("onednn", [True, False])
@given(st.sampled_from([3, 5]), st.integers(1, 2), st.integers(1, 3), st.integers(1, 7), st.booleans())
def test_the_depthwise_gradient_is_pytorchs(onednn, kernel, stride, dilation, side, bias):
    conv = torch.nn.Conv2d(4, 4, kernel, stride, dilation * (kernel // 2), dilation, groups=4, bias=bias)
    inputs = [torch.randn(2, 4, side, 6, requires_grad=True), *conv.parameters()]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("foveal.training.cpu_conv.has_onednn", lambda: onednn)
        outputs = DepthwiseConv.apply(inputs[0], conv.weight, conv.bias, conv), conv(inputs[0])
        gradients = [torch.autograd.grad(each.square().sum(), inputs) for each in outputs]
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=1e-5)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
