import io

import numpy as np
import pytest
from PIL import Image

from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.drawing import synthetic_field
from worker.review.fields import FIELD_UM, MAX_FIELDS, OutlineError, cut_outline

TISSUE = synthetic_field(0, lesion=False)[:500, :500]


def square(side_px, start=0):
    end = start + side_px
    return [(start, start), (end, start), (end, end), (start, end)]


def sizes_px(pictures):
    return [Image.open(io.BytesIO(picture.content)).size for picture in pictures]


def test_a_large_outline_gives_a_few_fields_of_a_size_for_training():
    pictures = cut_outline(StillImage(TISSUE, PixelSize(8, 8)), square(500))
    assert sizes_px(pictures) == [(FIELD_UM // 8,) * 2] * MAX_FIELDS


def test_an_outline_ends_at_the_edge_of_the_image():
    assert sizes_px(cut_outline(StillImage(TISSUE, PixelSize(1, 1)), square(500, start=-200))) == [(300, 300)]


@pytest.mark.parametrize(
    ("slide", "outline_px", "words"),
    [
        (StillImage(TISSUE, None), square(500), "pixel size is unknown"),
        (StillImage(TISSUE, PixelSize(1, 1)), square(50), "too small"),
        (StillImage(TISSUE, PixelSize(1, 1)), square(500, start=700), "too small"),
        (StillImage(TISSUE, PixelSize(1, 1)), [(0, 0), (250, 250), (500, 500)], "too little"),
        (StillImage(np.full_like(TISSUE, 240), PixelSize(1, 1)), square(500), "too little"),
    ],
)
def test_an_outline_that_would_teach_nothing_is_refused(slide, outline_px, words):
    with pytest.raises(OutlineError, match=words):
        cut_outline(slide, outline_px)
