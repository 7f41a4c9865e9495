import cv2
import numpy as np
import pytest

from pipeline.slides.pixels import resample
from pipeline.slides.stills import open_image
from pipeline.synthetic.drawing import synthetic_field
from pipeline.tissue.mask import find_tissue, glass_color
from pipeline.training.data.manifest import read_manifest

TISSUE = resample(synthetic_field(0, lesion=False), 72, 72)
LAMPS = [(255, 255, 255), (243, 243, 243), (236, 228, 234), (205, 206, 222), (208, 227, 205)]


def mask_of(picture, lamp):
    lit = picture * np.array(lamp) / 255 + np.random.default_rng(0).normal(0, 0.7, picture.shape)
    lit = lit.clip(0, 255).astype(np.uint8)
    return find_tissue(lit, 8, glass_color(lit))


@pytest.mark.parametrize("lamp", LAMPS)
@pytest.mark.parametrize("strength", [1, 0.2])
def test_pale_tissue_and_small_fragments_are_found(lamp, strength):
    picture = np.full((400, 500, 3), 255.0)
    picture[200:272, 300:372] = stained = 255 - (255 - TISSUE) * strength
    picture[50:62, 60:72] = stained[:12, :12]
    mask = mask_of(picture, lamp)
    assert mask[200:272, 300:372].mean() > 0.97
    assert mask[50:62, 60:72].mean() > 0.9
    assert mask.sum() < 1.1 * (72 * 72 + 12 * 12)


@pytest.mark.parametrize("lamp", LAMPS)
def test_glass_ink_dust_and_borders_are_not_tissue(lamp):
    picture = np.full((400, 500, 3), 255, np.uint8)
    for index, ink in enumerate(
        [(30, 60, 180), (110, 160, 225), (30, 140, 80), (150, 210, 170), (25, 25, 30), (220, 30, 40)]
    ):
        cv2.line(picture, (60, 50 + 50 * index), (300, 70 + 50 * index), ink, 22, cv2.LINE_AA)
    for x, y, shade in np.random.default_rng(1).integers([340, 30, 40], [470, 380, 200], (25, 3)).tolist():
        cv2.circle(picture, (x, y), 3, (shade, shade, shade), cv2.FILLED, cv2.LINE_AA)
    picture[:, :25], picture[:15] = 0, 150
    assert not mask_of(picture, lamp).any()


@pytest.mark.parametrize("name", ["bach", "breakhis"])
def test_real_fields_are_mostly_tissue(data, name):
    shares = []
    for row in read_manifest(data / name / "manifest.csv")[::4]:
        pixels = open_image(row.path, None).pixels
        small = resample(pixels, *(round(side * row.mpp / 8) for side in pixels.shape[1::-1]))
        shares.append(find_tissue(small, 8, glass_color(small)).mean())
    assert np.percentile(shares, 10) > 0.8
