"""Reads small samples of a slide, and keeps how blurred each is."""

import math
from collections.abc import Callable
from concurrent.futures import Executor

import cv2
import numpy as np
from scipy.ndimage import distance_transform_edt

from pipeline.arrays import Integers, Mask
from pipeline.slides.protocol import Box, Slide
from pipeline.slides.sharpness import WORKING_MPP, blur_px

# A sample spans about 64 µm, and a power of two of pixels, so that it seldom needs more than one tile.
SAMPLE_UM, MIN_SAMPLE_PX = 64, 64
MIN_TISSUE_SHARE = 0.5


class Samples:
    """A grid of cells over the slide, each the size of one sample. One without any detail gets `flat_blur_px`."""

    def __init__(
        self,
        slide: Slide,
        shrink: int,
        tissue: Mask,
        pool: Executor,
        tick: Callable[[], None],
        flat_blur_px: float = math.nan,
    ) -> None:
        assert slide.pixel_size
        self._slide, self._pool, self._tick, self._mpp = slide, pool, tick, shrink * max(slide.pixel_size)
        self._shrink, self._flat_blur_px, self._was_unread = shrink, flat_blur_px, list[bool]()
        self.working_mpp = max(self._mpp, WORKING_MPP)
        self._side_px = shrink * max(MIN_SAMPLE_PX, 2 ** round(math.log2(SAMPLE_UM / self._mpp)))
        self.side_um = self._side_px * max(slide.pixel_size)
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
        return np.asarray(~np.isnan(self.blur_px))

    @property
    def unread_share(self) -> float:
        return sum(self._was_unread) / max(1, len(self._was_unread))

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
        pixels, unread = slide.read(Box(x, y, width, height), -(-width // self._shrink), -(-height // self._shrink))
        self._was_unread.append(bool(unread.any()))
        if unread.any():
            return math.nan
        blur = blur_px(pixels, self.working_mpp / self._mpp)
        return self._flat_blur_px if math.isnan(blur) else blur
