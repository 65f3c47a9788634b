"""Streams, from servers on localhost; and tracking."""

import time
from contextlib import closing
from fractions import Fraction
from itertools import islice

import numpy as np
import pytest
from PIL import Image, ImageDraw
from servers import PASSWORD, USER, camera
from support import ROOT, python, write_clip

import foveal
from foveal.data.live import without_secrets
from foveal.data.video import VideoReader
from foveal.data.video_writer import VideoWriter


@pytest.fixture(scope="module")
def model(detector):
    return foveal.load(detector)


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_slow_reader_gets_the_newest_frame_and_survives_a_cut(scheme, model, tmp_path, capfd):
    with camera(frames=70) as server:
        url, seen = f"{scheme}://{USER}:{PASSWORD}@{server.address}/live", []
        with closing(foveal.stream(model, url, save=tmp_path)) as predictions:
            for prediction in predictions:
                seen.append(prediction)
                time.sleep(0.2)
                if server.connections > 1 and prediction.frame > 80:
                    break
    assert np.median(np.diff([each.frame for each in seen])) >= 5 and all(np.diff([each.time for each in seen]) > 0)
    assert seen[0].pixels.shape == (96, 128, 3) and seen[0].source == f"{scheme}://{server.address}/live"
    (recording,) = tmp_path.glob("*.mp4")
    assert len(list(VideoReader(recording))) >= len(seen)
    assert PASSWORD not in "".join([*capfd.readouterr(), str(recording), repr(seen)])


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_wrong_password_is_not_repeated(scheme, model, capfd):
    with camera(frames=5) as server:
        (prediction,) = foveal.predict(model, f"{scheme}://{USER}:wrong-word@{server.address}/live?token=wrong-word")
    assert "cannot be opened" in str(prediction.error)
    assert "wrong-word" not in "".join([*capfd.readouterr(), repr(prediction)])


def test_a_stream_that_stays_away_ends_in_an_error(model, monkeypatch):
    monkeypatch.setattr("foveal.data.live.RECONNECT_SECONDS", 0.7)
    with camera(frames=60) as server:
        predictions = foveal.stream(model, f"http://{USER}:{PASSWORD}@{server.address}/live")
        assert next(predictions).error is None
        server.frames = 0
        assert "its frames have stopped" in str(list(predictions)[-1].error)


def test_a_files_url_is_read_whole_and_every_picks_frames(model, tmp_path):
    write_clip(tmp_path / "clip.mp4", frames=9)
    with camera(frames=0, clip=(tmp_path / "clip.mp4").read_bytes()) as server:
        for source in (tmp_path / "clip.mp4", f"http://{USER}:{PASSWORD}@{server.address}/clip.mp4"):
            frames = [(each.frame, each.time) for each in islice(foveal.stream(model, source, every=4), 9)]
            assert frames == [(0, 0), (4, pytest.approx(0.4)), (8, pytest.approx(0.8))]


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://me:XYZ@cam:554/one",
        "rtsp://me:X@Y/Z#?@cam:554/one",
        "rtsp://cam:554/one?user=me&password=XYZ",
        "rtsp://cam:554/one?password=X@YZ",
        "rtsp://cam:554/user=me_password=XYZ_channel=1.sdp",
        "rtsp://me:XY=Z@cam:554/one",
    ],
)
def test_no_part_of_a_password_is_shown(url):
    assert not set("XYZ") & set(without_secrets(url))


@pytest.fixture(scope="module")
def crossing(tmp_path_factory):
    """A disc goes right along the top, and a square left along the bottom."""
    path = tmp_path_factory.mktemp("clip") / "crossing.mp4"
    with VideoWriter(path, Fraction(25)) as writer:
        for step in range(30):
            image = Image.fromarray(np.random.default_rng(step).integers(90, 160, (96, 128, 3), dtype=np.uint8))
            ImageDraw.Draw(image).ellipse([4 + 3 * step, 6, 38 + 3 * step, 40], "red")
            ImageDraw.Draw(image).rectangle([90 - 3 * step, 54, 124 - 3 * step, 88], "blue")
            writer.write(np.asarray(image))
    return path


def test_objects_keep_their_ids(detector, crossing, tmp_path, command):
    rows = command("predict", detector, crossing, "--track", "--save", tmp_path, "--json").rows
    pairs = [(each["label"], each["track_id"]) for row in rows for each in row["detections"]]
    assert len(pairs) > 50 and len(set(pairs)) == len({own for _, own in pairs}) == 2
    assert len(list(VideoReader(tmp_path / "crossing.mp4"))) == 30


def test_the_example_counts_crossings(detector, crossing):
    printed = python(ROOT / "examples/count_crossings.py", crossing, 64, detector).stdout
    assert printed == "1 disc to the right\n1 square to the left\n"
