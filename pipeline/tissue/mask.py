"""Tells stained tissue from glass, ink, dust and scanner borders on a small picture of the slide."""

import cv2
import numpy as np

from pipeline.arrays import Floats, Integers, Mask, Pixels
from pipeline.tissue.shapes import edge_of, morph, without_specks

# Gray things absorb all colors alike. Optical densities here are natural logarithms.
MIN_COLOR_DENSITY = 0.03
MIN_COLOR_SHARE = 0.15
# Hematoxylin absorbs red about as much as green. Blue and green inks absorb far more red.
MAX_RED_TO_GREEN = 1.25
# Red ink is opaque to both green and blue, and clear to red.
RED_INK_DENSITY = 1.3
MIN_INK_DENSITY, BLACK_DENSITY, MIN_INK_WIDTH_UM = 0.3, 1.8, 60
# Faded tissue can be as gray as dust, but it is mottled over a wide area.
FADED_DENSITY = (0.08, 0.9)
MIN_FADED_CONTRAST = 10
MIN_FADED_WIDTH_UM = 120
MIN_FRAGMENT_UM2 = 50.0**2
# Gaps up to the width of a fat cell belong to the tissue around them.
MAX_GAP_UM = 100
ROWS_AT_ONCE = 256
MIN_TINTED_VALUE, MAX_TINT_SPREAD, MIN_FRAME_SHARE = 130, 8, 0.6
# A camera's field of smooth tissue has fewer pixels than this.
MIN_TINTED_SHARE, MIN_TINTED_PX = 0.15, 10_000


def find_tissue(pixels: Pixels, mpp: float, glass: Floats) -> Mask:
    density_of_value = density_table(glass)
    bands = np.array_split(pixels, -(-len(pixels) // ROWS_AT_ONCE))
    stained, faded, ink = np.concatenate([_classify(np.asarray(cv2.LUT(band, density_of_value))) for band in bands], 1)
    mottled = morph(pixels[..., 1], cv2.MORPH_GRADIENT, 3) >= MIN_FADED_CONTRAST
    faded = morph(faded & mottled, cv2.MORPH_CLOSE, 3) & faded
    faded = morph(morph(faded, cv2.MORPH_CLOSE, 3), cv2.MORPH_OPEN, MIN_FADED_WIDTH_UM / mpp)
    # Where ink thins out it can look like stain. Blood is as red as ink, but in narrower streaks.
    inked = morph(morph(ink, cv2.MORPH_OPEN, MIN_INK_WIDTH_UM / mpp), cv2.MORPH_DILATE, 7)
    fragments = without_specks((stained | faded) & ~inked, MIN_FRAGMENT_UM2 / mpp**2)
    return morph(fragments, cv2.MORPH_CLOSE, MAX_GAP_UM / mpp).view(bool)


def density_table(glass: Floats) -> Floats:
    """The optical density of each value in each channel, as OpenCV's lookup wants it."""
    values = np.arange(256, dtype=np.float32)[:, None, None]
    return np.asarray(np.log((glass + 1) / (values + 1)).clip(0), np.float32)


def glass_color(pixels: Pixels) -> Floats:
    """The color of the flat and bright part, which the lamp may tint."""
    step = max(1, max(pixels.shape) // 1024)
    sample = np.ascontiguousarray(pixels[::step, ::step])
    flat = morph(sample[..., 1], cv2.MORPH_GRADIENT, 5) <= 6
    colors = sample[flat].astype(int)
    darkest = colors.min(axis=1)
    pinkness = colors[:, [0, 2]].min(axis=1) - colors[:, 1]
    # Pure white is also what fills gaps, so it says nothing about the lamp.
    glass = colors[(darkest >= 170) & (darkest < 254) & (colors.max(axis=1) - darkest <= 40) & (pinkness <= 15)]
    if len(glass) < min(0.1 * flat.size, max(0.02 * flat.size, np.sum(darkest >= 254))):
        return _deeply_tinted_glass(sample, colors)
    return np.asarray(np.median(glass, axis=0))


def _deeply_tinted_glass(sample: Pixels, flat_colors: Integers) -> Floats:
    """White, unless much is of one flat color that frames the picture, or that nothing outshines.

    Tissue has brighter gaps, however smooth.
    """
    colors = flat_colors[(flat_colors.min(axis=1) >= MIN_TINTED_VALUE) & (flat_colors.min(axis=1) < 254)]
    if len(colors) >= max(MIN_TINTED_SHARE * sample[..., 0].size, MIN_TINTED_PX):
        color, brightest = np.median(colors, axis=0), np.percentile(sample[sample.min(axis=2) < 254], 99, axis=0)
        is_frame = np.mean(np.abs(edge_of(sample) - color).max(axis=1) <= MAX_TINT_SPREAD) > MIN_FRAME_SHARE
        if is_frame or (brightest - color).max() <= MAX_TINT_SPREAD:
            return np.asarray(color)
    return np.full(3, 255.0)


def _classify(density: Floats) -> Pixels:
    """Three masks: plainly stained; gray enough to be either faded tissue or dirt; and ink."""
    red, green, blue = np.moveaxis(density, -1, 0)
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    colored = most - least > np.maximum(MIN_COLOR_DENSITY, MIN_COLOR_SHARE * most)
    red_ink = (np.minimum(green, blue) > RED_INK_DENSITY) & (red < 0.25 * blue)
    not_ink = (red < MAX_RED_TO_GREEN * green) & ~red_ink
    faded = not_ink & (most > FADED_DENSITY[0]) & (most < FADED_DENSITY[1])
    ink = (~not_ink & (most > MIN_INK_DENSITY)) | (least > BLACK_DENSITY)
    return np.stack([colored & not_ink, faded, ink]).view(np.uint8)
