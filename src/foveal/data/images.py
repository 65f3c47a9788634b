"""The one image decoder, for training, evaluation and prediction."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from foveal.arrays import ImageArray
from foveal.card import Size
from foveal.data import jpeg
from foveal.errors import FovealError, UsageError, first_line
from foveal.files import StrPath

ImageSource = StrPath | Image.Image | ImageArray

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm", ".pgm")
_ANIMATED_SUFFIXES = (".gif", ".tif", ".tiff", ".webp", ".png", ".avif")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


def read_image(source: ImageSource) -> ImageArray:
    """Decode an image as a model sees it, before it is resized.

    Args:
        source: A path, a PIL image or a uint8 array.

    Returns:
        The upright RGB pixels, of shape (height, width, 3).

    Raises:
        FovealError: The file is missing, damaged, too large or not an image.

    Example:
        >>> pixels = foveal.read_image("photo.jpg")
        >>> pixels.dtype, pixels.shape[2]
        (dtype('uint8'), 3)
    """
    return decode_image(source)[0]


def decode_image(source: ImageSource, min_size: Size | None = None) -> tuple[ImageArray, Size]:
    """The upright RGB pixels, and the upright original's size.

    A JPEG file is decoded at a half, a quarter or an eighth of its size if that still covers `min_size`.
    """
    if isinstance(source, np.ndarray):
        has_image_shape = source.ndim == 2 or source.shape[2:] in [(1,), (3,), (4,)]
        if source.dtype != np.uint8 or not has_image_shape or not source.size:
            raise UsageError(f"An image array must be uint8, height x width x RGB, not {source.dtype} {source.shape}.")
        if source.shape[2:] == (3,):
            return np.ascontiguousarray(source), image_size(source)
        source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    with _opened(source) as image:
        size, orientation = _size_and_orientation(image)
        if min_size and image is not source:
            image.draft(None, min_size[::-1] if orientation in SIDEWAYS_ORIENTATIONS else min_size)
        if image.format in ("JPEG", "MPO") and isinstance(source, str | os.PathLike):
            content = Path(source).read_bytes()
            if damage := jpeg.find_damage(content):
                raise ValueError(damage)
            if (image.mode, image.size, orientation) == ("RGB", size, 1):
                # OpenCV gives the same pixels in three quarters of the time. If it fails, Pillow says why.
                flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
                if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is not None:
                    return np.asarray(pixels, np.uint8), size
        return _to_rgb(ImageOps.exif_transpose(image) if orientation != 1 else image), size


def encode_image(pixels: ImageArray, name: str) -> memoryview:
    """The content of a JPEG or PNG file, as the suffix of `name` says."""
    is_encoded, content = cv2.imencode(os.path.splitext(name)[1], cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    if not is_encoded:
        raise FovealError(f"{name}: too large for its format. Cut the image into smaller ones.")
    return content.data


def image_size(pixels: ImageArray) -> Size:
    return pixels.shape[1], pixels.shape[0]


def count_frames(path: StrPath) -> int:
    """The frames of an animation, or the pages of a TIFF. A file that cannot be read counts as one."""
    with suppress(FovealError), _opened(path) as image:
        return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # a camera's second JPEG is a preview
    return 1


def unread_frames(path: str) -> str | None:
    """A note for a file that holds more images than the one that is read."""
    frames = count_frames(path) if path.lower().endswith(_ANIMATED_SUFFIXES) else 1
    return f"has {frames} frames or pages, and only the first is read. Save each as a file." if frames > 1 else None


def read_header(path: StrPath) -> tuple[Size, int]:
    """The upright size and the EXIF orientation, from the file's header alone."""
    with _opened(path) as image:
        return _size_and_orientation(image)


@contextmanager
def _opened(source: StrPath | Image.Image) -> Iterator[Image.Image]:
    if not isinstance(source, str | os.PathLike | Image.Image):
        raise UsageError(f"An image is a path, a PIL image or a uint8 array, not {type(source).__name__}.")
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            with Image.open(source, formats=_FORMATS) as image:
                yield image
    except FileNotFoundError as error:
        raise FovealError(f"{source}: no such file. Check the path.") from error
    except UnidentifiedImageError as error:
        raise FovealError(f"{source}: empty, or not an image. Save it again as JPEG or PNG.") from error
    except Image.DecompressionBombError as error:
        raise FovealError(f"{source}: too large ({first_line(error)}). Cut it into smaller images.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise FovealError(f"{source}: cannot be decoded ({first_line(error)}). Copy it again.") from error


def _size_and_orientation(image: Image.Image) -> tuple[Size, int]:
    # Pillow turns a TIFF upright by itself, and would decode a whole PNG to look for EXIF after its pixels.
    tagged = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
    return image.size[::-1] if orientation in SIDEWAYS_ORIENTATIONS else image.size, orientation


def _to_rgb(image: Image.Image) -> ImageArray:
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode.startswith("I") else next((top for top in (1, 255) if values.max() <= top), 65535)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        # What lies under fully transparent pixels is arbitrary. Viewers show white.
        pixels = np.asarray(image.convert("RGBA"))
        return np.where(pixels[..., 3:] == 0, np.uint8(255), pixels[..., :3])
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def synthetic_image(size: Size, seed: int) -> ImageArray:
    """A stand-in for a photo, with detail at every scale, for checks and timings."""
    random = np.random.default_rng(seed)
    coarse = [
        Image.fromarray(random.integers(256, size=(cells, cells, 3), dtype=np.uint8)) for cells in (3, 8, 30, 150)
    ]
    return np.asarray(np.mean([np.asarray(image.resize(size)) for image in coarse], axis=0), np.uint8)
