"""No verb loses a file: not to another of the same name, a second run, a full disk or a kill."""

import errno
import io
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from xml.etree import ElementTree

import numpy as np
import pytest
import timm
import torch
from support import lay_out, open_model, scene, shapes, tiny_classifier, write_clip

import foveal
from foveal.compile.to_onnx import to_onnx
from foveal.data.live import LiveReader
from foveal.data.video import VideoReader, open_video_file
from foveal.training.checkpoint import load_checkpoint
from foveal.training.trainer import Trainer


class Killed(BaseException):
    pass


@contextmanager
def fault_at(point, folder, *, kill):
    """Fail the disk operation of this number below `folder`. After a kill, all later ones fail too, as if never tried.

    Yields the list of operations so far.
    """
    operations = []

    def guarded(function, writes=lambda *_, **__: True):
        def call(path, *arguments, **options):
            is_ours = isinstance(path, int) or "dir_fd" in options or str(path).startswith(str(folder))
            if is_ours and writes(*arguments, **options):
                operations.append((function.__name__, path))
                if len(operations) == point + 1 or (kill and len(operations) > point):
                    raise Killed if kill else OSError(errno.ENOSPC, "No space left on device")
            return function(path, *arguments, **options)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Killed, foveal.FovealError):
        for name in ("replace", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, guarded(getattr(os, name)))
        patch.setattr(io, "open", guarded(io.open, lambda mode="r", *_, **__: "r" not in mode))
        yield operations


def visible_files(folder):
    files = {path.relative_to(folder): path for path in folder.rglob("*") if path.is_file()}
    return {str(name): path.read_bytes() for name, path in files.items() if not any(p[0] == "." for p in name.parts)}


def inject_faults(start, job, check, rerun=None):
    """Run `job` on a copy of the folder `start` with a fault at each of its disk operations in turn."""
    kills = random.Random(0)
    for point in range(1000):
        folder = shutil.copytree(start, start.with_name(f"attempt-{point}"))
        with fault_at(point, folder, kill=kills.random() < 0.5) as operations:
            job(folder)
        check(folder)
        if len(operations) <= point:
            assert point >= 2
            return
        (rerun or job)(folder)
        check(folder)


def old_or_new(start, job):
    """A check that each file is as it was, or as a run without faults leaves it."""
    job(finished := shutil.copytree(start, start.with_name("finished")))
    old, new = visible_files(start), visible_files(finished)
    assert old != new

    def check(folder):
        found = visible_files(folder)
        assert found.keys() >= old.keys()
        assert all(content in (old.get(name), new.get(name)) for name, content in found.items())

    return check


@pytest.fixture
def few_images(tmp_path, monkeypatch):
    monkeypatch.setattr("foveal.plots.render", lambda *_: b"a figure")
    return shapes(tmp_path / "data", "classify", train=4, val=2)


def train(data, out, **options):
    return foveal.train(data, out=out, **tiny_classifier | {"epochs": 1, "size": 32} | options)


def test_faults_while_a_run_replaces_another(few_images, tmp_path):
    train(few_images, start := tmp_path / "run", seed=1)
    old = visible_files(start)
    new = visible_files(train(few_images, tmp_path / "finished", seed=2).model.parent)

    def check(folder):
        found = visible_files(folder)
        assert found["model.safetensors"] in (old["model.safetensors"], new["model.safetensors"])
        if found["model.safetensors"] == old["model.safetensors"]:
            assert found["checkpoint.safetensors"] == old["checkpoint.safetensors"]
        load_checkpoint(folder / "checkpoint.safetensors")

    def rerun(folder):
        try:
            train(few_images, folder, seed=2, resume=True)
        except foveal.UsageError:  # the new run had not begun, so the old one is all there is to resume
            train(few_images, folder, seed=2, overwrite=True)
        assert (folder / "model.safetensors").read_bytes() == new["model.safetensors"]

    inject_faults(start, lambda folder: train(few_images, folder, seed=2, overwrite=True), check, rerun)


def test_faults_while_saving_predictions(detector, tmp_path):
    (tmp_path / "in").mkdir()
    scene(np.random.default_rng(0), 2)[0].save(tmp_path / "in/a.jpg")
    write_clip(tmp_path / "in/b.mp4")
    model = foveal.load(detector)
    foveal.predict(model, tmp_path / "in/a.jpg", conf=1, save=(start := tmp_path / "out"))

    def job(folder):
        foveal.predict(model, tmp_path / "in", save=folder)

    inject_faults(start, job, old_or_new(start, job))


def test_faults_while_saving_scores(detector, boxes_data, tmp_path):
    model = foveal.load(detector)
    foveal.evaluate(model, boxes_data, iou=0.1, save=(start := tmp_path / "out"))

    def job(folder):
        foveal.evaluate(model, boxes_data, save=folder)

    inject_faults(start, job, old_or_new(start, job))


def test_faults_while_exporting_never_leave_a_mixed_pair_that_runs(classifier, tmp_path, monkeypatch):
    graph = to_onnx(*open_model(classifier))
    monkeypatch.setattr("foveal.deployment.export.to_onnx", lambda *_, **__: graph)
    monkeypatch.setattr("foveal.deployment.export._largest_error", lambda *_: 0)
    foveal.export(classifier, out=(start := tmp_path / "out") / "m.xml")
    kernel = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    kernel.raw_data = bytes(len(kernel.raw_data))

    def job(folder):
        foveal.export(classifier, out=folder / "m.xml")

    def check(folder):
        """OpenVINO numbers its layers anew each time, so only the weights can be compared."""
        assert (folder / "m.bin").read_bytes() in [(each / "m.bin").read_bytes() for each in (start, finished)]
        assert ElementTree.parse(folder / "m.xml").getroot().tag == "net"

    job(finished := shutil.copytree(start, tmp_path / "finished"))
    inject_faults(start, job, check)
    shutil.copy(finished / "m.bin", start)
    with pytest.raises(foveal.FovealError, match="from another export"):
        foveal.load(start / "m.xml")


def test_faults_while_importing(tmp_path):
    torch.save(timm.create_model("skresnet18", num_classes=2).state_dict(), tmp_path / "pets.pth")
    start = lay_out(tmp_path / "out", {"m.safetensors": b"an earlier model"})

    def job(folder):
        foveal.import_checkpoint(tmp_path / "pets.pth", out=folder / "m.safetensors")

    inject_faults(start, job, old_or_new(start, job))


@pytest.mark.parametrize("failure", ["interrupt", "divergence"])
def test_the_old_run_stays_whole_until_the_new_one_has_a_model(failure, few_images, tmp_path, monkeypatch):
    run, train_step = train(few_images, tmp_path / "run").model.parent, Trainer.train_step
    before = visible_files(run)

    def failing_step(*arguments):
        return signal.raise_signal(signal.SIGINT) or train_step(*arguments) if failure == "interrupt" else None

    with monkeypatch.context() as patch, pytest.raises((KeyboardInterrupt, foveal.FovealError)):
        patch.setattr(Trainer, "train_step", failing_step)
        train(few_images, run, overwrite=True, epochs=30, batch=1)
    assert visible_files(run) == before


def test_a_run_clears_only_foveals_own_partial_files(few_images, tmp_path):
    names = [".partial-0123456789ab.safetensors", ".partial-results.txt"]
    train(few_images, run := lay_out(tmp_path / "run", dict.fromkeys(names, b"left here")))
    assert [(run / name).exists() for name in names] == [False, True]


def test_a_second_run_into_one_folder_is_refused(few_images, tmp_path, monkeypatch):
    train_step, refusals = Trainer.train_step, []

    def step_and_start_another(*arguments):
        for options in ({"overwrite": True}, {"resume": True}):
            with pytest.raises(foveal.FovealError, match="another run is training here") as refusal:
                train(few_images, tmp_path / "run", **options)
            refusals.append(refusal)
        return train_step(*arguments)

    monkeypatch.setattr(Trainer, "train_step", step_and_start_another)
    train(few_images, tmp_path / "run")
    assert refusals


def test_a_metrics_file_that_is_open_in_excel_does_not_end_a_run(few_images, tmp_path, monkeypatch, capsys):
    replace = os.replace

    def as_on_windows(source, target):
        if target.name == "metrics.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    assert train(few_images, tmp_path / "run", epochs=3).history[-1]["epoch"] == 3
    assert capsys.readouterr().err.count("metrics.csv") == 1


def test_drawn_files_never_replace_others_of_the_same_name(detector, tmp_path):
    album = lay_out(tmp_path / "album", {"a.webp": None, "a.jpg": None, "b.mp4": b"a holiday"})
    write_clip(tmp_path / "b.mp4")
    before = visible_files(album)
    for _ in range(2):
        foveal.predict(detector, album / "a.webp", tmp_path / "b.mp4", save=album)
        assert visible_files(album).keys() - before.keys() == {"a-2.jpg", "b-2.mp4"}
    assert before.items() <= visible_files(album).items()

    (album / "a-2.jpg").write_bytes(b"edited since")
    foveal.predict(detector, album / "a.webp", save=album)
    assert (album / "a-2.jpg").read_bytes() == b"edited since" and (album / "a-3.jpg").exists()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("detections.json", ["eval", "MODEL", "DATA", "--save", "."]),
        ("m.bin", ["export", "MODEL", "--out", "m.xml"]),
        ("metrics.csv", ["train", "DATA", "--out", ".", "--overwrite"]),
    ],
)
def test_files_of_fixed_names_are_not_replaced(name, arguments, detector, boxes_data, tmp_path, monkeypatch, command):
    monkeypatch.chdir(lay_out(tmp_path, {name: "someone's work"}))
    done = command(*({"MODEL": detector, "DATA": boxes_data}.get(word, word) for word in arguments))
    assert done.status == 1 and name in done.err
    assert visible_files(tmp_path) == {name: b"someone's work"}


def test_foveals_output_is_never_read_as_data(classifier, few_images):
    data = few_images / "train"
    before = [sample.file for sample in foveal.read_dataset(data).splits["train"]]
    (data / "drawn").mkdir()
    foveal.predict(classifier, data / "disc", save=data / "drawn")
    train(data, data / "disc")
    dataset = foveal.read_dataset(data)
    assert (dataset.classes, dataset.problems) == (["disc", "square"], [])
    assert [sample.file for sample in dataset.splits["train"]] == before


@pytest.mark.parametrize("ending", ["closed pipe", "SIGTERM"])
def test_a_video_is_saved_whole_or_not_at_all(ending, detector, tmp_path):
    write_clip(tmp_path / "clip.mp4", frames=400)
    arguments = "-m", "foveal", "predict", detector, tmp_path / "clip.mp4", "--save", tmp_path / "out", "--json"
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        if ending == "SIGTERM":
            process.terminate()
            process.stdout.read()
        process.stdout.close()
        assert b"The drawn results" not in process.stderr.read()
    assert process.returncode and not os.listdir(tmp_path / "out")


def test_a_cameras_recording_is_kept_when_it_is_stopped(detector, tmp_path, monkeypatch):
    write_clip(tmp_path / "clip.mp4")
    monkeypatch.setattr(LiveReader, "_connect", lambda _: open_video_file(tmp_path / "clip.mp4"))
    predictions = foveal.stream(detector, 0, save=tmp_path / "out")
    frames = [next(predictions).frame for _ in range(3)]
    predictions.close()
    assert frames == sorted(set(frames)) and len(list(VideoReader(tmp_path / "out/camera-0.mp4"))) >= 3
