import cv2
import numpy as np
import pytest
import torch
import torchvision.ops
from hypothesis import given
from hypothesis import strategies as st

from foveal import nms
from foveal.boxes import box_iou
from foveal.card import Decoding
from foveal.results import Detections
from foveal.runtime.tiles import merge_tiles, tile_windows
from foveal.training import transforms
from foveal.training.recipes import PAPER_RECIPES
from foveal.training.transforms import Example, TransformContext

seeds = st.integers(0, 2**32)


def random_boxes(random, count):
    corners = random.uniform(-20, 80, (count, 2))
    return np.hstack([corners, corners + random.uniform(1, 60, (count, 2))])


@given(seeds)
def test_iou_equals_torchvisions(seed):
    random = np.random.default_rng(seed)
    first, second = random_boxes(random, 7), random_boxes(random, 4)
    np.testing.assert_allclose(box_iou(first, second), torchvision.ops.box_iou(*map(torch.tensor, (first, second))))


@given(seeds, st.integers(0, 300), st.floats(0.1, 0.9), st.integers(1, 100))
def test_nms_equals_torchvisions(seed, count, iou, limit):
    random = np.random.default_rng(seed)
    columns = random_boxes(random, count), random.random(count), random.integers(3, size=count)
    boxes, scores, class_ids = map(torch.tensor, columns)
    wanted = torchvision.ops.batched_nms(boxes + 20, scores, class_ids, iou)[:limit]
    assert nms.batched_nms(*columns, iou_threshold=iou, max_detections=limit).tolist() == wanted.tolist()


def test_nms_looks_past_any_number_of_duplicates():
    boxes = np.array([[0, 0, 10, 10]] * 500 + [[50, 50, 60, 60]], float)
    kept = nms.batched_nms(boxes, np.linspace(1, 0.5, 501), np.zeros(501, int), iou_threshold=0.5, max_detections=2)
    assert kept.tolist() == [0, 500]


def test_the_best_candidates_are_kept(monkeypatch):
    monkeypatch.setattr(nms, "MAX_CANDIDATES", 2)
    found = nms.select_candidates(np.arange(12.0).reshape(3, 4), np.array([[0.4, 0.9], [0.1, 0.5], [0.8, 0.2]]), 0.3)
    assert (found.scores.tolist(), found.class_ids.tolist(), found.boxes[:, 0].tolist()) == ([0.9, 0.8], [1, 0], [0, 8])


@given(st.integers(1, 700), st.integers(1, 700), st.integers(32, 400), seeds)
def test_any_object_of_a_fifth_of_a_tile_lies_whole_in_one(width, height, tile, seed):
    whole, *tiles = tile_windows((width, height), tile)
    tiles = np.array(tiles or [whole])
    assert whole == (0, 0, width, height) and (tiles[:, 2:] - tiles[:, :2] <= tile).all()
    assert (tiles >= 0).all() and (tiles[:, 2:] <= (width, height)).all()
    assert len(tiles) <= (1 + 1.3 * width / tile) * (1 + 1.3 * height / tile)
    sides = np.minimum(tile // 5 - 1, (width, height))
    corners = np.random.default_rng(seed).uniform(0, (width, height) - sides, (200, 1, 2))
    assert ((corners >= tiles[:, :2]) & (corners + sides <= tiles[:, 2:])).all(2).any(1).all()


@given(seeds, st.integers(130, 600))
def test_merging_tiles_equals_nms_over_all_of_them(seed, width):
    """The boxes keep clear of the tiles' edges, where the rule for cut objects applies."""
    random, windows = np.random.default_rng(seed), tile_windows((width, 210), 100)
    parts = []
    for _ in windows:
        corners = random.uniform(2, 30, (12, 2)) + random.integers(2, size=(12, 2)) * 45
        boxes = np.hstack([corners, corners + random.uniform(18, 22, (12, 2))])
        parts.append(Detections(random.random(12), random.integers(2, size=12), "ab", boxes))
    boxes = np.vstack([part.boxes + np.tile(window[:2], 2) for part, window in zip(parts, windows, strict=True)])
    scores, class_ids = np.hstack([part.scores for part in parts]), np.hstack([part.class_ids for part in parts])
    wanted = torchvision.ops.batched_nms(*map(torch.tensor, (boxes, scores, class_ids)), 0.1)
    np.testing.assert_array_equal(merge_tiles(parts, windows, Decoding(iou=0.1)).boxes, boxes[wanted])


def test_a_cut_object_gives_way_to_the_whole_one():
    def one(score, box):
        return Detections(np.array([score]), np.array([0]), "a", np.array([box], float))

    windows = [(0, 0, 180, 100), (0, 0, 100, 100), (80, 0, 180, 100)]
    parts = [one(0.9, [0, 0, 9, 9]), one(0.8, [90, 40, 100, 60]), one(0.6, [10, 40, 50, 60])]
    assert merge_tiles(parts, windows, Decoding()).boxes.tolist() == [[0, 0, 9, 9], [90, 40, 130, 60]]


def white_rectangle():
    pixels = np.zeros((200, 300, 3), np.uint8)
    pixels[40:140, 30:180] = 255
    return Example(pixels, np.array([4]), np.array([[0.1, 0.2, 0.6, 0.7]]), np.array([False]))


@pytest.mark.parametrize(
    "transform", [transforms.detection, *(PAPER_RECIPES[key].transform for key in ("vgg", "face"))]
)
@given(seeds, st.booleans())
def test_augmented_boxes_fit_their_objects_exactly(transform, seed, close_mosaic):
    """Each box is filled with the object, and the object lies in a box, unless little of it shows."""
    example = white_rectangle()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("foveal.training.transforms.colour_jitter", lambda pixels, *_: pixels)
        patch.setattr("foveal.training.paper_transforms._photometric_distort", lambda pixels, _: pixels)
        context = TransformContext(np.random.default_rng(seed), (192, 128), close_mosaic, lambda: example)
        changed = transform(example, context)
    assert changed.pixels.shape == (128, 192, 3) and changed.class_ids.tolist() == [4] * len(changed.boxes)
    assert (changed.boxes >= 0).all() and (changed.boxes <= 1).all()
    is_object = changed.pixels.min(2) > 200
    for x1, y1, x2, y2 in (changed.boxes * (192, 128, 192, 128)).round().astype(int):
        assert changed.pixels[y1 + 2 : max(0, y2 - 2), x1 + 2 : max(0, x2 - 2)].min(initial=255) > 200
    if close_mosaic and len(changed.boxes):
        x, y, width, height = cv2.boundingRect(is_object.astype(np.uint8))
        assert changed.boxes[0] * (192, 128, 192, 128) == pytest.approx([x, y, x + width, y + height], abs=2)


def test_a_sliver_of_an_object_is_not_labelled():
    """The zoom is at least 0.8, so a quarter of this object covers 0.0064 of the image or more."""
    example = white_rectangle()._replace(boxes=np.array([[0, 0, 0.2, 0.2]]))
    contexts = (TransformContext(np.random.default_rng(seed), (96, 96), True, None) for seed in range(100))
    boxes = np.vstack([transforms.detection(example, context).boxes for context in contexts])
    assert 50 < len(boxes) < 100 and np.prod(boxes[:, 2:] - boxes[:, :2], axis=1).min() >= 0.0064


def test_detection_augmentation_flips_zooms_and_makes_mosaics():
    example = white_rectangle()

    def boxes(close_mosaic):
        contexts = (
            TransformContext(np.random.default_rng(seed), (96, 96), close_mosaic, lambda: example) for seed in range(60)
        )
        return [transforms.detection(example, context).boxes for context in contexts]

    calm = np.vstack(boxes(close_mosaic=True))
    assert len(calm) == 60 and np.ptp(calm[:, 2] - calm[:, 0]) > 0.15
    assert 18 < (calm[:, 0] + calm[:, 2] > 1).sum() < 42  # unflipped, the object lies to the left
    assert 15 < sum(len(each) > 1 for each in boxes(close_mosaic=False)) < 42


@pytest.mark.parametrize(
    "transform", [transforms.classification, *(PAPER_RECIPES[key].transform for key in ("imagenet", "cifar"))]
)
@given(seeds, st.integers(1, 90), st.integers(1, 90))
def test_any_image_is_augmented_to_the_input_size_and_by_its_seed_alone(transform, seed, width, height):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    example = Example(pixels, np.array([1]), np.zeros((0, 4)), np.zeros(0, bool))
    first, again, *others = (
        transform(
            example, TransformContext(np.random.default_rng(seed + shift), (40, 32), False, lambda: example)
        ).pixels
        for shift in (0, 0, 1, 2, 3)
    )
    assert first.shape == (32, 40, 3) and np.array_equal(first, again)
    assert min(width, height) < 8 or not all(np.array_equal(first, other) for other in others)
