"""Pixel handling that every kind of slide shares, and the simplest kind: one image in memory."""

import io
from functools import lru_cache

import cv2
import numpy as np
from PIL import Image, ImageCms

from pipeline.arrays import Integers, Pixels
from pipeline.errors import UnreadableError
from pipeline.slides.protocol import GLASS, Box, Condition, PixelSize, Reading, exceeds_a_field


class StillImage:
    """One image, held in memory. It counts as a whole slide if it shows more than a camera's field does."""

    def __init__(self, pixels: Pixels, pixel_size: PixelSize | None) -> None:
        self.pixels = pixels
        self.height_px, self.width_px = pixels.shape[:2]
        self.pixel_size = pixel_size
        self.is_whole_slide = exceeds_a_field(self.width_px, self.height_px, pixel_size)
        self.condition = Condition()

    def read(self, box: Box, width_px: int, height_px: int) -> Reading:
        canvas = np.full((box.height, box.width, 3), GLASS, np.uint8)
        paste(canvas, self.pixels, -box.x, -box.y)
        return Reading(resample(canvas, width_px, height_px), np.zeros((height_px, width_px), bool))


def paste(canvas: Pixels, tile: Pixels, x: int, y: int) -> None:
    """Copies the part of the tile that falls on the canvas."""
    left, top = max(x, 0), max(y, 0)
    right, bottom = min(x + tile.shape[1], canvas.shape[1]), min(y + tile.shape[0], canvas.shape[0])
    if left < right and top < bottom:
        canvas[top:bottom, left:right] = tile[top - y : bottom - y, left - x : right - x]


def resample(pixels: Pixels, width_px: int, height_px: int) -> Pixels:
    if pixels.shape[:2] == (height_px, width_px):
        return pixels
    method = cv2.INTER_AREA if width_px <= pixels.shape[1] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(pixels, (width_px, height_px), interpolation=method), np.uint8)


def ycbcr_to_rgb(components: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(np.ascontiguousarray(components[..., [0, 2, 1]]), cv2.COLOR_YCrCb2RGB), np.uint8)


def on_glass(rgba: Pixels) -> Pixels:
    """What is transparent was not scanned."""
    if rgba[..., 3].min() == 255:
        return np.asarray(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), np.uint8)
    image = Image.fromarray(rgba)
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, (GLASS,) * 3), image).convert("RGB"))


def bits_in_use(samples: Integers) -> int:
    """Cameras store 10, 12 or 14 bits in 16, often without saying so. A brightfield image nearly fills its range."""
    # A few hot pixels do not count.
    brightest = np.percentile(samples, 99.9)
    return next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)


def to_8_bits(samples: Integers, bits: int) -> Pixels:
    return np.asarray(np.minimum(samples >> (bits - 8), 255), np.uint8)


def to_srgb(pixels: Pixels, icc_profile: bytes | None) -> Pixels:
    transform = _srgb_transform(icc_profile) if icc_profile else None
    return pixels if transform is None else np.array(transform.apply(Image.fromarray(pixels)))


def is_srgb(icc_profile: bytes | None) -> bool:
    return not icc_profile or _srgb_transform(icc_profile) is None


@lru_cache(maxsize=4)
def _srgb_transform(icc_profile: bytes) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(icc_profile))
        # Without its one-pixel cache, a transform can be shared between threads.
        transform = ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), "RGB", "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ImageCms.PyCMSError) as error:
        raise UnreadableError("The ICC profile is damaged, so the true colors are unknown.") from error
    steps = np.arange(0, 256, 51, dtype=np.uint8)
    probe = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(1, -1, 3)
    change = np.abs(np.asarray(transform.apply(Image.fromarray(probe)), int) - probe).mean()
    return transform if change > 0.5 else None
