"""Still images of two patients in one series wait for a reviewer."""

import pytest

from dicom_io.writing.images import Subject
from tests.support.slides import still


@pytest.fixture
def site(service, archive, database):
    return service(send_to=[archive.address], **database)


def test_the_reports_of_both_wait_until_each_is_released(site, archive, tmp_path):
    site.take(*(still(tmp_path, seed, SeriesInstanceUID="1.2.3") for seed in (1, 2)))
    assert [record["delivery"] for record in site.work()] == ["awaiting_release"] * 2
    site.run("release", 2)
    site.work()
    assert [report.PatientID for report in archive.reports] == ["P-2"]


def test_the_second_report_names_the_slide_that_was_already_delivered(site, tmp_path):
    for seed in (1, 2):
        site.take(still(tmp_path, seed, SeriesInstanceUID="1.2.3"))
        records = site.work()
    assert [record["delivery"] for record in records] == ["delivered", "awaiting_release"]
    assert "another patient, in slide 1" in records[1]["delivery_reason"]


def test_images_of_one_patient_do_not_wait(site, tmp_path):
    for seed, name in enumerate(["Doe^Jane", "DOE^JANE^"]):
        site.take(still(tmp_path, seed, subject=Subject("P-1", name), SeriesInstanceUID="1.2.3"))
    assert [record["delivery"] for record in site.work()] == ["delivered"] * 2
