"""Finds folds: long, narrow bands where two or three layers of the surrounding tissue lie on each other."""

import cv2
import numpy as np

from pipeline.arrays import Mask
from pipeline.tissue.densities import Densities, steps
from pipeline.tissue.shapes import Piece, grown, joined, morph, pieces, wide_parts, without_gaps

MIN_WIDTH_UM, MAX_WIDTH_UM = 30, 400
MIN_LENGTH_UM, MIN_LENGTH_TO_WIDTH = 400, 5
MIN_DENSITY = 1.0
# An epidermis and an inked margin have glass on one side.
MIN_TISSUE_AROUND = 0.6
# Against the darker parts of the tissue beside it, so that an epithelium on pale stroma is no fold.
MIN_LAYERS, BESIDE_UM, BESIDE_PERCENTILE = 1.6, (30, 150), 75
# Layers add up without changing their hue. Blood is redder than its surroundings, and lymphoid tissue bluer.
MAX_HUE_CHANGE = 0.1


def find_folds(densities: Densities, solid: Mask) -> Mask:
    """`solid` is the tissue without fat and ink."""
    mpp, green = densities.mpp, np.asarray(cv2.blur(densities.green, (3, 3)), np.uint8)
    stands_out = morph(green, cv2.MORPH_OPEN, MAX_WIDTH_UM / mpp) < green // 2
    typical = np.percentile(densities.within(solid)[:, 1], BESIDE_PERCENTILE) if solid.any() else 0
    is_dark = green > min(steps(max(MIN_DENSITY, MIN_LAYERS * float(typical))), 254)
    bands = wide_parts(solid & stands_out & is_dark, max(3, MIN_WIDTH_UM / mpp))
    near_px, far_px = (max(1, round(distance_um / mpp)) for distance_um in BESIDE_UM)

    def is_fold(band: Piece) -> bool:
        length_px = 2 * cv2.minEnclosingCircle(np.argwhere(band.mask).astype(np.int32))[1]
        width_px = np.count_nonzero(without_gaps(band.mask, 2 * near_px)) / length_px
        if length_px < max(MIN_LENGTH_UM / mpp, MIN_LENGTH_TO_WIDTH * float(width_px)):
            return False
        around = grown(band.mask, far_px) & ~grown(band.mask, near_px)
        beside = around & solid[band.window]
        if np.count_nonzero(beside) <= MIN_TISSUE_AROUND * np.count_nonzero(around):
            return False
        own, other = densities.within(band.mask, band.window), densities.within(beside, band.window)
        hue_change = np.linalg.norm(own.sum(axis=0) / own.sum() - other.sum(axis=0) / max(other.sum(), 1))
        layers = np.median(own.sum(axis=1)) / max(float(np.percentile(other.sum(axis=1), BESIDE_PERCENTILE)), 0.01)
        return bool(layers >= MIN_LAYERS and hue_change <= MAX_HUE_CHANGE)

    return joined(filter(is_fold, pieces(bands, MIN_LENGTH_UM * MIN_WIDTH_UM / mpp**2, far_px)), solid)
