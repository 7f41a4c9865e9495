"""Installed the way users do, outside the checkout."""

import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.servers import program

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_the_demo_runs_from_a_wheel_built_from_a_git_url(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    program("git")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, f"git+{ROOT.as_uri()}")
    venv.create(tmp_path / "env")
    python = tmp_path / "env/bin/python"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", *tmp_path.glob("*.whl"))
    # The dependencies are borrowed from this environment. Its .pth files, and so the checkout, are not.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    assert run(python, "-c", "import worker; print(worker.__file__)", cwd=tmp_path).startswith(str(packages))
    shipped = {path.relative_to(packages) for path in packages.rglob("*")}
    assert {
        Path(name)
        for name in run(
            "git", "ls-tree", "-r", "--name-only", "HEAD", "histogate", "pipeline", "worker", "migrations", cwd=ROOT
        ).split()
        if not name.endswith(".sh")
    } <= shipped

    shown = run(python.with_name("histogate"), "demo", "--once", cwd=tmp_path).splitlines()
    assert [line.split()[1:4:2] + line.split()[6:7] for line in shown[1:3]] == [
        ["SYNTHETIC-LESION", "malignant", "delivered"],
        ["SYNTHETIC-NORMAL", "benign", "delivered"],
    ]
    assert "synthetic drawings" in shown[-1]
