"""A small map of a slide's scores, kept for each slide so that its mistakes can be shown."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from scipy.special import expit

from pipeline.arrays import Floats, Pixels
from pipeline.decision.scoring import FieldScore
from pipeline.export.pictures import TINT, jpeg
from pipeline.slides.pixels import resample

THUMBNAIL_PX = 520
MAX_OPACITY = 0.7
PLAIN_TISSUE, PLAIN_GLASS = 150, 245


class Backdrop(NamedTuple):
    """A slide's overview, and the slide's size in patches."""

    pixels: Pixels
    rows: float
    columns: float


def score_map(scores: Sequence[FieldScore]) -> Floats:
    """One score for each patch, from the slide's corner on. NaN where there is none."""
    groups = [score.patches for score in scores if score.patches]
    places = np.concatenate([np.empty((0, 2), int), *(patches.places for patches in groups)])
    cells = np.full(places.max(axis=0, initial=0) + 1, np.nan, np.float16)
    cells[tuple(places.T)] = expit(np.concatenate([[], *(patches.evidence for patches in groups)]))
    return cells


def score_picture(scores: Floats, backdrop: Backdrop | None) -> bytes:
    """A JPEG. Without a backdrop, the tissue is gray."""
    plain = np.where(np.isnan(scores), PLAIN_GLASS, PLAIN_TISSUE).astype(np.uint8)[..., None].repeat(3, axis=2)
    pixels, rows, columns = backdrop or Backdrop(plain, *scores.shape)
    height, width = (math.ceil(side * THUMBNAIL_PX / max(rows, columns)) for side in (rows, columns))
    ys, xs = ((np.arange(length) * count / length).astype(int) for length, count in ((height, rows), (width, columns)))
    padded = np.pad(np.nan_to_num(scores), [(0, math.ceil(rows)), (0, math.ceil(columns))])
    opacity = padded[ys][:, xs].astype(np.float32) * MAX_OPACITY
    shown = resample(pixels, width, height) if backdrop else pixels[ys].take(xs, axis=1)
    return jpeg(np.asarray(cv2.blendLinear(np.full_like(shown, TINT), shown, opacity, 1 - opacity), np.uint8), 80)
