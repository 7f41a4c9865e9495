"""Leases, priorities, deliveries and retention, step by step on both databases."""

import os
from datetime import timedelta

import pytest
from sqlalchemy import true

from tests.support.servers import Archive
from tests.support.slides import still
from worker.analysis import task as analyst_module
from worker.analysis.task import Analyst
from worker.lifecycle.jobs import claim_job
from worker.operating.actions import ActionError, act
from worker.processes.broker import Publisher, celery_app
from worker.processes.sweep import reclaim
from worker.storage.tables import now
from worker.upkeep.retention import adopt_unrecorded, purge


@pytest.fixture
def site(service, database, archive):
    return service(**database, send_to=[archive.address])


def during_analysis(monkeypatch, happen):
    analyze = analyst_module.analyze

    def interrupted(*arguments):
        monkeypatch.setattr(analyst_module, "analyze", analyze)
        happen()
        return analyze(*arguments)

    monkeypatch.setattr(analyst_module, "analyze", interrupted)


def test_work_that_runs_twice_has_its_effects_once(site, tmp_path, archive, monkeypatch):
    def given_to_another_worker():
        reclaim(site.site, lambda _: true(), "Presumed dead.")
        site.work()

    site.take(still(tmp_path))
    during_analysis(monkeypatch, given_to_another_worker)
    site.work()
    site.work()
    assert (site.rows("jobs")[0].attempts, len(site.rows("results")), len(archive.attempts)) == (2, 1, 1)


def test_a_job_is_claimed_by_one_worker_at_a_time(site, tmp_path):
    site.take(still(tmp_path))
    with site.site.database.write() as connection:
        assert [bool(claim_job(connection, 1, name, 30)) for name in ("one", "two")] == [True, False]


def test_a_cancelled_job_leaves_no_result_and_can_be_retried(site, tmp_path, monkeypatch):
    site.take(still(tmp_path))
    during_analysis(monkeypatch, lambda: site.run("cancel", 1))
    assert (site.work()[0]["status"], site.rows("results")) == ("failed", [])
    site.run("retry", "--all")
    assert site.work()[0]["status"] == "analyzed"
    kinds = [event.kind for event in site.rows("events")]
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


def test_an_unexpected_error_is_tried_a_few_times_and_its_text_is_not_kept(site, tmp_path, monkeypatch):
    def crash(*_):
        raise KeyError("Secret^Name")

    monkeypatch.setattr(analyst_module, "analyze", crash)
    site.take(still(tmp_path))
    assert [site.work()[0]["status"] for _ in range(4)] == ["queued"] * 3 + ["failed"]
    assert site.records()[0]["reason"] == "Gave up after 4 attempts. Unexpected KeyError."


def test_a_missing_model_is_not_the_slides_fault(site, tmp_path):
    site.take(still(tmp_path))
    site.configure(model=str(tmp_path / "gone"))
    assert [site.work()[0]["status"] for _ in range(5)] == ["queued"] * 5


def test_an_urgent_slide_runs_before_the_job_whose_message_came(site, tmp_path):
    site.take(*(still(tmp_path, seed) for seed in range(3)))
    site.run("urgent", 3)
    Analyst(site.site, "test").run(1)
    assert [result.slide_id for result in site.rows("results")] == [3, 1]


def test_nothing_starts_while_paused(site, tmp_path):
    site.take(still(tmp_path))
    site.run("pause")
    assert site.work()[0]["status"] == "queued"
    site.run("resume")
    assert site.work()[0]["status"] == "analyzed"


def test_a_lost_message_is_published_again_and_a_waiting_one_is_not(site, tmp_path):
    site.take(still(tmp_path))
    publisher, messages = Publisher(site.site), site.settings.data_dir / "broker/messages"
    for _ in range(3):
        publisher.publish_jobs(lost_too=True)
        site.change("jobs", published_at=now() - timedelta(minutes=1))
    (message,) = messages.iterdir()
    message.unlink()
    publisher.publish_jobs(lost_too=True)
    assert len(list(messages.iterdir())) == 1


def test_a_half_written_message_does_not_stop_the_worker(service):
    site = service()
    with celery_app(site.settings).connection_for_read() as connection:
        (site.settings.data_dir / "broker/messages/1_a.analysis.msg").touch()
        assert connection.default_channel.basic_get("analysis") is None


@pytest.mark.parametrize("status", [0xA700, 0x0110])
def test_an_outage_is_waited_out_and_the_retry_sends_the_same_bytes(site, tmp_path, archive, status):
    site.take(still(tmp_path))
    archive.answer, delays_s = lambda _: status, []
    for _ in range(14):
        assert site.work()[0]["delivery"] == "pending"
        delays_s.append((site.rows("deliveries")[0].due_at - now()).total_seconds())
    assert delays_s[3] < delays_s[6] < 290 < delays_s[-1] <= 300
    archive.answer = lambda _: 0xB000
    assert site.work()[0]["delivery"] == "delivered"
    assert (len(archive.attempts), len(set(archive.attempts))) == (15, 1)


def test_a_permanent_refusal_is_visible_and_can_be_retried(site, tmp_path, archive):
    site.take(still(tmp_path))
    archive.answer = lambda _: 0xA900
    assert [site.work()[0]["delivery"] for _ in range(4)] == ["pending", "pending", "refused", "refused"]
    assert "status A900" in site.run("status").stdout
    archive.answer = lambda _: 0
    site.run("retry", 1)
    assert site.work()[0]["delivery"] == "delivered"


def test_an_archive_that_refuses_the_heat_map_still_gets_the_report(service, lesion_slide):
    with Archive(sop_classes=["1.2.840.10008.5.1.4.1.1.88.34"]) as archive:
        site = service(send_to=[archive.address])
        site.take(*lesion_slide)
        site.settle()
        assert [site.work()[0]["delivery"] for _ in range(3)] == ["delivered"] * 3
    assert [(row.artifact, row.status) for row in site.rows("deliveries")] == [
        ("report.dcm", "delivered"),
        ("heatmap.dcm", "refused"),
    ]


def test_retention_purges_only_what_is_finished(site, tmp_path, archive):
    site.configure(retention_days=0)
    done, waiting, cut = (still(tmp_path, seed) for seed in range(3))
    cut.write_bytes(cut.read_bytes()[:9000])
    archive.answer = lambda report: 0xA700 if report.PatientID == "P-1" else 0
    site.take(done, waiting, cut, still(tmp_path, 3, Modality="CT"))
    site.work()
    site.configure(retention_days=1)
    purge(site.site)
    assert len(site.spooled()) == 4
    site.configure(retention_days=0)
    purge(site.site)
    assert ([bool(slide.purged_at) for slide in site.rows("slides")], len(site.spooled())) == (
        [True, False, False, True],
        2,
    )
    with pytest.raises(ActionError, match="purged"):
        act(site.site, "reanalyze", 1, "test")
    site.take(done)
    act(site.site, "reanalyze", 1, "test")
    assert (site.work()[0]["supersedes_id"], len(site.records())) == (1, 4)
    site.run("discard", 3)
    assert len(site.spooled()) == 2


def test_a_file_whose_row_was_never_committed_is_adopted(site, tmp_path):
    site.take(still(tmp_path, 1))
    orphan = site.site.spool.keep(still(site.site.spool.incoming.folder, 2))
    for path in site.spooled():
        os.utime(path, (0, 0))
    adopt_unrecorded(site.site)
    assert [(record["patient_id"], record["status"]) for record in site.work()] == [
        ("P-1", "analyzed"),
        ("P-2", "analyzed"),
    ]
    assert (orphan.exists(), len(site.spooled())) == (False, 2)


def test_erasing_a_patient_leaves_no_trace(site, tmp_path):
    site.take(still(tmp_path, PatientID="ERASE-7731", PatientName="Erasable^Sample"), still(tmp_path, 1))
    site.work()
    assert site.run("erase", "ERASE-7731", "--yes").exit_code == 0
    assert [record["patient_id"] for record in site.records()] == ["P-1"]
    assert {row.result_id for row in site.rows("artifacts")} == {2}
    stored = b"".join(path.read_bytes() for path in site.settings.data_dir.rglob("*") if path.is_file())
    assert (b"ERASE-7731" in stored, b"Erasable" in stored, b"Synthetic^1" in stored) == (False, False, True)
