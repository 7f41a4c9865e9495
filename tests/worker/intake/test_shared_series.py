"""Still images of two patients in one series wait for a reviewer."""

import pytest

from dicom_io.writing.images import Subject
from tests.support.slides import still


@pytest.fixture
def lab(service, archive, database):
    return service(send_to=[archive.address], **database)


def test_the_reports_of_both_wait_until_each_is_released(lab, archive, tmp_path):
    lab.take(*(still(tmp_path, seed, SeriesInstanceUID="1.2.3") for seed in (1, 2)))
    assert [record["delivery"] for record in lab.work()] == ["awaiting_release"] * 2
    lab.run("release", 2)
    lab.work()
    assert [report.PatientID for report in archive.reports] == ["P-2"]


def test_the_second_report_names_the_slide_that_was_already_delivered(lab, tmp_path):
    for seed in (1, 2):
        lab.take(still(tmp_path, seed, SeriesInstanceUID="1.2.3"))
        records = lab.work()
    assert [record["delivery"] for record in records] == ["delivered", "awaiting_release"]
    assert "another patient, in slide 1" in records[1]["delivery_reason"]


def test_images_of_one_patient_do_not_wait(lab, tmp_path):
    for seed, name in enumerate(["Doe^Jane", "DOE^JANE^"]):
        lab.take(still(tmp_path, seed, subject=Subject("P-1", name), SeriesInstanceUID="1.2.3"))
    assert [record["delivery"] for record in lab.work()] == ["delivered"] * 2
