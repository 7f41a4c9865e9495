"""Finds fat and other loose tissue: glass that is crossed by a net of faint walls."""

import cv2

from pipeline.arrays import Mask
from pipeline.tissue.densities import Densities, steps
from pipeline.tissue.shapes import grown, morph, share_nearby, touching, wide_parts, without_gaps

# A wall is far thinner than a pixel of the survey, and so dims it only slightly.
WALL_DENSITY, WALL_WIDTH_UM = 0.03, 40
SOLID_DENSITY, RIPPLE_PX = 0.2, 5
CELL_UM = 150
MIN_WALL_PERCENT, MIN_WIDTH_UM = 12, 300
# Of fat, at least this much is as clear as glass.
CLEAR_DENSITY, MIN_CLEAR_PERCENT = 0.06, 40


def find_loose_tissue(densities: Densities, stained: Mask, ink: Mask) -> Mask:
    """Dust and scratches are too sparse to pass, and a net counts only where it holds some stain."""
    mpp = densities.mpp
    walls = (morph(densities.most, cv2.MORPH_TOPHAT, max(3, WALL_WIDTH_UM / mpp)) > steps(WALL_DENSITY)) & ~ink
    # Compression leaves ripples beside solid tissue.
    walls &= ~grown(wide_parts(densities.most > steps(SOLID_DENSITY), WALL_WIDTH_UM / mpp), RIPPLE_PX)
    netted = share_nearby(walls, CELL_UM / mpp) >= MIN_WALL_PERCENT
    filled = without_gaps((walls & netted) | stained, CELL_UM / mpp)
    return touching(wide_parts(filled, MIN_WIDTH_UM / mpp), stained)


def find_fat(densities: Densities, tissue: Mask) -> Mask:
    """The parts of the tissue that are mostly empty."""
    clear = tissue & (densities.most < steps(CLEAR_DENSITY))
    width_px = CELL_UM / densities.mpp
    return tissue & (share_nearby(clear, width_px) > MIN_CLEAR_PERCENT)
