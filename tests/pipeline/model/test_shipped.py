import pytest

from pipeline.analysis import Model, analyze
from pipeline.encoders.runtime import Runtime
from pipeline.model.card import SHIPPED_MODELS
from pipeline.slides.files import open_file
from pipeline.training.data.manifest import read_manifest


@pytest.fixture(scope="module")
def colon(weights):
    return Model(SHIPPED_MODELS["colon"], Runtime())


def outcomes(model, manifest, step):
    """For each image, None if it got no verdict, and else whether that was right."""
    rows = read_manifest(manifest)[::step]
    verdicts = [analyze(open_file(row.path, row.mpp), model, tissue="colon").verdict for row in rows]
    return [
        None if verdict == "indeterminate" else (verdict == "malignant") == (row.label == "malignant")
        for row, verdict in zip(rows, verdicts, strict=True)
    ]


@pytest.fixture(scope="module")
def at_another_lab(colon, data):
    return outcomes(colon, data / "glas/manifest.csv", 1)


def test_the_colon_model_answers_at_another_lab(at_another_lab):
    assert at_another_lab.count(None) <= 0.3 * len(at_another_lab)


def test_its_answers_there_are_right(at_another_lab):
    assert at_another_lab.count(True) >= 19 * at_another_lab.count(False)


def test_it_is_rarely_wrong_on_breast_that_is_stated_as_colon(colon, data):
    found = outcomes(colon, data / "bach/manifest.csv", 5)
    assert found.count(False) <= 0.02 * len(found)


def test_it_runs_the_filter_the_classifier_and_the_hlac_check(colon):
    heads = colon.bundle.heads
    assert None not in (heads.relevance, heads.classifier, heads.unlike_normal_hlac)


def test_a_real_adenoma_shows_a_score_but_no_verdict(colon, data):
    found = analyze(open_file(data / "atlas/small/tubularadenoma-flat-HE.tiff", None), colon, tissue="rectum")
    assert found.malignancy is not None
    assert found.verdict == "indeterminate"


@pytest.mark.parametrize("name", ["helicobacterpylori-IHC", "metaplasia-trypsin"])
def test_another_stain_gets_no_score(colon, data, name):
    assert analyze(open_file(data / f"atlas/small/{name}.tiff", None), colon, tissue="colon").malignancy is None
