import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.service import histogate
from worker.storage.database import MIGRATIONS, head_revision

pytestmark = pytest.mark.slow


@pytest.fixture
def checkout(tmp_path):
    for folder in ("migrations", "worker"):
        shutil.copytree(MIGRATIONS.with_name(folder), tmp_path / folder)
    shutil.copy(MIGRATIONS.with_name("pyproject.toml"), tmp_path)
    return tmp_path


def autogenerate(checkout):
    command = [Path(sys.executable).with_name("alembic"), "revision", "--autogenerate", "-m", "Try it"]
    subprocess.run(command, cwd=checkout, check=True)
    return (checkout / "migrations" / "versions" / f"{int(head_revision()) + 1:04d}_try_it.py").read_text()


def test_unchanged_tables_give_an_empty_revision(checkout):
    assert "op." not in autogenerate(checkout)


def test_an_added_column_is_found(checkout):
    with (checkout / "worker" / "storage" / "tables.py").open("a") as tables:
        tables.write('flags.append_column(Column("raised_at", UtcTime))\n')
    assert "add_column(sa.Column('raised_at', sa.DateTime(timezone=True)" in autogenerate(checkout)


def test_an_upgrade_runs_no_other_package_called_migrations(tmp_path):
    (tmp_path / "migrations").mkdir()
    for name in ("__init__.py", "env.py"):
        (tmp_path / "migrations" / name).write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    path = os.pathsep.join(map(str, [tmp_path, MIGRATIONS.parent]))
    histogate("db", "upgrade", "--data-dir", tmp_path / "data", env=os.environ | {"PYTHONPATH": path}, check=False)
    assert not (tmp_path / "ran").exists()
