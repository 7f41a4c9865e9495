"""Findings at the size of the finding."""

import json

import cv2
import numpy as np
import pytest

from pipeline.analysis import NoModel, analyze, assess_fields
from pipeline.decision import regions
from pipeline.export.geojson import geojson
from pipeline.export.pictures import RESCAN_COLOR, heat_map_picture
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Box, PixelSize
from pipeline.synthetic.drawing import TISSUE, synthetic_slide
from tests.support.scan_quality import maps_of, still, thumbnail

SLIDE = synthetic_slide(1, lesion=True)
LESION_X, LESION_Y = (side // 2 for side in SLIDE.outlines[0][:2])


def halved():
    return SLIDE.read(Box(0, 0, SLIDE.width_px, SLIDE.height_px), SLIDE.width_px // 2, SLIDE.height_px // 2).pixels


@pytest.fixture(scope="module")
def kept():
    return []


@pytest.fixture(scope="module")
def findings(model, kept):
    return analyze(StillImage(halved(), PixelSize(2, 2)), model, tissue=TISSUE, keep=kept)


def test_the_first_region_has_the_slides_score(findings):
    assert findings.regions[0].malignancy == findings.malignancy


def test_a_region_has_about_the_lesions_size(findings):
    assert findings.regions[0].area_mm2 == pytest.approx(1.33, rel=0.5)
    assert findings.regions[0].diameter_mm == pytest.approx(1.5, rel=0.3)


def test_a_hot_spot_lies_within_its_outline(findings):
    for region in findings.regions:
        assert cv2.pointPolygonTest(np.float32(region.outline_px), region.hot_spot_px, False) > 0


def test_a_strokes_number_stands_where_it_covers_tissue():
    pixels = thumbnail()
    pixels[210:260] *= (0.35, 0.8, 0.6)
    picture = heat_map_picture(analyze(still(pixels, 8), NoModel(1)))
    columns = np.flatnonzero((picture[195] == RESCAN_COLOR).all(axis=1))
    assert maps_of(still(thumbnail(), 8)).tissue[235, round(columns.mean())]


def test_an_outline_leaves_out_glass_within_the_lesion(model):
    pixels = cv2.circle(halved(), (int(LESION_X), int(LESION_Y)), 70, halved()[0, 0].tolist(), cv2.FILLED)
    region = analyze(StillImage(pixels, PixelSize(2, 2)), model, tissue=TISSUE).regions[0]
    assert region.kind == "suspicious"
    assert cv2.pointPolygonTest(np.float32(region.outline_px), (LESION_X, LESION_Y), False) < 0


def test_harmless_tissue_is_left_untinted(model):
    findings = analyze(synthetic_slide(1, lesion=False), model, tissue=TISSUE)
    assert findings.heat_map
    assert np.array_equal(heat_map_picture(findings), findings.overview)


def test_the_worst_patch_is_on_the_lesion_and_has_the_slides_score(findings):
    worst = findings.patches[findings.patches.malignancy.argmax()]
    center_px = (worst.x_px + worst.width_px / 2, worst.y_px + worst.height_px / 2)
    assert np.allclose(center_px, (LESION_X, LESION_Y), atol=300)
    assert worst.malignancy == findings.malignancy


def test_patches_have_features_where_fields_are_kept(findings):
    assert findings.patches.features.shape == (len(findings.patches), findings.patches.features[0].size)
    assert findings.patches.features.std(axis=0).max() > 0


def test_kept_fields_give_the_same_assessment_without_pixels(findings, kept, model):
    assert assess_fields(kept, findings.flaws, model.card, model.bundle.heads)[0] == findings.assessment


def test_geojson_has_a_value_for_each_patch(findings):
    tiles = [one["properties"] for one in json.loads(geojson(findings))["features"][len(findings.regions) :]]
    scores = [tile["measurements"]["malignancy"] for tile in tiles]
    assert scores == pytest.approx(findings.patches.malignancy, abs=0.001)


def test_regions_past_the_limit_are_counted_in_a_note(model, monkeypatch):
    monkeypatch.setattr(regions, "MAX_SUSPICIOUS_REGIONS", 1)
    pixels = halved()
    findings = analyze(StillImage(np.hstack([pixels, pixels]), PixelSize(2, 2)), model, tissue=TISSUE)
    assert "Regions not outlined (suspicious): 1 more" in " ".join(findings.notes)


def test_quality_is_the_same_with_a_model_and_without(findings):
    assert analyze(StillImage(halved(), PixelSize(2, 2)), NoModel(1)).quality == findings.quality


def test_without_a_model_nothing_is_scored():
    findings = analyze(SLIDE, NoModel(1), tissue="lung")
    assert findings.verdict == "indeterminate"
    assert "no model" in findings.reason
    assert findings.malignancy is None
    assert findings.tissue_mm2 == pytest.approx(8.4, abs=0.3)
