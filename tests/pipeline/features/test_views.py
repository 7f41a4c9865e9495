import numpy as np

from pipeline.features.views import as_from_another_lab
from pipeline.slides.protocol import Reading

PINK = Reading(np.full((40, 60, 3), (220, 130, 190), np.uint8), np.zeros((40, 60), bool))


def test_a_view_is_the_same_every_time():
    assert np.array_equal(as_from_another_lab(PINK, 1).pixels, as_from_another_lab(PINK, 1).pixels)


def test_each_lab_stains_in_its_own_way():
    assert len({tuple(as_from_another_lab(PINK, lab).pixels[20, 20]) for lab in range(5)}) == 5


def test_glass_takes_no_stain():
    glass = Reading(np.full_like(PINK.pixels, 255), PINK.unread)
    assert min(as_from_another_lab(glass, lab).pixels.min() for lab in range(5)) >= 253


def test_the_unread_mask_turns_with_the_pixels():
    views = [as_from_another_lab(PINK, lab) for lab in range(8)]
    assert [view.unread.shape for view in views] == [view.pixels.shape[:2] for view in views]
