import cv2
import numpy as np
import pytest

from pipeline.slides.files import open_file
from pipeline.slides.pixels import resample
from pipeline.synthetic.drawing import synthetic_field
from tests.support.scan_quality import maps_of, quality_of, still, thumbnail

# The share of red, green and blue that each lets through.
INKS = {
    "green": (0.35, 0.8, 0.6),
    "pale blue": (0.6, 0.82, 0.97),
    "yellow": (0.98, 0.95, 0.45),
    "red": (0.9, 0.25, 0.3),
    "violet": (0.55, 0.25, 0.75),
    "black": (0.1, 0.1, 0.1),
}
HEMATOXYLIN, DAB = np.array([0.65, 0.7, 0.29]), np.array([0.27, 0.57, 0.78])


@pytest.fixture(scope="module")
def clean():
    return quality_of(thumbnail(), 8)


def test_a_clean_slide_needs_no_rescan(clean):
    assert not clean.needs_rescan


def test_quality_is_the_same_with_any_model():
    slide = still(synthetic_field(0, lesion=False), 1)
    assert maps_of(slide, 2).summary == maps_of(slide, 16).summary


@pytest.mark.parametrize("ink", INKS)
def test_ink_across_tissue_needs_a_rescan(ink):
    pixels = np.pad(thumbnail(), [(100, 0), (0, 0), (0, 0)], "edge")
    pixels[20:400, 220:280] *= INKS[ink]
    maps = maps_of(still(pixels, 8))
    assert maps.inked[200:390, 230:270].all()
    assert "Marker ink covers" in maps.summary.rescan_reason


@pytest.mark.parametrize("ink", INKS)
def test_ink_on_glass_is_no_tissue_and_needs_no_rescan(clean, ink):
    pixels = thumbnail()
    pixels[370:420, 470:630] *= INKS[ink]
    quality = quality_of(pixels, 8)
    assert quality.tissue_mm2 == pytest.approx(clean.tissue_mm2, rel=0.01)
    assert not quality.needs_rescan
    assert (quality.inked_mm2 > 0) == (ink in ("black", "violet"))


def test_tissue_does_not_continue_under_a_stroke_along_the_images_edge():
    pixels = np.full((240, 300, 3), 244.0)
    pixels[20:110, 30:270] = thumbnail()[300:390, 130:370]
    pixels[160:220, 30:270] *= INKS["red"]
    assert not quality_of(pixels, 8).needs_rescan


def test_the_ink_on_a_surgical_margin_is_no_marker():
    pixels = thumbnail().astype(np.uint8)
    cv2.ellipse(pixels, (247, 234), (195, 175), 0, 0, 180, (20, 60, 40), 8)
    assert quality_of(pixels, 8).inked_mm2 == 0


def test_real_pen_marks_are_found(data):
    paths = sorted((data / "pen-marks").glob("*.jpg"))
    assert [maps_of(open_file(path, 25)).summary.inked_mm2 > 1 for path in paths] == [True] * 12


def test_pink_glass_is_no_tissue(clean):
    assert quality_of(thumbnail() * (0.98, 0.82, 0.92), 8).tissue_mm2 == pytest.approx(clean.tissue_mm2, rel=0.02)


def test_black_surroundings_change_nothing(clean):
    pixels = np.pad(thumbnail(), [(40, 40), (40, 40), (0, 0)])
    assert quality_of(pixels, 8) == clean


@pytest.mark.parametrize("value", [12, 30])
def test_a_dark_gray_frame_is_no_ink(clean, value):
    assert quality_of(np.pad(thumbnail(), [(40, 40), (40, 40), (0, 0)], constant_values=value), 8) == clean


def test_black_that_cuts_a_piece_in_two_may_hide_tissue():
    pixels = thumbnail()
    pixels[:, 220:280] = 0
    assert maps_of(still(pixels, 8)).inked[200:390, 225:275].all()


def test_skipped_tiles_of_bare_glass_hide_nothing():
    pixels = np.full((400, 400, 3), 244.0)
    pixels[40:130, 40:280] = pixels[40:280, 40:130].swapaxes(0, 1)[:] = thumbnail()[300:390, 130:370]
    pixels[145:, 145:] = 0
    assert quality_of(pixels, 8).inked_mm2 == 0


@pytest.fixture(scope="module")
def mosaic(data):
    """At 4 µm/px, with gaps that are brighter than the glass."""
    fields = [open_file(data / f"bach/images/{name}.jpg", None).pixels for name in ("iv001", "iv002", "n001", "n002")]
    pixels = resample(np.vstack([np.hstack(fields[:2]), np.hstack(fields[2:])]), 430, 322)
    return np.pad(pixels, [(64, 64), (64, 64), (0, 0)], constant_values=240).astype(float)


@pytest.mark.parametrize("tint", [(1, 0.85, 0.92), (0.8, 0.88, 1), (1, 0.96, 0.78)])
def test_tinted_glass_need_not_be_the_brightest(mosaic, tint):
    assert quality_of(mosaic * tint, 4).tissue_mm2 == pytest.approx(quality_of(mosaic, 4).tissue_mm2, rel=0.03)


@pytest.mark.parametrize("ink", [(0.3, 0.45, 0.85), (0.8, 0.2, 0.25)], ids=["blue", "deep red"])
def test_a_dot_of_ink_within_real_tissue_is_found(mosaic, ink):
    dot = cv2.circle(np.zeros((*mosaic.shape[:2], 1), np.uint8), (280, 145), 75, 1, cv2.FILLED)
    assert quality_of(np.where(dot, mosaic * ink, mosaic), 4).inked_mm2 == pytest.approx(0.28, rel=0.3)


def test_fat_is_tissue():
    pixels = thumbnail()
    pixels[340:440:10, 380:620] *= 0.92
    pixels[340:440, 380:620:10] *= 0.92
    assert maps_of(still(pixels, 8)).fat[360:420, 450:600].all()


@pytest.mark.parametrize(
    ("darken", "is_fold"),
    [(lambda band: band**3 / 255**2, True), (lambda band: band * (1, 0.3, 0.3), False)],
    ids=["layers", "blood"],
)
def test_only_layers_of_the_same_tissue_are_a_fold_and_no_rescan_mends_it(darken, is_fold):
    pixels = thumbnail()
    pixels[340:352, 180:320] = darken(pixels[340:352, 180:320])
    quality = quality_of(pixels, 8)
    assert (quality.folded_mm2 > 0.05) == is_fold
    assert not quality.needs_rescan


def test_tissue_at_the_edge_is_only_a_note():
    quality = quality_of(thumbnail()[:, 200:], 8)
    assert "Tissue touches the edge of the scan." in quality.notes
    assert not quality.needs_rescan


def restained(dye):
    return 255 * np.exp(np.log(thumbnail()[..., [1]] / 255) * dye)


@pytest.mark.parametrize(
    "dye",
    [HEMATOXYLIN, HEMATOXYLIN + DAB, (1.5, 0.7, 0.8), (0.4, 0.9, 1.8)],
    ids=["counterstain", "dab", "green", "silver"],
)
def test_other_stains_are_tissue_and_neither_he_nor_ink(clean, dye):
    quality = quality_of(restained(np.array(dye)), 8)
    assert quality.looks_like_he is False
    assert quality.inked_mm2 == 0
    assert quality.tissue_mm2 == pytest.approx(clean.tissue_mm2, rel=0.05)


def test_he_looks_like_he(clean):
    assert clean.looks_like_he is True


def test_bare_glass_has_no_stain():
    assert quality_of(np.full((300, 300, 3), 240), 8).looks_like_he is None


def test_half_the_dye_is_half_the_strength(clean):
    pale = quality_of(np.sqrt(thumbnail() * 255), 8)
    assert pale.stain_strength == pytest.approx(clean.stain_strength / 2, rel=0.1)
