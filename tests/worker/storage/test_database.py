import gc
import stat

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from pipeline.errors import HistogateError
from tests.support.slides import still
from worker.config.settings import load_settings
from worker.context import Context
from worker.processes.broker import Publisher
from worker.storage.database import Database, DatabaseError, head_revision
from worker.storage.schema import is_declared, metadata


def test_the_migrations_produce_the_declared_schema(service, database):
    lab = service(**database).context
    with lab.database.read() as connection:
        assert (
            compare_metadata(MigrationContext.configure(connection, opts={"include_name": is_declared}), metadata) == []
        )
    assert lab.database.revision() == head_revision()


def test_a_newer_database_is_refused(service, database):
    lab = service(**database)
    with lab.context.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    for start in (lambda: Context.create(lab.settings), lab.context.database.upgrade):
        with pytest.raises(DatabaseError, match="Upgrade Histogate"):
            start()


def test_the_database_itself_forbids_an_anomalous_benign_result(service, database, tmp_path):
    lab = service(**database)
    lab.take(still(tmp_path))
    lab.work()
    with pytest.raises(IntegrityError):
        lab.change("results", anomalous=True)


def test_a_connection_that_outlives_its_pool_is_closed(postgres_url):
    database = Database(postgres_url)
    with database.read() as connection:
        of_driver = connection.connection.driver_connection
        database.engine.dispose()
    del connection
    gc.collect()
    assert of_driver.closed


def test_everything_stored_is_private(service, tmp_path):
    lab = service()
    lab.take(still(tmp_path))
    lab.work()
    Publisher(lab.context).check()
    paths = [lab.settings.data_dir, *lab.settings.data_dir.rglob("*")]
    assert {"spool", "broker", "histogate.db"} <= {path.name for path in paths}
    assert [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


@pytest.mark.parametrize("target", ["sqlite", "postgresql"])
def test_a_backup_restores_whole_into_either_database(service, database, postgres_server, tmp_path, target):
    old = service(**database)
    old.take(still(tmp_path, 0), still(tmp_path, 1, lesion=True))
    old.work()
    old.take(still(tmp_path, 2))
    old.run("db", "backup", tmp_path / "backup")
    new = service(database_url=postgres_server.new_database() if target == "postgresql" else None)
    new.run("db", "restore", tmp_path / "backup")
    for table in metadata.tables:
        assert new.rows(table) == old.rows(table)
    new.take(still(tmp_path, 3))
    assert [record["status"] for record in new.work()] == ["analyzed"] * 4
    with pytest.raises(HistogateError, match="holds slides already"):
        new.run("db", "restore", tmp_path / "backup")


@pytest.mark.parametrize(("neighbors", "mode"), [([], 0o700), (["other.txt"], 0o755)])
def test_an_existing_data_folder_is_closed_unless_others_use_it(tmp_path, neighbors, mode):
    tmp_path.chmod(0o755)
    for name in neighbors:
        (tmp_path / name).touch()
    spool = Context.create(load_settings(None, data_dir=tmp_path)).spool
    paths = (tmp_path, spool.folder, tmp_path / "histogate.db")
    assert [stat.S_IMODE(path.stat().st_mode) for path in paths] == [mode, 0o700, 0o600]
