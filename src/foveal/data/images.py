"""The one image decoder, for training, evaluation and prediction."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from foveal.arrays import ImageArray
from foveal.card import Levels, Size
from foveal.data import jpeg
from foveal.data.depth import DeepArray, to_eight_bits
from foveal.errors import FovealError, UsageError, first_line, import_extra
from foveal.files import StrPath

ImageSource = StrPath | bytes | Image.Image | ImageArray

HEIC_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES: tuple[str, ...]
SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".ppm", ".pgm")
SUFFIXES += HEIC_SUFFIXES
_ANIMATED_SUFFIXES = (".gif", ".tif", ".tiff", ".webp", ".png", ".avif")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftyphevc", b"ftypmsf1")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "WEBP", "TIFF", "AVIF")
_ARRAY_CHANNELS: dict[str, list[tuple[int, ...]]] = {"uint8": [(), (3,), (4,)], "uint16": [(), (3,)]}
_ARRAY_CHANNELS |= {"int16": [()], "int32": [()], "float32": [()]}
SIDEWAYS_ORIENTATIONS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""


def read_image(source: ImageSource, *, levels: Levels = "image") -> ImageArray:
    """Decode an image as a model sees it, before it is resized.

    Args:
        source: A path, a file's bytes, a PIL image or an array.
        levels: For an image of more than 8 bits, as in a model's `card.preprocessing`. By default it fits the image.

    Returns:
        The upright RGB pixels, of shape (height, width, 3).

    Raises:
        FovealError: The file is missing, damaged, too large or not an image.

    Example:
        >>> pixels = foveal.read_image("photo.jpg")
        >>> pixels.dtype, pixels.shape[2]
        (dtype('uint8'), 3)
    """
    return decode_image(source, levels=levels)[0]


def decode_image(
    source: ImageSource, min_size: Size | None = None, levels: Levels = "image"
) -> tuple[ImageArray, Size]:
    """The upright RGB pixels, and the upright original's size.

    A JPEG file is decoded at a half, a quarter or an eighth of its size if that still covers `min_size`.
    """
    values, size = decode_values(source, min_size, high_bytes=levels == "type")
    pixels = np.asarray(values if values.dtype == np.uint8 else to_eight_bits(values, levels), np.uint8)
    return np.asarray(pixels if pixels.ndim == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB), np.uint8), size


def decode_values(source: ImageSource, min_size: Size | None, *, high_bytes: bool = False) -> tuple[DeepArray, Size]:
    """As `decode_image`, but a deep image keeps its values, in one channel or three.

    Args:
        high_bytes: Of 16-bit colour, keep only each value's high byte.
    """
    if isinstance(source, np.ndarray):
        values = _checked_array(source)
        if values.ndim == 2 or values.shape[2] == 3:
            return np.ascontiguousarray(values), image_size(source)
        source = Image.fromarray(values)
    with _opened(source) as image:
        size, orientation = _size_and_orientation(image)
        if isinstance(source, Image.Image):
            return _upright_values(image, orientation), size
        if image.format in ("JPEG", "MPO"):
            if min_size:
                image.draft(None, min_size[::-1] if orientation in SIDEWAYS_ORIENTATIONS else min_size)
            return _decode_jpeg(_content(source), image, orientation, size), size
        if _is_deep_colour(image) and not high_bytes:  # Pillow would drop each low byte
            deep = cv2.imdecode(np.frombuffer(_content(source), np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
            if deep is not None and deep.shape[1::-1] == size:
                return cv2.cvtColor(deep, cv2.COLOR_BGR2RGB), size
        return _upright_values(image, orientation), size


def _content(source: StrPath | bytes) -> bytes:
    return source if isinstance(source, bytes) else Path(source).read_bytes()


def _checked_array(array: DeepArray) -> DeepArray:
    values = array[..., 0] if array.shape[2:] == (1,) else array
    if values.ndim < 2 or values.shape[2:] not in _ARRAY_CHANNELS.get(values.dtype.name, []) or not values.size:
        raise UsageError(f"An image array must be uint8, height x width x RGB, not {array.dtype} {array.shape}.")
    return values


def _decode_jpeg(content: bytes, image: Image.Image, orientation: int, size: Size) -> DeepArray:
    if damage := jpeg.find_damage(content):
        raise ValueError(damage)
    if not jpeg.has_end(content):
        return _upright_values(jpeg.decode_cut_short(content), orientation)
    if (image.mode, image.size, orientation) == ("RGB", size, 1):
        # OpenCV gives the same pixels in three quarters of the time. If it fails, Pillow says why.
        flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION
        if (pixels := cv2.imdecode(np.frombuffer(content, np.uint8), flags)) is not None:
            return pixels
    return _upright_values(image, orientation)


def _is_deep_colour(image: Image.Image) -> bool:
    layouts = (str(tile.args) for tile in getattr(image, "tile", []))
    return image.mode in ("RGB", "RGBA") and image.format in ("PNG", "TIFF") and ";16" in next(layouts, "")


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
    with suppress(OSError), open(path, "rb", buffering=0) as file:
        if size := jpeg.plain_size(file.read(4096)):  # Pillow takes five times as long
            return size, 1
    with _opened(path) as image:
        return _size_and_orientation(image)


@contextmanager
def _opened(source: StrPath | bytes | Image.Image) -> Iterator[Image.Image]:
    if not isinstance(source, str | os.PathLike | bytes | Image.Image):
        raise UsageError(f"An image is a path, bytes, a PIL image or a uint8 array, not {type(source).__name__}.")
    name = _name_of(source)
    try:
        if isinstance(source, Image.Image):
            yield source
        else:
            with _open_file(source) as image:
                yield image
    except FileNotFoundError as error:
        raise FovealError(f"{name}: no such file. Check the path.") from error
    except UnidentifiedImageError as error:
        raise FovealError(f"{name}: empty, or not an image. Save it again as JPEG or PNG.") from error
    except Image.DecompressionBombError as error:
        raise FovealError(f"{name}: too large ({first_line(error)}). Cut it into smaller images.") from error
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError) as error:
        raise FovealError(f"{name}: cannot be decoded ({first_line(error)}). Copy it again.") from error


def _open_file(source: StrPath | bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=_FORMATS)
    except UnidentifiedImageError:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb") as file:
            if file.read(12)[4:] not in _HEIC_BRANDS:  # by content, since iPhones' photos often arrive as .jpg
                raise
    try:
        image: Image.Image = import_extra("pillow_heif", "heic").HeifImageFile(io.BytesIO(_content(source)))
    except FovealError as error:
        raise FovealError(f"{_name_of(source)}: a HEIC photo. {error}") from error
    return image


def _name_of(source: StrPath | bytes | Image.Image) -> str:
    return "The image" if isinstance(source, bytes | Image.Image) else str(source)


def _size_and_orientation(image: Image.Image) -> tuple[Size, int]:
    # Pillow turns a TIFF upright by itself, and would decode a whole PNG to look for EXIF after its pixels.
    tagged = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if tagged else 1
    return image.size[::-1] if orientation in SIDEWAYS_ORIENTATIONS else image.size, orientation


def _upright_values(image: Image.Image, orientation: int) -> DeepArray:
    if orientation != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):
        return np.asarray(image)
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
