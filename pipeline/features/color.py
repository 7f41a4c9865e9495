"""A field's stain colors: measuring them, and mapping them to one standard (Reinhard et al., 2001)."""

import cv2
import numpy as np

from pipeline.arrays import Floats, Mask, Pixels

# In OpenCV's 8-bit Lab. Any typical H&E values would do, as long as they never change.
STANDARD_MEAN = np.array([165, 152, 110])
STANDARD_SPREAD = np.array([38, 10, 8])
# Keeps the noise of nearly flat tissue from being stretched into structure.
MIN_SPREAD = STANDARD_SPREAD / 4
PALETTE_BANDS = ((0, 0.1), (0.2, 0.4), (0.5, 0.7), (0.95, 1))
MIN_PALETTE_PIXELS = 20


def to_lab(pixels: Pixels) -> Pixels:
    return np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2LAB), np.uint8)


def stain_colors(lab: Pixels, tissue: Mask) -> Floats:
    """Mean and logarithm of the spread of L, a and b within the tissue."""
    mean, spread = cv2.meanStdDev(lab, mask=tissue.view(np.uint8))
    return np.concatenate([mean.ravel(), np.log(np.maximum(spread.ravel(), MIN_SPREAD))])


def palette(lab: Pixels, tissue: Mask) -> Floats:
    """The mean Lab color of four bands of lightness: roughly nuclei, cytoplasm, stroma and the lamp."""
    sample = lab[::3, ::3][tissue[::3, ::3]]
    if len(sample) < MIN_PALETTE_PIXELS:
        return np.zeros(3 * len(PALETTE_BANDS))
    ranked = sample[np.argsort(sample[:, 0], kind="stable")]
    return np.concatenate(
        [ranked[int(low * len(ranked)) : int(high * len(ranked))].mean(0) for low, high in PALETTE_BANDS]
    )


def standardize(lab: Pixels, colors: Floats) -> Pixels:
    mapped = (np.arange(256)[:, None, None] - colors[:3]) / np.exp(colors[3:]) * STANDARD_SPREAD + STANDARD_MEAN
    return np.asarray(
        cv2.cvtColor(cv2.LUT(lab, mapped.round().clip(0, 255).astype(np.uint8)), cv2.COLOR_LAB2RGB), np.uint8
    )
