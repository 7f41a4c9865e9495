"""A folder of slides and a spreadsheet, as a lab has them."""

import shutil
from datetime import date

import numpy as np
import pytest
import tifffile
from PIL import Image
from pydicom import dcmread

from pipeline.errors import HistogateError
from pipeline.model.card import SHIPPED_MODELS, STARTER, Description, Label, model_folder, read_card
from pipeline.synthetic.drawing import TISSUE
from pipeline.training.data.dates import read_dates
from pipeline.training.data.manifest import LabHabits, Row, patient_key, read_manifest
from tests.support.service import invoke, json_lines
from worker.local.labeled_slides import SuitedSlides

FILES = (
    "2025/24-01-A.svs",
    "2025/24-01-A_label.jpg",
    "2025/24-01-B.svs",
    "24-012.mrxs",
    "24-012/Data0.dat",
    "24-02/1.dcm",
)


@pytest.fixture
def read(tmp_path):
    for name in FILES:
        (tmp_path / "slides" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "slides" / name).touch()

    def run(text, **habits):
        (tmp_path / "sheet.csv").write_text(text)
        rows = read_manifest(tmp_path / "sheet.csv", LabHabits(tmp_path / "slides", **habits))
        return [(row.path.name, row.label) for row in rows]

    return run


@pytest.mark.parametrize(
    ("written", "found"), [("24-01-a", "24-01-A.svs"), ("24-012", "24-012.mrxs"), ("24-02", "24-02")]
)
def test_a_slide_is_found_by_its_name(read, written, found):
    assert read(f"Slide ID;Diagnosis;Patient ID\n{written};Benign;7\n") == [(found, "benign")]


def test_an_accession_stands_for_all_its_slides(read):
    assert read("Accession,Diagnosis,MRN\n24-01,malignant,7\n") == [
        ("24-01-A.svs", "malignant"),
        ("24-01-B.svs", "malignant"),
    ]


def test_a_name_that_two_slides_share_is_refused(read, tmp_path):
    (tmp_path / "slides/24-01-A.ndpi").touch()
    with pytest.raises(HistogateError, match=r"row 2: 2 slides .* are named 24-01-A"):
        read("slide,label,patient\n24-01-A,benign,7\n")


def test_a_label_goes_before_a_diagnosis(read):
    assert read("path,diagnosis,label,patient\n24-02,polyp,benign,7\n") == [("24-02", "benign")]


@pytest.mark.parametrize(
    ("text", "column"),
    [
        ("path,patient,diagnosis,label\n24-02,7,benign\n", "label"),
        ("case,label,patient,path\n24-01,benign,7\n", "path"),
    ],
)
def test_no_other_column_stands_in_for_the_cell_that_a_short_row_lacks(read, text, column):
    with pytest.raises(HistogateError, match=f"row 2: its {column} is empty"):
        read(text)


def test_a_column_that_is_not_read_may_occur_twice(read):
    assert read("path,label,patient,diagnosis,diagnosis\n24-02,benign,7,polyp,colitis\n") == [("24-02", "benign")]


@pytest.mark.parametrize("spellings", [("4471", "04471.0"), ("P-7 a", "p–7\u00a0A\u200b")])
def test_a_patient_stays_one_however_a_spreadsheet_spells_them(spellings):
    assert len(set(map(patient_key, spellings))) == 1


def test_bad_rows_can_be_listed_and_skipped(read):
    skipped = []
    read("path,label,patient\n24-02,benign,7\n24-03,benign,8\n24-012,pending,9\n", skip=skipped.append)
    assert [problem.partition(":")[0] for problem in skipped] == ["row 3", "row 4"]


def test_slides_without_a_row_are_counted(read, caplog):
    read("path,label,patient\n24-02,benign,7\n")
    assert "3 of the folder's slides have no usable row" in caplog.text


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-02-01T10:00"],
        ["01.02.2026", "13.02.2026"],
        ["2/1/26 9:15 AM", "2/13/26"],
        ["1-Feb-26"],
        ["20260201"],
        ["46054"],
    ],
)
def test_dates_are_read_as_spreadsheets_write_them(cells):
    assert read_dates(cells)[cells[0]] == date(2026, 2, 1)


def test_scanner_and_date_come_from_an_aperio_header(tmp_path):
    description = "Aperio Image Library|ScanScope ID = SS1302|Date = 12/29/09|MPP = 0.5"
    tifffile.imwrite(tmp_path / "a.svs", np.zeros((16, 16, 3), np.uint8), description=description, metadata=None)
    slides = SuitedSlides(Description(name="test", training_data=""), None)
    row = slides.with_header(Row("row 2", tmp_path / "a.svs", Label.BENIGN, "7"))
    assert (row.scanner, row.day) == ("Aperio, SS1302", date(2009, 12, 29))


def test_the_date_comes_from_a_dicom_header(lesion_slide):
    slides = SuitedSlides(Description(name="test", training_data=""), None)
    day = slides.with_header(Row("row 2", lesion_slide[0].parent, Label.BENIGN, "7")).day
    assert f"{day:%Y%m%d}" == dcmread(lesion_slide[0], stop_before_pixels=True).AcquisitionDateTime[:8]


def test_a_spreadsheet_leads_to_verdicts(model_dir, tmp_path):
    rows = read_manifest(model_dir.parent / "diagnosed/manifest.csv")
    terms = {"malignant": "Invasive carcinoma", "normal": "No tumor", "benign": "No tumor"}
    lines = [f"{row.path.stem};{terms[row.label]};{row.patient}\n" for row in rows[2:]]
    (tmp_path / "cut.svs").write_bytes(b"II*\0")
    (tmp_path / "sheet.csv").write_text(
        f"Slide;Diagnosis;Patient ID\n{''.join(lines)}{tmp_path / 'cut.svs'};No tumor;x\n"
    )
    (tmp_path / "lab.toml").write_text('[diagnosis_terms]\nmalignant = ["*carcinoma"]\nbenign = ["no tumor"]\n')
    common = ("--mpp", 2, "--tissue", TISSUE, "--config", tmp_path / "lab.toml")
    options = (
        "--slides",
        rows[0].path.parent,
        "--features",
        "pftas",
        "--miss-rate",
        "20%",
        "--false-alarm-rate",
        "20%",
    )
    trained = invoke("train", tmp_path / "sheet.csv", "--out", tmp_path / "model", *common, *options)
    analyzed = invoke("analyze", rows[0].path, rows[1].path, "--model", tmp_path / "model", "--json", *common)
    assert "Left out row 18, cut.svs" in trained.stderr
    assert trained.exit_code == 1
    assert [record["verdict"] for record in json_lines(analyzed.stdout)] == ["benign", "malignant"]


def test_a_blank_slide_is_listed_and_is_no_failure(model_dir, tmp_path):
    Image.new("RGB", (1000, 1000), "white").save(tmp_path / "blank.png")
    rows = read_manifest(model_dir.parent / "diagnosed/manifest.csv")[:10]
    lines = [f"{row.path},{row.label},{row.patient}\n" for row in rows]
    (tmp_path / "sheet.csv").write_text("path,label,patient\nblank.png,normal,x\n" + "".join(lines))
    trained = invoke("train", tmp_path / "sheet.csv", "--out", tmp_path / "model", "--mpp", 2, "--features", "pftas")
    assert "Left out row 2, blank.png" in trained.stderr
    assert trained.exit_code == 0


def test_fields_beside_slides_are_measured_in_the_slides_precision(model_dir, weights, tmp_path, monkeypatch):
    def stop(_rows, _opener, extractor, *_):
        raise HistogateError(extractor.encoder.precision)

    slides, fields = (read_manifest(model_dir.parent / name / "manifest.csv") for name in ("diagnosed", "fields"))
    lines = [f"{row.path},{row.label},{row.patient},{row.mpp}\n" for row in [*slides, fields[0]]]
    (tmp_path / "mixed.csv").write_text("path,label,patient,mpp\n" + "".join(lines))
    monkeypatch.setenv("HISTOGATE_PRECISION", "int8")
    monkeypatch.setattr("pipeline.training.train.measure_rows", stop)
    with pytest.raises(HistogateError, match="int8"):
        invoke("train", tmp_path / "mixed.csv", "--out", tmp_path / "model")


def test_a_training_that_fails_leaves_no_folder_to_hide_a_shipped_models_name(tmp_path):
    (tmp_path / "a.png").touch()
    (tmp_path / "sheet.csv").write_text("path,label,patient\na.png,benign,7\n")
    with pytest.raises(HistogateError, match="all benign"):
        invoke("train", tmp_path / "sheet.csv", "--out", tmp_path / "colon")
    assert model_folder("colon", tmp_path) == SHIPPED_MODELS["colon"]


def test_a_bundle_is_never_overwritten_unasked(model_dir, tmp_path):
    folder = shutil.copytree(STARTER, tmp_path / "live")
    with pytest.raises(HistogateError, match="add --replace"):
        invoke("train", model_dir.parent / "fields/manifest.csv", "--out", folder)


def test_a_bundle_is_replaced_on_request(model_dir, tmp_path):
    folder, rows = shutil.copytree(STARTER, tmp_path / "live"), read_manifest(model_dir.parent / "fields/manifest.csv")
    lines = [f"{row.path},normal,{row.patient},{row.mpp}\n" for row in rows[:60:3] if row.label == "normal"]
    (tmp_path / "normal.csv").write_text("path,label,patient,mpp\n" + "".join(lines))
    invoke("train", tmp_path / "normal.csv", "--out", folder, "--features", "pftas", "--replace")
    assert read_card(folder).name == "live"
