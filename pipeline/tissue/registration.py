"""Finds where a scan lies on the photograph of its glass slide, by what both show."""

from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from pipeline.arrays import Floats, Pixels
from pipeline.slides.pixels import resample

# A glass slide is 76 mm long. Photographs leave out its label, or take in some of the holder.
LENGTHS_MM = np.geomspace(45, 90, 22)
# A small or plain scan fits anywhere. A stated place needs less proof than one that was searched for.
MIN_STATED_PX, MIN_STATED_CORRELATION, MAX_STATED_SHIFT_MM = 100, 0.8, 1.5
MIN_SEARCHED_PX, MIN_SEARCHED_CORRELATION, MIN_LEAD = 1200, 0.85, 0.1
MIN_SIDE_PX, MIN_CONTRAST = 6, 2


class Fit(NamedTuple):
    correlation: float
    # The scan's top left, top right and bottom left corner on the photograph.
    corners_px: Floats


def confirm_place(scan: Pixels, photo: Pixels, corners_px: Floats, scan_width_mm: float) -> Floats | None:
    """Both pictures are of one channel. Converters state places that they do not know, so the pixels must agree."""
    width_px, height_px = np.linalg.norm(corners_px[1:] - corners_px[0], axis=1)
    if width_px * height_px < MIN_STATED_PX or not MIN_SIDE_PX <= min(width_px, height_px) <= max(
        width_px, height_px
    ) <= 2 * max(photo.shape):
        return None
    template = resample(scan, round(width_px), round(height_px))
    reach_px = min(round(MAX_STATED_SHIFT_MM * width_px / scan_width_mm), max(template.shape))
    to_photo = transform(template.shape, corners_px)
    to_photo[:, 2] -= to_photo[:, :2].sum(axis=1) * reach_px
    size_px = [side_px + 2 * reach_px for side_px in template.shape[::-1]]
    around = cv2.warpAffine(photo, to_photo, size_px, flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
    scores = _correlations(np.asarray(around, np.uint8), template)
    shift_px = to_photo[:, :2] @ (np.array(np.unravel_index(scores.argmax(), scores.shape)[::-1]) - reach_px)
    return corners_px + shift_px if scores.max() >= MIN_STATED_CORRELATION else None


def search_place(scan: Pixels, photo: Pixels, scan_width_mm: float) -> Floats | None:
    """None unless one place fits far better than any other. Serial sections often fit about equally."""
    fits = []
    for length_mm, turns in product(LENGTHS_MM, range(4)):
        width_px = round(scan_width_mm * max(photo.shape) / length_mm)
        height_px = round(width_px * scan.shape[0] / scan.shape[1])
        height, width = (width_px, height_px) if turns % 2 else (height_px, width_px)
        if height > photo.shape[0] or width > photo.shape[1] or width * height < MIN_SEARCHED_PX:
            continue
        scores = _correlations(photo, np.rot90(resample(scan, width_px, height_px), turns))
        corners_px = np.roll([(0, 0), (width, 0), (width, height), (0, height)], turns, axis=0)[[0, 1, 3]]
        for _ in range(2):
            y, x = map(int, np.unravel_index(scores.argmax(), scores.shape))
            fits.append(Fit(float(scores[y, x]), corners_px + np.array([x, y], float)))
            scores[max(y - height // 4, 0) : y + height // 4 + 1, max(x - width // 4, 0) : x + width // 4 + 1] = 0
    best = max(fits, key=lambda fit: fit.correlation, default=None)
    if best is None or best.correlation < MIN_SEARCHED_CORRELATION:
        return None
    near_px = np.linalg.norm(best.corners_px[1] - best.corners_px[2]) / 4
    rivals = (fit for fit in fits if np.abs(fit.corners_px - best.corners_px).max() > near_px)
    return None if any(fit.correlation > best.correlation - MIN_LEAD for fit in rivals) else best.corners_px


def transform(shape: tuple[int, ...], corners_px: Floats) -> Floats:
    """From a picture of the scan with this shape to the photograph, as OpenCV takes it."""
    return np.column_stack([*((corners_px[1:] - corners_px[0]) / np.array(shape[::-1])[:, None]), corners_px[0]])


def _correlations(picture: Pixels, template: Pixels) -> Floats:
    scores = np.asarray(cv2.matchTemplate(picture, np.ascontiguousarray(template), cv2.TM_CCOEFF_NORMED), np.float32)
    return scores if template.std() >= MIN_CONTRAST else np.zeros_like(scores)
