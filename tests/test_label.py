"""Pre-labels read back as what was predicted, and data sets join by their classes' names."""

import csv

import globox
import numpy as np
import pytest
import torch
from PIL import Image
from support import element, lay_out, open_model, scene, voc, write_clip

import foveal
from foveal.data.merge import merge
from foveal.labelling.writers import csv_text
from foveal.training.data_loader import collate_boxes
from foveal.training.losses import task_aligned_loss
from foveal.training.transforms import Example


@pytest.fixture
def photos(tmp_path):
    """Namesakes, a turned photo, a format that tools do not open, an empty scene and a damaged file."""
    folder = lay_out(tmp_path / "photos", {"test/blank.jpg": None, "bad.jpg": b"no image"})
    exif = Image.Exif()
    exif[0x0112] = 6
    for seed, name in enumerate(["a.jpg", "a.png", "test/a.jpg", "b é.tif"]):
        scene(np.random.default_rng(seed), 2)[0].save(folder / name)
    scene(np.random.default_rng(9), 2)[0].rotate(90, expand=True).save(folder / "turned.jpg", exif=exif)
    return folder


@pytest.mark.parametrize("format", ["yolo", "coco", "voc", "cvat", "label-studio"])
def test_boxes_read_back_as_predicted(format, detector, photos, tmp_path):
    model = foveal.load(detector)
    labelled = foveal.label(model, photos, out=tmp_path / "out", format=format)
    assert [problem.file for problem in labelled.problems] == [str(photos / "bad.jpg")]
    dataset, sources = foveal.read_dataset(labelled), {row["image"]: row["source"] for row in labelled.images}
    assert (dataset.problems, list(dataset.splits), len(dataset.splits["train"])) == ([], ["train"], 6)
    for sample in dataset.splits["train"]:
        wanted = model(sources[sample.path.relative_to(labelled).as_posix()])
        assert [dataset.classes[class_id] for class_id in sample.class_ids] == wanted.labels.tolist()
        np.testing.assert_allclose(sample.boxes, wanted.boxes, atol=0.02)

    readers = {
        "coco": lambda: globox.AnnotationSet.from_coco(labelled.out / "annotations/instances_train.json"),
        "voc": lambda: globox.AnnotationSet.from_pascal_voc(labelled.out / "Annotations"),
        "cvat": lambda: globox.AnnotationSet.from_cvat(labelled.out / "annotations.xml"),
    }
    if format in readers:
        assert readers[format]().nb_boxes() == sum(row["objects"] for row in labelled.images) > 5


@pytest.mark.parametrize("format", [None, "csv", "cvat", "label-studio"])
def test_classes_read_back_as_predicted(format, classifier, classes_data, tmp_path):
    model = foveal.load(classifier)
    dataset = foveal.read_dataset(foveal.label(model, classes_data / "val", out=tmp_path, format=format))
    assert dataset.problems == [] and len(dataset.splits["train"]) == 24
    assert all(model(each.file).labels[0] == dataset.classes[each.class_ids[0]] for each in dataset.splits["train"])


def test_the_least_certain_come_first_and_corrections_are_kept(detector, tmp_path, command):
    write_clip(tmp_path / "clip.mp4", frames=25)
    arguments = "label", detector, tmp_path / "clip.mp4", "--out", tmp_path / "out"
    (facts,) = command(*arguments, "--json").rows
    assert sorted(row["frame"] for row in facts["images"]) == [0, 10, 20]
    review = list(csv.DictReader((tmp_path / "out/review.csv").read_text("utf-8-sig").splitlines()))
    doubts = [float(row["uncertainty"]) for row in review]
    assert doubts == sorted(doubts, reverse=True) and len(doubts) == 3
    (corrected := tmp_path / "out/labels/train/clip_000010.txt").write_text("0 0.5 0.5 0.1 0.1\n")
    assert "never replaced" in command(*arguments).err and corrected.read_text() == "0 0.5 0.5 0.1 0.1\n"


def test_a_class_that_looks_like_a_formula_stays_text(tmp_path):
    text = csv_text([["image", "label"], ["a.jpg", "=1+1"], ["b.jpg", "-"]])
    assert ",'=1+1" in text
    assert foveal.read_dataset(lay_out(tmp_path, {"a.jpg": None, "b.jpg": None, "x.csv": text})).classes == [
        "-",
        "=1+1",
    ]


def one_image_set(folder, *names):
    labels = voc(*(element(name, [9 + row, 9, 60, 60]) for row, name in enumerate(names)))
    return foveal.read_dataset(lay_out(folder, {"a.jpg": None, "a.xml": labels}))


def test_sets_join_by_name(tmp_path):
    first, second = one_image_set(tmp_path / "1", "fox", "sea lion"), one_image_set(tmp_path / "2", "Sea_Lion", "ant")
    joined = merge([first, second], validation=one_image_set(tmp_path / "3", "ant"))
    assert joined.classes == ["fox", "sea lion", "ant"]
    facts = {name: [(s.class_ids.tolist(), s.unlabelled_class_ids) for s in own] for name, own in joined.splits.items()}
    assert facts == {"train": [([0, 1], (2,)), ([1, 2], (0,))], "val": [([2], (0, 1))]}


def test_a_class_that_a_set_does_not_label_gets_no_gradient_from_it(detector):
    network, _ = open_model(detector)
    output = network(torch.randn(1, 3, 96, 96))
    output.logits.retain_grad()
    boxes = np.array([[0.1, 0.1, 0.5, 0.5], [0, 0, 1, 1]])
    targets = collate_boxes([Example(None, np.array([0, 1]), boxes, np.array([False, True]))])
    task_aligned_loss(network, output, targets).total.backward()
    assert output.logits.grad[..., 0].all() and not output.logits.grad[..., 1].any()


def test_two_sets_that_each_label_one_class(boxes_data, detector, tmp_path, command):
    for file in sorted((boxes_data / "train").glob("*.xml")):
        name = ("disc", "square")[int(file.stem[5:]) % 2]
        lines = [line for line in file.read_text().splitlines() if "<object>" not in line or name in line]
        photo = file.with_suffix(".jpg")
        lay_out(tmp_path / name, {file.name: "\n".join(lines), photo.name: photo.read_bytes()})
    sets, options = (
        (tmp_path / "disc", tmp_path / "square"),
        ("--model", detector, "--epochs", 5, "--mirror", "--colour"),
    )
    done = command("train", *sets, "--val", boxes_data, "--out", tmp_path / "run", *options, "--json")
    assert "64 images to train on and 24 to validate" in done.err
    last = list(csv.DictReader((tmp_path / "run/metrics.csv").read_text().splitlines()))[-1]
    assert float(last["ap50"]) > 0.8
