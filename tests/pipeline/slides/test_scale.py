from types import SimpleNamespace

import numpy as np
import pytest

from pipeline.slides.protocol import PixelSize
from pipeline.slides.scale import scale_problem


def problem(width_px, height_px, x_um, y_um, is_whole_slide=True):
    sides = {"width_px": width_px, "height_px": height_px}
    return scale_problem(SimpleNamespace(**sides, pixel_size=PixelSize(x_um, y_um), is_whole_slide=is_whole_slide), 2)


def over_15_mm(side_px):
    return float(np.float32(15) / np.float32(side_px)) * 1000


@pytest.mark.parametrize(
    ("image", "words"),
    [
        ((46000, 32914, over_15_mm(46000), over_15_mm(32914)), "0.326 × 0.456 µm cannot be true"),
        ((46000, 32914, over_15_mm(46000), over_15_mm(46000)), "default of 15 mm"),
        ((15000, 12000, 1, 1.25), "default of 15 mm"),
        ((2220, 2967, 499, 499), "would be 1481 mm across"),
        ((2220, 2967, 0.000499, 0.000499), "no light microscope"),
        ((2220, 2967, 0.667, 0.373), "0.667 × 0.373 µm is far from square"),
        ((2220, 2967, 0.25, 1, False), "0.25 × 1 µm is far from square"),
    ],
)
def test_a_false_pixel_size_is_named_with_its_remedy(image, words):
    assert words in problem(*image)
    assert "true_mpp" in problem(*image)


@pytest.mark.parametrize("image", [(30000, 30000, 0.5, 0.5), (30000, 9000, 0.5, 0.499), (30352, 9000, 0.4942, 0.4942)])
def test_an_honest_slide_of_15_mm_is_believed(image):
    assert problem(*image) is None
