"""Measures how soft a picture's sharpest edges are, whatever their contrast."""

import math
from itertools import pairwise

import cv2
import numpy as np

from pipeline.arrays import Floats, Pixels

# Light microscopes show little that is finer, and sensor noise is strongest there.
WORKING_MPP = 0.5
# Of 255. Weaker detail may be noise, or the blocks of JPEG.
MIN_DETAIL = 1.0
# Where noise drowns the finest detail, blur still shows at a coarser scale. It must then exceed that scale by this.
MIN_BLUR_TO_SCALE = 1.6
MAX_BLUR_TO_SCALE = 4
SCALES_PX = (1, 2, 4, 8)


def blur_px(pixels: Pixels, shrink: float = 1) -> float:
    """The σ of a Gaussian that would make a perfect edge as soft, in pixels after shrinking. NaN if all is flat."""
    gray = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.float32)
    if shrink > 1:
        size_px = [round(side_px / shrink) for side_px in gray.shape[::-1]]
        gray = np.asarray(cv2.resize(gray, size_px, interpolation=cv2.INTER_AREA), np.float32)
    scales = [scale for scale in SCALES_PX if 12 * scale <= min(gray.shape)]
    details = [_detail(gray, scale, margin_px=scales[-1] * 3 // 2) for scale in scales]
    estimates = [
        (scale, scale * _blur_to_scale(fine, coarse))
        for scale, (fine, coarse) in zip(scales, pairwise(details), strict=False)
        if coarse >= MIN_DETAIL
    ]
    believed = [blur for scale, blur in estimates if scale == 1 or blur > MIN_BLUR_TO_SCALE * scale]
    return max(believed, default=math.nan)


def fine_detail(pixels: Pixels) -> float:
    """Comparable only between pictures of the same place."""
    gray = np.asarray(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), np.float32)
    return _detail(gray, SCALES_PX[1], margin_px=1) if min(gray.shape) > 2 else 0


def _detail(gray: Floats, scale_px: int, margin_px: int) -> float:
    """The Laplacian of Gaussian, in the 4-norm, which lets a fat cell's one wall outweigh its empty inside."""
    side = 6 * scale_px + 1
    response = cv2.Laplacian(cv2.GaussianBlur(gray, (side, side), scale_px), -1)
    squares = np.square(response[margin_px:-margin_px, margin_px:-margin_px])
    return float(scale_px**2 * np.mean(squares * squares) ** 0.25)


def _blur_to_scale(fine: float, coarse: float) -> float:
    """An edge blurred by σ gives s² (σ² + s²)^(-7/8) at the scale s. This solves two scales, s and 2s, for σ / s."""
    ratio = (4 * fine / coarse) ** (8 / 7)
    return min(math.sqrt(max(4 - ratio, 0) / max(ratio - 1, 1e-6)), MAX_BLUR_TO_SCALE)
