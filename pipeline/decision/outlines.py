"""Traces one piece of a mask as a single polygon."""

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial.distance import pdist

from pipeline.arrays import Floats, Mask

MAX_POINTS = 600
# Drawn larger, so that even a line of single pixels has an area.
ZOOM = 2
SLIT_PX = 3


def trace(piece: Mask, kept_out: Mask) -> Floats:
    """Points as x and y, in the mask's pixels. A hole is filled, unless it holds some of `kept_out`.

    A report's polygon can have no holes, so a narrow slit joins each that is left to the outside.
    """
    holes, _ = ndimage.label(ndimage.binary_fill_holes(piece) & ~piece)
    is_open = np.isin(holes, holes[kept_out & (holes > 0)])
    shape = np.pad(((piece | (holes > 0)) & ~is_open).repeat(ZOOM, 0).repeat(ZOOM, 1), 1).view(np.uint8)
    uncut = shape.copy()
    numbers, firsts = np.unique(holes * is_open, return_index=True)
    for row, column in zip(*np.unravel_index(firsts[numbers > 0], holes.shape), strict=True):
        y, x = row * ZOOM + 1, column * ZOOM + 1
        shape[np.flatnonzero(uncut[:y, x] == 0)[-1] : y + 1, x : x + SLIT_PX] = 0
    contour = max(cv2.findContours(shape, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    tolerance_px = 1.0
    while len(points := cv2.approxPolyDP(contour, tolerance_px, True)) > MAX_POINTS:
        tolerance_px *= 1.3
    return np.asarray(((points if len(points) > 2 else contour)[:, 0] - 0.5) / ZOOM)


def longest_diameter(points: Floats) -> float:
    return float(pdist(cv2.convexHull(points.astype(np.float32))[:, 0]).max())
