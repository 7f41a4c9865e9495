"""The ways in which training sees a field again: as another file, or another lab, would have shown it."""

import zlib
from collections.abc import Callable
from functools import partial

import cv2
import imagecodecs
import numpy as np

from pipeline.arrays import Pixels
from pipeline.model.card import Recipe
from pipeline.slides.protocol import Reading

PYRAMID_JPEG_QUALITY = 80
# A slide has many fields, so one more view of each is variety enough.
LAB_VIEWS_OF_STILL, LAB_VIEWS_OF_SLIDE = 3, 1
# The optical density of hematoxylin, eosin and a brown rest, in red, green and blue (Ruifrok and Johnston, 2001).
DYES = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
# Standard deviations: of the logarithm of each dye's amount, and of its color.
DYE_AMOUNT_SPREAD, DYE_COLOR_SPREAD = (0.3, 0.3, 0.2), 0.05
LOG_ZOOM_RANGE = (-0.35, 0.3)
# The share of a blurred copy that is mixed in. A negative one sharpens.
SOFTNESS_RANGE = (-0.7, 0.8)
JPEG_QUALITY_RANGE = (60, 95)

View = Callable[[Reading], Reading]


def training_views(recipe: Recipe, *, is_whole_slide: bool) -> list[View | None]:
    """The first, None, is the field as it is."""
    if recipe.travel:
        count = LAB_VIEWS_OF_SLIDE if is_whole_slide else LAB_VIEWS_OF_STILL
        return [None, *(partial(as_from_another_lab, lab=lab) for lab in range(count))]
    return [None, as_from_a_pyramid] if recipe.augment else [None]


def as_from_a_pyramid(reading: Reading) -> Reading:
    """Mirrored across the diagonal, and compressed at the model's own scale as a stored level would be."""
    pixels = reading.pixels.swapaxes(0, 1)[::-1, ::-1]
    return Reading(_compressed(pixels, PYRAMID_JPEG_QUALITY), reading.unread.T[::-1, ::-1])


def as_from_another_lab(reading: Reading, lab: int) -> Reading:
    """Turned, and with another stain, scale, focus and compression. The pixels seed it, so training is repeatable."""
    random = np.random.default_rng([lab, zlib.crc32(reading.pixels.tobytes())])
    turns, step = int(random.integers(4)), random.choice([-1, 1])
    pixels, unread = np.rot90(reading.pixels, turns)[::step], np.rot90(reading.unread, turns)[::step]
    # The first lab keeps its scale, since zooming out has to mirror tissue into the margins.
    pixels = _restained(_zoomed(pixels, np.exp(random.uniform(*LOG_ZOOM_RANGE))) if lab else pixels, random)
    softness = random.uniform(*SOFTNESS_RANGE)
    refocused = cv2.addWeighted(pixels, 1 - softness, cv2.GaussianBlur(pixels, (0, 0), 1), softness, 0)
    return Reading(_compressed(np.asarray(refocused, np.uint8), int(random.integers(*JPEG_QUALITY_RANGE))), unread)


def _zoomed(pixels: Pixels, zoom: float) -> Pixels:
    height, width = pixels.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, zoom)
    zoomed = cv2.warpAffine(pixels, matrix, (width, height), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    return np.asarray(zoomed, np.uint8)


def _restained(pixels: Pixels, random: np.random.Generator) -> Pixels:
    amounts = np.diag(np.exp(random.normal(0, DYE_AMOUNT_SPREAD)))
    change = np.linalg.inv(DYES) @ amounts @ (DYES + random.normal(0, DYE_COLOR_SPREAD, DYES.shape))
    density = -np.log((pixels + np.float32(1)) / 256) @ change.astype(np.float32)
    return np.ascontiguousarray((256 * np.exp(-density) - 1).clip(0, 255), np.uint8)


def _compressed(pixels: Pixels, quality: int) -> Pixels:
    encoded = imagecodecs.jpeg8_encode(np.ascontiguousarray(pixels), level=quality, subsampling="420")
    return np.asarray(imagecodecs.jpeg8_decode(encoded), np.uint8)
