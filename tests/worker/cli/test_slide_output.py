"""A destination that takes the slide gets it before the report that cites it."""

import pytest
from pydicom import uid

from dicom_io.header import WHOLE_SLIDE
from tests.support.servers import Archive
from tests.support.slides import Level, still
from worker.upkeep.retention import purge

STILL = uid.VLMicroscopicImageStorage


@pytest.fixture
def archive():
    with Archive((uid.Comprehensive3DSRStorage, STILL, WHOLE_SLIDE)) as server:
        yield server


@pytest.fixture
def lab(service, database, archive):
    pacs = {"name": "pacs", "address": archive.address, "outputs": ["slide", "report"]}
    return service(**database, destinations=[pacs], retention_days=0)


def modalities(archive):
    return [dataset.Modality for dataset in archive.stored]


def test_the_levels_go_and_the_label_stays(lab, archive, tmp_path):
    level = Level(encoding="explicit")
    lab.take(level.save(tmp_path), level.copy(ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"]).save(tmp_path))
    lab.queue_complete()
    lab.work()
    assert modalities(archive) == ["SM", "SR"]
    assert archive.stored[0].PixelData == b"".join(level.frames)


def test_the_report_waits_while_the_archive_cannot_take_the_slide(lab, archive, tmp_path):
    archive.answer = lambda dataset: 0xA700 if dataset.SOPClassUID == STILL else 0
    lab.take(still(tmp_path))
    lab.work()
    assert modalities(archive) == []
    archive.answer = lambda dataset: 0
    lab.work()
    assert modalities(archive) == ["GM", "SR"]


def test_the_report_goes_alone_once_the_slide_is_refused_for_good(lab, archive, tmp_path):
    archive.answer = lambda dataset: 0xA900 if dataset.SOPClassUID == STILL else 0
    lab.take(still(tmp_path))
    for _ in range(3):
        lab.work()
    assert [(row.artifact, row.status) for row in lab.rows("deliveries")] == [
        ("slide", "refused"),
        ("report.dcm", "delivered"),
    ]


def test_a_rule_keeps_slides_from_going_back_to_their_archive(lab, archive, tmp_path):
    lab.configure(rules=[{"name": "from the archive", "match": {"sender": "PACS"}, "outputs": ["report"]}])
    lab.take(still(tmp_path), sender="PACS")
    lab.work()
    assert modalities(archive) == ["SR"]


def test_after_a_purge_only_the_report_is_sent_again(lab, archive, tmp_path):
    lab.take(still(tmp_path))
    lab.work()
    purge(lab.context)
    lab.run("resend", 1)
    lab.work()
    assert modalities(archive) == ["GM", "SR", "SR"]
    assert {row.status for row in lab.rows("deliveries")} == {"delivered"}
