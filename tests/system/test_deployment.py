"""No container engine is needed: the files are checked as text, and their commands run as processes."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.servers import program
from tests.support.service import HISTOGATE
from tests.support.slides import still
from worker.config.settings import load_settings
from worker.processes.components import check_exposure

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())


def test_no_password_has_a_default_and_the_image_does_not_run_as_root():
    text, dockerfile = (DEPLOY / "compose.yaml").read_text(), (DEPLOY / "Dockerfile").read_text()
    assert set(re.findall(r"\$\{\w*PASSWORD(..)", text)) == {":?"}
    assert re.findall(r"^USER (\w+)", dockerfile, re.MULTILINE) == ["histogate"]
    copied = [name for line in re.findall(r"^COPY (.*) \S+$", dockerfile, re.MULTILINE) for name in line.split()]
    for name in copied:
        assert (ROOT / name).exists()
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} - {"benchmarks"} <= set(copied)


def test_the_units_and_alerts_pass_their_own_tools(tmp_path):
    for unit in DEPLOY.glob("*.service"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("/opt/histogate/bin/histogate", str(HISTOGATE)))
    units = [tmp_path / "histogate@.service", tmp_path / "histogate-gpu@.service"]
    checked = subprocess.run([program("systemd-analyze"), "verify", *units], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert "histogate" not in checked.stderr, checked.stderr
    subprocess.run([program("promtool"), "check", "rules", DEPLOY / "alerts.yml"], check=True, capture_output=True)


@pytest.mark.parametrize("name", ["histogate@.service", "histogate-gpu@.service"])
def test_a_unit_leaves_the_settings_file_in_charge(name):
    lines = [line.partition("=") for line in (DEPLOY / name).read_text().splitlines() if not line.startswith("#")]
    options = {key: setting for key, _, setting in lines}
    for key, _, setting in lines:
        if key == "Environment":
            assert "HISTOGATE_" not in setting
    assert options["ProtectSystem"] != "strict"
    assert "NoNewPrivileges" not in options


@pytest.mark.parametrize(("settings", "starts"), [('data_dir = "/mnt/x"', True), ('# data_dir = "/mnt/x"', False)])
@pytest.mark.parametrize("name", ["histogate@.service", "histogate-gpu@.service"])
def test_a_unit_starts_only_with_a_data_folder_named(tmp_path, name, settings, starts):
    (tmp_path / "histogate.toml").write_text(settings)
    line = re.search(r"^ExecStartPre=(.*)", (DEPLOY / name).read_text(), re.MULTILINE)[1]
    done = subprocess.run(shlex.split(line.replace("/etc/histogate", str(tmp_path))), capture_output=True, text=True)
    assert (done.returncode == 0) == starts
    assert ("Set data_dir" not in done.stdout) == starts


def test_the_gpu_worker_takes_the_place_of_the_cpu_worker():
    changes = yaml.safe_load((DEPLOY / "compose.cuda.yaml").read_text())["services"]
    services = (COMPOSE["services"] | changes).values()
    assert [one["command"] for one in services if "work" in one.get("command", [])] == [["work", "--device", "cuda"]]


def test_the_example_settings_are_valid():
    settings = load_settings(DEPLOY / "histogate.toml")
    check_exposure(settings, ["listener", "console"])
    assert settings.destination_names == ["pacs"]
    assert len(settings.rules) == 2


@pytest.mark.slow
@pytest.mark.parametrize("manager", ["compose", "systemd"])
def test_the_deployed_commands_do_the_main_job(service, postgres_url, redis, archive, tmp_path, manager):
    lab = service(database_url=postgres_url, broker_url=redis.url, send_to=[archive.address])
    if manager == "compose":
        given = {
            "ALLOWED_SENDERS": "SCANNER@127.0.0.1",
            "SEND_TO": archive.address,
            "PUBLIC_URL": "https://histogate.example.org",
        }
        settings = {
            name: re.sub(r"\$\{(\w+):.*?\}", lambda found: given.get(found[1], ""), text)
            for name, text in COMPOSE["x-settings"].items()
        }
        # Only the addresses differ: the servers are this test's, and all stays on loopback.
        settings |= {
            f"HISTOGATE_{name.upper()}": str(getattr(lab.settings, name))
            for name in (*lab.written, "dicom_host", "http_host")
            if name != "send_to"
        }
        commands = [[HISTOGATE, *COMPOSE["services"][name]["command"]] for name in ("listener", "worker", "console")]
    else:
        line = re.search(r"ExecStart=/opt/histogate/bin/histogate (.*)", (DEPLOY / "histogate@.service").read_text())[1]
        line, settings = line.replace("/etc/histogate/histogate.toml", str(lab.config)), {}
        commands = [[HISTOGATE, *shlex.split(line.replace("%i", name))] for name in ("listen", "work", "console")]
    with lab.log_path.open("a") as log:
        lab.processes += [
            subprocess.Popen(command, env=os.environ | settings, stderr=log, start_new_session=True)
            for command in commands
        ]
    lab.until(lambda: lab.log.count("Ready, with data") == 3)
    assert lab.send(still(tmp_path)) == []
    assert lab.finished(1)[0]["delivery"] == "delivered"
    assert httpx.get(f"{lab.url}/readyz").status_code == 200
    # No folder is watched here, so the folders' metrics are declared and have no samples.
    names = r"^(?:# TYPE (?=histogate_folder))?(histogate_\w+)"
    served = set(re.findall(names, httpx.get(f"{lab.url}/metrics").text, re.MULTILINE))
    assert set(re.findall(r"histogate_\w+", (DEPLOY / "alerts.yml").read_text())) <= served
    for process in lab.processes:
        process.terminate()
    assert [process.wait() for process in lab.processes] == [0] * 3
