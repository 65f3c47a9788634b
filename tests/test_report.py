"""Precision and recall at the thresholds in use, suspect labels, and the report in a real browser."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from support import element, lay_out, shapes, voc

import foveal
from foveal.card import Decoding
from foveal.data.sample import Sample
from foveal.evaluation.error_kinds import Kind, classify_errors
from foveal.evaluation.voc import PrecisionRecall, with_best_thresholds
from foveal.models.registry import new_card
from foveal.weights.model_file import read_model_file
from foveal.weights.networks import load_network, save_network

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"> it's {{ 7*7 }}"


def test_each_kind_of_error():
    boxes, flags = np.array([[0.0, 0, 100, 100], [200, 0, 300, 100]]), np.zeros(2, bool)
    sample = Sample("", np.array([0, 1]), boxes, flags, flags, np.ones(2))
    found = [[0, 0, 100, 100], [5, 0, 100, 100], [200, 0, 300, 100], [0, 0, 100, 30], [500, 0, 600, 100]]
    detections = foveal.Detections(np.linspace(0.9, 0.5, 5), np.zeros(5, int), "ab", np.array(found, float))
    kinds, objects = classify_errors(sample, detections, Decoding())
    assert kinds.tolist() == [Kind.CORRECT, Kind.DUPLICATE, Kind.WRONG_CLASS, Kind.LOOSE, Kind.FALSE]
    assert objects.tolist() == [0, 0, 1, 0, -1]


def test_a_class_with_low_scores_gets_a_low_threshold():
    hits = np.arange(60) < 30
    curves = {name: PrecisionRecall(np.linspace(top, 0, 60), hits, 30) for name, top in [("sure", 1), ("shy", 0.2)]}
    decoding = with_best_thresholds(Decoding(), curves | {"rare": PrecisionRecall(np.ones(1), hits[:1], 1)})
    assert decoding.thresholds(["sure", "shy", "rare"]) == [0.5, 0.1, decoding.conf]


@pytest.mark.parametrize("conf", [None, 0.05, {"disc": 0.9}])
def test_precision_and_recall_are_those_of_predict(conf, detector, boxes_data):
    model, samples = foveal.load(detector), foveal.read_dataset(boxes_data).splits["val"]
    labels = np.concatenate([found.labels for found in model([sample.file for sample in samples], conf=conf)])
    for name, row in foveal.evaluate(model, boxes_data, conf=conf).per_class.items():
        hits = row["recall"] * row["objects"]
        assert (hits / row["precision"] if hits else 0) == pytest.approx((labels == name).sum() if hits else 0)


def test_thresholds_by_class_in_calls_and_commands(detector, boxes_data, command):
    model, photos = foveal.load(detector), sorted((boxes_data / "val").glob("*.jpg"))[:6]
    everything = np.concatenate([found.labels for found in model(photos)])
    for options in ({"conf": {"disc": 1}}, {"classes": "Square"}):
        kept = np.concatenate([found.labels for found in model(photos, **options)])
        assert kept.tolist() == everything[everything == "square"].tolist() != []
    rows = command("predict", detector, *photos, "--conf", "square=1", "--json").rows
    assert {each["label"] for row in rows for each in row["detections"]} == {"disc"}
    assert "Did you mean 'disc'" in command("predict", detector, photos[0], "--conf", "disk=0.1").err


def test_planted_label_errors_lead_the_suspects(detector, tmp_path):
    data = shapes(tmp_path, "detect", val=40) / "val"
    renamed, deleted = data / "val3.xml", data / "val7.xml"
    first, second = ("disc", "square") if "disc" in renamed.read_text() else ("square", "disc")
    renamed.write_text(renamed.read_text().replace(first, second, 1))
    deleted.write_text("".join(line for row, line in enumerate(deleted.read_text().splitlines(True)) if row != 3))
    suspects = foveal.evaluate(detector, tmp_path).to_dict()["suspects"]
    assert {(row["source"], row["kind"]) for row in suspects[:2]} == {
        (str(data / "val3.jpg"), "wrong class"),
        (str(data / "val7.jpg"), "missing"),
    }


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        page = browser.new_page()
        page.faults = []
        page.on("pageerror", lambda error: page.faults.append(error))
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or page.faults.append(request))
        yield page
        browser.close()


def class_row(page, name):
    return page.locator("#class-table tr", has_text=name).locator("td").all_inner_texts()


def test_the_detectors_page_agrees_with_eval_at_each_threshold(page, detector, tmp_path):
    data = shapes(tmp_path / "data", "detect", val=12)
    for file in data.glob("val/*.xml"):
        file.write_text(file.read_text().replace("disc", HOSTILE.replace("<", "&lt;")))
    lay_out(data, {"val/blank.jpg": None, "val/blank.xml": voc(element("square", [9, 9, 60, 60]))})
    file = read_model_file(detector)
    card = new_card(file.card.architecture, [HOSTILE, "square"], **file.card.options).resized(96)
    save_network(load_network(file), card, tmp_path / "model.safetensors")
    model = foveal.load(tmp_path / "model.safetensors")
    foveal.evaluate(model, data, report=tmp_path / "report.html")

    page.goto((tmp_path / "report.html").as_uri())
    for conf in (0.04, 0.5):
        page.locator("#threshold").fill(str(conf))
        for name, row in foveal.evaluate(model, data, conf=conf).per_class.items():
            shown, _, _, precision, recall, *_ = class_row(page, name)
            assert (shown, precision, recall) == (name, f"{row['precision']:.1%}", f"{row['recall']:.1%}")
    page.select_option("#class", label="square")
    page.locator("#kinds").get_by_text("missed").click()
    assert "blank.jpg" in page.inner_text("#gallery") and page.locator("#gallery .box.truth").count()
    page.locator("#confusion td[title='square, taken for background']").click()
    assert "blank.jpg" in page.inner_text("#gallery")
    page.locator("#gallery figure").first.click()
    page.wait_for_selector("#zoom img")
    assert not page.faults and page.title() != "run"


def test_training_leaves_a_classifiers_page(page, classifier_run):
    page.goto((classifier_run.model.parent / "report.html").as_uri())
    assert f"{classifier_run.best['top1']:.3f}" in page.inner_text("#figures")
    page.locator("#threshold").fill("1")
    assert class_row(page, "disc")[4] == "0.0%" and page.locator("#gallery figure").count() == 12
    assert not page.faults
