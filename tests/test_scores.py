import json
import shutil

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import lay_out

import foveal
from foveal.boxes import box_sides
from foveal.data.sample import Sample
from foveal.evaluation.result_files import ResultFiles
from foveal.evaluation.scores import score_detections
from foveal.evaluation.voc import PrecisionRecall, best_f1_threshold
from foveal.results import Detections

TWELVE = ["ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"]
TWELVE += ["ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"]


def guesses(sample, classes, random):
    """Each object found a few times, more or less well, and sometimes misnamed."""
    rows = random.integers(len(sample.boxes), size=3 * len(sample.boxes)) if len(sample.boxes) else np.zeros(0, int)
    boxes = sample.boxes[rows] + random.uniform(-0.2, 0.2, (len(rows), 4)) * np.tile(box_sides(sample.boxes[rows]), 2)
    class_ids = np.where(
        random.random(len(rows)) < 0.8, sample.class_ids[rows], random.integers(len(classes), size=len(rows))
    )
    return Detections(np.sort(random.random(len(rows)))[::-1], class_ids, classes, boxes)


def assert_equals_pycocotools(file, dataset, out):
    (samples,), random = dataset.splits.values(), np.random.default_rng(1)
    results = [guesses(sample, dataset.classes, random) for sample in samples]
    scores = score_detections(samples, results, dataset.classes, range(len(dataset.classes)))
    ResultFiles(out, dataset, "val").write(scores, 0)
    truth = COCO(file)
    judge = COCOeval(truth, truth.loadRes(str(out / "detections.json")), "bbox")
    judge.evaluate()
    judge.accumulate()
    judge.summarize()
    assert 0.05 < judge.stats[0] < 0.9
    assert [-1 if (value := scores.metrics[name]) is None else value for name in TWELVE] == pytest.approx(
        judge.stats, abs=1e-6
    )


@pytest.mark.parametrize("seed", range(3))
def test_coco_scores_equal_pycocotools(seed, tmp_path):
    random, notes = np.random.default_rng(seed), []
    for number in range(1, 200):
        box = [*random.uniform(0, 300, 2), *random.uniform(4, 200, 2)]
        facts = {
            "image_id": 7 * int(random.integers(18)),
            "category_id": int(random.choice([3, 8, 90], p=[0.9, 0.02, 0.08])),
        }
        notes.append(
            {"id": number, "bbox": box, "area": 0.7 * box[2] * box[3], "iscrowd": int(number % 9 == 0), **facts}
        )
    images = [{"id": 7 * row, "file_name": f"{row}.jpg", "width": 500, "height": 500} for row in range(20)]
    categories = [{"id": number, "name": f"kind {number}"} for number in (90, 3, 8, 11)]
    content = {"info": {}, "images": images, "annotations": notes, "categories": categories}
    lay_out(tmp_path / "set", {"notes.json": content})
    for image in images:
        Image.new("RGB", (500, 500)).save(tmp_path / "set" / image["file_name"])
    assert_equals_pycocotools(tmp_path / "set/notes.json", foveal.read_dataset(tmp_path / "set"), tmp_path)


def test_coco_scores_equal_pycocotools_on_real_labels(real, tmp_path):
    (file,) = (real / "data/coco50/annotations").glob("instances*.json")
    assert_equals_pycocotools(file, foveal.read_dataset(real / "data/coco50"), tmp_path)


def test_voc_scores_worked_by_hand():
    a, b, hard, missed, nowhere = ([x, 0, x + 9, 9] for x in range(0, 100, 20))
    truths = np.array([a, b, hard, missed], float)
    sample = Sample("", np.zeros(4, int), truths, np.array([0, 0, 1, 0], bool), np.zeros(4, bool), np.full(4, 81.0))
    # Right, ignored, a repeat, wrong, right: precision 1 at recall 1/3, and 1/2 at 2/3.
    found = Detections(np.linspace(0.9, 0.5, 5), np.zeros(5, int), ["fox"], np.array([a, hard, a, nowhere, b], float))
    scores = score_detections([sample], [found], ["fox"], [0])
    assert scores.metrics["voc"] == pytest.approx(1 / 3 + 1 / 6)
    assert scores.metrics["voc07"] == pytest.approx((4 * 1 + 3 * 0.5) / 11)
    assert best_f1_threshold(list(scores.curves.values())) == pytest.approx(0.25)
    nothing = score_detections([sample], [found[:0]], ["fox"], [0]).metrics
    assert nothing["voc"] == nothing["voc07"] == nothing["ap"] == 0


def test_a_recall_of_exactly_three_tenths_counts():
    assert PrecisionRecall(np.ones(3), np.ones(3, bool), 10).eleven_point_average_precision() == pytest.approx(4 / 11)


def test_classes_are_matched_by_name(classifier, classes_data, tmp_path):
    shutil.copytree(classes_data / "val/square", tmp_path / "Square")
    lay_out(tmp_path, {"Aardvark/1.jpg": None})
    whole, part = foveal.evaluate(classifier, classes_data), foveal.evaluate(classifier, tmp_path)
    assert part.metrics["top1"] == whole.per_class["square"]["top1"] > 0.8
    assert part.unmatched == ["Aardvark"]


def test_eval_prints_and_saves(detector, boxes_data, tmp_path, command):
    (facts,) = command("eval", detector, boxes_data, "--split", "val", "--save", tmp_path, "--json").rows
    assert facts["images"] == 24 and set(facts["per_class"]) == {"disc", "square"}
    assert f"AP50 {facts['ap50']:.3f}" in command("eval", detector, boxes_data).out
    lines = sum(len(file.read_text().splitlines()) for file in (tmp_path / "voc").iterdir())
    assert lines == len(json.loads((tmp_path / "detections.json").read_text())) >= 48
    assert "has no split 'test'" in command("eval", detector, boxes_data, "--split", "test").err


def test_three_real_formats_give_the_same_scores(real):
    folder, model = real / "data/voc100", foveal.load("foveal-n")
    first, *others = (
        foveal.evaluate(model, folder / labels, images=folder / "images").metrics
        for labels in ("coco/instances_v2.json", "darknet", "voc")
    )
    assert first["ap50"] > 0.5
    assert others[0]["voc"] == pytest.approx(first["voc"], abs=1e-3)
    assert [other["ap"] for other in others] == pytest.approx([first["ap"]] * 2, abs=1e-3)
