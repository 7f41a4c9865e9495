"""Finds marker strokes. They are wide, they leave no bright gaps, and on bare glass they are smooth."""

from functools import cached_property

import cv2
import numpy as np

from pipeline.arrays import Mask
from pipeline.tissue.densities import Densities, steps
from pipeline.tissue.shapes import grown, joined, morph, pieces, share_nearby, touching, wide_parts, without_gaps

# A fine marker draws 400 µm. The ink on a surgical margin is a thinner film, and dust is smaller.
MIN_WIDTH_UM, MIN_AREA_UM2 = 150, 80_000
# Tissue is taken to continue under a stroke up to this wide.
MAX_STROKE_UM = 2000
# The ink lies above the focal plane, so its edge fades over this distance.
FRINGE_UM = 50
# H&E absorbs at most this much red for its green, and no more blue than green.
RED_TO_GREEN = 0.85
MIN_EXCESS_RED, MIN_EXCESS_BLUE = 0.1, 0.25
# No wide stretch of tissue absorbs this much of every color, and none in H&E this much green.
BLACK_DENSITY, OPAQUE_DENSITY = 1.2, 1.7
# Some tissue is this dark or this gray too, so it counts only where it continues a stroke.
STROKE_DENSITY, GRAY_SHARE = 1.0, 0.7
# Over tissue, gaps and dense nuclei break up those colors. So they are also looked for on average, but over more width.
GRAIN_UM, MIN_AVERAGED_WIDTH_UM = 40, 280
AVERAGED_RED_TO_GREEN, MIN_AVERAGED_EXCESS_RED = 0.7, 0.25
MIN_DENSITY, MAX_ROUGHNESS = 0.2, 0.06
MIN_FOLLOWED_DENSITY, MIN_SHARE_OF_INK = 0.35, 0.9
GLASS_DENSITY, MIN_GLASS_AROUND = 0.1, 0.5


class Marks:
    """Wide stretches that may be ink. Which of them are depends on the stain."""

    def __init__(self, densities: Densities) -> None:
        self._densities, self._mpp = densities, densities.mpp
        red, green, blue = densities.red, densities.green, densities.blue
        excess_red, excess_blue = (
            cv2.addWeighted(red, 1, green, -RED_TO_GREEN, 0),
            cv2.subtract(cv2.blur(blue, (5, 5)), cv2.blur(green, (5, 5))),
        )
        self.tinted = self._wide((excess_red > steps(MIN_EXCESS_RED)) | (excess_blue > steps(MIN_EXCESS_BLUE)))
        self.black = self._wide(densities.least > steps(BLACK_DENSITY))
        self.opaque = self.black | self._wide(green > steps(OPAQUE_DENSITY))

    @cached_property
    def on_glass(self) -> Mask:
        """Smooth, and mostly with glass around it. Colloid, blood and blurred tissue have tissue around them."""
        most = self._densities.most
        is_flat = morph(most, cv2.MORPH_GRADIENT, 3) <= cv2.convertScaleAbs(most, alpha=MAX_ROUGHNESS, beta=1)
        is_dyed = most > steps(MIN_DENSITY)
        smooth = self._wide(is_dyed & (share_nearby(is_flat & is_dyed, MIN_WIDTH_UM / 2 / self._mpp) > 50))
        reach_px = 1 + round(MIN_WIDTH_UM / self._mpp)

        def lies_on_glass(window: tuple[slice, slice], mask: Mask) -> bool:
            around = most[window][grown(mask, 2 * reach_px) & ~grown(mask, reach_px)]
            return bool(np.count_nonzero(around < steps(GLASS_DENSITY)) > MIN_GLASS_AROUND * len(around))

        parts = pieces(smooth, MIN_AREA_UM2 / self._mpp**2, 2 * reach_px)
        return joined((part for part in parts if lies_on_glass(*part)), smooth)

    def ink(self, *, is_he: bool) -> Mask:
        """Other stains have any color, so there a tint counts only where it continues a stroke on the glass."""
        deep = self.black | self._dyeing_he() if is_he else self.black
        sure = self.on_glass | (deep | self.tinted | self.opaque if is_he else deep)
        if not sure.any():
            return sure
        most, least = self._densities.most, self._densities.least
        is_dark, is_gray = most > steps(STROKE_DENSITY), (most > steps(MIN_DENSITY)) & (least > GRAY_SHARE * most)
        strokes = (self.on_glass & is_dark) | deep if is_he else self.on_glass
        ink = sure | touching(self.tinted | self._wide(is_dark | is_gray), self.fringed(strokes)) | self._continued()
        return touching(without_gaps(ink, MIN_WIDTH_UM / self._mpp), ink, MIN_AREA_UM2 / self._mpp**2)

    def _dyeing_he(self) -> Mask:
        """Blue, violet or red ink over H&E makes it bluer or darker than H&E gets."""
        side_px = 2 * int(GRAIN_UM / self._mpp / 2) + 1
        red, green = (cv2.blur(plane, (side_px, side_px)) for plane in (self._densities.red, self._densities.green))
        is_blue = cv2.addWeighted(red, 1, green, -AVERAGED_RED_TO_GREEN, 0) > steps(MIN_AVERAGED_EXCESS_RED)
        is_dark = np.greater(red, steps(BLACK_DENSITY)) | np.greater(green, steps(OPAQUE_DENSITY))
        # A strip along the image's edge is only as wide as it shows.
        return wide_parts(np.pad(is_blue | is_dark, 1), MIN_AVERAGED_WIDTH_UM / self._mpp)[1:-1, 1:-1]

    def _continued(self) -> Mask:
        """Where a stroke runs from glass onto tissue, no pixel under it absorbs less than the ink alone."""
        densities, color = self._densities, self._densities.within(self.on_glass)
        if not len(color) or (ink := np.median(color, axis=0)).max() < MIN_FOLLOWED_DENSITY:
            return self.on_glass
        channel = (densities.red, densities.green, densities.blue)[ink.argmax()]
        return touching(self._wide(channel > steps(MIN_SHARE_OF_INK * ink.max())), self.on_glass)

    def fringed(self, ink: Mask) -> Mask:
        return grown(ink, FRINGE_UM / self._mpp)

    def _wide(self, mask: Mask) -> Mask:
        return wide_parts(mask, MIN_WIDTH_UM / self._mpp)
