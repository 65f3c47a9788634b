"""The augmentations that the papers train with."""

import math

import cv2
import numpy as np

from foveal.arrays import ImageArray
from foveal.boxes import box_iou, box_sides, denormalise_boxes, normalise_boxes, shift_boxes
from foveal.data.images import image_size
from foveal.data.resize import resize
from foveal.training.transforms import FILL_COLOUR, Example, TransformContext, log_uniform, random_flip

_CROP_MIN_IOUS = (None, 0, 0.1, 0.3, 0.5, 0.7, 0.9)
_CROP_TRIES = 50
_INTERPOLATIONS = (cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_AREA, cv2.INTER_NEAREST, cv2.INTER_LANCZOS4)


def imagenet(example: Example, context: TransformContext, *, min_area: float = 0.08) -> Example:
    pixels = _random_resized_crop(example.pixels, context, min_area=min_area)
    return random_flip(example._replace(pixels=pixels), context)


def cifar(example: Example, context: TransformContext) -> Example:
    """A crop from the image with four pixels of padding, and a flip."""
    width, height = context.size
    x, y = context.rng.integers(9, size=2)
    padded = np.pad(resize(example.pixels, context.size), [(4, 4), (4, 4), (0, 0)])
    return random_flip(example._replace(pixels=padded[y : y + height, x : x + width]), context)


def rfbnet(example: Example, context: TransformContext, *, expand_probability: float) -> Example:
    """Crop, distort, expand, flip and resize. If no box is left, the image is used as it was."""
    rng = context.rng
    changed = _random_iou_crop(example, rng)
    changed = changed._replace(pixels=_photometric_distort(changed.pixels, context))
    if rng.random() < expand_probability:
        changed = _expand(changed, rng)
    changed = random_flip(changed, context)
    changed = changed.with_boxes(changed.boxes, (box_sides(changed.boxes) > 0.01).all(1))
    if len(example.boxes) and not len(changed.boxes):
        changed = example
    pixels = cv2.resize(changed.pixels, context.size, interpolation=int(rng.choice(_INTERPOLATIONS)))
    return changed._replace(pixels=np.asarray(pixels, np.uint8))


def face(example: Example, context: TransformContext) -> Example:
    pixels = resize(_photometric_distort(example.pixels, context), context.size, "bilinear")
    return random_flip(example._replace(pixels=pixels), context)


def _random_resized_crop(pixels: ImageArray, context: TransformContext, *, min_area: float) -> ImageArray:
    """From `min_area` to all of the image, with an aspect within 4/3 of the input's, resized to the input."""
    rng, (image_width, image_height) = context.rng, image_size(pixels)
    for _ in range(10):
        area = image_width * image_height * rng.uniform(min_area, 1)
        aspect = log_uniform(rng, 3 / 4, 4 / 3) * context.size[0] / context.size[1]
        width, height = math.ceil(math.sqrt(area * aspect)), math.ceil(math.sqrt(area / aspect))
        if width <= image_width and height <= image_height:
            break
    width, height = min(width, image_width), min(height, image_height)
    x, y = rng.integers([image_width - width + 1, image_height - height + 1])
    return resize(pixels[y : y + height, x : x + width], context.size)


def _random_iou_crop(example: Example, rng: np.random.Generator) -> Example:
    """SSD's crop, which overlaps every box by a random least IoU. It keeps the boxes whose centres it holds."""
    size = image_size(example.pixels)
    centres = (example.boxes[:, :2] + example.boxes[:, 2:]) / 2
    while not example.crowd.all() and (min_iou := _CROP_MIN_IOUS[rng.integers(len(_CROP_MIN_IOUS))]) is not None:
        scales = rng.uniform(0.3, 1, _CROP_TRIES)
        stretches = np.sqrt(rng.uniform(np.maximum(0.5, scales**2), np.minimum(2, scales**-2)))
        sides = (np.column_stack([scales * stretches, scales / stretches]) * size).astype(int).clip(1)
        corners = rng.integers(size - sides + 1)
        crops = normalise_boxes(np.hstack([corners, corners + sides]).astype(float), size)
        holds_centre = ((centres > crops[:, None, :2]) & (centres < crops[:, None, 2:])).all(2)
        is_valid = (box_iou(crops, example.boxes[~example.crowd]).min(1) >= min_iou) & (
            holds_centre & ~example.crowd
        ).any(1)
        if is_valid.any():
            first = is_valid.argmax()
            (x, y), (width, height) = corners[first], sides[first]
            boxes = shift_boxes(denormalise_boxes(example.boxes, size), -x, -y)
            cropped = example._replace(pixels=example.pixels[y : y + height, x : x + width])
            return cropped.with_boxes(
                normalise_boxes(boxes, (width, height)).clip(0, 1), holds_centre[first] | example.crowd
            )
    return example


def _photometric_distort(pixels: ImageArray, context: TransformContext) -> ImageArray:
    """Brightness, contrast, hue and saturation, each changed half of the time."""
    if not context.augmentation.colour:
        return pixels
    rng = context.rng
    drawn = rng.uniform([-32, 0.5, -18, 0.5], [32, 1.5, 18, 1.5])
    brightness, contrast, hue, saturation = np.where(rng.random(4) < 0.5, drawn, (0, 1, 0, 1))
    levels = np.arange(256)
    light_table = ((levels + brightness).clip(0, 255) * contrast).clip(0, 255)
    hsv_table = np.dstack([(levels + round(hue)) % 180, (levels * saturation).clip(0, 255), levels])
    hsv = cv2.cvtColor(cv2.LUT(pixels, light_table.astype(np.uint8)), cv2.COLOR_RGB2HSV)
    return np.asarray(cv2.cvtColor(cv2.LUT(hsv, hsv_table.astype(np.uint8)), cv2.COLOR_HSV2RGB), np.uint8)


def _expand(example: Example, rng: np.random.Generator) -> Example:
    """Place the image on a canvas up to four times as large."""
    size, scale = np.array(image_size(example.pixels)), rng.uniform(1, 4)
    stretch = math.sqrt(rng.uniform(max(0.5, scale**-2), min(2, scale**2)))
    margins = np.maximum(0, (size * (scale * stretch, scale / stretch)).astype(int) - size)
    left, top = rng.integers(margins + 1).tolist()
    right, bottom = (margins - (left, top)).tolist()
    padded = cv2.copyMakeBorder(example.pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=FILL_COLOUR)
    pixels = np.asarray(padded, np.uint8)
    boxes = shift_boxes(denormalise_boxes(example.boxes, image_size(example.pixels)), left, top)
    return example._replace(pixels=pixels, boxes=normalise_boxes(boxes, image_size(pixels)))
