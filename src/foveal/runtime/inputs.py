"""What a model may be called with, as the images that the decoder takes."""

import sys
from collections.abc import Sequence
from typing import Any, BinaryIO, Protocol

import cv2
import numpy as np

from foveal.data.images import ImageSource
from foveal.errors import UsageError


class Tensor(Protocol):
    """PyTorch's, which this package does not import."""

    def permute(self, *dims: int) -> Any: ...


type ImageLike = ImageSource | bytearray | memoryview | BinaryIO | Tensor


def is_batch(images: object) -> bool:
    return isinstance(images, list | tuple) or getattr(images, "ndim", None) == 4


def as_sources(images: ImageLike | Sequence[ImageLike], *, bgr: bool) -> list[ImageSource]:
    return [_as_source(image, bgr) for image in (images if is_batch(images) else [images])]  # type: ignore[union-attr, arg-type]


def _as_source(image: ImageLike, bgr: bool) -> ImageSource:
    if (torch := sys.modules.get("torch")) and isinstance(image, torch.Tensor):
        image = _from_tensor(image)
    if isinstance(image, np.ndarray):
        has_colours = image.ndim == 3 and image.shape[2] in (3, 4)
        if bgr and has_colours and image.dtype.name in ("uint8", "uint16") and image.size:
            return np.asarray(cv2.cvtColor(image, cv2.COLOR_BGR2RGB), image.dtype)
        return image
    if isinstance(image, bytearray | memoryview):
        return bytes(image)
    return image.read() if hasattr(image, "read") else image  # type: ignore[return-value]


def _from_tensor(image: Any) -> Any:
    """As torchvision has them: channels first, and either uint8 or floats from 0 to 1."""
    if image.ndim == 3 and image.shape[0] in (1, 3, 4):
        image = image.permute(1, 2, 0)
    if image.is_floating_point():
        if not (image.numel() and -0.01 <= image.min() <= image.max() <= 1.01):
            raise UsageError("A float tensor's values must lie from 0 to 1. Leave normalising to the model.")
        image = (image.float() * 255).round().clamp(0, 255).byte()
    return image.detach().cpu().numpy()
