"""What a person sees of a result in the archive: the report in a plain viewer, the summary, and the slide."""

import html
import re
import subprocess
from contextlib import closing

import httpx
import pytest

from dicom_io.writing.images import Subject, write_slide
from pipeline.synthetic.drawing import TISSUE, synthetic_slide
from tests.support.servers import Orthanc, program
from tests.support.service import Service
from worker.intake.files.inputs import find_inputs
from worker.results.queries import load_record
from worker.web.viewer_link import viewer_link

PLUGINS = [f"/usr/share/orthanc/plugins/libOrthanc{name}.so" for name in ("DicomWeb", "WSI")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("people")


@pytest.fixture(scope="module")
def orthanc(folder):
    with Orthanc(folder, Plugins=PLUGINS) as server:
        yield server


@pytest.fixture(scope="module")
def lab(folder, orthanc, model_dir):
    paths = write_slide(synthetic_slide(1, lesion=True), Subject("P-Ä1", "Prøve^Ämne", "A-1", "GLASS-7"), folder / "in")
    destination = {"name": "pacs", "address": orthanc.address, "outputs": ["report", "summary", "slide"]}
    with closing(Service(folder / "lab", model=str(model_dir), tissue=TISSUE, destinations=[destination])) as lab:
        lab.start()
        lab.send(*paths)
        lab.until(lambda: orthanc.held("SR") and orthanc.held("OT") and orthanc.held("SM"))
        yield lab


@pytest.fixture
def summary(lab, orthanc):
    return orthanc.download(orthanc.held("OT")[0])


@pytest.fixture
def page(lab, orthanc, tmp_path):
    orthanc.download(orthanc.held("SR")[0]).save_as(tmp_path / "report.dcm")
    return subprocess.run([program("dsr2html"), tmp_path / "report.dcm"], capture_output=True, text=True).stdout


def test_a_plain_viewer_shows_the_finding_then_the_barcode_the_quality_and_the_validation(page):
    words = html.unescape(re.sub("<[^>]*>", " ", page)).partition("Qualitative Evaluations")[2]
    expected = ["Malignant.", "GLASS-7", "No rescan is needed.", "In validation", "Imaging Measurements"]
    assert sorted(expected, key=words.index) == expected


def test_a_plain_viewer_names_each_number(page):
    assert re.search(r"Malignancy score:?</b>", page)


def test_the_summary_is_a_valid_image(summary, tmp_path):
    summary.save_as(tmp_path / "summary.dcm")
    checked = subprocess.run([program("dciodvfy"), tmp_path / "summary.dcm"], capture_output=True, text=True).stderr
    assert "SCImage" in checked
    assert [line for line in checked.splitlines() if line.startswith("Error")] == []


def test_the_summary_is_filed_with_the_patient(summary):
    assert summary.PatientID == "P-Ä1"
    assert summary.PatientName == "Prøve^Ämne"
    assert "GLASS-7" in summary.SeriesDescription


def test_the_summary_shows_the_tint_in_its_true_color(summary):
    red, green, blue = summary.pixel_array.astype(int).transpose(2, 0, 1)
    assert ((green - blue > 20) & (red > green)).mean() > 0.003


def test_a_summary_that_the_archive_forwards_is_not_analyzed(summary, tmp_path):
    summary.save_as(tmp_path / "summary.dcm")
    assert "own summaries" in find_inputs([tmp_path / "summary.dcm"])[0].scan.skip_reason


def test_the_link_names_the_slide_as_orthancs_viewer_does(lab, orthanc):
    with lab.context.database.read() as connection:
        link = viewer_link(orthanc.url + "/wsi/pyramids/{orthanc_series_id}", load_record(connection, 1))
    assert httpx.get(link).json()["TotalWidth"] == synthetic_slide(1, lesion=True).width_px
