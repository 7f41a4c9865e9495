"""From received instances to jobs: completeness, repeats and conflicts. Each test runs on both databases."""

import threading

import pydicom
import pytest

from dicom_io.writing.images import Subject
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.slides import Level, only_level, save, still
from worker.operating.actions import ActionError, act

SLIDE = synthetic_slide(0, lesion=False, width_px=2600, height_px=1800)
# Made long before the levels that tests add, so a time would tell them apart.
BASE, COARSE = (Level(SLIDE, downsample, AcquisitionDateTime="") for downsample in (1, 8))
FINE = only_level(SLIDE, AcquisitionDateTime="")
OTHER_PATIENT = {"PatientID": "P-2", "PatientName": "Synthetic^Two"}


@pytest.fixture
def lab(service, database, archive):
    return service(**database, send_to=[archive.address], quiet_period_s=60)


def statuses(records):
    return [record["status"] for record in records]


def test_a_still_image_is_queued_at_once_and_a_slide_when_complete(lab, tmp_path):
    lab.take(still(tmp_path), COARSE.save(tmp_path))
    assert statuses(lab.queue_complete()) == ["queued", "receiving"]
    assert "the model needs 2" in lab.records()[1]["reason"]
    lab.take(FINE.save(tmp_path))
    assert statuses(lab.queue_complete()) == ["queued", "queued"]
    assert [(record["verdict"], record["delivery"]) for record in lab.work()] == [("benign", "delivered")] * 2


def test_late_levels_that_change_nothing_give_no_second_result(lab, tmp_path, archive):
    for level in (BASE, COARSE, FINE, BASE.copy(), BASE):
        lab.take(level.save(tmp_path))
        lab.queue_complete()
        lab.work()
    assert len(lab.rows("results")) == 1
    assert len(archive.reports) == 1
    assert len(lab.spooled()) == 4


def test_an_incomplete_slide_says_what_is_missing_and_its_late_part_supersedes_it(lab, tmp_path, archive):
    first, second = FINE.split(2)
    lab.take(second.save(tmp_path))
    assert statuses(lab.queue_complete()) == ["receiving"]
    lab.queue_complete(silence_s=61)
    (early,) = lab.work()
    assert early["verdict"] == "indeterminate"
    assert "1 of its 2 parts" in early["reason"]
    lab.take(first.save(tmp_path))
    lab.queue_complete()
    (late,) = lab.work()
    assert late["verdict"] == "benign"
    assert late["supersedes_id"] == early["result_id"]
    cited = archive.reports[1].PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0].ReferencedSOPSequence[0]
    assert cited.ReferencedSOPInstanceUID == archive.reports[0].SOPInstanceUID


def test_a_slide_is_not_declared_complete_while_a_transfer_runs(lab, tmp_path):
    lab.take(COARSE.save(tmp_path))
    transfer = lab.context.spool.incoming.open()
    transfer.write(BASE.save(tmp_path).read_bytes()[:100_000])
    assert statuses(lab.queue_complete(silence_s=1000)) == ["receiving"]
    transfer.discard()
    assert statuses(lab.queue_complete(silence_s=1000)) == ["queued"]
    assert "too coarse" in lab.work()[0]["reason"]


def test_a_label_only_series_is_skipped_after_the_quiet_period(lab, tmp_path):
    lab.take(COARSE.copy(ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"]).save(tmp_path))
    lab.queue_complete(silence_s=61)
    (record,) = lab.work()
    assert record["status"] == "skipped"
    assert "label image" in record["reason"]


def test_a_rescan_gets_its_own_result_and_leaves_the_first_alone(lab, tmp_path):
    lab.take(FINE.save(tmp_path), COARSE.save(tmp_path))
    lab.queue_complete()
    (first,) = lab.work()
    lab.take(*(level.copy(FrameOfReferenceUID="1.9").save(tmp_path) for level in (COARSE, FINE)))
    lab.queue_complete()
    records = lab.work()
    assert records[0] == first
    assert statuses(records) == ["analyzed"] * 2
    assert [row.slide_id for row in lab.rows("instances")] == [1, 1, 2, 2]


def test_senders_racing_with_one_slide_make_one_job(lab, tmp_path):
    paths = [part.save(tmp_path) for part in FINE.split(4)]
    threads = [threading.Thread(target=lab.take, args=paths[index:] + paths[:index]) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    lab.queue_complete()
    assert [len(lab.rows(table)) for table in ("studies", "slides", "instances", "jobs")] + [len(lab.spooled())] == [
        1,
        1,
        4,
        1,
        4,
    ]


def test_a_truncated_image_fails_and_is_mended_by_the_whole_one(lab, tmp_path):
    whole, cut = still(tmp_path), tmp_path / "cut.dcm"
    cut.write_bytes(whole.read_bytes()[:50_000])
    lab.take(cut)
    (record,) = lab.work()
    assert record["status"] == "failed"
    assert "cut short" in record["reason"]
    lab.take(whole)
    lab.queue_complete()
    assert statuses(lab.work()) == ["analyzed"]
    assert len(lab.spooled()) == 1


def test_other_content_under_one_uid_is_held_until_an_operator_picks(lab, tmp_path, archive):
    first = still(tmp_path)
    second = pydicom.dcmread(first)
    second.PixelData = pydicom.dcmread(still(tmp_path, lesion=True)).PixelData
    lab.take(first)
    lab.work()
    lab.take(save(second, tmp_path), save(second, tmp_path))
    kept, held = lab.work()
    assert kept["verdict"] == "benign"
    assert held["status"] == "failed"
    assert held["reason"].startswith("Held")
    with pytest.raises(ActionError, match="it is held"):
        act(lab.context, "retry", held["id"], "test")
    act(lab.context, "pick", held["id"], "test")
    lab.queue_complete()
    assert [(record["status"], record["verdict"]) for record in lab.work()] == [
        ("analyzed", "malignant"),
        ("skipped", None),
    ]
    assert "PredecessorDocumentsSequence" in archive.reports[1]
    assert len(lab.spooled()) == 1


def test_discarding_the_held_version_keeps_the_first(lab, tmp_path):
    lab.take(FINE.save(tmp_path), COARSE.copy(**OTHER_PATIENT).save(tmp_path))
    act(lab.context, "discard", 2, "test")
    lab.queue_complete()
    assert statuses(lab.work()) == ["analyzed", "skipped"]
    assert len(lab.spooled()) == 1


@pytest.mark.parametrize("same_uids", [True, False])
def test_a_report_under_the_wrong_patient_is_listed_for_removal(lab, tmp_path, archive, same_uids):
    lab.take(FINE.save(tmp_path), COARSE.save(tmp_path))
    lab.queue_complete()
    lab.work()
    for level in (FINE, COARSE):
        uids = {"SOPInstanceUID": level.header.SOPInstanceUID} if same_uids else {}
        lab.take(level.copy(**OTHER_PATIENT, **uids).save(tmp_path))
    lab.queue_complete()
    assert [(record["patient_id"], record["status"]) for record in lab.work()] == [
        ("P-1", "analyzed"),
        ("P-2", "failed"),
    ]
    assert lab.run("pick", 2).exit_code == 0
    lab.queue_complete()
    assert [(record["patient_id"], record["verdict"]) for record in lab.work()] == [("P-1", None), ("P-2", "benign")]
    assert [report.PatientID for report in archive.reports] == ["P-1", "P-2"]
    assert "Remove it from the archive" in lab.run("status").stdout
    lab.run("removed", 1)
    assert "Remove it from the archive" not in lab.run("status").stdout


def test_header_text_never_becomes_a_path_or_sql(lab, tmp_path):
    subject = Subject("'; DROP TABLE slides; --", "a\0b", study_uid="../../study")
    lab.take(still(tmp_path, subject=subject, SOPInstanceUID="../../../escaped", SeriesInstanceUID="/etc/x"))
    (record,) = lab.work()
    assert record["status"] == "analyzed"
    assert record["patient_id"] == subject.patient_id
    assert record["patient_name"] == "ab"
    assert [path.stem.isalnum() for path in lab.spooled()] == [True]


def test_an_image_without_a_study_is_stored_and_says_why_it_is_not_delivered(lab, tmp_path):
    lab.take(still(tmp_path, StudyInstanceUID=""))
    (record,) = lab.work()
    assert record["verdict"] == "benign"
    assert record["delivery"] == "undeliverable"
    assert "Study Instance UID" in record["delivery_reason"]
