"""The report, the heat map and the GeoJSON, each mapped back onto the slide."""

import io
import json
from dataclasses import replace

import cv2
import highdicom as hd
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom.data import get_charset_files

from dicom_io.geometry import slide_geometry
from dicom_io.header import read_header
from pipeline.analysis import analyze
from pipeline.synthetic.drawing import TISSUE, synthetic_slide
from tests.support.reports import evidence_of, groups_of, malignancy_of, texts_of, validator_errors, verdict_of
from tests.support.slides import Level, item, save, still
from worker.analysis.outputs import build_outputs
from worker.intake.files.inputs import find_inputs

ORIENTATIONS = [(a, b, 0, c, d, 0) for s in (1, -1) for t in (1, -1) for a, b, c, d in ((s, 0, 0, t), (0, s, t, 0))]
SLIDE = synthetic_slide(1, lesion=True)
LESION_PX, NORMAL_PX = SLIDE.outlines[0][:2], SLIDE.outlines[1][:2]


@pytest.fixture(scope="module")
def findings(model):
    return analyze(SLIDE, model, tissue=TISSUE)


def outputs_for(path, findings):
    files = build_outputs(findings, find_inputs([path])[0].scan).files
    return {
        name: pydicom.dcmread(io.BytesIO(content)) if name.endswith(".dcm") else content
        for name, content in files.items()
    }


def changed(path, folder, remove=(), **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    for keyword in remove:
        delattr(dataset, keyword)
    return save(dataset, folder)


def contains(polygon, point):
    return cv2.pointPolygonTest(np.asarray(polygon, np.float32), tuple(map(float, point)), False) > 0


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_regions_and_heat_map_lie_on_the_lesion_in_every_orientation(tmp_path, lesion_slide, findings, orientation):
    origin = item(XOffsetInSlideCoordinateSystem=12, YOffsetInSlideCoordinateSystem=30)
    path = changed(
        lesion_slide[0], tmp_path, ImageOrientationSlide=list(orientation), TotalPixelMatrixOriginSequence=[origin]
    )
    outputs = outputs_for(path, findings)
    to_mm = hd.spatial.ImageToReferenceTransformer.for_image(read_header(path), for_total_pixel_matrix=True)
    lesion_mm, normal_mm = to_mm(np.array([LESION_PX, NORMAL_PX]))

    whole, region, *_ = groups_of(outputs["report.dcm"])
    assert contains(region.roi.value[:, :2], lesion_mm[:2])
    assert not contains(region.roi.value[:, :2], normal_mm[:2])
    assert contains(whole.roi.value[:, :2], normal_mm[:2])
    assert np.allclose(region.roi.value[:-1], to_mm(np.array(findings.regions[0].outline_px)), atol=1e-5)

    heat_map = hd.seg.Segmentation.from_dataset(outputs["heatmap.dcm"])
    to_cell = hd.spatial.ReferenceToImageTransformer.for_image(heat_map, for_total_pixel_matrix=True)
    cells = to_cell(np.array([lesion_mm, normal_mm]))[:, :2]
    assert np.allclose(cells, np.array([LESION_PX, NORMAL_PX]) / findings.heat_map.cell_width_px, atol=1e-3)
    hot, cold = (heat_map.get_total_pixel_matrix()[int(y), int(x), 0] for x, y in cells)
    assert cold < 0.1 < 0.9 < hot


def test_geojson_and_pictures_show_the_lesion_where_it_is(lesion_slide, findings):
    outputs = outputs_for(lesion_slide[0], findings)
    (ring,) = json.loads(outputs["regions.geojson"])["features"][0]["geometry"]["coordinates"]
    assert ring[0] == ring[-1]
    assert contains(ring, LESION_PX)
    assert not contains(ring, NORMAL_PX)
    picture = cv2.imdecode(np.frombuffer(outputs["heatmap.png"], np.uint8), cv2.IMREAD_COLOR_RGB).astype(int)
    scale = picture.shape[1] / SLIDE.width_px
    hot, cold = (
        np.median((picture - findings.overview)[int(y * scale) - 30 : int(y * scale) + 30, int(x * scale)], axis=0)
        for x, y in (LESION_PX, NORMAL_PX)
    )
    assert hot[0] - hot[2] > 60
    assert not cold.any()


def test_the_report_has_the_form_that_slim_draws(tmp_path, lesion_slide, findings):
    report, header = outputs_for(lesion_slide[0].parent, findings)["report.dcm"], read_header(lesion_slide[0])
    assert validator_errors(report, tmp_path) == []
    assert report.StudyInstanceUID == header.StudyInstanceUID
    assert report.PatientID == "P-LESION"
    assert report.VerificationFlag == "UNVERIFIED"
    assert report.ContentTemplateSequence[0].TemplateIdentifier == "1500"
    assert evidence_of(report) == {
        header.SeriesInstanceUID,
        *(read_header(path).SOPInstanceUID for path in lesion_slide),
    }
    assert verdict_of(report) == "malignant"
    assert malignancy_of(report) == pytest.approx(findings.malignancy, abs=1e-5)
    (ours,) = (equipment for equipment in report.ContributingEquipmentSequence if "DeviceUID" in equipment)
    assert (ours.ManufacturerModelName, ours.SoftwareVersions[1]) == findings.model[:2]
    stated = {str(element.value) for element in report.iterall() if element.VR != "SQ"}
    assert {"113009", "GLASS-1", header.SpecimenDescriptionSequence[0].SpecimenUID} <= stated
    for group in groups_of(report):
        assert group.tracking_uid
        assert group.finding_type
        assert group.roi.frame_of_reference_uid == header.FrameOfReferenceUID
        assert group.roi.value.min() >= 0
        for measurement in group.get_measurements():
            assert measurement.name.scheme_designator != "SCT"


def test_a_slides_report_quotes_the_validation_and_claims_no_probability(lesion_slide, findings):
    report = outputs_for(lesion_slide[0], findings)["report.dcm"]
    assert findings.validation.summary in texts_of(report)
    assert "Probability of cancer" not in texts_of(report)


def test_an_unvalidated_score_is_marked_in_the_report_and_the_outlines(lesion_slide, findings):
    outputs = outputs_for(lesion_slide[0], replace(findings, validated=False, validation=None))
    assert any(words.startswith("Not validated") for words in texts_of(outputs["report.dcm"]))
    assert b"Region 1 (unvalidated)" in outputs["regions.geojson"]


def test_only_a_benign_report_says_normal(lesion_slide, findings):
    assert "Normality" not in texts_of(outputs_for(lesion_slide[0], replace(findings, anomalous=False))["report.dcm"])


@pytest.mark.parametrize(
    "absent",
    [
        ["OpticalPathSequence"],
        ["FrameOfReferenceUID"],
        ["TotalPixelMatrixOriginSequence"],
        ["ImageOrientationSlide"],
        ["SpecimenDescriptionSequence", "ContainerIdentifier"],
        [
            "PatientID",
            "PatientName",
            "PatientSex",
            "PatientBirthDate",
            "StudyID",
            "StudyDate",
            "StudyTime",
            "AccessionNumber",
        ],
    ],
)
def test_a_sparse_header_is_reported_with_what_there_is(tmp_path, model, absent):
    path = changed(Level().save(tmp_path), tmp_path, remove=absent)
    report = outputs_for(path, analyze(find_inputs([path])[0].open(None), model))["report.dcm"]
    assert validator_errors(report, tmp_path) == []
    assert report.PatientID == ("" if "PatientID" in absent else "P-1")
    assert ("GLASS-1" in str(report)) == ("ContainerIdentifier" not in absent)


@pytest.mark.parametrize(
    ("character_set", "name"),
    [
        ("ISO IR 192", "Образец^Пример"),
        ("ISO_IR 144", "Образец^Пример"),
        (["", "ISO 2022 IR 87"], "Rei^Mihon=例^見本"),
        ("ISO_IR 100", "Prøve^Ämne"),
    ],
)
def test_the_report_carries_the_same_patient_in_any_character_set(tmp_path, findings, character_set, name):
    path = still(
        tmp_path,
        SpecificCharacterSet=character_set,
        PatientName=name,
        PatientSex="U",
        StudyDate="2026-01-01",
        StudyTime="09:30:00",
        PatientBirthDate="unknown",
    )
    report = outputs_for(path, findings)["report.dcm"]
    assert validator_errors(report, tmp_path) == []
    assert str(report.PatientName) == name
    assert report.StudyDate == "20260101"
    assert report.StudyTime == "093000"
    assert report.PatientSex == ""


def test_names_in_pydicoms_character_set_samples_survive(tmp_path, findings):
    samples = [sample for sample in map(pydicom.dcmread, get_charset_files("chr*.dcm")) if "PatientName" in sample]
    assert len(samples) > 10
    for sample in samples:
        path = still(tmp_path, SpecificCharacterSet=sample.SpecificCharacterSet, PatientName=sample.PatientName)
        assert outputs_for(path, findings)["report.dcm"].PatientName == str(sample.PatientName)


def test_an_image_without_a_study_gets_no_report_and_says_why(tmp_path, findings):
    outputs = build_outputs(findings, find_inputs([still(tmp_path, StudyInstanceUID="")])[0].scan)
    assert "report.dcm" not in outputs.files
    assert "Study Instance UID" in outputs.undeliverable


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.floats(0, 6.28),
    st.sampled_from([1, -1]),
    st.tuples(*[st.integers(1, 9000)] * 2),
    st.tuples(*[st.floats(0, 1e5)] * 2),
)
def test_pixels_and_millimeters_convert_as_in_highdicom(angle, flip, spacing, point):
    cosines = [np.cos(angle), np.sin(angle), 0, -flip * np.sin(angle), flip * np.cos(angle), 0]
    spacing_mm = [part / 1e6 for part in spacing]
    origin = item(XOffsetInSlideCoordinateSystem=20, YOffsetInSlideCoordinateSystem=40)
    geometry = slide_geometry(
        item(ImageOrientationSlide=cosines, PixelSpacing=spacing_mm, TotalPixelMatrixOriginSequence=[origin])
    )
    expected = hd.spatial.ImageToReferenceTransformer([20, 40, 0], cosines, spacing_mm)(np.array([point]))[0, :2]
    assert np.allclose(geometry.to_mm(point), expected)
    assert np.allclose(geometry.to_px(expected), point, atol=1e-4)
