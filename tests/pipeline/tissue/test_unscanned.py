import cv2
import numpy as np
import pytest
import tifffile

from pipeline.slides.files import open_file
from pipeline.slides.pixels import resample
from tests.support.scan_quality import maps_of, still
from tests.support.slide_files import svs
from tests.support.slides import SUBJECT, Level, open_slide
from worker.intake.files.conversion import to_dicom

MPP, PHOTO_MPP = 16, 64
PINK = (215, 140, 195)


def glass():
    """75 × 25 mm, with a pink label, a section, and a piece of 7 mm² some way off."""
    pixels = np.full((1564, 4688, 3), 244, np.uint8)
    pixels[100:1450, 100:1300] = PINK
    outline = np.array([(2100, 400), (2600, 330), (2450, 700), (2750, 1100), (2250, 1000), (2300, 700)])
    cv2.fillPoly(pixels, [outline], PINK)
    cv2.circle(pixels, (3500, 800), 94, PINK, cv2.FILLED)
    pixels[:, 1400:] -= (pixels[:, 1400:, [1]] < 200) * np.random.default_rng(0).integers(
        40, size=(1564, 3288, 1), dtype=np.uint8
    )
    return pixels


GLASS = glass()
PHOTO = resample(GLASS, 1172, 391)


def scan(right_px, pixels=GLASS):
    return np.ascontiguousarray(pixels[200:1300, 2000:right_px])


def dicom_quality(folder, right_px, photo=PHOTO, pixels=GLASS, *, states_place=True):
    volume = Level(still(scan(right_px, pixels), MPP))
    overview = Level(still(photo, PHOTO_MPP), ImageType=["ORIGINAL", "PRIMARY", "OVERVIEW", "NONE"])
    if states_place:
        steps_mm = np.reshape(volume.header.ImageOrientationSlide, (2, 3))[:, :2] * MPP / 1000
        origin, shift_mm = volume.header.TotalPixelMatrixOriginSequence[0], np.array([2000, 200]) @ steps_mm
        corner = overview.header.TotalPixelMatrixOriginSequence[0]
        origin.XOffsetInSlideCoordinateSystem = round(corner.XOffsetInSlideCoordinateSystem + shift_mm[0], 4)
        origin.YOffsetInSlideCoordinateSystem = round(corner.YOffsetInSlideCoordinateSystem + shift_mm[1], 4)
    volume.save(folder)
    overview.save(folder)
    return maps_of(open_slide(folder)).summary


@pytest.mark.parametrize(("turns", "states_place"), [(0, True), (0, False), (1, False), (2, True)])
def test_a_piece_that_was_left_out_needs_a_rescan(tmp_path, turns, states_place):
    quality = dicom_quality(tmp_path, 2900, np.rot90(PHOTO, turns), states_place=states_place)
    assert quality.unscanned_mm2 == pytest.approx(7.1, rel=0.2)
    assert "was not scanned" in quality.rescan_reason


def test_a_stated_place_tells_equal_sections_apart(tmp_path):
    photo = PHOTO.copy()
    photo[:, 925:1150] = photo[:, 500:725]
    assert dicom_quality(tmp_path, 2900, photo).unscanned_mm2 > 50


def test_nothing_is_said_where_the_scan_fits_two_places(tmp_path):
    photo = PHOTO.copy()
    photo[:, 925:1150] = photo[:, 500:725]
    assert dicom_quality(tmp_path, 2900, photo, states_place=False).unscanned_mm2 is None


def test_a_mark_within_the_scan_was_scanned(tmp_path):
    marked = GLASS.copy()
    marked[1000:1150, 3000:3300] = PINK
    assert dicom_quality(tmp_path, 3700, resample(marked, 1172, 391), marked).unscanned_mm2 == 0


def test_a_label_is_no_tissue(tmp_path):
    assert dicom_quality(tmp_path, 3700).unscanned_mm2 == 0


@pytest.fixture
def vendor_file(tmp_path):
    path = svs(tmp_path / "a.svs", scan(2900), mpp=MPP)
    description = "Aperio Image Library v12.0.5\r\nmacro 1172x391"
    tifffile.imwrite(path, PHOTO, append=True, description=description, subfiletype=9, metadata=None)
    return path


def test_a_vendor_files_macro_image_is_used(vendor_file):
    assert maps_of(open_file(vendor_file, None)).summary.unscanned_mm2 == pytest.approx(7.1, rel=0.2)


def test_a_converted_file_keeps_what_its_macro_image_showed(vendor_file, tmp_path):
    converted = open_slide(*to_dicom(vendor_file, SUBJECT, tmp_path / "converted"))
    assert "was not scanned" in maps_of(converted).summary.rescan_reason


@pytest.mark.parametrize("name", ["wsidicomizer", "vendor-formats/CMU-1-Small-Region.svs"])
def test_a_small_crop_of_a_real_slide_needs_no_rescan(data, name):
    path = data / "dicom" / name
    quality = maps_of(open_slide(path) if path.is_dir() else open_file(path, None)).summary
    assert quality.unscanned_mm2 is None
    assert not quality.needs_rescan
