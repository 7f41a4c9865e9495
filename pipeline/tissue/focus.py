"""Maps blur from samples of the finest level: first spread over the tissue, then along the borders of what is soft."""

import math
from collections.abc import Callable
from concurrent.futures import Executor

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from pipeline.arrays import Floats, Integers, Mask
from pipeline.slides.protocol import Box, Slide
from pipeline.slides.sharpness import WORKING_MPP, blur_px
from pipeline.tissue.shapes import grown, joined, pieces

# Coarser images do not show nuclei, however sharp.
MAX_MPP = 3
# A sample spans about 64 µm, and a power of two of pixels, so that it seldom needs more than one tile.
SAMPLE_UM, MIN_SAMPLE_PX, MIN_IMAGE_PX = 64, 64, 48
FIRST_SAMPLES, SAMPLES_PER_ROUND, ROUNDS = 500, 120, 4
MIN_TISSUE_SHARE = 0.5
# Blur is in pixels of the working scale, so 1.3 is 0.65 µm on a slide of 0.5 µm/px or finer.
# It counts where it adds this much to the slide's own sharp parts, and wherever it exceeds the most.
ADDED_BLUR_UM, MIN_ADDED_BLUR_PX, MAX_BLUR_UM, MIN_MAX_BLUR_PX = 0.65, 0.75, 0.8, 1.3
SHARP_PERCENTILE = 25
# One soft sample may be a smooth structure, or a speck above the section.
MIN_SAMPLES_IN_REGION = 3


def can_judge_focus(slide: Slide) -> bool:
    assert slide.pixel_size
    mpp = max(slide.pixel_size)
    return mpp <= MAX_MPP and min(slide.width_px, slide.height_px) >= MIN_IMAGE_PX * max(1, WORKING_MPP / mpp)


def find_blur(slide: Slide, tissue: Mask, pool: Executor, tick: Callable[[], None]) -> Mask | None:
    """On the grid of `tissue`, which spans the slide. None if no sample showed enough to judge."""
    samples = _Samples(slide, tissue, pool, tick)
    spacing = math.sqrt(np.count_nonzero(samples.untried) / FIRST_SAMPLES)
    samples.take(_spread(samples.untried, FIRST_SAMPLES))
    if not samples.judged.any():
        return None
    limit_px = _limit_px(samples.blur_px[samples.judged], samples.working_mpp)
    for _ in range(ROUNDS):
        soft = samples.nearest(samples.blur_px > limit_px)
        spacing /= 2
        border = grown(soft, max(1, spacing)) & grown(~soft & samples.cells, max(1, spacing))
        samples.take(_spread(border & samples.untried, SAMPLES_PER_ROUND))
    is_soft = samples.blur_px > limit_px
    needed = min(MIN_SAMPLES_IN_REGION, np.count_nonzero(samples.judged))
    regions = pieces(samples.nearest(is_soft), needed)
    blurred = joined((part for part in regions if is_soft[part.window][part.mask].sum() >= needed), is_soft)
    return samples.on_survey(blurred) & tissue


def _limit_px(blurs_px: Floats, mpp: float) -> float:
    added_px, most_px = max(ADDED_BLUR_UM / mpp, MIN_ADDED_BLUR_PX), max(MAX_BLUR_UM / mpp, MIN_MAX_BLUR_PX)
    return min(math.hypot(np.percentile(blurs_px, SHARP_PERCENTILE), added_px), most_px)


def _spread(cells: Mask, count: int) -> Integers:
    """Up to that many cells: from each square of a lattice, the one nearest to its center."""
    places = np.argwhere(cells)
    side = max(1, math.sqrt(len(places) / count))
    while True:
        squares, within = np.divmod((places + 0.5) / side, 1)
        order = np.argsort(np.square(within - 0.5).sum(axis=1), kind="stable")
        firsts = np.unique((squares @ [cells.shape[1], 1])[order], return_index=True)[1]
        if len(firsts) <= count:
            return np.asarray(places[order[firsts]])
        side *= 1.1


class _Samples:
    """A grid of cells over the slide, each the size of one sample."""

    def __init__(self, slide: Slide, tissue: Mask, pool: Executor, tick: Callable[[], None]) -> None:
        assert slide.pixel_size
        self._slide, self._pool, self._tick, self._mpp = slide, pool, tick, max(slide.pixel_size)
        self.working_mpp = max(self._mpp, WORKING_MPP)
        self._side_px = max(MIN_SAMPLE_PX, 2 ** round(math.log2(SAMPLE_UM / self._mpp)))
        sides_px = (slide.height_px, slide.width_px)
        # The cell of each row, and of each column, of the survey.
        self._rows, self._columns = (
            ((np.arange(count) + 0.5) * side_px / count // self._side_px).astype(int)
            for count, side_px in zip(tissue.shape, sides_px, strict=True)
        )
        shape = (self._columns[-1] + 1, self._rows[-1] + 1)
        padding = [
            (0, max(0, round(count * (cells * self._side_px / side_px - 1))))
            for count, side_px, cells in zip(tissue.shape, sides_px, shape[::-1], strict=True)
        ]
        shares = cv2.resize(np.pad(tissue, padding, "edge") * np.uint8(255), shape, interpolation=cv2.INTER_AREA)
        self.cells, self.untried = shares > 0, shares > 255 * MIN_TISSUE_SHARE
        self.blur_px = np.full(shares.shape, np.nan)

    @property
    def judged(self) -> Mask:
        return np.isfinite(self.blur_px)

    def take(self, places: Integers) -> None:
        for (row, column), blur in zip(places, self._pool.map(self._measure, places.tolist()), strict=True):
            self.blur_px[row, column], self.untried[row, column] = blur, False
            self._tick()

    def nearest(self, values: Mask) -> Mask:
        """Gives each cell with tissue the value of the nearest sample."""
        rows, columns = distance_transform_edt(~self.judged, return_distances=False, return_indices=True)
        return np.asarray(values[rows, columns] & self.cells)

    def on_survey(self, values: Mask) -> Mask:
        return np.asarray(values[self._rows][:, self._columns])

    def _measure(self, place: list[int]) -> float:
        slide, side_px = self._slide, self._side_px
        width, height = min(side_px, slide.width_px), min(side_px, slide.height_px)
        x, y = min(place[1] * side_px, slide.width_px - width), min(place[0] * side_px, slide.height_px - height)
        pixels, unread = slide.read(Box(x, y, width, height), width, height)
        return math.nan if unread.any() else blur_px(pixels, self.working_mpp / self._mpp)
