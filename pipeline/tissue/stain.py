"""Tells H&E from other stains by its colors, and measures the stain. Densities come as rows of red, green and blue."""

import numpy as np

from pipeline.arrays import Floats

# Paler pixels have no hue to speak of.
MIN_DENSITY, MIN_PIXELS = 0.08, 200
PALEST_PERCENTILE = 2
# Any mixture of hematoxylin and DAB gives 0, by the dyes' colors in Ruifrok and Johnston (2001). Eosin gives 0.9.
EOSIN_WEIGHTS = np.array([-0.888, 1, -0.424])
# An immunostain's pinkest quarter stays under this.
MIN_EOSIN_SHARE, PINKEST_PERCENTILE = 0.04, 75
# Neither dye absorbs red or blue much more than green. Trichrome, Alcian blue and silver stains do.
MAX_TO_GREEN, MAX_OTHER_DYE_SHARE = 1.3, 0.2


def looks_like_he(densities: Floats) -> bool | None:
    """None if there is too little stained tissue to say."""
    stained = densities[densities.max(axis=1) > MIN_DENSITY]
    if len(stained) < MIN_PIXELS:
        return None
    # A camera's field may show no glass, and then a bluish lamp passes for dye. The palest pixels give it away.
    totals = densities.sum(axis=1)
    cast = densities[totals <= np.percentile(totals, PALEST_PERCENTILE)].mean(axis=0)
    return _has_its_hues(stained, stained.max(axis=1)) or _has_its_hues(stained - cast, stained.max(axis=1))


def _has_its_hues(stained: Floats, most: Floats) -> bool:
    has_eosin = np.percentile(stained @ EOSIN_WEIGHTS / most, PINKEST_PERCENTILE) > MIN_EOSIN_SHARE
    return bool(has_eosin and np.mean(stained.max(axis=1) > MAX_TO_GREEN * stained[:, 1]) < MAX_OTHER_DYE_SHARE)


def stain_color(densities: Floats) -> str:
    """Under a white lamp."""
    return "#" + bytes((255 * np.exp(-densities.mean(axis=0))).round().astype(np.uint8)).hex()


def stain_strength(densities: Floats) -> float:
    """As a logarithm of base 10, which is how labs state optical densities."""
    return float(densities.mean() / np.log(10))
