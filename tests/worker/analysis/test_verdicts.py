"""The service gives a verdict only where the model has earned it, and withholds a score everywhere or nowhere."""

import csv
import io

import cv2
import pydicom
import pytest

from dicom_io.product import encode
from dicom_io.writing.images import Subject, wrap_still, write_slide
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.drawing import TISSUE, synthetic_field, synthetic_slide
from tests.support.reports import malignancy_of, texts_of
from tests.support.service import invoke, json_lines
from worker.config.settings import Settings
from worker.delivery.verdict_filters import filter_warnings

LESION = synthetic_slide(1, lesion=True, width_px=2400, height_px=2400, variety=3)
ONLY_VERDICTS = {"name": "pacs", "address": "PACS@127.0.0.1:1", "verdicts": ["malignant", "benign"]}


def record_of(lab, folder, **subject):
    lab.take(*write_slide(LESION, Subject(**subject), folder))
    lab.queue_complete()
    return lab.work()[0]


@pytest.mark.parametrize(
    ("settings", "in_header", "verdict"),
    [
        ({}, "", "indeterminate"),
        ({}, TISSUE.upper(), "malignant"),
        ({"tissue": TISSUE}, "", "malignant"),
        ({"tissue": "lung"}, "", "indeterminate"),
        ({"tissue": "lung"}, TISSUE, "malignant"),
        ({"tissue": TISSUE}, "lung", "indeterminate"),
        ({"tissue": TISSUE}, "Lung, unspecified", "indeterminate"),
        ({"tissue": TISSUE}, "Unknown", "malignant"),
        ({"rules": [{"name": "all", "tissue": TISSUE}]}, "", "malignant"),
        ({"rules": [{"name": "all", "tissue": TISSUE}]}, "lung", "indeterminate"),
        (
            {"rules": [{"name": "local name", "match": {"body_part": "drawing"}, "tissue": TISSUE}]},
            "drawing",
            "malignant",
        ),
    ],
)
def test_the_tissue_comes_from_the_header_a_rule_or_the_setting(service, tmp_path, settings, in_header, verdict):
    record = record_of(service(**{"tissue": None} | settings), tmp_path / "slide", tissue=in_header)
    assert record["verdict"] == verdict
    assert bool(record["validated"]) == (verdict == "malignant")
    assert (record["malignancy"] is not None) == (verdict == "malignant")


def test_an_unvalidated_model_shows_its_score_and_gives_no_verdict(service, database, model_dir, tmp_path):
    record = record_of(service(model=model_dir.parent / "trained", **database), tmp_path / "slide")
    assert record["verdict"] == "indeterminate"
    assert record["validated"] is False
    assert "histogate validate" in record["reason"]
    assert record["malignancy"] > 0.9
    assert record["regions"][0]["kind"] == "suspicious"


def test_the_record_quotes_the_validation(service, database, tmp_path):
    validation = record_of(service(**database), tmp_path / "slide")["validation"]
    assert validation["cancer_patients"] == 9
    assert "95% upper bound" in validation["summary"]


def test_analyze_checks_only_the_quality_if_the_header_names_another_stain(tmp_path):
    write_slide(LESION, Subject(stain="Ki-67"), tmp_path)
    (tmp_path / "settings.toml").write_text('model = "breast"')
    (record,) = json_lines(
        invoke("analyze", tmp_path / "level-1.dcm", "--config", tmp_path / "settings.toml", "--json").stdout
    )
    assert "another stain" in record["reason"]
    assert record["needs_rescan"] is False


def test_a_rule_that_names_a_model_vouches_for_it_on_still_images(service, model_dir, tmp_path):
    image = StillImage(synthetic_field(0, lesion=True), PixelSize(1, 1))
    (tmp_path / "still.dcm").write_bytes(encode(wrap_still(image, Subject(tissue="chest"))))
    lab = service(rules=[{"name": "chest", "match": {"body_part": "chest"}, "model": model_dir.parent / "trained"}])
    lab.take(tmp_path / "still.dcm")
    assert lab.work()[0]["verdict"] == "malignant"


def test_a_blurred_cancer_has_no_score_in_any_output(service, tmp_path):
    blurred = StillImage(cv2.GaussianBlur(synthetic_field(0, lesion=True), (0, 0), 4), PixelSize(1, 1))
    (tmp_path / "blurred.dcm").write_bytes(encode(wrap_still(blurred, Subject())))
    lab = service()
    lab.take(tmp_path / "blurred.dcm")
    (record,), (stored,) = lab.work(), lab.rows("results")
    (line,) = csv.DictReader(io.StringIO(lab.run("results", "--csv").stdout))
    assert record["familiar"] is False
    for name in ("malignancy", "subtype", "anomalous", "anomaly_score", "hlac_score"):
        assert record[name] is None, name
        assert getattr(stored, name) is None, name
        assert line[name] == "", name
    report = next(pydicom.dcmread(io.BytesIO(row.content)) for row in lab.rows("artifacts") if row.name == "report.dcm")
    assert malignancy_of(report) is None
    assert "Normality" not in texts_of(report)


@pytest.mark.parametrize(
    ("model", "verdicts", "warnings"),
    [
        ("trained", ["malignant", "benign"], 1),
        ("trained", ["malignant", "indeterminate"], 0),
        ("model", ["malignant"], 0),
    ],
)
def test_a_filter_that_no_slide_can_pass_is_found(model_dir, model, verdicts, warnings):
    settings = Settings(model=model_dir.parent / model, destinations=[ONLY_VERDICTS | {"verdicts": verdicts}])
    assert len(list(filter_warnings(settings))) == warnings


def test_serve_and_doctor_warn_of_such_a_filter(service, model_dir):
    lab = service(model=model_dir.parent / "trained", destinations=[ONLY_VERDICTS])
    lab.start("work")
    assert "Warning: The destination pacs takes only malignant and benign" in lab.log
    assert "WARN verdicts: The destination pacs" in lab.run("doctor").stdout
