"""Conflicts, standing results, the order of deliveries, and actions that name what they were meant for."""

import json
import re
import shutil
import uuid
from html import unescape

import pydicom
import pytest
from fastapi.testclient import TestClient

from pipeline.errors import HistogateError
from tests.support.corrections import BUSY, SLIDE, changed, recipients
from tests.support.servers import Archive, Endpoint
from tests.support.slides import Level, only_level, still
from worker.auth.tokens import Role, User, issue_token
from worker.delivery.task import DeliveryTask
from worker.operating.waiting import Window
from worker.processes.sweep import Sweep
from worker.upkeep.retention import purge
from worker.web.server import create_app


@pytest.fixture
def lab(service, database, archive):
    return service(**database, send_to=[archive.address], retention_days=0)


def console(lab):
    token = issue_token(lab.context.database, User(uuid.uuid4().hex, Role.OPERATOR), "test")
    return TestClient(create_app(lab.context), "http://127.0.0.1", headers={"Authorization": f"Bearer {token}"})


def buttons(lab, page, action):
    """Where the page's buttons for this action post to."""
    return [unescape(url) for url in re.findall(rf'action="(/slides/\d+/{action}[^"]*)"', console(lab).get(page).text)]


@pytest.mark.parametrize(("decision", "recipient"), [("pick", "P-RIGHT"), ("discard", "P-0")])
@pytest.mark.parametrize("is_analyzed", [False, True])
def test_nothing_leaves_while_a_conflict_is_open(lab, tmp_path, archive, is_analyzed, decision, recipient):
    first = still(tmp_path)
    lab.take(first)
    if is_analyzed:
        archive.answer = lambda _: BUSY
        lab.work()
        archive.answer = lambda _: 0
    lab.take(changed(first, PatientID="P-RIGHT"))
    contested = lab.work()[0]
    assert recipients(archive) == []
    assert "another version of the slide is held" in contested["delivery_reason"]
    lab.run(decision, 2)
    lab.queue_complete()
    lab.work()
    assert recipients(archive) == [recipient]


def test_one_id_from_another_issuer_is_a_conflict(lab, tmp_path):
    lab.take(*(Level(SLIDE, n, IssuerOfPatientID=f"CLINIC-{n}").save(tmp_path) for n in (2, 8)))
    assert [record["reason"][:4] for record in lab.records()[1:]] == ["Held"]


@pytest.mark.parametrize(
    "spelling",
    [{"PatientName": "SYNTHETIC^0"}, {"PatientName": "Synthetic^0^^^"}, {"IssuerOfPatientID": "PACS"}],
    ids=["case", "carets", "issuer added"],
)
def test_picking_another_spelling_of_the_patient_removes_nothing(lab, tmp_path, spelling):
    first = still(tmp_path)
    lab.take(first)
    lab.work()
    lab.take(changed(first, **spelling))
    lab.run("pick", 2)
    assert [row.status for row in lab.rows("deliveries")] == ["delivered"]


def test_picking_another_issuer_lists_the_report_for_removal(lab, tmp_path):
    first = still(tmp_path, IssuerOfPatientID="CLINIC-1")
    lab.take(first)
    lab.work()
    lab.take(changed(first, IssuerOfPatientID="CLINIC-2"))
    lab.run("pick", 2)
    assert [row.status for row in lab.rows("deliveries")] == ["to_remove"]


def test_erasing_a_held_correction_does_not_send_the_contested_report(lab, tmp_path, archive):
    first = still(tmp_path)
    lab.take(first, changed(first, PatientID="P-RIGHT"))
    lab.work()
    lab.run("erase", "P-RIGHT", "--yes")
    assert lab.work()[0]["delivery"] == "awaiting_release"
    assert recipients(archive) == []


def test_a_report_and_a_notice_that_were_superseded_during_an_outage_never_leave(lab, tmp_path, archive):
    with Endpoint((503, ""), (200, "")) as endpoint:
        lab.configure(webhook={"url": endpoint.url, "secret": "s" * 32})
        archive.answer = lambda _: BUSY
        lab.take(still(tmp_path))
        lab.work()
        archive.answer = lambda _: 0
        lab.run("reanalyze", 1)
        lab.work()
    assert len(archive.reports) == 1
    assert [json.loads(body)["result_id"] for _, body in endpoint.received[1:]] == [2]


def test_a_report_on_its_way_is_not_overtaken_and_not_tried_again(lab, tmp_path, archive):
    def superseded_meanwhile(_):
        archive.answer = lambda _: 0
        lab.run("reanalyze", 1)
        lab.work()
        overtakers.extend(archive.reports)
        return BUSY

    archive.answer, overtakers = superseded_meanwhile, []
    lab.take(still(tmp_path))
    lab.work()
    lab.work()
    assert overtakers == []
    assert [row.status for row in lab.rows("deliveries")] == ["cancelled", "delivered"]


def test_the_report_of_a_rescan_waits_for_that_of_the_first_scan(lab, tmp_path, archive):
    archive.answer = lambda _: BUSY
    for frame in ("1.8", "1.9"):
        lab.take(only_level(SLIDE, FrameOfReferenceUID=frame).save(tmp_path))
        lab.queue_complete()
        lab.work()
    archive.answer = lambda _: 0
    lab.change("deliveries", due_at=lab.rows("deliveries")[0].created_at)
    DeliveryTask(lab.context, "test").run(lab.rows("deliveries")[-1].id)
    assert archive.stored == []
    assert [record["delivery"] for record in lab.work()] == ["delivered"] * 2


def test_a_report_cites_the_one_in_the_archive_past_one_that_never_left(lab, tmp_path, archive):
    lab.take(still(tmp_path))
    for status in (0, BUSY, 0):
        archive.answer = lambda _, status=status: status
        lab.work()
        lab.run("reanalyze", 1)
    first, last = archive.reports
    assert first.SOPInstanceUID in [e.value for e in last.iterall() if e.keyword == "ReferencedSOPInstanceUID"]


def test_an_archive_that_takes_only_some_verdicts_hears_when_its_report_is_superseded(lab, tmp_path, archive):
    lab.configure(send_to=[], destinations=[{"name": "pacs", "address": archive.address, "verdicts": ["malignant"]}])
    first = still(tmp_path, lesion=True)
    lab.take(first)
    lab.work()
    lab.take(changed(first, PixelData=pydicom.dcmread(still(tmp_path)).PixelData))
    lab.run("pick", 2)
    lab.queue_complete()
    assert lab.work()[0]["verdict"] == "benign"
    assert len(archive.reports) == 2


def test_a_result_stands_during_a_reanalysis_and_after_its_cancellation(lab, tmp_path):
    lab.take(still(tmp_path, lesion=True))
    (before,) = lab.work()
    lab.run("reanalyze", 1)
    assert [(record["status"], record["verdict"]) for record in lab.records()] == [("queued", "malignant")]
    lab.run("cancel", 1)
    assert lab.records()[0] | {"version": 0} == before | {"version": 0}


def test_a_result_stands_when_a_reanalysis_fails(lab, tmp_path):
    lab.take(still(tmp_path, lesion=True))
    lab.work()
    lab.run("reanalyze", 1)
    lab.spooled()[0].unlink()
    (record,) = lab.work()
    assert record["status"] == "analyzed"
    assert record["verdict"] == "malignant"
    assert record["delivery"] == "delivered"
    assert "the earlier one stands" in console(lab).get("/queue").text


def test_a_late_label_does_not_pass_for_the_purged_pixels(lab, tmp_path):
    lab.take(only_level(SLIDE).save(tmp_path))
    lab.queue_complete()
    lab.work()
    purge(lab.context)
    lab.take(Level(SLIDE, 8, ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"]).save(tmp_path))
    lab.queue_complete()
    assert lab.run("reanalyze", 1).exit_code == 1
    assert lab.work()[0]["status"] == "analyzed"


def test_release_on_a_page_from_before_a_reanalysis_releases_nothing(lab, tmp_path, archive):
    lab.configure(send_to=[], destinations=[{"name": "pacs", "address": archive.address, "needs_release": True}])
    lab.take(still(tmp_path))
    lab.work()
    (stale,) = buttons(lab, "/slides/1", "release")
    lab.run("reanalyze", 1)
    lab.work()
    assert console(lab).post(stale).status_code == 409
    assert lab.work()[0]["delivery"] == "awaiting_release"
    console(lab).post(*buttons(lab, "/slides/1", "release")).raise_for_status()
    assert lab.work()[0]["delivery"] == "delivered"


@pytest.mark.parametrize(("action", "result_count"), [("reanalyze", 2), ("resend", 1)])
def test_pressing_a_button_twice_has_its_effect_once(lab, tmp_path, archive, action, result_count):
    lab.take(still(tmp_path))
    lab.work()
    (url,) = buttons(lab, "/slides/1", action)
    for _ in range(2):
        console(lab).post(url).raise_for_status()
        lab.work()
    assert len(lab.rows("results")) == result_count
    assert len(archive.attempts) == 2


def test_a_command_may_name_the_version(lab, tmp_path):
    lab.take(still(tmp_path))
    (record,) = lab.work()
    assert lab.run("reanalyze", 1, "--if-version", record["version"] - 1).exit_code == 1
    assert lab.run("reanalyze", 1, "--if-version", record["version"]).exit_code == 0


@pytest.fixture
def misfiled(lab, tmp_path, archive):
    """Slide 1 has reached two archives under the wrong patient."""
    lab.configure(destinations=[{"name": "second", "address": archive.address}])
    first = still(tmp_path)
    lab.take(first)
    lab.work()
    lab.take(changed(first, PatientID="P-RIGHT"))
    lab.run("pick", 2)
    return lab


def test_each_removal_is_confirmed_by_itself(misfiled):
    url, _ = buttons(misfiled, "/queue", "removed")
    for _ in range(2):
        console(misfiled).post(url).raise_for_status()
    assert [row.status for row in misfiled.rows("deliveries")] == ["cancelled", "to_remove"]
    misfiled.run("removed", 1, "--delivery", 2)
    assert buttons(misfiled, "/queue", "removed") == []
    with pytest.raises(HistogateError, match="not listed"):
        misfiled.run("removed", 2, "--delivery", 2)


def test_removals_are_listed_with_their_uids_however_much_else_is(misfiled, archive, monkeypatch):
    monkeypatch.setattr("worker.operating.overview.FIRST_ROWS", Window(limit=1))
    uid = archive.reports[0].SOPInstanceUID
    assert misfiled.run("status").stdout.count(uid) == 2
    assert [console(misfiled).get(page).text.count(f"{uid}\n") for page in ("/queue", "/slides/1")] == [2, 2]


def test_a_slide_says_that_its_model_is_gone_and_goes_on_when_it_is_back(lab, tmp_path, model_dir):
    lab.configure(model=str(tmp_path / "model"))
    lab.take(only_level(SLIDE).save(tmp_path))
    assert "model" in (lab.queue_complete()[0]["reason"] or "")
    assert lab.queue_complete(silence_s=1000)[0]["status"] == "failed"
    shutil.copytree(model_dir, tmp_path / "model")
    lab.queue_complete()
    assert lab.work()[0]["status"] == "analyzed"


@pytest.mark.parametrize("mend", [lambda lab: Sweep(lab.context).run(), lambda lab: lab.run("retry", 1)])
def test_waiting_reports_follow_a_corrected_port(lab, tmp_path, archive, mend):
    lab.configure(send_to=[Archive().address])
    lab.take(still(tmp_path))
    lab.work()
    lab.configure(send_to=[archive.address])
    mend(lab)
    assert lab.work()[0]["delivery"] == "delivered"
    assert recipients(archive) == ["P-0"]


@pytest.fixture
def orphaned(lab, tmp_path, archive):
    archive.answer = lambda _: BUSY
    lab.take(still(tmp_path))
    lab.work()
    archive.answer = lambda _: 0
    lab.configure(send_to=[])
    Sweep(lab.context).run()
    return lab


def test_a_report_whose_destination_is_gone_says_so_and_is_not_called_done(orphaned):
    assert "No destination has this name" in orphaned.records()[0]["delivery_reason"]
    assert orphaned.run("retry", 1).exit_code == 1
    orphaned.run("cancel", 1)
    assert orphaned.records()[0]["delivery"] == "none"


def test_retry_hands_such_a_report_to_the_new_destination(orphaned, archive):
    orphaned.configure(destinations=[{"name": "pacs", "address": archive.address}])
    orphaned.run("retry", "--all")
    assert orphaned.work()[0]["delivery"] == "delivered"


def test_such_a_report_leaves_when_its_destination_is_back(orphaned, archive):
    orphaned.configure(send_to=[archive.address])
    Sweep(orphaned.context).run()
    assert orphaned.work()[0]["delivery"] == "delivered"


@pytest.mark.parametrize("flaw", ["a corrupt tile", "no pixel size"])
def test_a_slide_that_is_never_purged_is_listed_with_its_disk_use(lab, tmp_path, flaw):
    level = only_level(SLIDE, **{"SharedFunctionalGroupsSequence": []} if flaw == "no pixel size" else {})
    if flaw == "a corrupt tile":
        level.frames[1] = b"no picture"
    lab.take(level.save(tmp_path))
    lab.queue_complete(silence_s=1000)
    lab.work()
    lab.take(Level(SLIDE, 8, ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"]).save(tmp_path))
    lab.queue_complete(silence_s=1000)
    purge(lab.context)
    size_mb = sum(path.stat().st_size for path in lab.spooled()) / 1e6
    (listed,) = json.loads(lab.run("status", "--json").stdout).get("needs_attention", [])
    assert listed["disk_mb"] == pytest.approx(size_mb, abs=0.01)
    console(lab).post(*buttons(lab, "/queue", "discard")).raise_for_status()
    assert lab.spooled() == []
    assert lab.records()[0]["status"] == "analyzed"


def test_a_slide_with_every_tile_corrupt_has_failed(lab, tmp_path):
    level = only_level(SLIDE)
    level.frames = [b"no picture"] * len(level.frames)
    lab.take(level.save(tmp_path))
    lab.queue_complete()
    assert [(record["status"], "corrupt" in record["reason"]) for record in lab.work()] == [("failed", True)]


def test_the_slide_page_names_the_watched_file(lab, tmp_path):
    lab.take(still(tmp_path))
    lab.change("slides", file_path="monday/<b>.svs")
    assert "monday/&lt;b&gt;.svs" in console(lab).get("/slides/1").text
