import os
import subprocess
import sys
from pathlib import Path

import pytest

import histogate
from histogate._own_packages import PACKAGES

ROOT = Path(__file__).parents[2]
FOREIGN_CODE = "open('ran', 'w').close()"


def python(*arguments, cwd):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)


@pytest.fixture(params=[*(f"{name}/__init__.py" for name in PACKAGES), "pipeline.py"])
def foreign(tmp_path, request):
    file = tmp_path / request.param
    file.parent.mkdir(exist_ok=True)
    file.write_text(FOREIGN_CODE)
    return file


def test_the_import_names_a_foreign_package_and_does_not_run_it(foreign, tmp_path):
    last_line = python("-c", "import histogate", cwd=tmp_path).stderr.splitlines()[-1]
    assert last_line.startswith("ImportError: Histogate needs its own package")
    assert str(foreign) in last_line
    assert not (tmp_path / "ran").exists()


def test_the_command_names_a_foreign_package_and_does_not_run_it(foreign, tmp_path):
    done = python("-m", "histogate", "db", "upgrade", "--data-dir", "data", cwd=tmp_path)
    assert done.returncode == 1
    assert done.stderr.startswith("Error: Histogate needs its own package")
    assert not (tmp_path / "ran").exists()


def test_celery_names_a_foreign_package_and_does_not_run_it(tmp_path):
    (tmp_path / "pipeline.py").write_text(FOREIGN_CODE)
    done = python(Path(sys.executable).with_name("celery"), "-A", "worker.celery", "status", cwd=tmp_path)
    assert done.stderr.startswith("Error: Histogate needs its own package")
    assert not (tmp_path / "ran").exists()


def test_a_package_that_appears_after_the_import_is_not_run(tmp_path):
    program = f"import histogate; open('pipeline.py', 'w').write({FOREIGN_CODE!r}); histogate.HistogateError"
    assert python("-c", program, cwd=tmp_path).stderr == ""
    assert not (tmp_path / "ran").exists()


def test_the_import_loads_no_library(tmp_path):
    program = "import sys, histogate; print({'numpy', 'pydantic', 'pydicom', 'sqlalchemy'} & set(sys.modules))"
    assert python("-c", program, cwd=tmp_path).stdout == "set()\n"


def test_the_package_runs_as_the_command(tmp_path):
    assert python("-m", "histogate", "--version", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("name", histogate.__all__)
def test_every_public_name_is_documented(name):
    assert getattr(histogate, name).__doc__
    assert name in (ROOT / "docs/python.md").read_text()
