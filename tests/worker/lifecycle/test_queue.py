"""Leases, priorities, deliveries and retention, step by step on both databases."""

import os
from datetime import timedelta

import pytest
from sqlalchemy import true

from tests.support.servers import Archive
from tests.support.slides import still
from worker.analysis import task as task_module
from worker.analysis.task import AnalysisTask
from worker.lifecycle.jobs import claim_job
from worker.operating.actions import ActionError, act
from worker.processes.broker import Publisher, celery_app
from worker.processes.sweep import reclaim
from worker.storage.tables import now
from worker.upkeep.retention import adopt_unrecorded, purge


@pytest.fixture
def lab(service, database, archive):
    return service(**database, send_to=[archive.address])


def during_analysis(monkeypatch, happen):
    analyze = task_module.analyze

    def interrupted(*arguments, **options):
        monkeypatch.setattr(task_module, "analyze", analyze)
        happen()
        return analyze(*arguments, **options)

    monkeypatch.setattr(task_module, "analyze", interrupted)


def test_work_that_runs_twice_has_its_effects_once(lab, tmp_path, archive, monkeypatch):
    def given_to_another_worker():
        reclaim(lab.context, lambda _: true(), "Presumed dead.")
        lab.work()

    lab.take(still(tmp_path))
    during_analysis(monkeypatch, given_to_another_worker)
    lab.work()
    lab.work()
    assert lab.rows("jobs")[0].attempts == 2
    assert len(lab.rows("results")) == 1
    assert len(archive.attempts) == 1


def test_a_job_is_claimed_by_one_worker_at_a_time(lab, tmp_path):
    lab.take(still(tmp_path))
    with lab.context.database.write() as connection:
        assert [bool(claim_job(connection, 1, name, 30)) for name in ("one", "two")] == [True, False]


def test_a_cancelled_job_leaves_no_result_and_can_be_retried(lab, tmp_path, monkeypatch):
    lab.take(still(tmp_path))
    during_analysis(monkeypatch, lambda: lab.run("cancel", 1))
    assert lab.work()[0]["status"] == "failed"
    assert lab.rows("results") == []
    lab.run("retry", "--all")
    assert lab.work()[0]["status"] == "analyzed"
    kinds = [event.kind for event in lab.rows("events")]
    assert kinds == [
        "receiving",
        "queued",
        "running",
        "cancel",
        "failed",
        "retry",
        "queued",
        "running",
        "analyzed",
        "delivery delivered",
    ]


def test_an_unexpected_error_is_tried_a_few_times_and_its_text_is_not_kept(lab, tmp_path, monkeypatch):
    def crash(*_, **__):
        raise KeyError("Secret^Name")

    monkeypatch.setattr(task_module, "analyze", crash)
    lab.take(still(tmp_path))
    assert [lab.work()[0]["status"] for _ in range(4)] == ["queued"] * 3 + ["failed"]
    assert lab.records()[0]["reason"] == "Gave up after 4 attempts. Unexpected KeyError."


def test_a_missing_model_is_not_the_slides_fault(lab, tmp_path):
    lab.take(still(tmp_path))
    lab.configure(model=str(tmp_path / "gone"))
    assert [lab.work()[0]["status"] for _ in range(5)] == ["queued"] * 5


def test_an_urgent_slide_runs_before_the_job_whose_message_came(lab, tmp_path):
    lab.take(*(still(tmp_path, seed) for seed in range(3)))
    lab.run("urgent", 3)
    AnalysisTask(lab.context, "test").run(1)
    assert [result.slide_id for result in lab.rows("results")] == [3, 1]


def test_nothing_starts_while_paused(lab, tmp_path):
    lab.take(still(tmp_path))
    lab.run("pause")
    assert lab.work()[0]["status"] == "queued"
    lab.run("resume")
    assert lab.work()[0]["status"] == "analyzed"


def test_a_lost_message_is_published_again_and_a_waiting_one_is_not(lab, tmp_path):
    lab.take(still(tmp_path))
    publisher, messages = Publisher(lab.context), lab.settings.data_dir / "broker/messages"
    for _ in range(3):
        publisher.publish_jobs(lost_too=True)
        lab.change("jobs", published_at=now() - timedelta(minutes=1))
    (message,) = messages.iterdir()
    message.unlink()
    publisher.publish_jobs(lost_too=True)
    assert len(list(messages.iterdir())) == 1


def test_a_half_written_message_does_not_stop_the_worker(service):
    lab = service()
    with celery_app(lab.settings).connection_for_read() as connection:
        (lab.settings.data_dir / "broker/messages/1_a.analysis.msg").touch()
        assert connection.default_channel.basic_get("analysis") is None


@pytest.mark.parametrize("status", [0xA700, 0x0110])
def test_an_outage_is_waited_out_and_the_retry_sends_the_same_bytes(lab, tmp_path, archive, status):
    lab.take(still(tmp_path))
    archive.answer, delays_s = lambda _: status, []
    for _ in range(14):
        assert lab.work()[0]["delivery"] == "pending"
        delays_s.append((lab.rows("deliveries")[0].due_at - now()).total_seconds())
    assert delays_s[3] < delays_s[6] < 290 < delays_s[-1] <= 300
    archive.answer = lambda _: 0xB000
    assert lab.work()[0]["delivery"] == "delivered"
    assert len(archive.attempts) == 15
    assert len(set(archive.attempts)) == 1


def test_a_permanent_refusal_is_visible_and_can_be_retried(lab, tmp_path, archive):
    lab.take(still(tmp_path))
    archive.answer = lambda _: 0xA900
    assert [lab.work()[0]["delivery"] for _ in range(4)] == ["pending", "pending", "refused", "refused"]
    assert "status A900" in lab.run("status").stdout
    archive.answer = lambda _: 0
    lab.run("retry", 1)
    assert lab.work()[0]["delivery"] == "delivered"


def test_an_archive_that_refuses_the_heat_map_still_gets_the_report(service, lesion_slide):
    with Archive(sop_classes=["1.2.840.10008.5.1.4.1.1.88.34"]) as archive:
        lab = service(send_to=[archive.address])
        lab.take(*lesion_slide)
        lab.queue_complete()
        assert [lab.work()[0]["delivery"] for _ in range(3)] == ["delivered"] * 3
    assert [(row.artifact, row.status) for row in lab.rows("deliveries")] == [
        ("report.dcm", "delivered"),
        ("heatmap.dcm", "refused"),
    ]


def test_retention_purges_only_what_is_finished(lab, tmp_path, archive):
    lab.configure(retention_days=0)
    done, waiting, cut = (still(tmp_path, seed) for seed in range(3))
    cut.write_bytes(cut.read_bytes()[:9000])
    archive.answer = lambda report: 0xA700 if report.PatientID == "P-1" else 0
    lab.take(done, waiting, cut, still(tmp_path, 3, Modality="CT"))
    lab.work()
    lab.configure(retention_days=1)
    purge(lab.context)
    assert len(lab.spooled()) == 4
    lab.configure(retention_days=0)
    purge(lab.context)
    assert [bool(slide.purged_at) for slide in lab.rows("slides")] == [True, False, False, True]
    assert len(lab.spooled()) == 2
    with pytest.raises(ActionError, match="purged"):
        act(lab.context, "reanalyze", 1, "test")
    lab.take(done)
    act(lab.context, "reanalyze", 1, "test")
    assert lab.work()[0]["supersedes_id"] == 1
    assert len(lab.records()) == 4
    lab.run("discard", 3)
    assert len(lab.spooled()) == 2


def test_a_file_whose_row_was_never_committed_is_adopted(lab, tmp_path):
    lab.take(still(tmp_path, 1))
    orphan = lab.context.spool.keep(still(lab.context.spool.incoming.folder, 2))
    for path in lab.spooled():
        os.utime(path, (0, 0))
    adopt_unrecorded(lab.context)
    assert [(record["patient_id"], record["status"]) for record in lab.work()] == [
        ("P-1", "analyzed"),
        ("P-2", "analyzed"),
    ]
    assert not orphan.exists()
    assert len(lab.spooled()) == 2


def test_erasing_a_patient_leaves_no_trace(lab, tmp_path):
    lab.take(still(tmp_path, PatientID="ERASE-7731", PatientName="Erasable^Sample"), still(tmp_path, 1))
    lab.work()
    assert lab.run("erase", "ERASE-7731", "--yes").exit_code == 0
    assert [record["patient_id"] for record in lab.records()] == ["P-1"]
    assert {row.result_id for row in lab.rows("artifacts")} == {2}
    stored = b"".join(path.read_bytes() for path in lab.settings.data_dir.rglob("*") if path.is_file())
    assert b"ERASE-7731" not in stored
    assert b"Erasable" not in stored
    assert b"Synthetic^1" in stored
