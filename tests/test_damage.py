"""Damaged images and videos are named, and healthy ones are not."""

import io
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import foveal
from foveal.data.containers import is_cut_short
from foveal.data.images import synthetic_image
from foveal.data.jpeg import find_damage
from foveal.data.video import VideoReader
from foveal.data.video_writer import VideoWriter

PIXELS = synthetic_image((640, 480), 0)
JPEG_KINDS = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_blocks": 4}, {"quality": 100}]


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", **options)
    return bytearray(content.getvalue())


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("filling", [bytes(4096), np.random.default_rng(0).bytes(4096)], ids=["zeros", "noise"])
def test_a_jpeg_with_a_lost_part_is_named(filling, options, tmp_path):
    content = jpeg(PIXELS, **options)
    content[-6000 : -6000 + 4096] = filling
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(foveal.FovealError, match=r"a\.jpg: cannot be decoded"):
        foveal.read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("options", JPEG_KINDS)
@pytest.mark.parametrize("level", [0, 128, 255])
def test_blank_and_padded_jpegs_are_healthy(level, options):
    page = np.full((1600, 1200, 3), level, np.uint8)
    page[:100, :100] = PIXELS[:100, :100]
    photo = jpeg(PIXELS, **options)
    padded = photo[:-2] + bytes(4096) + photo[-2:]
    for content in (jpeg(page, **options), jpeg(page[..., 0], **options), padded, photo + bytes(4096)):
        assert find_damage(bytes(content)) is None


@given(st.binary(max_size=200), st.sampled_from([b"\xff\xd8\xff\xda", b"\xff\xd8\xff\xc4", b"RIFF", b"\x1aE\xdf\xa3"]))
def test_any_bytes_get_a_verdict(tmp_path_factory, rest, start):
    (path := tmp_path_factory.getbasetemp() / "junk").write_bytes(content := start + rest + bytes(600) + b"\1")
    assert isinstance(find_damage(content), str | None) and isinstance(is_cut_short(path), bool)


def write_video(path, codec, times, **options):
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream(codec, 25, width=64, height=48, pix_fmt="yuv420p")
        stream.cctx.time_base = Fraction(1, 25)
        for seed, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(synthetic_image((64, 48), seed % 7), "rgb24")
            frame.pts = round(25 * time)
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


@pytest.mark.parametrize(("name", "options"), [("a.avi", {}), ("a.mkv", {}), ("a.mp4", {"movflags": "faststart"})])
def test_a_video_cut_by_a_tenth_is_named(name, options, detector, tmp_path):
    path = write_video(tmp_path / name, "mpeg4", np.arange(50) / 25, **options)
    assert not any(each.error for each in foveal.predict(detector, path))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    *frames, last = foveal.predict(detector, path)
    assert len(frames) > 30 and f"{name}: damaged or cut short" in str(last.error)


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "libx264"), ("a.webm", "libvpx")])
@pytest.mark.parametrize("with_av", [True, False])
def test_frames_of_variable_rate_keep_their_times(with_av, name, codec, detector, tmp_path, monkeypatch):
    times = [0, 0.04, 0.08, 1, 2, 2.04, 5]
    path = write_video(tmp_path / name, codec, times)
    if not with_av:
        monkeypatch.setattr("foveal.data.video_writer._h264", foveal.data.video_writer._mpeg4)
    predictions = foveal.predict(detector, path, save=tmp_path / "out")
    assert [each.time for each in predictions] == pytest.approx(times)
    drawn = [frame.time for frame in VideoReader(tmp_path / "out/a.mp4")]
    assert drawn == pytest.approx(times, abs=1e-3) if with_av else drawn[-1] == pytest.approx(5, abs=0.4)


def test_every_frame_of_a_gif_is_read_and_further_pages_are_mentioned(detector, tmp_path, command):
    first, *others = (Image.fromarray(synthetic_image((64, 48), seed)) for seed in range(3))
    (tmp_path / "cats").mkdir()
    for name in ("a.gif", "b.tif"):
        first.save(tmp_path / "cats" / name, save_all=True, append_images=others, duration=200)
    done = command("predict", detector, tmp_path, "--json")
    assert [(row["frame"], row.get("time")) for row in done.rows] == [(0, 0), (1, 0.2), (2, 0.4), (None, None)]
    assert "b.tif: has 3 frames or pages" in done.err
    assert sum("has 3 frames" in problem.message for problem in foveal.check(tmp_path).problems) == 2


@pytest.mark.latest
def test_hd_video_says_which_colour_matrix_it_uses(tmp_path):
    with VideoWriter(tmp_path / "a.mp4", Fraction(25)) as writer:
        writer.write(np.full((720, 1280, 3), (20, 200, 40), np.uint8))
    with av.open(tmp_path / "a.mp4") as container:
        (frame,) = container.decode()
    assert frame.colorspace in (5, 6)  # BT.601, under either of its names
    assert abs(frame.to_ndarray(format="rgb24")[9, 9].astype(int) - (20, 200, 40)).max() < 4
