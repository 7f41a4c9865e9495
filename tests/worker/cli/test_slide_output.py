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
def site(service, database, archive):
    pacs = {"name": "pacs", "address": archive.address, "outputs": ["slide", "report"]}
    return service(**database, destinations=[pacs], retention_days=0)


def modalities(archive):
    return [dataset.Modality for dataset in archive.stored]


def test_the_levels_go_and_the_label_stays(site, archive, tmp_path):
    level = Level(encoding="explicit")
    site.take(level.save(tmp_path), level.copy(ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"]).save(tmp_path))
    site.settle()
    site.work()
    assert modalities(archive) == ["SM", "SR"]
    assert archive.stored[0].PixelData == b"".join(level.frames)


def test_the_report_waits_while_the_archive_cannot_take_the_slide(site, archive, tmp_path):
    archive.answer = lambda dataset: 0xA700 if dataset.SOPClassUID == STILL else 0
    site.take(still(tmp_path))
    site.work()
    assert modalities(archive) == []
    archive.answer = lambda dataset: 0
    site.work()
    assert modalities(archive) == ["GM", "SR"]


def test_the_report_goes_alone_once_the_slide_is_refused_for_good(site, archive, tmp_path):
    archive.answer = lambda dataset: 0xA900 if dataset.SOPClassUID == STILL else 0
    site.take(still(tmp_path))
    for _ in range(3):
        site.work()
    assert [(row.artifact, row.status) for row in site.rows("deliveries")] == [
        ("slide", "refused"),
        ("report.dcm", "delivered"),
    ]


def test_a_rule_keeps_slides_from_going_back_to_their_archive(site, archive, tmp_path):
    site.configure(rules=[{"name": "from the archive", "match": {"sender": "PACS"}, "outputs": ["report"]}])
    site.take(still(tmp_path), sender="PACS")
    site.work()
    assert modalities(archive) == ["SR"]


def test_after_a_purge_only_the_report_is_sent_again(site, archive, tmp_path):
    site.take(still(tmp_path))
    site.work()
    purge(site.site)
    site.run("resend", 1)
    site.work()
    assert modalities(archive) == ["GM", "SR", "SR"]
    assert {row.status for row in site.rows("deliveries")} == {"delivered"}
