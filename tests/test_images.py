import sys
from fractions import Fraction

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from support import element, voc

import foveal
from foveal.data.images import decode_image, read_header, read_image, synthetic_image
from foveal.data.video import VideoReader
from foveal.data.video_writer import VideoWriter

PLAIN = np.asarray(Image.fromarray(synthetic_image((6, 4), 0)).resize((96, 64), Image.Resampling.BILINEAR))
GREY = np.asarray(Image.fromarray(PLAIN).convert("L"))
STORED = {
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    5: lambda a: a.transpose(1, 0, 2),
    6: np.rot90,
    8: lambda a: np.rot90(a, -1),
}


def assert_reads_as(path, wanted):
    with Image.open(path) as image:
        for source in (path, str(path), image):
            pixels, size = decode_image(source)
            assert size == read_header(path)[0] == (96, 64)
            assert abs(pixels.astype(int) - wanted).mean() < 3


def save_turned(path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation](PLAIN).copy()).save(path, exif=exif, quality=95)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_rotation(orientation, suffix, tmp_path):
    save_turned(tmp_path / f"фото.{suffix}", orientation)
    assert_reads_as(tmp_path / f"фото.{suffix}", PLAIN)


@pytest.mark.parametrize(
    ("mode", "suffix"), [("CMYK", "jpg"), ("P", "png"), ("RGBA", "png"), ("RGB", "bmp"), ("L", "jpg"), ("LA", "png")]
)
def test_colour_modes(mode, suffix, tmp_path):
    Image.fromarray(PLAIN).convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / f"a.{suffix}", quality=95)
    assert_reads_as(tmp_path / f"a.{suffix}", GREY[..., None] if "L" in mode else PLAIN)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bits_are_scaled(suffix, tmp_path):
    Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / f"a.{suffix}")
    assert_reads_as(tmp_path / f"a.{suffix}", GREY[..., None])


def test_boxes_drawn_without_the_rotation_turn_with_it(tmp_path):
    save_turned(tmp_path / "a.jpg", 6)
    (tmp_path / "a.xml").write_text(voc(element("fox", [0, 0, 10, 20]), size=(64, 96)))
    assert foveal.read_dataset(tmp_path).splits["train"][0].boxes.tolist() == [[76, 0, 96, 10]]


def test_too_many_pixels_are_refused_from_the_header(tmp_path):
    (tmp_path / "vast.ppm").write_bytes(b"P6 60000 60000 255 ")
    with pytest.raises(foveal.FovealError, match=r"vast\.ppm: too large"):
        read_image(tmp_path / "vast.ppm")


@pytest.mark.parametrize("source", [np.zeros((4, 4, 3)), np.zeros((3, 8, 8), np.uint8), 7.5])
def test_other_things_are_not_images(source):
    with pytest.raises(foveal.FovealError, match="uint8"):
        read_image(source)


@pytest.mark.parametrize("with_av", [True, False])
def test_video_keeps_rate_and_count_at_an_odd_size(with_av, tmp_path, monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda _: with_av)
    with VideoWriter(tmp_path / "a.mp4", Fraction(30000, 1001)) as writer:
        for _ in range(13):
            writer.write(PLAIN[:63, :95])
    clip = VideoReader(tmp_path / "a.mp4")
    frames = [frame.pixels for frame in clip]
    assert (float(clip.rate), len(frames)) == (pytest.approx(29.97, abs=1e-3), 13)
    assert abs(frames[5][:63, :95].astype(int) - PLAIN[:63, :95]).mean() < 5


def test_video_is_turned_upright(tmp_path):
    with av.open(tmp_path / "phone.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, width=64, height=96)
        stream.set_display_rotation(-90)
        container.mux(stream.encode(av.VideoFrame.from_ndarray(np.rot90(PLAIN).copy(), "rgb24")))
        container.mux(stream.encode(None))
    (frame,) = VideoReader(tmp_path / "phone.mp4")
    assert abs(frame.pixels.astype(int) - PLAIN).mean() < 5


@pytest.mark.latest
@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg"])
def test_heic_is_upright_or_names_its_extra(name, tmp_path, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(np.rot90(PLAIN).copy())).save(
        tmp_path / name, exif=exif.tobytes(), quality=95
    )
    assert read_header(tmp_path / name) == ((96, 64), 1)
    assert abs(read_image(tmp_path / name).astype(int) - PLAIN).mean() < 3
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(foveal.FovealError, match=r'a HEIC photo.*pip install "foveal.heic'):
        read_image(tmp_path / name)


def test_a_jpeg_may_lack_its_last_rows_only(tmp_path):
    Image.fromarray(synthetic_image((640, 480), 0)).save(tmp_path / "a.jpg")
    whole, content = read_image(tmp_path / "a.jpg"), (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "a.jpg").write_bytes(content[:-200])
    assert np.array_equal(read_image(tmp_path / "a.jpg")[:460], whole[:460])
    (tmp_path / "a.jpg").write_bytes(content[: len(content) * 9 // 10])
    with pytest.raises(foveal.FovealError, match="cut short"):
        read_image(tmp_path / "a.jpg")
