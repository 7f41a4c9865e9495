"""How much light each pixel of a survey absorbs, in a form that is quick to work on."""

from functools import cached_property

import cv2
import numpy as np

from pipeline.arrays import Floats, Mask, Pixels
from pipeline.tissue.mask import density_table

# A density of 1, as a natural logarithm, is stored as this many steps of a byte.
STEPS = 80
MAX_SAMPLES = 50_000


def steps(density: float) -> int:
    return round(density * STEPS)


class Densities:
    def __init__(self, pixels: Pixels, lamp: Floats, mpp: float) -> None:
        table = (density_table(lamp) * STEPS).round().clip(max=255).astype(np.uint8)
        self._all: Pixels = np.asarray(cv2.LUT(pixels, table), np.uint8)
        self.red, self.green, self.blue = (np.asarray(plane, np.uint8) for plane in cv2.split(self._all))
        self.mpp = mpp

    @cached_property
    def most(self) -> Pixels:
        return np.maximum(np.maximum(self.red, self.green), self.blue)

    @cached_property
    def least(self) -> Pixels:
        return np.minimum(np.minimum(self.red, self.green), self.blue)

    def within(self, mask: Mask, window: tuple[slice, slice] = np.s_[:, :]) -> Floats:
        """Rows of red, green and blue densities, for an even sample of the mask's pixels."""
        stride = 1 + int((np.count_nonzero(mask) / MAX_SAMPLES) ** 0.5)
        return np.asarray(self._all[window][::stride, ::stride][mask[::stride, ::stride]] / STEPS)
