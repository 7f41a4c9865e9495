import cv2
import numpy as np
import pytest

from pipeline.slides.files import open_file
from pipeline.slides.pixels import resample
from pipeline.slides.protocol import Box
from pipeline.slides.sharpness import blur_px
from pipeline.synthetic.drawing import synthetic_field
from tests.support.scan_quality import maps_of, quality_of, still, thumbnail


@pytest.fixture(scope="module")
def skin(data):
    """A real scan at 0.5 µm/px."""
    slide = open_file(data / "dicom/vendor-formats/CMU-1-Small-Region.svs", None)
    return slide.read(Box(0, 0, 2220, 2967), 2220, 2967).pixels


def blurred(pixels, sigma_px):
    soft = cv2.GaussianBlur(pixels, (0, 0), sigma_px)
    return cv2.imdecode(cv2.imencode(".jpg", soft, [cv2.IMWRITE_JPEG_QUALITY, 70])[1], cv2.IMREAD_COLOR)


@pytest.mark.parametrize("contrast", [40, 160])
@pytest.mark.parametrize("sigma_px", [1.5, 2.5])
def test_the_blur_of_an_edge_is_measured_whatever_its_contrast(sigma_px, contrast):
    edge = np.full((128, 128, 3), 240, np.uint8)
    edge[:, 64:] -= contrast
    assert blur_px(cv2.GaussianBlur(edge, (0, 0), sigma_px)) == pytest.approx(sigma_px, rel=0.25)


@pytest.mark.parametrize("strength", [1, 0.3])
def test_a_sharp_scan_has_no_blur_however_pale(skin, strength):
    assert quality_of(255 - (255 - skin) * np.float32(strength), 0.5).blurred_mm2 == 0


@pytest.mark.parametrize(("mpp", "sigma_um"), [(0.5, 1), (0.5, 3), (0.5, 8), (1, 2), (1, 4), (2, 5)])
def test_a_blurred_part_is_outlined(skin, mpp, sigma_um):
    pixels = resample(skin, round(1110 / mpp), round(1483 / mpp)).copy()
    start = len(pixels) * 7 // 10
    pixels[start:] = blurred(pixels, sigma_um / mpp)[start:]
    maps = maps_of(still(pixels, mpp))
    truth = maps.tissue.copy()
    truth[: len(truth) * 7 // 10] = False
    assert 2 * (truth & maps.blurred).sum() / (truth.sum() + maps.blurred.sum()) > 0.8


@pytest.mark.parametrize("sigma_um", [1, 8])
def test_a_wholly_blurred_scan_needs_a_rescan(skin, sigma_um):
    assert quality_of(blurred(skin[1500:, 800:], 2 * sigma_um), 0.5).needs_rescan


def test_the_reason_says_where_the_blur_is():
    pixels = np.tile(synthetic_field(0, lesion=False), (3, 3, 1))
    pixels[:576, -576:] = blurred(pixels[:576, -576:], 3)
    assert quality_of(pixels, 1).rescan_reason.endswith("is out of focus, at the upper right of the image.")


def test_fields_of_unequal_but_usable_sharpness_are_no_blur(data):
    fields = [open_file(data / f"bach/images/{name}.jpg", None).pixels for name in ("iv001", "iv002", "n001")]
    assert not quality_of(np.hstack(fields * 2), 0.84).needs_rescan


def test_focus_is_not_judged_on_a_thumbnail():
    assert quality_of(thumbnail(), 8).blurred_mm2 is None


@pytest.mark.parametrize(("name", "mpp"), [("bach", 0.84), ("glas", 0.62), ("ebhi", 1.3)])
@pytest.mark.parametrize("sigma_um", [0, 2.5])
def test_real_fields_need_a_rescan_only_if_blurred(data, name, mpp, sigma_um):
    pixels = open_file(min((data / name).rglob("*.jpg")), mpp).pixels
    assert quality_of(blurred(pixels, sigma_um / mpp) if sigma_um else pixels, mpp).needs_rescan == bool(sigma_um)
