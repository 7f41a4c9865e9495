"""What a pick, a discard, an erasure and a restore must not lose, and must not let out."""

import base64
import shutil
from pathlib import Path

import pydicom
import pytest

from pipeline.errors import HistogateError
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.corrections import BUSY, SLIDE, changed, recipients
from tests.support.labels import counted, set_label, shown
from tests.support.servers import Archive, Endpoint
from tests.support.slides import Level, only_level, still
from worker.config.settings import SettingError, load_settings
from worker.lifecycle.orphans import rescue_orphans
from worker.upkeep import erasure

OTHER_SLIDE = synthetic_slide(3, lesion=False, width_px=1300, height_px=900)


@pytest.fixture
def lab(service, database, archive):
    return service(**database, send_to=[archive.address])


@pytest.fixture
def unsent(lab, tmp_path, archive):
    """The image of slide 1, whose report met an outage."""
    first = still(tmp_path)
    archive.answer = lambda _: BUSY
    lab.take(first)
    lab.work()
    archive.answer = lambda _: 0
    return first


def states(lab):
    return [record["state"] for record in lab.records()]


def pick(lab, path, **attributes):
    lab.take(changed(path, **attributes))
    assert lab.run("pick", lab.records()[-1]["id"]).exit_code == 0
    lab.queue_complete()


@pytest.fixture
def failed(lab, tmp_path):
    level = only_level(OTHER_SLIDE, FrameOfReferenceUID="1.8")
    level.frames = [b"no picture"] * len(level.frames)
    lab.take(level.save(tmp_path))
    lab.queue_complete()
    lab.work()
    return only_level(SLIDE, FrameOfReferenceUID="1.9").save(tmp_path)


def test_discard_waits_until_a_rescan_is_sorted_out(lab, failed):
    lab.take(failed)
    assert lab.run("discard", 1).exit_code == 1
    lab.queue_complete()
    lab.run("discard", 1)
    lab.work()
    assert states(lab) == ["discarded", "analyzed"]


def test_erasing_a_slide_spares_a_rescan_that_came_while_it_asked(lab, failed):
    plan = erasure.plan(lab.context, erasure.Wanted(slide_id=1))
    lab.take(failed)
    with pytest.raises(HistogateError, match="may be a rescan"):
        erasure.erase(lab.context, plan, "test")
    lab.queue_complete()
    lab.run("erase", "--slide", 1, "--yes")
    assert states(lab) == ["queued"]


def test_picking_another_series_spares_a_rescan(lab, failed, tmp_path):
    lab.take(changed(Path(shutil.copy(lab.spooled()[0], tmp_path)), SeriesInstanceUID="1.6"), failed)
    assert lab.run("pick", 2).exit_code == 1
    lab.queue_complete()
    lab.run("pick", 2)
    assert states(lab) == ["withdrawn", "receiving", "queued"]


@pytest.mark.parametrize("misfiled", [0, 1])
def test_a_pick_keeps_the_other_levels_of_the_corrected_series(lab, tmp_path, archive, misfiled):
    levels = [Level(SLIDE, n).save(tmp_path) for n in (1, 8)]
    lab.take(levels[misfiled])
    lab.take(*(changed(path, PatientID="P-RIGHT", StudyInstanceUID="1.5", SeriesInstanceUID="1.6") for path in levels))
    assert lab.run("pick", states(lab).index("conflict") + 1).exit_code == 0
    lab.queue_complete(silence_s=1000)
    lab.work()
    assert [row.skip_reason for row in lab.rows("instances")] == [None, None]
    assert recipients(archive) == ["P-RIGHT"]


def test_a_replaced_versions_report_stays_when_the_picked_one_is_skipped(lab, unsent, archive):
    lab.configure(rules=[{"name": "ihc", "match": {"header": {"SeriesDescription": "Ki67"}}, "skip": True}])
    pick(lab, unsent, SeriesDescription="Ki67")
    lab.work()
    assert lab.run("resend", 1).exit_code == 1
    assert archive.reports == []
    assert states(lab)[0] == "reanalysis_failed"


def test_a_picked_version_whose_analysis_is_cancelled_needs_attention(lab, unsent, archive):
    pick(lab, unsent, AccessionNumber="ACC-RIGHT")
    assert [lab.run("cancel", 1).exit_code for _ in range(2)] == [0, 1]
    lab.work()
    assert archive.reports == []
    assert states(lab)[0] == "reanalysis_failed"
    lab.run("retry", 1)
    lab.work()
    assert [report.AccessionNumber for report in archive.reports] == ["ACC-RIGHT"]


def test_a_report_that_was_on_its_way_during_a_pick_is_not_tried_again(lab, unsent, archive):
    def picked_meanwhile(_):
        pick(lab, unsent, AccessionNumber="ACC-RIGHT")
        return BUSY

    archive.answer = picked_meanwhile
    lab.work()
    assert [row.status for row in lab.rows("deliveries")] == ["cancelled"]


def test_a_pick_takes_over_the_issuer(lab, unsent):
    pick(lab, unsent, IssuerOfPatientID="A")
    pick(lab, unsent, IssuerOfPatientID="B")
    assert states(lab)[0] == "withdrawn"


def test_a_pick_leaves_no_name_that_an_erasure_misses(lab, unsent):
    pick(lab, unsent, AccessionNumber="ACC-RIGHT")
    lab.run("erase", "--accession", "ACC-RIGHT", "--yes")
    assert lab.rows("studies") == []


def test_picking_another_series_lists_the_old_report_for_removal(lab, tmp_path):
    first = only_level(SLIDE).save(tmp_path)
    lab.take(first)
    lab.queue_complete()
    lab.work()
    pick(lab, first, SeriesInstanceUID="1.6")
    assert {row.status for row in lab.rows("deliveries")} == {"to_remove"}


def test_a_label_stays_with_the_version_on_which_it_was_given(lab, unsent, tmp_path):
    set_label(lab, 1, "malignant")
    pick(lab, unsent, PixelData=pydicom.dcmread(still(tmp_path, 3)).PixelData)
    lab.work()
    assert [place.is_replaced for place in shown(lab)] == [True]
    set_label(lab, next(row.id for row in lab.rows("review_fields") if row.result_id == 2), "normal")
    assert counted(lab) == {"malignant": 1, "normal": 1}


def test_erasure_does_not_hide_a_report_that_may_be_misfiled(lab, unsent):
    lab.work()
    lab.take(changed(unsent, PatientID="P-RIGHT"))
    with pytest.raises(HistogateError, match="Pick or discard slide 2 first"):
        lab.run("erase", "P-0", "--yes")


@pytest.mark.parametrize("is_purged", [False, True])
@pytest.mark.parametrize("stage", ["queued", "running", "not analyzed"])
def test_a_restore_beside_a_later_spool_sends_nothing_unreviewed(service, tmp_path, archive, stage, is_purged):
    lab, first = service(send_to=[archive.address]), still(tmp_path)
    archive.answer = lambda _: BUSY
    lab.take(first)
    if stage != "not analyzed":
        lab.work()
        lab.change("deliveries", status=stage)
    lab.run("db", "backup", tmp_path / "backup")
    pick(lab, first, PatientID="P-RIGHT")
    if is_purged:
        lab.spooled()[0].unlink()
    archive.answer = lambda _: 0
    lab.configure(database_url=f"sqlite:///{tmp_path}/new.db")
    assert "waits for a reviewer" in lab.run("db", "restore", tmp_path / "backup").stderr
    assert lab.work()[0]["delivery"] == "awaiting_release"
    assert archive.reports == []
    assert states(lab)[1:] == ([] if is_purged else ["conflict"])


def test_a_restore_beside_an_unchanged_spool_holds_nothing(lab, unsent, tmp_path):
    lab.run("db", "backup", tmp_path / "backup")
    lab.configure(database_url=f"sqlite:///{tmp_path}/new.db")
    lab.run("db", "restore", tmp_path / "backup")
    assert lab.work()[0]["delivery"] == "delivered"


@pytest.mark.parametrize("is_allowed", [False, True])
def test_a_report_follows_to_another_port_only_if_its_rule_allows(lab, tmp_path, archive, is_allowed):
    gone = Archive().address
    lab.configure(send_to=[archive.address, gone], rules=[{"name": "all", "destinations": [gone]}])
    lab.take(still(tmp_path))
    lab.work()
    lab.configure(send_to=[archive.address], rules=[{"name": "all", "destinations": [archive.address] * is_allowed}])
    rescue_orphans(lab.context)
    lab.work()
    assert len(archive.reports) == is_allowed


def test_resend_to_a_destination_that_is_gone_is_not_called_done(lab, unsent):
    lab.configure(send_to=[])
    rescue_orphans(lab.context)
    assert lab.run("resend", 1).exit_code == 1


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"destinations": [{"name": "a/b", "address": "PACS@127.0.0.1:104"}]}, "letters, digits"),
        ({"send_to": ["http://lab:two words@127.0.0.1/dicom-web"]}, "cannot hold a space"),
    ],
)
def test_a_mistyped_destination_is_explained(settings, words):
    with pytest.raises(SettingError, match=words):
        load_settings(**settings)


def test_a_password_in_an_address_is_sent_as_utf_8(lab, tmp_path):
    with Endpoint((200, "{}")) as endpoint:
        lab.configure(send_to=[endpoint.url.replace("://", "://lab:se€ret@")])
        lab.take(still(tmp_path))
        lab.work()
    headers, _ = endpoint.received[0]
    assert base64.b64decode(headers["Authorization"].split()[1]).decode() == "lab:se€ret"
