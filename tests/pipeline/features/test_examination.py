"""What must be known of an image's focus before it is called benign."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from pipeline.analysis import analyze
from pipeline.features import examination
from pipeline.features.examination import Examination
from pipeline.features.fields import Stopwatch
from pipeline.slides.protocol import Box
from pipeline.synthetic.drawing import TISSUE, synthetic_field, synthetic_slide
from pipeline.tissue import focus
from tests.support.scan_quality import still

FIELD = synthetic_field(0, lesion=False)


@pytest.fixture
def examine():
    with ThreadPoolExecutor(1) as pool:
        yield lambda pixels, mpp: Examination(still(pixels, mpp), None, pool, Stopwatch(), lambda _share: None)


@pytest.mark.parametrize(("sigma_um", "area_mm2"), [(0.1, 0), (4, 0.25), (60, 0.25)])
def test_a_closer_look_finds_blur_between_sparse_samples(examine, monkeypatch, sigma_um, area_mm2):
    monkeypatch.setattr(focus, "FIRST_SAMPLES", 1)
    pixels, spot = np.tile(FIELD, (4, 4, 1)), np.s_[192:704, 192:704]
    pixels[spot] = cv2.GaussianBlur(pixels[spot], (0, 0), sigma_um)
    examined = examine(pixels, 1)
    assert examined.flaws().largest_artifact_mm2 == 0
    examined.look_closer(1, 0.15)
    assert examined.flaws().largest_artifact_mm2 == pytest.approx(area_mm2, rel=0.3)


def test_a_slide_is_benign_only_after_the_closer_look(model, monkeypatch):
    whole = synthetic_slide(1, lesion=False)
    slide = still(whole.read(Box(0, 0, 5200, 3600), 2600, 1800).pixels, 2)
    assert analyze(slide, model, tissue=TISSUE).verdict == "benign"
    monkeypatch.setattr(examination, "find_veiled", lambda _slide, solid, *_: solid)
    assert analyze(slide, model, tissue=TISSUE).verdict == "indeterminate"


@pytest.mark.parametrize(
    ("pixels", "mpp", "is_unknown"),
    [
        (FIELD[:224, :224], 1.3, False),
        (FIELD[:224, :224], 4, False),
        (np.full((224, 224, 3), (200, 120, 180)), 1.3, True),
        (FIELD, 4, True),
    ],
    ids=["small still", "coarse still", "featureless still", "coarse slide"],
)
def test_only_a_coarse_still_may_go_without_a_judgment_of_focus(examine, pixels, mpp, is_unknown):
    assert examine(pixels, mpp).flaws().is_focus_unknown == is_unknown
