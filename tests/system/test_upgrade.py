"""What the first release stored opens whole. That release's own code writes it, taken from the repository's history."""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pydicom
import pytest
from sqlalchemy import select, text

from pipeline.errors import HistogateError
from tests.support.cases import Person
from tests.support.servers import program
from tests.support.service import invoke
from worker.config.settings import load_settings
from worker.context import Context
from worker.storage.database import Database, database_url
from worker.storage.tables import metadata
from worker.upkeep.backup import back_up

pytestmark = pytest.mark.slow

FIRST_RELEASE = "6edc284"
ROOT = Path(__file__).parents[2]
KINDS = ["sqlite", "postgresql"]
UNFAMILIAR_ID, UNDELIVERED_ID, QUEUED_ID = 4, 6, 7
LABELED_PICTURE = """
SELECT content FROM review_fields f JOIN artifacts a ON a.result_id = f.result_id AND a.name = f.artifact
WHERE label IS NOT NULL
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory, postgres_server):
    folder, code = tmp_path_factory.mktemp("released"), tmp_path_factory.mktemp("code")
    archive = subprocess.run([program("git"), "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    subprocess.run([program("tar"), "-x"], cwd=code, input=archive.stdout, check=True)
    command = [sys.executable, "-P", ROOT / "tests/support/first_release.py", folder, postgres_server.new_database()]
    subprocess.run(command, cwd=code, env=os.environ | {"PYTHONPATH": str(code)}, check=True)
    return folder


@pytest.fixture
def backup(released, tmp_path):
    return shutil.copytree(released / "sqlite/backup", tmp_path / "backup")


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def stored_rows(database, like):
    """Of the tables and columns that `like` has."""
    with database.read() as connection:
        return {
            name: connection.execute(select(*metadata.tables[name].c[columns]).order_by("id")).all()
            for name, columns in like.items()
        }


def assert_whole(lab, old, archive):
    with closing(sqlite3.connect(f"file:{old}/backup/histogate.db?immutable=1", uri=True)) as connection:
        columns = {name: connection.execute(f"PRAGMA table_info({name})").fetchall() for name in metadata.tables}
        (picture,) = connection.execute(LABELED_PICTURE).fetchone()
    # The migrations clear this copy of an unfamiliar image's score, and turn the flag into states.
    changed = {("slides", "anomalous"), ("slides", "set_aside")}
    # Labels move to tables of their own.
    changed |= {("review_fields", name) for name in ("label", "labeled_by", "labeled_at")}
    like = {
        name: tuple(column[1] for column in found if (name, column[1]) not in changed)
        for name, found in columns.items()
        if found and name != "workers"
    }
    before = stored_rows(Database(f"sqlite:///file:{old}/backup/histogate.db?immutable=1&uri=true"), like)
    for name in ("regions", "artifacts", "deliveries", "review_fields", "events"):
        assert before[name]
    assert stored_rows(lab.context.database, like) == before
    assert files_in(lab.context.spool.folder) == files_in(old / "backup/spool")

    records, old_records = lab.records(), json.loads((old / "records.json").read_text())
    assert [(record["status"], record["verdict"], record["delivery"]) for record in records] == [
        ("analyzed", "benign", "delivered"),
        ("analyzed", "malignant", "delivered"),
        ("failed", None, None),
        ("analyzed", "indeterminate", "delivered"),
        ("failed", None, None),
        ("analyzed", "malignant", "pending"),
        ("queued", None, None),
    ]
    assert [record["reason"] for record in records] == [record["reason"] for record in old_records]
    assert [record["state"] for record in records[2:5]] == ["conflict", "analyzed", "failed"]
    assert {record["validated"] for record in records if record["verdict"]} == {False}
    assert [bool(row.purged_at) for row in lab.rows("slides")] == [True] + [False] * 6
    assert [(row.label, row.labeled_by) for row in lab.rows("annotations")] == [("malignant", "reviewer")]
    assert [row.content for row in lab.rows("annotation_pictures")] == [picture]

    listed = Person(lab, "Ada").page()["cases"]
    assert listed[0]["id"] == QUEUED_ID
    assert sum(case["slide_count"] for case in listed) == len(records)

    scores = f"SELECT malignancy, subtype, anomaly_score, anomalous FROM current_results WHERE id = {UNFAMILIAR_ID}"
    assert old_records[UNFAMILIAR_ID - 1]["anomaly_score"] is not None
    with lab.context.database.read() as connection:
        assert connection.execute(text(scores)).one() == (None,) * 4
    assert records[1]["malignancy"] == old_records[1]["malignancy"]

    lab.configure(destinations=[{"name": "pacs", "address": archive.address}])
    records = lab.work()
    assert [records[number - 1]["delivery"] for number in (UNDELIVERED_ID, QUEUED_ID)] == ["delivered"] * 2
    result_id = records[UNDELIVERED_ID - 1]["result_id"]
    (report,) = (row.content for row in before["artifacts"] if (row.result_id, row.name) == (result_id, "report.dcm"))
    assert pydicom.dcmread(io.BytesIO(report)).SOPInstanceUID in [sent.SOPInstanceUID for sent in archive.reports]
    lab.run("pick", 3)
    lab.queue_complete(silence_s=61)
    assert [record["status"] for record in lab.work()[1:3]] == ["skipped", "analyzed"]


def model_of(old):
    return json.loads((old / "written.json").read_text())["model"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_data_folder_is_backed_up_and_upgraded_whole(released, service, archive, tmp_path, kind):
    old = released / kind
    settings = load_settings(old / "histogate.toml")
    with pytest.raises(HistogateError, match="db upgrade"):
        Context.open(settings)
    back_up(Context(settings, Database(database_url(settings))), tmp_path / "before")
    invoke("db", "upgrade", "--config", old / "histogate.toml")
    upgraded = service(data_dir=str(settings.data_dir), database_url=settings.database_url, model=model_of(old))
    restored = service(model=model_of(old))
    restored.run("db", "restore", tmp_path / "before")
    for lab in (upgraded, restored):
        assert_whole(lab, old, archive)


@pytest.mark.parametrize(("kind", "target"), [("sqlite", "postgresql"), ("postgresql", "sqlite")])
def test_a_backup_is_restored_whole_and_left_as_it_was(released, service, archive, postgres_server, kind, target):
    old = released / kind
    before = files_in(old / "backup")
    lab = service(database_url=postgres_server.new_database() if target == "postgresql" else None, model=model_of(old))
    lab.run("db", "restore", old / "backup")
    assert files_in(old / "backup") == before
    assert_whole(lab, old, archive)


def stop_before_the_rows(backup):
    shutil.rmtree(backup)
    backup.mkdir()
    Database(f"sqlite:///{backup}/histogate.db").upgrade("0001").engine.dispose()


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (stop_before_the_rows, "its database is empty"),
        (lambda backup: os.truncate(backup / "histogate.db", 200_000), "damaged or cut short"),
        (lambda backup: next(backup.glob("spool/??/*")).unlink(), "missing or cut short"),
        (lambda backup: os.truncate(next(backup.glob("spool/??/*")), 9000), "missing or cut short"),
    ],
)
def test_a_broken_backup_is_refused(backup, service, damage, words):
    damage(backup)
    lab = service()
    with pytest.raises(HistogateError, match=words):
        lab.run("db", "restore", backup)
    assert lab.records() == []
    assert lab.spooled() == []


def test_a_file_that_was_due_for_its_purge_may_be_absent(backup, service):
    with closing(sqlite3.connect(backup / "histogate.db")) as connection:
        (name,) = connection.execute("SELECT file_name FROM instances WHERE slide_id = ?", [UNFAMILIAR_ID]).fetchone()
    next(backup.rglob(name)).unlink()
    lab = service(retention_days=0)
    lab.run("db", "restore", backup)
    assert len(lab.records()) == QUEUED_ID


def test_the_rest_of_a_broken_backup_is_restored_as_the_refusal_advises(backup, service, tmp_path):
    next(backup.glob("spool/??/*")).unlink()
    invoke("db", "upgrade", "--data-dir", backup)
    with pytest.raises(HistogateError, match="can be restored"):
        invoke("db", "backup", tmp_path / "rest", "--data-dir", backup)
    lab = service()
    lab.run("db", "restore", tmp_path / "rest")
    assert len(lab.records()) == QUEUED_ID
