"""The one image decoder, for training, evaluation and prediction."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from foveal.card import Size
from foveal.errors import FovealError, UsageError, first_line
from foveal.files import StrPath

Pixels = NDArray[np.uint8]
"""An upright RGB image of shape (height, width, 3)."""
Source = StrPath | Image.Image | Pixels

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""

# Pillow warns at half of the size that it refuses, and cameras exceed that.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(source: Source, enough: Size | None = None) -> tuple[Pixels, Size]:
    """The upright RGB pixels, and the upright original's size.

    A JPEG file is decoded at a half, a quarter or an eighth of its size if that still covers `enough`.
    """
    if isinstance(source, np.ndarray):
        if (
            source.dtype != np.uint8
            or source.shape[2:] not in [(), (1,), (3,), (4,)]
            or source.ndim < 2
            or not source.size
        ):
            raise UsageError(f"An image array must be uint8, height x width x RGB, not {source.dtype} {source.shape}.")
        if source.shape[2:] == (3,):
            return np.ascontiguousarray(source), (source.shape[1], source.shape[0])
        source = Image.fromarray(source[..., 0] if source.shape[2:] == (1,) else source)
    with _opened(source) as image:
        size, orientation = _geometry(image)
        if enough and image is not source:
            image.draft(None, enough[::-1] if orientation in SIDEWAYS else enough)
        plain = (image.format, image.mode, image.size, orientation) == ("JPEG", "RGB", size, 1)
        if plain and isinstance(source, str | os.PathLike):
            # The same pixels, a quarter sooner. If this fails, Pillow says why.
            pixels = cv2.imdecode(np.fromfile(source, np.uint8), cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
            if pixels is not None:
                return np.asarray(pixels, np.uint8), size
        return _rgb(ImageOps.exif_transpose(image) if orientation != 1 else image), size


def measure(path: StrPath) -> tuple[Size, int]:
    """The upright size and the EXIF orientation, from the file's header alone."""
    with _opened(path) as image:
        return _geometry(image)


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


def _geometry(image: Image.Image) -> tuple[Size, int]:
    # Pillow turns a TIFF upright by itself, and would decode a whole PNG to look for EXIF after its pixels.
    tagged = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
    return image.size[::-1] if orientation in SIDEWAYS else image.size, orientation


def _rgb(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):
        values = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode.startswith("I") else next((top for top in (1, 255) if values.max() <= top), 65535)
        image = Image.fromarray((values * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        # What lies under fully transparent pixels is arbitrary. Viewers show white.
        pixels = np.asarray(image.convert("RGBA"))
        return np.where(pixels[..., 3:] == 0, np.uint8(255), pixels[..., :3])
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def drawn_image(size: Size, seed: int) -> Pixels:
    """A stand-in for a photo, with detail at every scale, for checks and timings."""
    random = np.random.default_rng(seed)
    coarse = [
        Image.fromarray(random.integers(256, size=(cells, cells, 3), dtype=np.uint8)) for cells in (3, 8, 30, 150)
    ]
    return np.asarray(np.mean([np.asarray(image.resize(size)) for image in coarse], axis=0), np.uint8)
