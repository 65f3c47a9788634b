"""Cases in which a plausible result would be a wrong one."""

import json
import shutil
import tracemalloc
from dataclasses import replace
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import PHOTO, element, lay_out, open_model, read_card, scene, scramble_norms, shapes, tiny_classifier, voc

import foveal
from foveal import fonts
from foveal.card import Decoding
from foveal.data.images import synthetic_image
from foveal.data.sample import Sample
from foveal.evaluation.scores import score_detections
from foveal.nn import RFB
from foveal.results import Detections
from foveal.training.splits import choose_splits
from foveal.weights.networks import save_network

SCENE = scene(np.random.default_rng(5), 2)[0]
GRID = np.array([[x, y, x + 8, y + 8] for x in range(0, 200, 10) for y in range(0, 200, 10)], float)


def sample_of(boxes):
    nothing = np.zeros(len(boxes), bool)
    return Sample("a.jpg", np.zeros(len(boxes), int), boxes, nothing, nothing, np.full(len(boxes), 64.0))


def detections_of(boxes):
    return Detections(np.linspace(0.9, 0.5, len(boxes), dtype=np.float32), np.zeros(len(boxes), int), ["a"], boxes)


def test_a_model_keeps_the_weights_that_it_was_loaded_with(classifier, tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path / "cache"))
    wanted = foveal.load(classifier, backend="torch")(SCENE).scores
    model = foveal.load(shutil.copy(classifier, tmp_path / "m.safetensors"), backend="openvino")
    network, card = open_model(classifier)
    torch.nn.init.zeros_(network.classifier.weight)
    save_network(network, card, tmp_path / "m.safetensors")
    for each in (model, foveal.load(classifier, backend="openvino")):
        np.testing.assert_allclose(each(SCENE).scores, wanted, atol=1e-2)


def test_four_hundred_perfect_detections_score_one():
    scores = score_detections([sample_of(GRID)], [detections_of(GRID)], ["a"], [0])
    assert (scores.metrics["ap50"], scores.metrics["ar100"], scores.to_dict()["max_detections"]) == (1, 0.25, 800)


def test_the_cap_on_detections_follows_the_data_can_be_set_and_says_when_it_bites(detector, tmp_path, command):
    SCENE.resize((200, 200)).save(tmp_path / "a.jpg")
    (tmp_path / "a.xml").write_text(voc(*(element("disc", box) for box in GRID), size=(200, 200)))
    assert (
        read_card(foveal.train(tmp_path, out=tmp_path / "run", model=detector, epochs=1, size=64).model).decoding.limit
        == 800
    )
    capped, whole = (command("predict", detector, tmp_path / "a.jpg", "--max-detections", n, "--json") for n in (1, 2))
    assert (len(capped.rows[0]["detections"]), capped.rows[0]["truncated"]) == (1, True)
    assert "--max-detections" in capped.err and "--max-detections" not in whole.err and "truncated" not in whole.rows[0]


def test_the_initial_model_is_kept_with_its_size_if_training_makes_it_worse(
    classifier, classes_data, tmp_path, command
):
    for name, other in [("disc", "square"), ("square", "disc")]:
        shutil.copytree(classes_data / "train" / other, tmp_path / "data/train" / name)
    shutil.copytree(classes_data / "val", tmp_path / "data/val")
    done = command(
        "train", tmp_path / "data", "--model", classifier, "--out", tmp_path / "run", "--epochs", 4, "--lr", 3
    )
    assert "The initial model at" in done.err and "that one is kept" in done.err and "With only 24 images" in done.out
    torch.testing.assert_close(foveal.create(tmp_path / "run").state_dict(), foveal.create(classifier).state_dict())


def test_a_model_file_keeps_its_input_size_unless_objects_are_too_small(detector, tmp_path):
    sizes = []
    for side in (300, 20):
        data = tmp_path / str(side)
        data.mkdir()
        SCENE.resize((640, 640)).save(data / "a.jpg")
        (data / "a.xml").write_text(voc(element("fox", [0, 0, side, side]), size=(640, 640)))
        sizes.append(read_card(foveal.train(data, out=data / "run", model=detector, epochs=1).model).preprocessing.size)
    assert sizes[0] == (96, 96) and sizes[1][0] > 256


@pytest.mark.parametrize(
    "change", [["--model", "sknet50"], ["--recipe", "paper"], ["--backbone", "resnet18"], ["--seed", 1], ["--lr", 1]]
)
def test_a_run_is_not_resumed_with_other_options(change, classifier, classes_data, tmp_path, command):
    arguments = "train", classes_data, "--out", shutil.copytree(classifier.parent, tmp_path / "run"), "--resume"
    done = command(*arguments, *change)
    assert done.status == 2 and change[0] in done.err
    assert command(*arguments, "--model", "sknet26", "--recipe", "default", "--seed", 0, "--no-pretrained").status == 0


def clips(folder, count, frames):
    """Class folders of short clips, whose frames differ by a small shift."""
    for clip in range(count):
        pixels = synthetic_image((120, 90), clip)
        (folder / "ab"[clip % 2]).mkdir(parents=True, exist_ok=True)
        for frame in range(frames):
            Image.fromarray(pixels[:, frame : frame + 100]).save(folder / "ab"[clip % 2] / f"{clip}_{frame:02}.jpg")
    return folder


@pytest.mark.parametrize("seed", range(3))
def test_near_twins_stay_on_one_side_of_an_automatic_split(seed, tmp_path):
    _, train, val, *_ = choose_splits(foveal.check(clips(tmp_path, 20, 4)), seed)
    train_clips, val_clips = ({sample.path.stem.partition("_")[0] for sample in part} for part in (train, val))
    assert len(val) == 8 and not train_clips & val_clips


def test_a_class_from_one_video_is_validated_on_a_run_of_its_frames(tmp_path):
    val = choose_splits(foveal.check(clips(tmp_path, 2, 20)), 0).val
    frames = [int(sample.path.stem[-2:]) for sample in val]
    assert [sample.class_ids[0] for sample in val] == [0, 0, 1, 1] and np.diff(frames)[::2].tolist() == [1, 1]


def test_near_twins_are_reported_across_named_splits(tmp_path):
    clips(tmp_path / "train", 4, 1)
    (tmp_path / "test/a").mkdir(parents=True)
    Image.open(tmp_path / "train/a/2_00.jpg").resize((300, 270)).save(tmp_path / "test/a/larger.png")
    for name, seed in [("test/a/other.png", 8), ("train/a/boxed.png", 9)]:  # they share only their black bars
        Image.fromarray(np.pad(synthetic_image((60, 200), seed), [(0, 0), (70, 70), (0, 0)])).save(tmp_path / name)
    assert foveal.check(tmp_path).shared == [(str(tmp_path / "train/a/2_00.jpg"), str(tmp_path / "test/a/larger.png"))]


def test_eval_scores_the_images_that_training_set_aside(tmp_path):
    run = foveal.train(clips(tmp_path / "data", 20, 1), out=tmp_path / "run", epochs=1, **tiny_classifier)
    wanted = [sample.path.name for sample in choose_splits(foveal.check(tmp_path / "data"), 0).val]
    scores = foveal.evaluate(run, (tmp_path / "data").rename(tmp_path / "moved"), backend="torch")
    assert (scores.split, [sample.path.name for sample in scores.samples]) == ("val", wanted) and len(wanted) == 2
    assert len(foveal.evaluate(run, tmp_path / "moved", split="train", backend="torch").samples) == 20


def test_an_rfb_whose_batchnorm_cannot_be_folded_fuses_to_the_same_answers():
    block, images = scramble_norms(RFB(16, scale=0.1)), torch.randn(1, 16, 6, 6)
    block.project.conv.register_forward_hook(lambda *_: None)
    torch.testing.assert_close(foveal.fuse(block)(images), block(images), atol=1e-4, rtol=1e-4)


def test_selective_says_when_it_can_convert_nothing():
    with pytest.raises(foveal.UsageError, match="no plain 3x3"):
        foveal.selective(timm.create_model("convnext_atto"))


def test_weak_detections_are_scored_but_the_papers_networks_keep_their_protocol(detector, boxes_data):
    assert 0.001 < min(found.scores.min() for found in foveal.evaluate(detector, boxes_data).results) < 0.01
    half = [sample_of(np.array([[0, 0, 9, 9.0]]))], [detections_of(np.array([[0, 0, 9, 4.0]]))]
    by_protocol = [score_detections(*half, ["a"], [0], each) for each in (Decoding(), Decoding(inclusive=True))]
    assert [scores.metrics["voc"] for scores in by_protocol] == [1, 0]


def test_scoring_takes_little_memory_for_each_detection():
    samples, results = [sample_of(GRID[:5])] * 300, [detections_of(GRID[:300])] * 300
    tracemalloc.start()
    score_detections(samples, results, ["a"], [0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * 300 * 300


def test_a_name_that_no_font_has_is_drawn_as_its_number(monkeypatch):
    monkeypatch.setattr("foveal.fonts._installed_fonts", list)
    found = detections_of(np.array([[20, 40, 90, 90.0]]))
    chinese, numbered, greek = (
        foveal.draw(SCENE, replace(found, classes=[name])) for name in ("安全帽", "class 0", "κράνος")
    )
    assert np.array_equal(chinese, numbered) and not np.array_equal(greek, numbered)


def test_an_installed_font_draws_what_the_default_one_lacks(monkeypatch):
    """STIX, which Matplotlib ships too, has mathematical symbols that DejaVu Sans lacks."""
    stix = Path(matplotlib.get_data_path(), "fonts/ttf", "STIXGeneral.ttf")
    monkeypatch.setattr(fonts, "_installed_fonts", lambda: [fonts.default_font(), stix])
    assert fonts.font_for("\u2a0f\u29bf") == stix and fonts.legible_name("\u2a0f\u29bf", 3) == "\u2a0f\u29bf"


def test_scores_are_not_lost_to_a_file_name(detector, tmp_path):
    long = "长" * 200
    labels = voc(element("disc", [5, 5, 50, 50]), element(long, [5, 5, 50, 50]), element("a/b", [5, 5, 50, 50]))
    SCENE.save(lay_out(tmp_path / "data", {"my photo.xml": labels}) / "my photo.jpg")
    foveal.evaluate(detector, tmp_path / "data", save=tmp_path / "out")
    rows = [line.split() for file in (tmp_path / "out/voc").iterdir() for line in file.read_text().splitlines()]
    assert rows and {(row[0], len(row)) for row in rows} == {("my%20photo", 6)}
    assert json.loads((tmp_path / "out/detections.json").read_text())[0]["image_id"] == "my photo"


def test_only_check_fails_on_problems(detector, tmp_path, command):
    data = shapes(tmp_path / "data", "detect", train=4, val=2)
    lay_out(data, {"train/orphan.xml": voc(element("disc", [5, 5, 50, 50]))})
    assert command("check", data).status == 1
    assert command("train", data, "--model", detector, "--out", tmp_path / "run", "--epochs", 1).status == 0
    assert command("eval", detector, data).status == 0


def test_wrong_calls_are_told_the_way(detector, classes_data, tmp_path):
    assert len(foveal.predict(detector, [PHOTO, PHOTO])) == 2
    with pytest.raises(foveal.UsageError, match="call the model"):
        foveal.predict(detector, np.asarray(SCENE))
    with pytest.raises(foveal.UsageError, match="This RFB fails on RGB images"):
        foveal.train(classes_data, out=tmp_path / "run", model=RFB(8))
    with pytest.raises(foveal.UsageError, match="`backbone` is for foveal's own detectors"):
        foveal.train(classes_data, out=tmp_path / "run", backbone="resnet18")
    assert not (tmp_path / "run").exists()
    with pytest.raises(foveal.FovealError, match="has no model yet"):
        foveal.load(lay_out(tmp_path / "run", {"checkpoint.safetensors": b""}))
