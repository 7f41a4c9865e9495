"""Outlines as QuPath exports them."""

import gzip
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from pipeline.errors import TrainingError
from pipeline.model.card import Label
from pipeline.tissue.grid import Grid
from pipeline.training.data.manifest import Row
from pipeline.training.data.outlines import check_outlines, read_outlines, tumor_shares

# Six by six patches, each 1,000 pixels wide.
GRID = Grid(2, 2, 3000, 3000, 432, 432, 144)


def ring(left, top, side):
    right, bottom = left + side - 1, top + side - 1
    return [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]


def feature(*rings, kind="Polygon", **about):
    properties = {"objectType": "annotation", "classification": {"name": "Tumor", "color": [200, 0, 0]}} | about
    return {"type": "Feature", "geometry": {"type": kind, "coordinates": list(rings)}, "properties": properties}


SQUARE = ring(1000, 0, 3000)
TUMOR = feature(SQUARE)


@pytest.fixture
def shares(tmp_path):
    def read(exported):
        (tmp_path / "a.geojson").write_text(json.dumps(exported))
        return tumor_shares(read_outlines(tmp_path / "a.geojson"), GRID)

    return read


@pytest.mark.parametrize(
    "exported",
    [
        TUMOR,
        [TUMOR],
        {"type": "FeatureCollection", "features": [TUMOR]},
        feature([SQUARE], kind="MultiPolygon"),
        feature(SQUARE, classification=None),
        feature(SQUARE, classification={"names": ["Tumor", "Positive"]}),
        feature(SQUARE, classification={"name": "Tumor: Positive", "colorRGB": -3670016}),
        feature(ring(0, 0, 6000), classification={"name": "Region*"}, childObjects=[TUMOR]),
        [TUMOR, feature(ring(0, 0, 6000), classification={"name": "Stroma"})],
        [TUMOR, feature(ring(0, 4000, 900), objectType="cell"), feature(5, 5, kind="Point", classification=None)],
    ],
)
def test_each_form_of_export_marks_the_same_patches(shares, exported):
    expected = np.zeros((6, 6))
    expected[:3, 1:4] = 1
    np.testing.assert_array_equal(shares(exported), expected)


def test_a_hole_is_no_tumor(shares):
    assert shares(feature(SQUARE, ring(2000, 1000, 1000)))[1, 2] < 0.5


def test_what_is_ignored_has_no_label(shares):
    assert np.isnan(shares([TUMOR, feature(ring(0, 5000, 1000), classification={"name": "Ignore*"})])[5, 0])


def test_compressed_exports_are_read(tmp_path):
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(json.dumps(TUMOR).encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.geojson", json.dumps(TUMOR))
    assert [len(read_outlines(tmp_path / name)) for name in ("a.geojson.gz", "a.zip")] == [1, 1]


@pytest.mark.parametrize(
    ("exported", "words"),
    [
        (feature(SQUARE, classification={"name": "Non-tumor"}), "the class 'non-tumor'"),
        ([TUMOR, feature(SQUARE, classification=None)], "no class, while others have one"),
        (feature(ring(0, 0, 24000)), "beyond the slide"),
        (feature([[1], [2]]), "not GeoJSON"),
        ({"name": "a project"}, "not GeoJSON"),
    ],
)
def test_outlines_that_would_have_to_be_guessed_are_refused(shares, exported, words):
    with pytest.raises(TrainingError, match=words):
        shares(exported)


def test_a_tumor_on_a_harmless_slide_is_refused(tmp_path):
    (tmp_path / "a.geojson").write_text(json.dumps(TUMOR))
    with pytest.raises(TrainingError, match="row 2: it is labeled benign, and its outlines show a tumor"):
        check_outlines([Row("row 2", Path(), Label.BENIGN, "7", outlines=tmp_path / "a.geojson")])
