import json

import mahotas
import numpy as np
import pytest
from sklearn.svm import SVC

from pipeline.encoders.runtime import OnnxEncoder, Runtime
from pipeline.features import hlac
from pipeline.features.pftas import pftas
from pipeline.model.card import HlacOptions
from pipeline.slides.stills import open_image
from pipeline.synthetic.drawing import synthetic_field
from pipeline.tissue.grid import patch_offsets
from pipeline.training.fitting.svm import Problem, Projection, Setting
from tests.support.references import plain_hlac

RANDOM = np.random.default_rng(0)
FIELD = synthetic_field(0, lesion=False)


def assert_pftas_equals_mahotas(patch):
    expected = np.concatenate([mahotas.features.pftas(patch[..., channel]) for channel in range(3)])
    assert np.allclose(pftas(patch[None])[0], expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize(
    "patch",
    [
        FIELD[:150, :150],
        FIELD[:37, :91],
        RANDOM.integers(256, size=(150, 150, 3), dtype=np.uint8),
        RANDOM.integers(2, size=(20, 20, 3), dtype=np.uint8) * 255,
        *(np.full((20, 20, 3), value, np.uint8) for value in (0, 128, 255)),
    ],
)
def test_pftas_equals_mahotas(patch):
    assert_pftas_equals_mahotas(patch)


def test_pftas_equals_mahotas_on_real_tiles(data):
    for path in sorted(data.glob("kather2016/*/*"))[::100]:
        assert_pftas_equals_mahotas(open_image(path, None).pixels)


@pytest.mark.parametrize(
    "levels",
    [
        hlac.three_levels(FIELD[:130, :170], 14),
        FIELD[:9, :7, 0],
        *(np.full((70, 1500), top, np.uint8) for top in (56, 57, 64, 255)),
    ],
)
def test_hlac_equals_the_plain_reference(levels):
    widths = (3, 29, 33, 57, 65)
    assert np.allclose(hlac.hlac(levels, widths, invariant=True), plain_hlac(levels, widths), rtol=1e-12)
    basic = hlac.hlac(levels, widths, invariant=False).reshape(len(widths), 35)
    assert np.allclose(np.add.reduceat(basic, [0, 1, 5, 9, 17, 25, 26, 27], axis=1).ravel(), plain_hlac(levels, widths))


@pytest.mark.parametrize("image", ["gray", "binary", "three-level"])
def test_only_invariant_hlac_is_the_same_under_flips_and_quarter_turns(image):
    views = [
        np.ascontiguousarray(np.rot90(side, turns)) for side in (FIELD[:200], FIELD[:200, ::-1]) for turns in range(4)
    ]
    invariant, basic = (
        {hlac.describe(view, HlacOptions(image=image, invariant=kind)).tobytes() for view in views}
        for kind in (True, False)
    )
    assert len(invariant) == 1
    assert len(basic) > 1


@pytest.mark.parametrize(
    ("image", "invariant", "count"), [("three-level", True, 32), ("gray", False, 140), ("binary", False, 100)]
)
def test_hlac_has_the_papers_dimensions(image, invariant, count):
    assert len(hlac.describe(FIELD, HlacOptions(image=image, invariant=invariant))) == count


def test_three_levels_are_nucleus_cytoplasm_and_background():
    stripes = np.repeat(np.array([[[70, 40, 130], [235, 140, 190], [245, 245, 245]]], np.uint8), 10, axis=0)
    assert hlac.three_levels(stripes, 14)[0].tolist() == [14, 2, 0]


def test_patches_lie_as_in_the_paper():
    assert patch_offsets(700, 150) == [0, 138, 275, 412, 550]
    assert patch_offsets(460, 150) == [0, 155, 310]


def test_the_svm_as_matrix_products_decides_like_scikit_learn():
    features = RANDOM.normal(size=(300, 40))
    targets = features[:, 0] * features[:, 1] > 0
    ours = Problem(features[:200], targets[:200, None], np.ones(200), 10).fit(Setting(4, 0.5, 0))
    project = Projection.fit(features[:200], 10)
    theirs = SVC(C=4, gamma=0.5).fit(project(features[:200]), targets[:200])
    assert np.allclose(ours.decide(features)[:, 0], theirs.decision_function(project(features)), atol=1e-4)


def test_inception_matches_pytorch(data, weights):
    y, x, c = np.mgrid[:299, :299, :3]
    image = ((x * (3 + c) + y * (7 - 2 * c) + (x * y) // 13) % 256).astype(np.uint8)
    expected = json.loads((data / "inception_v3_reference.json").read_text())["features"]
    assert np.allclose(
        OnnxEncoder(weights["inception"], 299, Runtime("cpu")).encode(image[None])[0], expected, atol=1e-4
    )
