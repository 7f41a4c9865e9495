"""Spreads a heat map over a picture of the whole slide, so that outlines and tints agree."""

import cv2
import numpy as np
from scipy.special import logit

from pipeline.arrays import Floats, Mask
from pipeline.findings import HeatMap


def spread_scores(heat_map: HeatMap, shape: tuple[int, ...], pixel_px: Floats) -> tuple[Floats, Mask]:
    """For each pixel: its patch's score or 0, and whether it is suspicious. `pixel_px` is its size in the slide's own.

    The edge of what is suspicious is finer than a patch, as log-odds are interpolated between the patches' centers.
    """
    scores = _spread(np.nan_to_num(heat_map.scores), heat_map, shape, pixel_px, cv2.INTER_NEAREST)
    margins = np.nan_to_num(logit(heat_map.scores.clip(1e-9, 1 - 1e-9)) - logit(max(heat_map.suspicious_from, 1e-9)))
    return scores, (scores > 0) & (_spread(margins, heat_map, shape, pixel_px, cv2.INTER_LINEAR) > 0)


def _spread(per_patch: Floats, heat_map: HeatMap, shape: tuple[int, ...], pixel_px: Floats, method: int) -> Floats:
    step_x, step_y = pixel_px / (heat_map.cell_width_px, heat_map.cell_height_px)
    matrix = np.array([[step_x, 0, (step_x - 1) / 2], [0, step_y, (step_y - 1) / 2]])
    flags, plane = method | cv2.WARP_INVERSE_MAP, per_patch.astype(np.float32)
    return np.asarray(cv2.warpAffine(plane, matrix, (shape[1], shape[0]), None, flags, cv2.BORDER_REPLICATE))
