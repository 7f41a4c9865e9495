"""Traces one piece of a mask as a single polygon that never crosses or touches itself."""

import cv2
import numpy as np
import shapely
from scipy import ndimage
from scipy.spatial.distance import pdist
from shapely import Polygon

from pipeline.arrays import Floats, Mask

# A report holds up to 5,461.
MAX_POINTS = 1500
# Drawn larger, so that even a line of single pixels has an area. Every corner then lies on a multiple of half a pixel.
ZOOM = 2
# From a corner to both sides of a slit, which therefore holds no other corner.
SLIT_PX, POINTS_PER_SLIT = (0.15, 0.35), 6
MARGIN_PX = 0.1


def trace(piece: Mask, kept_out: Mask) -> Floats:
    """Points as x and y, in the mask's pixels. A hole is filled, unless it holds some of `kept_out`.

    A report's polygon can have no holes, so a narrow slit joins each that is left to the outside.
    """
    exact, tolerance_px = _polygon(piece, kept_out), 0.5
    while shapely.get_num_coordinates(simple := exact.simplify(tolerance_px)) > (
        MAX_POINTS - POINTS_PER_SLIT * len(simple.interiors)
    ):
        tolerance_px *= 1.3
        exact = Polygon(exact.exterior, [one for one in exact.interiors if Polygon(one).area > (2 * tolerance_px) ** 2])
    slit = simple.difference(shapely.union_all([_slit(simple, Polygon(hole)) for hole in simple.interiors]))
    return np.asarray(max(shapely.get_parts(slit), key=shapely.area).exterior.coords[:-1])


def nearest_inside(outline: Floats, point: Floats) -> Floats:
    """A long outline is coarse, and may cut off a corner of its piece."""
    inside = Polygon(outline).buffer(-MARGIN_PX)
    return point if inside.is_empty else np.asarray(shapely.shortest_line(inside, shapely.Point(point)).coords[0])


def longest_diameter(points: Floats) -> float:
    return float(pdist(cv2.convexHull(points.astype(np.float32))[:, 0]).max())


def _polygon(piece: Mask, kept_out: Mask) -> Polygon:
    gaps, count = ndimage.label(np.pad(~piece, 1, constant_values=True))
    is_filled = np.ones(count + 1, np.uint8)
    is_filled[gaps[0, 0]] = is_filled[gaps[1:-1, 1:-1][kept_out & ~piece]] = 0
    # Contours run through pixels' centers. One more row and column put them on the piece's true border.
    drawn = cv2.dilate(is_filled[gaps].repeat(ZOOM, 0).repeat(ZOOM, 1), np.ones((2, 2), np.uint8))
    contours = sorted(cv2.findContours(drawn, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)[0], key=cv2.contourArea)
    *holes, shell = (contour[:, 0] / ZOOM - 1 for contour in contours)
    return Polygon(shell, holes)


def _slit(polygon: Polygon, hole: Polygon) -> Polygon:
    """Up from the hole's left end, so that slits never form a ring and cut a part off."""
    left, _, _, bottom = hole.bounds
    strip = shapely.box(left + SLIT_PX[0], -1, left + SLIT_PX[1], bottom)
    top = hole.intersection(strip).bounds[1]
    above = (part for part in shapely.get_parts(polygon.intersection(strip)) if part.bounds[1] < top)
    return max(above, key=lambda part: part.bounds[1]).buffer(0.001, join_style="mitre")
