"""Two scans of one glass slide, which can be told apart by whether they show tissue."""

import numpy as np

from pipeline.slides.pixels import StillImage
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.slides import Level

TISSUE = synthetic_slide(0, lesion=False, width_px=1300, height_px=900)
BLANK = StillImage(np.full((900, 1300, 3), 245, np.uint8), TISSUE.pixel_size)
MORNING, NOON = "20260101090000", "20260101120000"


def pyramid(slide, time, downsamples=(1, 2, 8), **options):
    return [Level(slide, downsample, AcquisitionDateTime=time, **options) for downsample in downsamples]


def shows_tissue(lab, folder, levels):
    """For each scan in use, once these levels are analyzed too."""
    lab.take(*(level.save(folder) for level in levels))
    lab.queue_complete(silence_s=61)
    return [bool(record["tissue_mm2"]) for record in lab.work() if record["status"] != "skipped"]
