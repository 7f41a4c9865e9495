"""From received instances to jobs: completeness, repeats and conflicts. Each test runs on both databases."""

import threading

import pydicom
import pytest

from dicom_io.writing.images import Subject
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.slides import Level, save, still
from worker.operating.actions import ActionError, act

SLIDE = synthetic_slide(0, lesion=False, width_px=2600, height_px=1800)
# Made long before the levels that tests add, so a time would tell them apart.
BASE, FINE, COARSE = (Level(SLIDE, downsample, AcquisitionDateTime="") for downsample in (1, 2, 8))
OTHER_PATIENT = {"PatientID": "P-2", "PatientName": "Synthetic^Two"}


@pytest.fixture
def site(service, database, archive):
    return service(**database, send_to=[archive.address], quiet_period_s=60)


def statuses(records):
    return [record["status"] for record in records]


def test_a_still_image_is_queued_at_once_and_a_slide_when_complete(site, tmp_path):
    site.take(still(tmp_path), COARSE.save(tmp_path))
    assert statuses(site.settle()) == ["queued", "receiving"]
    assert "the model needs 2" in site.records()[1]["reason"]
    site.take(FINE.save(tmp_path))
    assert statuses(site.settle()) == ["queued", "queued"]
    assert [(record["verdict"], record["delivery"]) for record in site.work()] == [("benign", "delivered")] * 2


def test_late_levels_that_change_nothing_give_no_second_result(site, tmp_path, archive):
    for level in (BASE, COARSE, FINE, BASE.copy(), BASE):
        site.take(level.save(tmp_path))
        site.settle()
        site.work()
    assert (len(site.rows("results")), len(archive.reports), len(site.spooled())) == (1, 1, 4)


def test_an_incomplete_slide_says_what_is_missing_and_its_late_part_supersedes_it(site, tmp_path, archive):
    first, second = FINE.split(2)
    site.take(second.save(tmp_path))
    assert statuses(site.settle()) == ["receiving"]
    site.settle(silence_s=61)
    (early,) = site.work()
    assert (early["verdict"], "1 of its 2 parts" in early["reason"]) == ("indeterminate", True)
    site.take(first.save(tmp_path))
    site.settle()
    (late,) = site.work()
    assert (late["verdict"], late["supersedes_id"]) == ("benign", early["result_id"])
    cited = archive.reports[1].PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert cited.ReferencedSOPInstanceUID == archive.reports[0].SOPInstanceUID


def test_a_slide_is_not_declared_complete_while_a_transfer_runs(site, tmp_path):
    site.take(COARSE.save(tmp_path))
    transfer = site.site.spool.incoming.open()
    transfer.write(BASE.save(tmp_path).read_bytes()[:100_000])
    assert statuses(site.settle(silence_s=1000)) == ["receiving"]
    transfer.discard()
    assert statuses(site.settle(silence_s=1000)) == ["queued"]
    assert "too coarse" in site.work()[0]["reason"]


def test_a_label_only_series_is_skipped_after_the_quiet_period(site, tmp_path):
    site.take(COARSE.copy(ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"]).save(tmp_path))
    site.settle(silence_s=61)
    (record,) = site.work()
    assert (record["status"], "label image" in record["reason"]) == ("skipped", True)


def test_a_rescan_gets_its_own_result_and_leaves_the_first_alone(site, tmp_path):
    site.take(FINE.save(tmp_path), COARSE.save(tmp_path))
    site.settle()
    (first,) = site.work()
    site.take(*(level.copy(FrameOfReferenceUID="1.9").save(tmp_path) for level in (COARSE, FINE)))
    site.settle()
    records = site.work()
    assert (records[0], statuses(records)) == (first, ["analyzed"] * 2)
    assert [row.slide_id for row in site.rows("instances")] == [1, 1, 2, 2]


def test_senders_racing_with_one_slide_make_one_job(site, tmp_path):
    paths = [part.save(tmp_path) for part in FINE.split(4)]
    threads = [threading.Thread(target=site.take, args=paths[index:] + paths[:index]) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    site.settle()
    assert [len(site.rows(table)) for table in ("studies", "slides", "instances", "jobs")] + [len(site.spooled())] == [
        1,
        1,
        4,
        1,
        4,
    ]


def test_a_truncated_image_fails_and_is_mended_by_the_whole_one(site, tmp_path):
    whole, cut = still(tmp_path), tmp_path / "cut.dcm"
    cut.write_bytes(whole.read_bytes()[:50_000])
    site.take(cut)
    (record,) = site.work()
    assert (record["status"], "cut short" in record["reason"]) == ("failed", True)
    site.take(whole)
    site.settle()
    assert (statuses(site.work()), len(site.spooled())) == (["analyzed"], 1)


def test_other_content_under_one_uid_is_held_until_an_operator_picks(site, tmp_path, archive):
    first = still(tmp_path)
    second = pydicom.dcmread(first)
    second.PixelData = pydicom.dcmread(still(tmp_path, lesion=True)).PixelData
    site.take(first)
    site.work()
    site.take(save(second, tmp_path), save(second, tmp_path))
    kept, held = site.work()
    assert (kept["verdict"], held["status"], held["reason"].startswith("Held")) == ("benign", "failed", True)
    with pytest.raises(ActionError, match="it is held"):
        act(site.site, "retry", held["id"], "test")
    act(site.site, "pick", held["id"], "test")
    site.settle()
    assert [(record["status"], record["verdict"]) for record in site.work()] == [
        ("analyzed", "malignant"),
        ("skipped", None),
    ]
    assert ("PredecessorDocumentsSequence" in archive.reports[1], len(site.spooled())) == (True, 1)


def test_discarding_the_held_version_keeps_the_first(site, tmp_path):
    site.take(FINE.save(tmp_path), COARSE.copy(**OTHER_PATIENT).save(tmp_path))
    act(site.site, "discard", 2, "test")
    site.settle()
    assert (statuses(site.work()), len(site.spooled())) == (["analyzed", "skipped"], 1)


@pytest.mark.parametrize("same_uids", [True, False])
def test_a_report_under_the_wrong_patient_is_listed_for_removal(site, tmp_path, archive, same_uids):
    site.take(FINE.save(tmp_path), COARSE.save(tmp_path))
    site.settle()
    site.work()
    for level in (FINE, COARSE):
        uids = {"SOPInstanceUID": level.header.SOPInstanceUID} if same_uids else {}
        site.take(level.copy(**OTHER_PATIENT, **uids).save(tmp_path))
    site.settle()
    assert [(record["patient_id"], record["status"]) for record in site.work()] == [
        ("P-1", "analyzed"),
        ("P-2", "failed"),
    ]
    assert site.run("pick", 2).exit_code == 0
    site.settle()
    assert [(record["patient_id"], record["verdict"]) for record in site.work()] == [("P-1", None), ("P-2", "benign")]
    assert [report.PatientID for report in archive.reports] == ["P-1", "P-2"]
    assert "Remove it from the archive" in site.run("status").stdout
    site.run("removed", 1)
    assert "Remove it from the archive" not in site.run("status").stdout


def test_header_text_never_becomes_a_path_or_sql(site, tmp_path):
    subject = Subject("'; DROP TABLE slides; --", "a\0b", study_uid="../../study")
    site.take(still(tmp_path, subject=subject, SOPInstanceUID="../../../escaped", SeriesInstanceUID="/etc/x"))
    (record,) = site.work()
    assert (record["status"], record["patient_id"], record["patient_name"]) == ("analyzed", subject.patient_id, "ab")
    assert [path.stem.isalnum() for path in site.spooled()] == [True]


def test_an_image_without_a_study_is_stored_and_says_why_it_is_not_delivered(site, tmp_path):
    site.take(still(tmp_path, StudyInstanceUID=""))
    (record,) = site.work()
    assert (record["verdict"], record["delivery"], "Study Instance UID" in record["delivery_reason"]) == (
        "benign",
        "undeliverable",
        True,
    )
