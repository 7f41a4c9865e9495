"""From a lab's first day without a model to verdicts, through real processes."""

import pytest

from dicom_io.writing.images import Subject, write_slide
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.service import histogate

TISSUE, PATIENT_COUNT = "other drawings", 12


def draw(folder, patient):
    """Odd patients have a lesion."""
    slide = synthetic_slide(500 + patient, lesion=patient % 2 == 1, width_px=2200, height_px=2200, variety=3)
    subject = Subject(f"PATIENT-{patient}", "", f"007{patient:02}", f"GLASS-{patient}", tissue=TISSUE)
    return write_slide(slide, subject, folder / str(patient))


@pytest.mark.slow
def test_a_lab_gets_verdicts_from_its_own_diagnoses_after_the_pixels_are_gone(service, tmp_path):
    lab, model = service(retention_days=0, diagnosis_terms={"malignant": ["*/3"]}), tmp_path / "ours"
    serving = lab.start()
    assert lab.send(*(path for patient in range(PATIENT_COUNT) for path in draw(tmp_path, patient))) == []
    assert {record["verdict"] for record in lab.finished(PATIENT_COUNT)} == {"indeterminate"}
    # The service purges when it starts.
    lab.kill(serving)
    serving = lab.start()
    lab.until(lambda: not lab.spooled())

    rows = [f"7{patient:02};{'8140/3' if patient % 2 else 'Normal'}" for patient in range(PATIENT_COUNT)]
    (tmp_path / "lis.csv").write_text("\r\n".join(["Accession Number;Label", *rows]), "utf-8-sig")
    histogate("diagnoses", "import", tmp_path / "lis.csv", "--config", lab.config)
    rates = ("--miss-rate", "20%", "--false-alarm-rate", "20%")
    histogate("train", "--from-service", "--tissue", TISSUE, "--out", model, *rates, "--config", lab.config)

    lab.kill(serving)
    lab.start("serve", "--model", model)
    assert lab.send(*draw(tmp_path, 20), *draw(tmp_path, 21)) == []
    harmless, cancer = lab.finished(PATIENT_COUNT + 2)[-2:]
    assert (harmless["verdict"], cancer["verdict"]) == ("benign", "malignant")
    assert cancer["validated"]
    assert "GLASS" not in lab.log
