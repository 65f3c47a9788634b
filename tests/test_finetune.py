"""What fine-tuning chooses from the data, and that it keeps the evidence."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from support import read_card, tiny_classifier

import foveal
from foveal.data.images import synthetic_image
from foveal.data.sample import Sample, class_sample
from foveal.models.registry import new_card
from foveal.training import defaults, transforms
from foveal.training.data_loader import DataLoader
from foveal.training.head_fit import fit_class_heads
from foveal.training.initial_model import initial_model
from foveal.training.invariance import probe_augmentations
from foveal.training.losses import task_aligned_loss
from foveal.training.transforms import Augmentation, Example, TransformContext
from foveal.weights.resolve import resolve

ARROW = np.array([[0, 14], [22, 14], [22, 0], [44, 22], [22, 44], [22, 30], [0, 30]])
OUTLINES = {"right": ARROW, "left": ARROW * [-1, 1] + [44, 0], "square": np.array([[0, 0], [44, 0], [44, 44], [0, 44]])}
KINDS = {
    "direction": [("left", (200, 30, 30)), ("right", (200, 30, 30))],
    "shade": [("square", (150, 25, 25)), ("square", (185, 35, 35))],
    "shape": [("square", (200, 30, 30)), ("right", (30, 30, 200))],
}


def drawn_samples(kind, task):
    random, samples = np.random.default_rng(0), []
    for number in range(60):
        (outline, colour), corner = KINDS[kind][number % 2], random.integers(5, 47, 2)
        image = Image.fromarray((synthetic_image((96, 96), number) * random.uniform(0.6, 1)).astype(np.uint8))
        ImageDraw.Draw(image).polygon((OUTLINES[outline] + corner).ravel().tolist(), colour)
        sample = class_sample(str(number), np.array([number % 2]), np.asarray(image))
        if task == "detect":
            sample.boxes, sample.crowd = np.array([[*corner, *corner + 44]], float), np.zeros(1, bool)
        samples.append(sample)
    return samples


@pytest.mark.parametrize("task", ["classify", "detect"])
@pytest.mark.parametrize(("kind", "harmful"), [("direction", {"mirror"}), ("shade", {"colour"}), ("shape", set())])
def test_an_augmentation_that_changes_the_class_is_found(kind, harmful, task):
    verdicts = probe_augmentations(drawn_samples(kind, task), ["a", "b"], "image")
    found = {name for name, verdict in verdicts.items() if not verdict.is_harmless}
    assert harmful <= found if harmful else not found


def test_train_says_what_it_chose_and_obeys_the_switches(tmp_path, command):
    for sample in drawn_samples("direction", "classify"):
        (folder := tmp_path / "set" / ("left", "right")[sample.class_ids[0]]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(sample.pixels).save(folder / f"{sample.file}.png")
    arguments = "train", tmp_path / "set", "--epochs", 1, "--size", 64
    assert "Mirroring is off, since" in command(*arguments, "--out", tmp_path / "a").err
    assert (
        "mirroring on, colour jitter off" in command(*arguments, "--out", tmp_path / "b", "--mirror", "--no-colour").err
    )


@pytest.mark.parametrize("transform", [transforms.detection, transforms.classification])
def test_switched_off_augmentations_leave_direction_and_colour(transform):
    pixels = np.full((64, 64, 3), (200, 0, 0), np.uint8)
    pixels[:, 32:] = (0, 0, 200)
    example = Example(pixels, np.array([0]), np.array([[0.0, 0, 1, 1]]), np.array([False]))
    for seed in range(20):
        context = TransformContext(np.random.default_rng(seed), (64, 64), True, None, Augmentation(False, False))
        row = transform(example, context).pixels[32].tolist()
        assert row.index([200, 0, 0]) < row.index([0, 0, 200])


@given(st.integers(0, 999), st.sampled_from([(0, 0), (0, -4), (-4, 0), (-4, -4)]))
def test_a_classifiers_augmentation_keeps_every_corner(seed, corner):
    pixels, (y, x) = np.zeros((64, 256, 3), np.uint8), corner
    pixels[y : y + 4 or None, x : x + 4 or None] = 255
    example = Example(pixels, np.array([0]), np.zeros((0, 4)), np.zeros(0, bool))
    context = TransformContext(np.random.default_rng(seed), (256, 64), False, None, Augmentation(colour=False))
    assert transforms.classification(example, context).pixels.max() > 200


def test_a_classifier_sees_the_edge_of_a_wide_photo(tmp_path):
    random = np.random.default_rng(0)
    for number in range(60):
        pixels = random.integers(100, 140, (40, 200, 3), dtype=np.uint8)
        pixels[12:26, :14] += 100 * (number % 2)
        (folder := tmp_path / "set" / ("good", "flawed")[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{number}.png")
    run = foveal.train(tmp_path / "set", out=tmp_path / "run", epochs=12, **tiny_classifier | {"size": "160x32"})
    assert foveal.evaluate(run, tmp_path / "set", split="train", backend="torch").metrics["top1"] > 0.97
    samples = foveal.check(tmp_path / "set").dataset.splits["train"]
    assert defaults.input_size(new_card("sk-mobilenetv3", "ab"), samples, from_file=False) == (512, 96)
    assert read_card(run.model).preprocessing.crop is None


def box_sample(class_id, side, photo=(1000, 1000)):
    boxes, flags = np.array([[600.0, 600, 600 + side, 600 + side]]), np.zeros(1, bool)
    return Sample(
        "", np.array([class_id]), boxes, flags, flags, np.ones(1), photo, None, np.zeros((*photo, 3), np.uint8)
    )


@pytest.mark.parametrize(("side", "size", "crop"), [(300, 256, None), (60, 544, 256), (10, 992, 256)])
def test_small_objects_get_a_large_input_and_are_learnt_from_crops(side, size, crop):
    card, samples = new_card("foveal-s", "a"), [box_sample(0, side)]
    assert defaults.input_size(card, samples, from_file=False) == (size, size)
    assert defaults.crop_side(card.resized(size), samples) == crop


def loader_of(samples, size, **options):
    settings = {"batch_size": 8, "seed": 0, "has_boxes": True}
    return DataLoader(samples, transforms.detection, input_size=lambda _: size, **settings, **options)


def test_crops_show_objects_at_full_scale_and_rare_classes_more_often():
    samples = [box_sample(int(number == 0), 20) for number in range(17)]
    loader = loader_of(samples, (1000, 1000), crop=128, balance=True)
    objects = [loader.load(step, 0.9).targets.objects for step in range(17)]
    boxes, class_ids, weights = (torch.cat(parts).flatten(0, 1) for parts in zip(*objects, strict=True))
    assert weights.mean() > 0.75  # a random crop would show an object one time in forty
    assert (128 * (boxes[:, 2] - boxes[:, 0]))[weights > 0].median() == pytest.approx(20, abs=3)
    assert class_ids[weights > 0].float().mean() == pytest.approx(4 / 20, abs=0.05)


def test_the_fitted_head_starts_far_below_a_random_one(boxes_data):
    dataset = foveal.check(boxes_data).dataset
    network, card, *_ = initial_model(resolve("foveal-n"), dataset, {}, pretrained=True)
    loader = loader_of(dataset.splits["train"], (128, 96))
    batch = loader.load(99, 0.9)

    @torch.no_grad()
    def loss():
        images = (batch.images.permute(0, 3, 1, 2) - 116.0) / 58
        total, divisor = task_aligned_loss(network, network(images), batch.targets)
        return total / divisor

    before = loss()
    fit_class_heads(network, card, loader)
    assert loss() < 0.7 * before
