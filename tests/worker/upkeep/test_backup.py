"""A backup proves that it is whole."""

import errno
import os
import shutil

import pytest

from pipeline.errors import HistogateError
from tests.support.slides import still
from worker.upkeep import backup as backups
from worker.upkeep.retention import purge


@pytest.fixture
def lab(service, tmp_path):
    lab = service()
    lab.take(*(still(tmp_path, seed) for seed in range(3)))
    return lab


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[-100] ^= 1
    path.write_bytes(content)


def assert_refused(target, folder, words):
    with pytest.raises(HistogateError, match=words):
        target.run("db", "restore", folder)
    assert target.records() == []
    assert [path for path in target.context.spool.folder.rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("step", ["copy_rows", "_copy_file", "sync_to_disk"])
def test_a_backup_that_failed_half_way_is_refused(lab, service, tmp_path, monkeypatch, step):
    def fill_the_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(backups, step, fill_the_disk)
        with pytest.raises(HistogateError, match="No space left"):
            lab.run("db", "backup", tmp_path / "backup")
    assert_refused(service(), tmp_path / "backup", "never finished")


@pytest.mark.parametrize(
    ("pattern", "damage", "words"),
    [
        ("spool/??/*", flip_a_byte, "is damaged"),
        ("spool/??/*", os.unlink, "is missing"),
        ("histogate.db", flip_a_byte, "not the one that was backed up"),
        ("backup.json", lambda path: os.truncate(path, 50), "backup.json is damaged"),
    ],
)
def test_a_backup_that_was_damaged_later_is_refused(lab, service, tmp_path, pattern, damage, words):
    lab.run("db", "backup", tmp_path / "backup")
    damage(next((tmp_path / "backup").glob(pattern)))
    assert_refused(service(), tmp_path / "backup", words)


def test_looking_into_a_backup_does_not_spoil_it(lab, service, tmp_path):
    lab.run("db", "backup", tmp_path / "backup")
    assert "P-2" in lab.run("results", "--data-dir", tmp_path / "backup").stdout
    assert service().run("db", "restore", tmp_path / "backup").exit_code == 0


def test_an_empty_site_has_a_whole_backup(service, tmp_path):
    service().run("db", "backup", tmp_path / "backup")
    assert service().run("db", "restore", tmp_path / "backup").exit_code == 0


def test_a_purge_during_the_backup_is_no_flaw(lab, service, tmp_path, monkeypatch):
    lab.configure(retention_days=0)
    lab.work()
    copy_rows = backups.copy_rows
    with monkeypatch.context() as patch:
        patch.setattr(backups, "copy_rows", lambda *databases: (copy_rows(*databases), purge(lab.context)))
        lab.run("db", "backup", tmp_path / "backup")
    target = service()
    target.run("db", "restore", tmp_path / "backup")
    assert target.records() == lab.records()
    assert target.spooled() == []


def test_a_file_that_the_spool_has_lost_is_reported(lab, tmp_path):
    lab.context.spool.path(lab.rows("instances")[1].file_name).unlink()
    with pytest.raises(HistogateError, match="the spool itself lacks files of slide 2"):
        lab.run("db", "backup", tmp_path / "backup")


def test_a_version_that_is_held_against_a_later_one_is_copied(service, database, tmp_path):
    lab = service()
    lab.take(*(still(tmp_path, seed, SOPInstanceUID="1.2.3") for seed in range(3)))
    lab.run("pick", 3)
    lab.run("db", "backup", tmp_path / "backup")
    target = service(**database)
    target.run("db", "restore", tmp_path / "backup")
    assert [row.held_against_id for row in target.rows("slides")] == [None, 3, None]


def test_the_data_folder_of_a_killed_service_is_restored_with_its_journal(lab, service, tmp_path):
    killed = shutil.copytree(lab.settings.data_dir, tmp_path / "killed")
    assert (killed / "histogate.db-wal").stat().st_size
    target = service()
    target.run("db", "restore", killed)
    assert target.records() == lab.records()


def test_a_site_moves_to_postgresql_in_its_own_folder(lab, postgres_url):
    records, files = lab.records(), lab.spooled()
    lab.configure(database_url=postgres_url)
    lab.run("db", "restore", lab.settings.data_dir)
    assert lab.records() == records
    assert lab.spooled() == files


def ids_of_a_new_slide(lab, tmp_path, seed):
    lab.take(still(tmp_path, seed))
    (record,) = (record for record in lab.work() if record["patient_id"] == f"P-{seed}")
    return record["id"], record["result_id"]


@pytest.mark.parametrize("has_manifest", [True, False])
def test_ids_given_out_after_a_backup_never_recur(lab, service, database, tmp_path, has_manifest):
    """A backup of the first release has no manifest. The first restore is lost too."""
    lab.run("db", "backup", tmp_path / "backup")
    if not has_manifest:
        (tmp_path / "backup/backup.json").unlink()
    given = [ids_of_a_new_slide(lab, tmp_path, 3)]
    for seed, settings in ((4, {}), (5, database)):
        restored = service(**settings)
        restored.run("db", "restore", tmp_path / "backup")
        given.append(ids_of_a_new_slide(restored, tmp_path, seed))
    for first, second, third in zip(*given, strict=True):
        assert first < second < third
