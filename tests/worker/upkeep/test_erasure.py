"""Erased is erased, and nothing else is."""

import os
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import event

from pipeline.errors import HistogateError
from tests.support.slides import Level, still
from worker.intake import receive as intake
from worker.upkeep.retention import adopt_unrecorded, purge

OTHER_PATIENT = {"PatientID": "P-2", "PatientName": "Synthetic^Two"}


@pytest.fixture
def site(service, database, archive):
    return service(**database, send_to=[archive.address], retention_days=0)


def patients(site):
    return [record["patient_id"] for record in site.records()]


def an_hour_later(site):
    for path in site.spooled():
        os.utime(path, (0, 0))
    adopt_unrecorded(site.site)


def test_a_refused_image_leaves_no_file(site, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "lock", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        site.take(still(tmp_path))
    assert site.spooled() == []


def test_a_recovered_file_stays_while_it_cannot_be_recorded(site, monkeypatch):
    site.site.spool.keep(still(site.site.spool.incoming.folder))
    monkeypatch.setattr(intake, "lock", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        an_hour_later(site)
    assert len(site.spooled()) == 1


def test_the_report_of_a_recovered_file_waits_for_a_reviewer(site, archive):
    site.site.spool.keep(still(site.site.spool.incoming.folder))
    an_hour_later(site)
    assert ([record["delivery"] for record in site.work()], archive.attempts) == (["awaiting_release"], [])


@pytest.mark.parametrize("words", [["P-1"], ["--accession", "ACC-1"]])
def test_files_that_a_crash_left_are_erased_too(site, words):
    spool = site.site.spool
    for seed in (1, 2):
        spool.keep(still(spool.incoming.folder, seed))
    half_converted = still(spool.converting / "workspace", 1)
    site.run("erase", *words, "--yes")
    an_hour_later(site)
    assert (patients(site), half_converted.exists()) == (["P-2"], False)


def test_erasing_an_accession_keeps_the_patients_others(site, tmp_path):
    site.take(still(tmp_path, 1), still(tmp_path, 2, PatientID="P-1"))
    shown = site.run("erase", "--accession", "ACC-1", "--yes").stdout
    assert shown.splitlines()[1].split() == ["P-1", "Synthetic^1", "ACC-1", "1"]
    assert ([record["accession"] for record in site.records()], len(site.spooled())) == (["ACC-2"], 1)


def test_an_accession_of_two_patients_needs_the_patient_id(site, tmp_path):
    site.take(still(tmp_path, 1), still(tmp_path, 2, AccessionNumber="ACC-1"))
    with pytest.raises(HistogateError, match="more than one patient"):
        site.run("erase", "--accession", "ACC-1", "--yes")
    site.run("erase", "P-2", "--accession", "ACC-1", "--yes")
    assert patients(site) == ["P-1"]


@pytest.mark.parametrize("words", [[""], ["--accession", ""]])
def test_an_empty_value_erases_nothing(site, tmp_path, words):
    site.take(still(tmp_path, PatientID="", AccessionNumber=""))
    with pytest.raises(HistogateError, match="No slide has that"):
        site.run("erase", *words, "--yes")
    assert len(site.spooled()) == 1


@pytest.mark.parametrize("is_purged", [False, True])
def test_one_id_from_two_issuers_is_two_people(site, tmp_path, is_purged):
    site.take(*(still(tmp_path, n, PatientID="P", IssuerOfPatientID=f"CLINIC-{n}") for n in (1, 2)))
    if is_purged:
        site.work()
        purge(site.site)
        assert site.spooled() == []
    with pytest.raises(HistogateError, match="more than one issuer"):
        site.run("erase", "P", "--yes")
    site.run("erase", "P", "--issuer", "CLINIC-1", "--yes")
    assert [record["patient_name"] for record in site.records()] == ["Synthetic^2"]


def test_a_held_correction_takes_the_erased_versions_place(site, tmp_path):
    level = Level()
    site.take(level.save(tmp_path), level.copy(**OTHER_PATIENT).save(tmp_path))
    site.take(level.copy(PatientID="P-3").save(tmp_path))
    site.run("erase", "P-1", "--yes")
    site.settle()
    second, third = site.work()
    assert (second["patient_id"], second["delivery"]) == ("P-2", "awaiting_release")
    assert site.run("pick", third["id"]).exit_code == 0


def test_reports_to_remove_are_not_forgotten(site, tmp_path):
    level = Level()
    site.take(level.save(tmp_path))
    site.settle()
    site.work()
    site.take(level.copy(**OTHER_PATIENT).save(tmp_path))
    site.run("pick", 2)
    with pytest.raises(HistogateError, match="histogate removed 1"):
        site.run("erase", "P-1", "--yes")
    site.run("removed", 1)
    site.run("erase", "P-1", "--yes")
    assert patients(site) == ["P-2"]


def test_a_reader_that_keeps_the_name_on_disk_is_reported(service, tmp_path, monkeypatch):
    site = service()
    site.take(still(tmp_path, PatientName="Erasable^Sample"))
    # The real wait for a reader is half a minute.
    site.site.database.engine.dispose()
    event.listen(site.site.database.engine, "connect", lambda link, _: link.execute("PRAGMA busy_timeout=10"))
    monkeypatch.setattr("worker.cli.admin.open_site", lambda *_: site.site)
    with closing(sqlite3.connect(site.site.database.file)) as reader:
        reader.executescript("BEGIN; SELECT * FROM studies")
        with pytest.raises(HistogateError, match="another program is reading"):
            site.run("erase", "P-0", "--yes")
    with pytest.raises(HistogateError, match="No slide has that"):
        site.run("erase", "P-0", "--yes")
    assert not any(b"Erasable" in path.read_bytes() for path in site.settings.data_dir.glob("histogate.db*"))
