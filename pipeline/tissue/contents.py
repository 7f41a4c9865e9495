"""What lies where on a whole survey: tissue of any stain, ink, and surroundings that were not scanned."""

from dataclasses import dataclass

import numpy as np

from pipeline.arrays import Floats, Mask, Pixels
from pipeline.tissue.densities import Densities, steps
from pipeline.tissue.fat import find_loose_tissue
from pipeline.tissue.ink import MAX_STROKE_UM, Marks
from pipeline.tissue.mask import MAX_GAP_UM, MIN_FRAGMENT_UM2, find_tissue
from pipeline.tissue.shapes import grown, touching, wide_parts, without_gaps, without_specks
from pipeline.tissue.stain import looks_like_he
from pipeline.tissue.surroundings import FRINGE_PX, find_cuts, find_fill

MIN_DYE_DENSITY, MAX_BLUE_TO_GREEN = 0.1, 0.8
# Where a tint leaves less than this share of other tissue, it is the stain and no ink.
MIN_UNTINTED_SHARE = 0.1


@dataclass(frozen=True)
class Contents:
    densities: Densities
    # With fat, and with what lies under ink.
    tissue: Mask
    # Ink that covers tissue, or that is dark enough to hide some.
    inked: Mask
    looks_like_he: bool | None


def find_contents(pixels: Pixels, mpp: float, lamp: Floats) -> Contents:
    fill = find_fill(pixels)
    if fill.any():
        pixels = np.where(grown(fill, FRINGE_PX)[..., None], lamp.round().astype(np.uint8), pixels)
    densities = Densities(pixels, lamp, mpp)
    marks, stained = Marks(densities), find_tissue(pixels, mpp, lamp)
    dyed = densities.most - densities.least > steps(MIN_DYE_DENSITY)
    is_he = looks_like_he(densities.within(_surely_tissue(stained | dyed, marks)))
    if is_he is False:
        dyed = without_specks(dyed.view(np.uint8), MIN_FRAGMENT_UM2 / mpp**2).view(bool)
        stained |= without_gaps(dyed, MAX_GAP_UM / mpp)
    ink = marks.ink(is_he=is_he is not False)
    fringed = marks.fringed(ink)
    stained &= ~fringed
    tissue = (stained | find_loose_tissue(densities, stained, fringed)) & ~fringed
    hidden = find_cuts(tissue, fill, mpp)
    if not ink.any():
        return Contents(densities, tissue, hidden, is_he)
    # What is left of a stroke's soft edge is no tissue.
    tissue = touching(tissue, ~marks.fringed(marks.fringed(fringed)))
    shows_through = ink & ~marks.opaque & ~marks.fringed(marks.fringed(marks.on_glass))
    adjoining = touching(shows_through, grown(tissue, MAX_GAP_UM / mpp)) & grown(tissue, MAX_STROKE_UM / 2 / mpp)
    beneath = without_gaps(tissue, MAX_STROKE_UM / mpp) | adjoining
    # Tissue that is far out of focus is as smooth as ink, so a mark in its colors proves nothing.
    has_its_colors = ~marks.tinted & (densities.blue < MAX_BLUE_TO_GREEN * densities.green)
    inked = ink & (beneath | marks.opaque | shows_through | wide_parts(has_its_colors, MAX_GAP_UM / mpp))
    seams = fringed & without_gaps(tissue | (ink & beneath), MAX_GAP_UM * 2 / mpp)
    return Contents(densities, tissue | seams, inked | hidden, is_he)


def _surely_tissue(colored: Mask, marks: Marks) -> Mask:
    unmarked = colored & ~marks.fringed(marks.on_glass | marks.opaque)
    untinted = unmarked & ~marks.fringed(marks.tinted)
    return untinted if np.count_nonzero(untinted) > MIN_UNTINTED_SHARE * np.count_nonzero(unmarked) else unmarked
