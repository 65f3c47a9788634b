import numpy as np
import pytest
import torch
import torchvision.ops
from hypothesis import given
from hypothesis import strategies as st

from foveal import boxes as geometry
from foveal.runtime.tiles import windows
from foveal.training import augment, recipes
from foveal.training.batches import Draw, View

seeds = st.integers(0, 2**32)


def random_boxes(random, count):
    corners = random.uniform(-20, 80, (count, 2))
    return np.hstack([corners, corners + random.uniform(1, 60, (count, 2))])


@given(seeds)
def test_iou_equals_torchvisions(seed):
    random = np.random.default_rng(seed)
    first, second = random_boxes(random, 7), random_boxes(random, 4)
    np.testing.assert_allclose(
        geometry.iou(first, second), torchvision.ops.box_iou(*map(torch.tensor, (first, second)))
    )


@given(seeds, st.integers(0, 300), st.floats(0.1, 0.9), st.integers(1, 100))
def test_suppression_equals_torchvisions(seed, count, overlap, limit):
    random = np.random.default_rng(seed)
    columns = random_boxes(random, count), random.random(count), random.integers(3, size=count)
    boxes, scores, class_ids = map(torch.tensor, columns)
    wanted = torchvision.ops.batched_nms(boxes + 20, scores, class_ids, overlap)[:limit]
    assert geometry.suppress(*columns, overlap=overlap, limit=limit).tolist() == wanted.tolist()


@given(st.integers(1, 700), st.integers(1, 700), st.integers(32, 400))
def test_tiles_cover_the_image(width, height, tile):
    covered, places = np.zeros((height, width), bool), windows((width, height), tile)
    for x1, y1, x2, y2 in places[1:] or places:
        assert x2 - x1 <= tile and y2 - y1 <= tile and x2 <= width and y2 <= height
        covered[y1:y2, x1:x2] = True
    assert covered.all()


@pytest.mark.parametrize(
    "change", [augment.for_detection, recipes.PAPERS["vgg"].augment, recipes.PAPERS["face"].augment]
)
@given(seeds, st.floats(0, 1))
def test_augmented_boxes_stay_on_their_objects(change, seed, progress):
    pixels = np.zeros((200, 300, 3), np.uint8)
    pixels[40:140, 30:180] = 255
    view = View(pixels, np.array([4]), np.array([[0.1, 0.2, 0.6, 0.7]]), np.array([False]))
    changed = change(view, Draw(np.random.default_rng(seed), (192, 128), progress, lambda: view))
    assert changed.pixels.shape == (128, 192, 3)
    assert changed.class_ids.tolist() == [4] * len(changed.boxes)
    assert (changed.boxes >= 0).all() and (changed.boxes <= 1).all() and (geometry.sides(changed.boxes) > 0).all()
    for x1, y1, x2, y2 in (changed.boxes * (192, 128, 192, 128)).round().astype(int):
        inside = changed.pixels[y1 + 3 : max(0, y2 - 3), x1 + 3 : max(0, x2 - 3)].mean(2)
        assert not inside.size or (inside.min() > 100 and np.ptp(inside) < 25)


@pytest.mark.parametrize(
    "change", [augment.for_classification, recipes.PAPERS["imagenet"].augment, recipes.PAPERS["cifar"].augment]
)
@given(seeds, st.integers(1, 90), st.integers(1, 90))
def test_any_image_is_augmented_to_the_input_size_and_by_its_seed_alone(change, seed, width, height):
    pixels = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
    view = View(pixels, np.array([1]), np.zeros((0, 4)), np.zeros(0, bool))
    first, second = (change(view, Draw(np.random.default_rng(seed), (40, 32), 0, lambda: view)) for _ in range(2))
    assert first.pixels.shape == (32, 40, 3) and np.array_equal(first.pixels, second.pixels)
