"""A slide comes in over DICOM or through a watched folder, and a structured report goes back to the archive."""

import shutil
import subprocess

import pytest

from dicom_io.header import read_header
from tests.support.reports import evidence_of, malignancy_of, validator_errors, verdict_of
from tests.support.servers import Orthanc, program
from tests.support.service import histogate, json_lines

pytestmark = pytest.mark.slow


def test_real_images_end_as_valid_reports_in_a_real_archive(service, stack, data, weights, tmp_path):
    slide = sorted(data.glob("dicom/wsidicomizer/*"))
    benign, malignant = (sorted(data.glob(f"breakhis/images/SOB_{kind}_*-100-*")) for kind in "BM")
    images = benign[::22][:10] + malignant[::22][:10]
    with Orthanc(tmp_path) as orthanc:
        lab = service(**stack, model=None, tissue="breast")
        lab.start("serve", "--send-to", orthanc.address)
        port = str(lab.settings.dicom_port)
        subprocess.run([program("echoscu"), "-aec", "HISTOGATE", "127.0.0.1", port], check=True)
        subprocess.run([program("storescu"), "-R", "-xy", "-aec", "HISTOGATE", "127.0.0.1", port, *slide], check=True)
        histogate(
            "send", *images, "--to", lab.address, "--mpp", 0.65, "--patient-id", "P-20", "--study-uid", "1.2.3.20"
        )
        lab.finished(21)
        reports = [orthanc.download(instance) for instance in orthanc.held()]

    assert "WARNING" not in lab.log
    records = json_lines(histogate("results", "--json", "--config", lab.config).stdout)
    assert len(reports) == len(records) == 21
    assert {"benign", "malignant"} <= {record["verdict"] for record in records}
    for record in records:
        (report,) = (report for report in reports if record["source"] in evidence_of(report))
        is_slide = record["source"] == read_header(slide[0]).SeriesInstanceUID
        assert report.StudyInstanceUID == (read_header(slide[0]).StudyInstanceUID if is_slide else "1.2.3.20")
        assert report.PatientID == ("" if is_slide else "P-20")
        assert verdict_of(report) == record["verdict"]
        assert record["delivery"] == "delivered"
        assert malignancy_of(report) == (pytest.approx(record["malignancy"], abs=1e-5) if record["familiar"] else None)
        assert "fitted on benign images" in "".join(
            element.value for element in report.iterall() if element.keyword == "TextValue"
        )
        assert validator_errors(report, tmp_path) == []
    direct = json_lines(histogate("analyze", *images[::3], "--mpp", 0.65, "--json").stdout)
    scores = [record["malignancy"] for record in records]
    assert any(one["malignancy"] for one in direct)
    for one in direct:
        assert pytest.approx(one["malignancy"], abs=1e-5) in scores


def test_real_slides_come_by_send_and_by_folder_and_the_archive_has_what_each_report_cites(
    service, stack, data, tmp_path
):
    atlas, scans = data / "atlas/small", tmp_path / "scans"
    sent, watched = ["BS27-HE", "PDAC-tru-cut-HE3"], ["BS9-HE2", "lung-squamous-cell-carcinoma-HE3"]
    scans.mkdir()
    shutil.copy(atlas / f"{watched[0]}.tiff", scans / f"P-2_A-2_{watched[0]}.tiff")
    with Orthanc(tmp_path) as orthanc:
        # One stack delivers by C-STORE, and the other by DICOMweb.
        pacs = {"name": "pacs", "address": orthanc.web_url if stack else orthanc.address}
        lab = service(**stack, destinations=[pacs | {"outputs": ["slide", "report"]}])
        lab.start("serve", "--watch", scans, "--pattern", "{patient_id}_{accession}_{barcode}")
        shutil.copy(atlas / f"{watched[1]}.tiff", scans / f"P-2_A-2_{watched[1]}.tiff")
        histogate("send", *(atlas / f"{name}.tiff" for name in sent), "--to", lab.address, "--patient-id", "P-1")
        records = lab.finished(4)
        reports, images = ([orthanc.download(one) for one in orthanc.held(modality)] for modality in ("SR", "SM"))

    assert "WARNING" not in lab.log
    for name in watched:
        assert name not in lab.log
    assert {record["container_id"] for record in records if record["sender"] == "scans"} == set(watched)
    assert sorted(report.PatientID for report in reports) == ["P-1", "P-1", "P-2", "P-2"]
    assert len({report.StudyInstanceUID for report in reports}) == 2
    for record in records:
        (report,) = (report for report in reports if record["source"] in evidence_of(report))
        levels = [image for image in images if image.SeriesInstanceUID == record["source"]]
        assert evidence_of(report) - {level.SOPInstanceUID for level in levels} == {record["source"]}
        assert {level.StudyInstanceUID for level in levels} == {report.StudyInstanceUID}
        assert max(level.TotalPixelMatrixColumns for level in levels) == record["width_px"]
        assert record["tissue_mm2"] > 0
        assert verdict_of(report) == record["verdict"]
        assert validator_errors(report, tmp_path) == []
