import csv
import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from support import element, lay_out, read_card, tiny_classifier, tiny_detector, voc

import foveal
from foveal.models.registry import build, new_card
from foveal.training import trainer
from foveal.training.checkpoint import load_checkpoint
from foveal.training.initial_model import initial_model
from foveal.training.splits import choose_splits
from foveal.training.trainer import Trainer
from foveal.weights.networks import save_network
from foveal.weights.resolve import resolve


def weights(run):
    return safetensors.torch.load_file(Path(run) / "checkpoint.safetensors")


def interrupted(data, out, number, options):
    """Start a fixture's run in a process of its own, and signal it once it has a checkpoint to lose."""
    code = f"import foveal; foveal.train('{data}', out='{out}', **{options})"
    process = subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent, stderr=subprocess.DEVNULL)
    file = out / "checkpoint.safetensors"
    while process.poll() is None and not (file.exists() and load_checkpoint(file).state.step):
        time.sleep(0.1)
    process.send_signal(number)
    process.wait()
    assert not load_checkpoint(file).state.finished


def test_a_detector_learns_and_reloads(detector_run, boxes_data):
    assert detector_run.best["ap50"] > 0.8
    assert foveal.evaluate(detector_run, boxes_data).metrics["ap50"] == pytest.approx(
        detector_run.best["ap50"], abs=0.03
    )
    folder = detector_run.model.parent
    assert {"curves.png", "precision-recall.png", "samples.jpg"} < set(os.listdir(folder))
    assert len(list(csv.DictReader((folder / "metrics.csv").read_text().splitlines()))) == 30
    assert read_card(detector_run.model).decoding.conf != 0.3


def test_a_classifier_learns_and_reloads(classifier_run, classes_data):
    assert foveal.evaluate(classifier_run, classes_data).metrics["top1"] > 0.9
    assert (classifier_run.model.parent / "confusion.png").exists()


@pytest.mark.parametrize(
    ("number", "data", "options"),
    [
        (signal.SIGKILL, "classes_data", tiny_classifier | {"epochs": 8}),
        (signal.SIGINT, "boxes_data", tiny_detector | {"epochs": 3}),
    ],
)
def test_a_broken_run_resumes_to_the_same_weights(number, data, options, request, tmp_path, tmp_path_factory, command):
    data = request.getfixturevalue(data)
    whole = foveal.train(data, out=tmp_path_factory.mktemp("whole"), **options).model
    interrupted(data, tmp_path, number, options)
    assert number == signal.SIGKILL or foveal.load(tmp_path, backend="torch").classes == ("disc", "square")
    assert command("train", data, "--out", tmp_path, "--resume").status == 0
    torch.testing.assert_close(weights(tmp_path), weights(whole.parent), atol=0, rtol=0)
    assert (tmp_path / "model.safetensors").read_bytes() == whole.read_bytes()


def test_a_run_is_not_overwritten_unasked(classifier, classes_data, tmp_path, command):
    run = shutil.copytree(classifier.parent, tmp_path / "run")
    refused = command("train", classes_data, "--out", run)
    assert refused.status == 1 and "--overwrite" in refused.err
    assert "finished" in command("train", classes_data, "--out", run, "--resume").err
    assert command("train", classes_data, "--out", run, "--model", run, "--overwrite").status == 1
    assert (run / "model.safetensors").read_bytes() == classifier.read_bytes()


def test_a_full_disk_leaves_the_last_checkpoint(classes_data, tmp_path, monkeypatch):
    room = iter(range(3))

    def sync(_):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(foveal.FovealError, match="No space left"):
        patch.setattr("os.fsync", sync)
        foveal.train(classes_data, out=tmp_path, epochs=4, **tiny_classifier)
    assert not list(tmp_path.glob(".partial*")) and load_checkpoint(tmp_path / "checkpoint.safetensors").state.step > 0
    assert foveal.train(classes_data, out=tmp_path, resume=True).history[-1]["epoch"] == 4


def test_a_non_finite_loss_names_its_images_and_spares_the_weights(classes_data, tmp_path, monkeypatch, capsys):
    compute_loss, train_step, batches = trainer.compute_loss, Trainer.train_step, []

    def spoil_the_first(network, output, *rest):
        return compute_loss(network, output * torch.nan if len(batches) == 1 else output, *rest)

    monkeypatch.setattr(Trainer, "train_step", lambda *given: batches.append(given[1]) or train_step(*given))
    monkeypatch.setattr(trainer, "compute_loss", spoil_the_first)
    foveal.train(classes_data, out=tmp_path, epochs=1, **tiny_classifier)
    assert ", ".join(batches[0].files) in capsys.readouterr().err
    assert all(tensor.isfinite().all() for tensor in weights(tmp_path).values())


def test_minutes_end_a_run_whose_schedule_is_complete(classes_data, tmp_path, monkeypatch):
    reached, train_step, clock = [], Trainer.train_step, SimpleNamespace(monotonic=lambda: 2 * len(reached) + 1)
    for module in ("caller", "training.budget", "training.loop", "training.validator"):
        monkeypatch.setattr(f"foveal.{module}.time", clock)  # each step takes two seconds, and nothing else any
    monkeypatch.setattr(Trainer, "train_step", lambda *given: reached.append(given[-1]) or train_step(*given))
    trained = foveal.train(classes_data, out=tmp_path, minutes=1, **tiny_classifier)
    assert 50 < trained.history[-1]["seconds"] < 60 and reached[-1] > 0.95


def test_class_heads_are_reused_by_name(detector, tmp_path, capsys):
    labels = voc(element("square", [5, 5, 50, 50]), element("arrow", [60, 5, 90, 50]))
    dataset = foveal.read_dataset(lay_out(tmp_path, {"a.jpg": None, "a.xml": labels}))
    network, card, *_ = initial_model(resolve(detector), dataset, {}, pretrained=True)
    assert card.classes == ("arrow", "square") and "knows 1 of the 2 classes" in capsys.readouterr().err
    old, new = foveal.create(detector).state_dict(), network.state_dict()
    for name, tensor in new.items():
        assert torch.equal(tensor[1], old[name][1]) if ".logits." in name else torch.equal(tensor, old[name])
    assert not torch.equal(new["heads.0.logits.weight"][0], old["heads.0.logits.weight"][0])


def test_one_image_trains(tmp_path):
    lay_out(tmp_path / "data", {"a.jpg": None, "a.xml": voc(element("fox", [5, 5, 50, 50]))})
    assert foveal.train(tmp_path / "data", out=tmp_path / "run", epochs=2, **tiny_detector).best["loss"] > 0


def test_validation_is_set_aside_by_seed_and_never_from_test(classes_data):
    report = foveal.check(classes_data)
    dataset = report.dataset
    dataset.splits["test"] = dataset.splits.pop("val")
    (train, val), (_, again), (_, other) = (choose_splits(report, seed)[1:3] for seed in (0, 0, 1))
    assert val == again != other
    assert not set(train) & set(val) and {*train, *val} == set(dataset.splits["train"])


@pytest.mark.parametrize(
    "options", [{"model": "rfb-face-320", "size": 96}, {"model": "rfbnet300-mobilenet", "size": 32}, tiny_classifier]
)
def test_the_papers_recipes_lower_the_loss(options, boxes_data, classes_data, tmp_path):
    data = classes_data if options is tiny_classifier else boxes_data
    history = foveal.train(
        data, out=tmp_path, recipe="paper", epochs=4, batch=16, **options | {"pretrained": False}
    ).history
    assert history[-1]["loss"] < history[0]["loss"]


def test_the_command_needs_no_options(boxes_data, tmp_path, command):
    done = command("train", boxes_data, "--out", tmp_path, "--epochs", 4, "--json")
    assert "Training foveal-s at" in done.err and done.rows[0]["best"]["ap50"] > 0.5


@pytest.mark.parametrize(("classes", "kept"), [(["face"], False), (["disc"], True)])
def test_the_face_backbone_is_preserved_only_for_classes_that_it_knows(classes, kept, boxes_data, tmp_path):
    card = new_card("rfb-face-320", classes)
    save_network(build(card), card, tmp_path / "old.safetensors")
    run = foveal.train(boxes_data, model=tmp_path / "old.safetensors", out=tmp_path / "run", epochs=1, size=64)
    before, after = (foveal.create(path).backbone[0].conv.weight for path in (tmp_path / "old.safetensors", run))
    assert torch.allclose(before, after) == kept
