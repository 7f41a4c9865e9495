"""A rescan shares neither levels nor a record with the scan before it."""

from importlib import import_module

import pytest
from sqlalchemy import insert, text

from tests.support.rescans import BLANK, MORNING, NOON, TISSUE, pyramid, shows_tissue
from tests.support.slides import Level
from worker.intake.receive import series_key
from worker.storage import states, tables
from worker.upkeep.retention import purge


@pytest.fixture
def lab(service, archive):
    return service(send_to=[archive.address], quiet_period_s=60, retention_days=0)


@pytest.mark.parametrize("is_purged", [False, True])
@pytest.mark.parametrize(("time", "other"), [(NOON, {}), (MORNING, {"ContainerIdentifier": "GLASS-2"})])
def test_a_rescan_is_read_although_no_size_occurs_twice(lab, tmp_path, time, other, is_purged):
    shows_tissue(lab, tmp_path, pyramid(BLANK, MORNING, [2]))
    if is_purged:
        purge(lab.context)
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, time, [1, 8], **other)) == [False, True]


def test_a_smaller_level_of_a_distant_time_is_another_scan(lab, tmp_path):
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, MORNING, [1]) + pyramid(BLANK, NOON, [2])) == [True, False]


@pytest.mark.parametrize("time", ["20260101091000", "soon after"])
def test_a_smaller_level_that_may_be_a_quick_rescans_is_not_read(lab, tmp_path, time):
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, MORNING, [1]) + pyramid(BLANK, time, [2])) == [True]
    assert "states another time" in str(lab.records()[0]["notes"])


@pytest.mark.parametrize(
    "times",
    [(MORNING, "20260101090040.5"), (MORNING, ""), (MORNING, "20260101"), (f"{MORNING}+0000", f"{NOON}+0300")],
)
def test_the_levels_of_one_pass_may_be_stamped_a_little_differently(lab, tmp_path, times):
    # The blank level tells which one was read.
    assert shows_tissue(lab, tmp_path, pyramid(TISSUE, times[0], [1]) + pyramid(BLANK, times[1], [2])) == [False]


def scan_twice(lab, folder, first_sender="FIRST", between=lambda: None, **second):
    lab.take(*(level.save(folder) for level in pyramid(BLANK, MORNING, [2])), sender=first_sender)
    lab.queue_complete(silence_s=61)
    lab.work()
    between()
    lab.take(*(level.save(folder) for level in pyramid(TISSUE, NOON, [2], **second)), sender="SECOND")
    lab.queue_complete(silence_s=61)
    return lab.work()


def test_a_rescan_is_recorded_under_its_own_names(lab, tmp_path):
    _, rescan = scan_twice(lab, tmp_path, ContainerIdentifier="GLASS-2", AccessionNumber="ACC-2")
    assert rescan["container_id"] == "GLASS-2"
    assert rescan["accession"] == "ACC-2"
    assert rescan["sender"] == "SECOND"


def test_a_rescan_meets_the_rule_of_its_own_sender(lab, tmp_path):
    lab.configure(rules=[{"name": "research", "match": {"sender": "RESEARCH"}, "skip": True}])
    assert [record["status"] for record in scan_twice(lab, tmp_path, "RESEARCH")] == ["skipped", "analyzed"]


def ask_for_backfill(lab):
    series = series_key(Level(BLANK, 8).header.SeriesInstanceUID)
    with lab.context.database.write() as connection:
        asked = {"series_sha256": series, "deliver": False, "done": False, "asked_at": tables.now()}
        connection.execute(insert(tables.retrievals), asked)


def test_a_live_rescan_of_a_backfilled_series_is_delivered(lab, tmp_path):
    ask_for_backfill(lab)
    records = scan_twice(lab, tmp_path, between=lambda: lab.change("retrievals", done=True))
    assert [record["delivery"] for record in records] == ["none", "delivered"]
    assert [row.priority for row in lab.rows("slides")] == [states.Priority.BACKFILL, states.Priority.NORMAL]


def test_a_backfilled_rescan_of_a_live_series_is_not_delivered(lab, tmp_path):
    records = scan_twice(lab, tmp_path, between=lambda: ask_for_backfill(lab))
    assert [record["delivery"] for record in records] == ["delivered", "none"]


@pytest.mark.parametrize(("second", "expected"), [(TISSUE, [False, True]), (BLANK, [False])], ids=["rescan", "copy"])
def test_the_upgrade_finds_a_rescan_that_was_taken_for_a_copy(lab, tmp_path, second, expected):
    shows_tissue(lab, tmp_path, pyramid(BLANK, MORNING))
    lab.take(*(level.save(tmp_path) for level in pyramid(second, NOON)))
    lab.change("slides", unsettled=False)
    lab.change("instances", sender=None, priority=None, deliver=None)
    with lab.context.database.write() as connection:
        connection.execute(text(import_module("migrations.versions.0004_lifecycle").SORT_DOUBLED_LEVELS_AGAIN))
    assert shows_tissue(lab, tmp_path, []) == expected
    assert [record["delivery"] for record in lab.records()] == ["delivered"] * len(lab.rows("results"))
