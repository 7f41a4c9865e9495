"""Black at the image's edge: what a scanner fills in where it did not scan, unless it cuts through tissue."""

import cv2
import numpy as np

from pipeline.arrays import Mask, Pixels
from pipeline.tissue.ink import MAX_STROKE_UM, MIN_AREA_UM2
from pipeline.tissue.shapes import Piece, edge_of, grown, joined, pieces, without_gaps

# JPEG lifts pure black by a few levels, and smears its edge.
MAX_LIFT, FRINGE_PX = 8, 2
# A dark gray is fill only if it frames the image. Elsewhere it is ink.
MAX_FRAME_VALUE = 40
MIN_TISSUE_ALONG_CUT = 0.4


def find_fill(pixels: Pixels) -> Mask:
    frame_value = float(np.median(edge_of(pixels).max(axis=1)))
    lightest = MAX_LIFT + (frame_value if frame_value <= MAX_FRAME_VALUE else 0)
    framed = np.pad(cv2.inRange(pixels, np.zeros(3), np.full(3, float(lightest))), 1, constant_values=255)
    cv2.floodFill(framed, None, (0, 0), 1)
    return np.equal(framed[1:-1, 1:-1], 1)


def find_cuts(tissue: Mask, fill: Mask, mpp: float) -> Mask:
    """Where black cuts into a piece of tissue, or in two, some of that piece is missing."""
    if not fill.any():
        return fill
    is_frame = edge_of(fill.view(np.uint8)).mean() > 0.5
    spanned = (tissue.copy() if is_frame else without_gaps(tissue, MAX_STROKE_UM / mpp)).view(np.uint8)
    for piece in cv2.findContours(tissue.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]:
        cv2.fillConvexPoly(spanned, cv2.convexHull(piece), (1,))
    fringed, reach_px = grown(fill, FRINGE_PX), FRINGE_PX + 2

    def borders_on_tissue(cut: Piece) -> bool:
        """A scanner that skips empty tiles leaves some glass around the tissue."""
        along = grown(cut.mask, reach_px) & ~fringed[cut.window]
        return bool(np.count_nonzero(along & tissue[cut.window]) > MIN_TISSUE_ALONG_CUT * np.count_nonzero(along))

    return joined(filter(borders_on_tissue, pieces(spanned.view(bool) & fill, MIN_AREA_UM2 / mpp**2, reach_px)), fill)
