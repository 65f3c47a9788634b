import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image
from support import PHOTO, lay_out, python, scene

import foveal
from foveal import cache
from foveal.boxes import box_iou
from foveal.card import Preprocessing
from foveal.data.video import VideoReader
from foveal.data.video_writer import VideoWriter
from foveal.runtime.preprocess import decode_for, preprocess

SCENE, OBJECTS = scene(np.random.default_rng(5), 2)


@pytest.fixture
def photo(tmp_path):
    (tmp_path / "in").mkdir()
    SCENE.save(tmp_path / "in/a.png")
    return tmp_path / "in/a.png"


def assert_finds(found, objects):
    overlaps = box_iou(np.array([box for _, box in objects], float), found.boxes)
    assert overlaps.max(1).min() > 0.7
    assert found.labels[overlaps.argmax(1)].tolist() == [name for name, _ in objects]


def test_paths_images_and_arrays_give_the_same_boxes(detector, photo):
    model = foveal.load(detector)
    first = model(photo)
    assert_finds(first, OBJECTS)
    with ThreadPoolExecutor(3) as pool:
        others = [*model([str(photo), SCENE, np.asarray(SCENE)] * 3), *pool.map(model, [photo] * 6)]
    for other in others:
        np.testing.assert_allclose(other.boxes, first.boxes, atol=1e-3)
    assert model([]) == []


def test_boxes_are_in_the_originals_pixels(detector, tmp_path):
    SCENE.resize((2560, 1920)).save(tmp_path / "large.jpg")
    assert_finds(foveal.load(detector)(tmp_path / "large.jpg"), [(name, np.multiply(box, 20)) for name, box in OBJECTS])


@pytest.mark.parametrize("backend", ["onnxruntime", "torch"])
def test_back_ends_agree(backend, detector, classifier):
    pytest.importorskip(backend)
    for path in (detector, classifier):
        wanted, found = foveal.load(path, backend="openvino")(SCENE), foveal.load(path, backend=backend)(SCENE)
        assert found.class_ids.tolist() == wanted.class_ids.tolist()
        np.testing.assert_allclose(found.scores, wanted.scores, atol=1e-2)


def test_each_option_changes_the_result(detector):
    model = foveal.load(detector)
    usual, weak, loose = model(SCENE), model(SCENE, conf=0.001), model(SCENE, conf=0.001, iou=1)
    assert len(usual) == 2 < len(weak) < len(loose) and (np.diff(loose.scores) <= 0).all()
    assert (loose.boxes >= 0).all() and (loose.boxes <= (128, 96, 128, 96)).all()
    assert model(SCENE, conf=float(usual.scores.mean())).boxes.tolist() == usual.boxes[:1].tolist()


def test_an_engine_of_batches_keeps_order_errors_and_little_memory(detector, photo, monkeypatch):
    """As on a GPU, where frames that wait to be drawn on must not pile up."""
    monkeypatch.setattr("foveal.runtime.pipeline.MAX_BATCH_BYTES", 3 * 128 * 96 * 3)
    monkeypatch.setattr("foveal.parallel.cpu_count", lambda: 2)
    pipeline, taken = foveal.load(detector, backend="torch").pipeline, []
    images = [np.asarray(SCENE), np.full((96, 128, 3), 125, np.uint8), np.asarray(SCENE), "absent.jpg"] * 25
    outcomes = pipeline.map(
        (taken.append(1) or image for image in images),
        source=lambda image: image,
        sink=lambda _, outcome: outcome.result,
    )
    first = next(outcomes)
    assert pipeline.engine.batch_size > 30 > len(taken)
    assert [None if isinstance(each, Exception) else len(each) for each in [first, *outcomes]] == [2, 0, 2, None] * 25


def test_tiles_find_small_objects_once(detector):
    large = Image.fromarray(np.random.default_rng(0).integers(90, 160, (700, 900, 3), dtype=np.uint8))
    large.paste(SCENE, (410, 300))
    found = foveal.load(detector, tile=112)(large)
    assert_finds(found, [(name, np.add(box, (410, 300) * 2)) for name, box in OBJECTS])
    assert len(found) <= 3


def test_json_lines(detector, classifier, photo, command):
    (row,) = command("predict", detector, photo, "--json").rows
    assert (row["source"], row["frame"]) == (str(photo), None)
    assert list(row["detections"][0]) == ["label", "class_id", "score", "box"]
    assert command("predict", detector, photo, "--conf", 1, "--json").rows[0]["detections"] == []
    (row,) = command("predict", classifier, photo.parent / "*.png", "--json").rows
    assert sum(entry["score"] for entry in row["top"]) == pytest.approx(1, abs=1e-5)


def test_bad_files_are_named_and_the_rest_is_done(detector, photo, command):
    lay_out(photo.parent, {"0.jpg": b"", "1.png": photo.read_bytes()[:500], "2.mp4": b"junk", "._a.png": b"junk"})
    done = command("predict", detector, photo.parent, "absent.jpg", "--json")
    assert done.status == 1 and [row["source"] for row in done.rows] == [str(photo)]
    assert [os.path.basename(line.partition(": ")[0]) for line in done.err.splitlines()][-4:] == [
        "0.jpg",
        "1.png",
        "2.mp4",
        "absent.jpg",
    ]


def test_saved_images_never_collide(detector, tmp_path):
    sources = lay_out(tmp_path, dict.fromkeys(["x/a.jpg", "x/a.bmp", "x/a-2.jpg", "y/A.jpg", "y/deep/a.jpg"]))
    assert len(foveal.predict(detector, sources / "x", sources / "y", save=tmp_path / "out")) == 5
    assert len({str(path).lower() for path in (tmp_path / "out").rglob("*.jpg")}) == 5


def test_saving_never_writes_over_an_input(detector, photo, tmp_path, command):
    before = photo.read_bytes()
    (tmp_path / "link").symlink_to(photo.parent)
    for folder in (photo.parent, tmp_path / "link"):
        done = command("predict", detector, photo.parent, "--save", folder)
        assert done.status == 1 and "would be overwritten" in done.err
    for _ in range(2):
        assert len(command("predict", detector, photo.parent, "--save", photo.parent / "out", "--json").rows) == 1
    assert photo.read_bytes() == before
    assert (np.asarray(Image.open(photo.parent / "out/a.png")) != np.asarray(SCENE)).any()


def test_video_frames_come_in_order_and_are_drawn(detector, tmp_path):
    with VideoWriter(tmp_path / "clip.mp4", Fraction(24)) as writer:
        for number in range(20):
            writer.write(np.asarray(SCENE) if number % 3 else np.full((96, 128, 3), 125, np.uint8))
    found = foveal.predict(detector, tmp_path / "clip.mp4", save=tmp_path / "out")
    assert [(each.frame, len(each.result) > 0) for each in found] == [(number, number % 3 > 0) for number in range(20)]
    drawn = VideoReader(tmp_path / "out/clip.mp4")
    assert (drawn.rate, len(list(drawn))) == (24, 20)


@pytest.mark.latest
def test_written_video_keeps_its_colours(tmp_path):
    frame = np.kron(np.random.default_rng(0).integers(256, size=(3, 4, 3)), np.ones((32, 32, 1))).astype(np.uint8)
    with VideoWriter(tmp_path / "clip.mp4", Fraction(24)) as writer:
        writer.write(frame)
    (read,) = VideoReader(tmp_path / "clip.mp4")
    assert abs(read.pixels.astype(int) - frame)[16::32, 16::32].max() <= 5


@pytest.mark.parametrize("scale", [1, 20])
def test_saving_draws_on_the_whole_original(scale, detector, tmp_path):
    SCENE.resize((128 * scale, 96 * scale)).save(photo := tmp_path / "a.jpg")
    (saved,) = foveal.predict(detector, photo, save=tmp_path / "out")
    assert saved.result.to_dict() == foveal.load(detector)(photo).to_dict()
    drawn = np.asarray(Image.open(tmp_path / "out/a.jpg"), int)
    wanted, plain = foveal.draw(photo, saved.result).astype(int), foveal.read_image(photo)
    is_drawn_on = (wanted != plain).any(2)
    assert abs(drawn - wanted).mean() < 12
    assert abs(drawn - wanted)[is_drawn_on].mean() < 0.5 * abs(drawn - plain)[is_drawn_on].mean()


def test_a_large_jpeg_is_decoded_small_without_changing_the_input(tmp_path):
    Image.fromarray(np.tile(np.asarray(Image.open(PHOTO).convert("RGB")), (9, 9, 1))).save(tmp_path / "a.jpg")
    form = Preprocessing(size=(96, 96), crop=0.875, resample="bicubic")
    (pixels, size), whole = decode_for(tmp_path / "a.jpg", form), np.asarray(Image.open(tmp_path / "a.jpg"))
    assert size == whole.shape[1::-1] and pixels.size < whole.size / 3
    assert abs(preprocess(pixels, form, size).astype(int) - preprocess(whole, form)).mean() < 1


def test_a_mistyped_run_gets_a_suggestion_before_the_data_is_read(detector, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my-run").symlink_to(detector.parent)
    for arguments in (["predict", "my-rnu", PHOTO], ["train", "absent", "--out", "new", "--model", "my-rnu"]):
        assert "Did you mean 'my-run'?" in command(*arguments).err


def test_names_cannot_steer_the_terminal(detector, photo, command):
    done = command("predict", detector, photo.rename(photo.with_name("[red]\x1b[2J.png")))
    assert "[red]\\x1b[2J.png" in done.out


def test_a_cached_model_runs_without_pytorch(detector, photo, tmp_path):
    foveal.load(detector, backend="openvino")(photo)
    copy = shutil.copy(detector, tmp_path / "renamed.safetensors")
    code = "import sys, foveal.cli; assert foveal.cli.run(sys.argv[1:]) == 0; print('torch' in sys.modules)"
    assert python("-c", code, "predict", copy, photo, "--backend", "openvino").stdout.splitlines()[-1] == "False"


def test_a_damaged_or_unwritable_cache_only_costs_time(tmp_path, monkeypatch):
    monkeypatch.setenv("FOVEAL_CACHE", str(tmp_path))
    assert [cache.cached("key", lambda made=made: made) for made in (b"first", b"second")] == [b"first"] * 2
    (entry,) = (tmp_path / "compiled").iterdir()
    entry.write_bytes(entry.read_bytes()[:-1])
    assert cache.cached("key", lambda: b"again") == b"again"
    monkeypatch.setenv("FOVEAL_CACHE", str(entry))
    assert cache.cached("key", lambda: b"elsewhere") == b"elsewhere"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["predict", "foveal-z", PHOTO], 2, "Did you mean"),
        (["predict", "sknet50", PHOTO], 1, "without trained weights"),
        (["predict", PHOTO, PHOTO], 1, "not a foveal model file"),
        (["predict", "foveal-s", PHOTO, "--conf", "7"], 2, "between 0 and 1"),
        (["predict", "foveal-s", PHOTO, "--size", "big"], 2, "N or WxH"),
        (["predict", "foveal-s"], 2, "Give an image"),
        (["predcit"], 2, "predict"),
        (["train", "data"], 2, "--out"),
    ],
)
def test_mistakes_get_one_line(arguments, status, message, command):
    done = command(*arguments)
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1)
    assert message in done.err
