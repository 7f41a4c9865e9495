"""Small pictures of slides, and their quality."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np

from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Box, PixelSize
from pipeline.synthetic.drawing import synthetic_slide
from pipeline.tissue.quality import check_quality
from pipeline.tissue.survey import survey


def maps_of(slide, field_mask_mpp=None):
    with ThreadPoolExecutor(1) as pool:
        return check_quality(slide, survey(slide, field_mask_mpp, pool, lambda: None), pool, lambda: None)


def still(pixels, mpp):
    return StillImage(np.ascontiguousarray(pixels, np.uint8), PixelSize(mpp, mpp))


def quality_of(pixels, mpp):
    return maps_of(still(pixels, mpp)).summary


@cache
def _thumbnail():
    return synthetic_slide(1, lesion=True, variety=3).read(Box(0, 0, 5200, 3600), 650, 450).pixels


def thumbnail():
    """At 8 µm/px. Tissue lies around (247, 234) and (540, 162), and the lower right is glass."""
    return _thumbnail().astype(float)
