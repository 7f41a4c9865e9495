"""Finds the places where ink or dirt hides tissue, or may."""

import cv2
import numpy as np

from pipeline.arrays import Floats, Mask, Pixels
from pipeline.tissue.mask import MIN_INK_DENSITY, MIN_INK_WIDTH_UM, morph, without_specks

# Scanners fill what they did not scan with pure black. JPEG lifts it by a few levels.
MAX_FILL_VALUE = 8
# Specks of dust on real slides stay under this.
MIN_INK_UM2 = 50_000
# Of 255 for glass. Dense tissue gets as dark, but only in narrower streaks.
BLACK_INK_VALUE, RED_INK_GREEN_VALUE, MIN_TINT_WIDTH_UM = 115, 60, 120


def find_ink(pixels: Pixels, mpp: float, glass: Floats, tissue: Mask) -> Mask:
    """Whatever is neither glass nor tissue counts, of any color, because nobody can see what lies under it."""
    clear = cv2.inRange(pixels, glass * np.exp(-MIN_INK_DENSITY), np.full(3, 255.0))
    foreign = ((clear == 0) & (~tissue | _tinted(pixels, mpp, glass)) & ~_unscanned(pixels, tissue)).view(np.uint8)
    return without_specks(morph(foreign, cv2.MORPH_OPEN, MIN_INK_WIDTH_UM / mpp), MIN_INK_UM2 / mpp**2).view(bool)


def _tinted(pixels: Pixels, mpp: float, glass: Floats) -> Mask:
    """Ink that lets the tissue's pattern through passes for tissue, but no wide stretch of H&E has such colors."""
    red, green, blue = cv2.split(cv2.multiply(pixels, (*(255 / glass), 0)))
    # Both dyes absorb green more than red, and blue and green inks do the reverse.
    tinted = (red < green) | (cv2.max(red, blue) < BLACK_INK_VALUE) | (green < RED_INK_GREEN_VALUE)
    return morph(tinted.view(np.uint8), cv2.MORPH_OPEN, MIN_TINT_WIDTH_UM / mpp).view(bool)


def _unscanned(pixels: Pixels, tissue: Mask) -> Mask:
    """Black that reaches the image's edge. Where it cuts into a piece of tissue, some of that piece is missing."""
    black = cv2.inRange(pixels, np.zeros(3), np.full(3, float(MAX_FILL_VALUE)))
    framed = np.pad(black, 1, constant_values=255)
    cv2.floodFill(framed, None, (0, 0), 1)
    outside = np.equal(framed[1:-1, 1:-1], 1).view(np.uint8)
    for piece in cv2.findContours(tissue.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(outside, cv2.convexHull(piece), (0,))
    return outside.view(bool)
