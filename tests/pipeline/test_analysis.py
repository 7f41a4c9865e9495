"""No guess is shown as a verdict, and a slide follows its worst region."""

from dataclasses import replace

import cv2
import numpy as np
import pytest

from pipeline.analysis import analyze
from pipeline.errors import ComputationError, UnreadableError
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Box, PixelSize
from pipeline.synthetic.drawing import CELL_PX, TISSUE, synthetic_field, synthetic_slide
from tests.support.slides import Level, open_slide

NORMAL, ONE_UM = synthetic_field(0, lesion=False), PixelSize(1, 1)


def test_still_images_get_their_verdicts(model):
    benign, malignant = (analyze(StillImage(synthetic_field(0, lesion=kind), ONE_UM), model) for kind in (False, True))
    assert benign.verdict == "benign"
    assert benign.anomalous is False
    assert benign.reason is None
    assert malignant.verdict == "malignant"
    assert malignant.anomalous
    assert benign.tissue_mm2 == pytest.approx(0.576**2)


@pytest.mark.parametrize("seed", [1, 2])
def test_validation_on_slides_makes_no_harmless_still_anomalous(model, seed):
    assert analyze(StillImage(synthetic_field(seed, lesion=False), ONE_UM), model).anomalous is False


def test_two_percent_of_tumor_makes_a_slide_malignant(model):
    size = {"width_px": 13000, "height_px": 10000}
    clean, with_lesion = (
        analyze(synthetic_slide(2, lesion=kind, **size), model, tissue=TISSUE) for kind in (False, True)
    )
    assert 1.33 / with_lesion.tissue_mm2 < 0.025
    assert clean.verdict == "benign"
    assert with_lesion.verdict == "malignant"
    assert np.allclose(with_lesion.regions[0].hot_spot_px, (0.38 * 13000, 0.52 * 10000), atol=2.5 * CELL_PX)


def test_pixels_that_are_not_square_are_read_at_the_true_scale(model):
    findings = analyze(
        StillImage(cv2.resize(NORMAL, None, fx=2, fy=1, interpolation=cv2.INTER_NEAREST), PixelSize(0.5, 1)), model
    )
    assert findings.malignancy == pytest.approx(analyze(StillImage(NORMAL, ONE_UM), model).malignancy, abs=0.01)


@pytest.mark.parametrize(
    ("pixels", "size", "words"),
    [
        (NORMAL, None, "pixel size is unknown"),
        (NORMAL, PixelSize(4, 4), "too coarse"),
        (NORMAL, PixelSize(0.001, 0.001), "cannot be true"),
        (np.full_like(NORMAL, 245), ONE_UM, "No tissue"),
        (NORMAL[:1, :1], ONE_UM, "No tissue"),
        (NORMAL[:150, :150], ONE_UM, "Too little tissue"),
        (cv2.GaussianBlur(NORMAL, (0, 0), 5), ONE_UM, "blurred"),
        (NORMAL[..., [0, 2, 1]] * np.array([0.8, 0.7, 0.6]), ONE_UM, "unfamiliar"),
        (cv2.resize(NORMAL[:130, :130], (800, 800), interpolation=cv2.INTER_CUBIC), ONE_UM, "blurred"),
        (np.tile(NORMAL[::3, ::3], (3, 3, 1)), ONE_UM, "unfamiliar"),
    ],
)
def test_the_verdict_is_withheld_with_the_reason(model, pixels, size, words):
    findings = analyze(StillImage(np.ascontiguousarray(pixels, np.uint8), size), model)
    assert findings.verdict == "indeterminate"
    assert findings.malignancy is None
    assert findings.heat_map is None
    assert words in findings.reason


def test_a_slide_larger_than_any_glass_is_refused(model):
    with pytest.raises(UnreadableError, match="the limit is 400 mm"):
        analyze(replace(synthetic_slide(0, lesion=False), width_px=900_000), model)


@pytest.mark.parametrize(("lesion", "verdict"), [(False, "indeterminate"), (True, "malignant")])
def test_a_corrupt_tile_is_shown_and_rules_out_benign(tmp_path, model, lesion, verdict):
    level = Level(synthetic_slide(1, lesion=lesion), 2)
    level.frames[2 * 11 + 8] = b"damaged!"
    findings = analyze(open_slide(level.save(tmp_path)), model, tissue=TISSUE)
    assert findings.verdict == verdict
    assert findings.corrupt_tiles == 1
    assert findings.unread_mm2 == pytest.approx(0.512**2, rel=0.1)
    assert "unread" in [region.kind for region in findings.regions]


def test_a_corrupt_tile_in_the_coarse_level_hides_no_tissue(tmp_path, model):
    slide = synthetic_slide(1, lesion=True)
    coarse = Level(slide, 8)
    coarse.frames = [b"damaged!"] * len(coarse.frames)
    findings = analyze(open_slide(Level(slide, 2).save(tmp_path), coarse.save(tmp_path)), model, tissue=TISSUE)
    assert findings.verdict == "malignant"
    assert findings.tissue_mm2 == pytest.approx(8.4, abs=0.2)


def folded(picture):
    """Three layers, in a band that runs on through the neighboring pictures."""
    band = picture[40:240]
    return np.vstack([picture[:40], (band * (band / 255) ** 2).astype(np.uint8), picture[240:]])


@pytest.mark.parametrize(
    ("spoil", "rows", "columns"),
    [(lambda picture: cv2.GaussianBlur(picture, (0, 0), 6), cells, cells) for cells in (2, 9)] + [(folded, 1, 9)],
    ids=["small blur", "large blur", "fold"],
)
def test_an_artifact_that_could_hide_a_tumor_is_marked_and_rules_out_benign(model, spoil, rows, columns):
    slide = synthetic_slide(2, lesion=False, width_px=8000, height_px=6000)
    slide.layout[6 : 6 + rows, 6 : 6 + columns] += 12
    slide.pictures = [*slide.pictures[:12], *map(spoil, slide.pictures[:12])]
    findings = analyze(slide, model, tissue=TISSUE)
    assert findings.verdict == "indeterminate"
    assert "artifact" in [region.kind for region in findings.regions]


def picture_of(slide):
    return slide.read(Box(0, 0, slide.width_px, slide.height_px), slide.width_px // 2, slide.height_px // 2).pixels


@pytest.mark.parametrize(
    "passes", [(0.35, 0.8, 0.6), (0.2, 0.35, 0.85), (0.9, 0.1, 0.1), (0.08, 0.08, 0.08), (0, 0, 0)], ids=str
)
def test_a_tumor_under_ink_is_outlined_and_rules_out_benign(model, passes):
    pixels = picture_of(synthetic_slide(1, lesion=True))
    pixels[530:1230, 680:1330] = pixels[530:1230, 680:1330] * passes
    findings = analyze(StillImage(pixels, PixelSize(2, 2)), model, tissue=TISSUE)
    assert findings.verdict != "benign"
    assert findings.inked_mm2 == pytest.approx(1.4 * 1.3, rel=0.15)
    outlines = [np.float32(region.outline_px) for region in findings.regions if region.kind == "artifact"]
    assert cv2.pointPolygonTest(outlines[0], (1000, 880), False) > 0


def test_dust_and_an_unscanned_black_margin_are_not_ink(model):
    pixels = picture_of(synthetic_slide(1, lesion=False))
    pixels[:, -100:], pixels[100:150, 100:150] = 0, 60
    assert analyze(StillImage(pixels, PixelSize(2, 2)), model, tissue=TISSUE).inked_mm2 == 0


def test_black_that_cuts_into_the_tissue_is_not_taken_for_a_margin(model):
    pixels = picture_of(synthetic_slide(1, lesion=True))
    pixels[:1230, 680:1330] = 0
    assert "may hide tissue" in analyze(StillImage(pixels, PixelSize(2, 2)), model, tissue=TISSUE).reason


def test_an_encoder_that_returns_nan_is_an_error(model, monkeypatch):
    encode = model.extractor.encoder.encode
    monkeypatch.setattr(model.extractor.encoder, "encode", lambda patches: encode(patches) * np.nan)
    with pytest.raises(ComputationError, match="not numbers"):
        analyze(StillImage(NORMAL, ONE_UM), model)


def test_a_slide_of_unknown_tissue_runs_every_stage_and_shows_no_score(model):
    findings = analyze(synthetic_slide(1, lesion=True), model)
    assert {"patch", "filter", "features", "classify", "hlac"} <= set(findings.seconds)
    assert findings.verdict == "indeterminate"
    assert findings.regions == []
    assert np.isnan(findings.patches.malignancy).all()
    assert findings.heat_map is None
    assert {findings.malignancy, *(field.malignancy for field in findings.fields)} == {None}


def test_a_still_image_of_another_tissue_gets_no_verdict(model):
    assert "another tissue" in analyze(StillImage(NORMAL, ONE_UM), model, tissue="lung").reason
