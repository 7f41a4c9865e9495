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
def lab(service, database, archive):
    return service(**database, send_to=[archive.address], retention_days=0)


def patients(lab):
    return [record["patient_id"] for record in lab.records()]


def an_hour_later(lab):
    for path in lab.spooled():
        os.utime(path, (0, 0))
    adopt_unrecorded(lab.context)


def test_a_refused_image_leaves_no_file(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(intake, "lock", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        lab.take(still(tmp_path))
    assert lab.spooled() == []


def test_a_recovered_file_stays_while_it_cannot_be_recorded(lab, monkeypatch):
    lab.context.spool.keep(still(lab.context.spool.incoming.folder))
    monkeypatch.setattr(intake, "lock", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        an_hour_later(lab)
    assert len(lab.spooled()) == 1


def test_the_report_of_a_recovered_file_waits_for_a_reviewer(lab, archive):
    lab.context.spool.keep(still(lab.context.spool.incoming.folder))
    an_hour_later(lab)
    assert [record["delivery"] for record in lab.work()] == ["awaiting_release"]
    assert archive.attempts == []


@pytest.mark.parametrize("words", [["P-1"], ["--accession", "ACC-1"]])
def test_files_that_a_crash_left_are_erased_too(lab, words):
    spool = lab.context.spool
    for seed in (1, 2):
        spool.keep(still(spool.incoming.folder, seed))
    half_converted = still(spool.converting / "workspace", 1)
    lab.run("erase", *words, "--yes")
    an_hour_later(lab)
    assert patients(lab) == ["P-2"]
    assert not half_converted.exists()


def test_erasing_an_accession_keeps_the_patients_others(lab, tmp_path):
    lab.take(still(tmp_path, 1), still(tmp_path, 2, PatientID="P-1"))
    shown = lab.run("erase", "--accession", "ACC-1", "--yes").stdout
    assert shown.splitlines()[1].split() == ["P-1", "Synthetic^1", "ACC-1", "1"]
    assert [record["accession"] for record in lab.records()] == ["ACC-2"]
    assert len(lab.spooled()) == 1


def test_an_accession_of_two_patients_needs_the_patient_id(lab, tmp_path):
    lab.take(still(tmp_path, 1), still(tmp_path, 2, AccessionNumber="ACC-1"))
    with pytest.raises(HistogateError, match="more than one patient"):
        lab.run("erase", "--accession", "ACC-1", "--yes")
    lab.run("erase", "P-2", "--accession", "ACC-1", "--yes")
    assert patients(lab) == ["P-1"]


@pytest.mark.parametrize("words", [[""], ["--accession", ""]])
def test_an_empty_value_erases_nothing(lab, tmp_path, words):
    lab.take(still(tmp_path, PatientID="", AccessionNumber=""))
    with pytest.raises(HistogateError, match="No slide has that"):
        lab.run("erase", *words, "--yes")
    assert len(lab.spooled()) == 1


@pytest.mark.parametrize("is_purged", [False, True])
def test_one_id_from_two_issuers_is_two_people(lab, tmp_path, is_purged):
    lab.take(*(still(tmp_path, n, PatientID="P", IssuerOfPatientID=f"CLINIC-{n}") for n in (1, 2)))
    if is_purged:
        lab.work()
        purge(lab.context)
        assert lab.spooled() == []
    with pytest.raises(HistogateError, match="more than one issuer"):
        lab.run("erase", "P", "--yes")
    lab.run("erase", "P", "--issuer", "CLINIC-1", "--yes")
    assert [record["patient_name"] for record in lab.records()] == ["Synthetic^2"]


def test_a_held_correction_takes_the_erased_versions_place(lab, tmp_path):
    level = Level()
    lab.take(level.save(tmp_path), level.copy(**OTHER_PATIENT).save(tmp_path))
    lab.take(level.copy(PatientID="P-3").save(tmp_path))
    lab.run("erase", "P-1", "--yes")
    lab.queue_complete()
    second, third = lab.work()
    assert second["patient_id"] == "P-2"
    assert second["delivery"] == "awaiting_release"
    assert lab.run("pick", third["id"]).exit_code == 0


def test_reports_to_remove_are_not_forgotten(lab, tmp_path):
    level = Level()
    lab.take(level.save(tmp_path))
    lab.queue_complete()
    lab.work()
    lab.take(level.copy(**OTHER_PATIENT).save(tmp_path))
    lab.run("pick", 2)
    with pytest.raises(HistogateError, match="histogate removed 1"):
        lab.run("erase", "P-1", "--yes")
    lab.run("removed", 1)
    lab.run("erase", "P-1", "--yes")
    assert patients(lab) == ["P-2"]


def test_a_reader_that_keeps_the_name_on_disk_is_reported(service, tmp_path, monkeypatch):
    lab = service()
    lab.take(still(tmp_path, PatientName="Erasable^Sample"))
    # The real wait for a reader is half a minute.
    lab.context.database.engine.dispose()
    event.listen(lab.context.database.engine, "connect", lambda link, _: link.execute("PRAGMA busy_timeout=10"))
    monkeypatch.setattr("worker.cli.admin.open_context", lambda *_: lab.context)
    with closing(sqlite3.connect(lab.context.database.file)) as reader:
        reader.executescript("BEGIN; SELECT * FROM studies")
        with pytest.raises(HistogateError, match="another program is reading"):
            lab.run("erase", "P-0", "--yes")
    with pytest.raises(HistogateError, match="No slide has that"):
        lab.run("erase", "P-0", "--yes")
    for path in lab.settings.data_dir.glob("histogate.db*"):
        assert b"Erasable" not in path.read_bytes()
