"""The service as Celery's own tools see it."""

import base64
import json
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import redis as redis_client

from dicom_io.writing.images import Subject
from pipeline.synthetic.drawing import TISSUE
from tests.support.servers import Archive, Redis
from tests.support.service import Service
from tests.support.slides import still
from tests.support.waiting import free_port, is_listening
from worker.processes.broker import celery_app
from worker.storage.tables import workers

CELERY = [Path(sys.executable).with_name("celery"), "-A", "worker.celery"]
PLANTED = Subject("PLANTED-ID", "PLANTED^NAME", "PLANTED-ACCESSION")
PASSWORD = "brokersecret"


def environment(lab):
    return os.environ | {"HISTOGATE_CONFIG": str(lab.config), "FLOWER_UNAUTHENTICATED_API": "true"}


def celery(lab, *arguments):
    return subprocess.run([*CELERY, *arguments], env=environment(lab), capture_output=True, text=True)


def start_celery(lab, *arguments):
    with lab.log_path.open("a") as log:
        options = {"env": environment(lab), "stdout": log, "stderr": log, "start_new_session": True}
        lab.processes.append(subprocess.Popen([*CELERY, *arguments], **options))
    return lab.processes[-1]


def ask(lab, *arguments):
    """Only the analysis worker is asked, so that the answer comes at once."""
    name = next(name for name in flower(lab, "workers?refresh=1") if name.startswith("analysis"))
    return celery(lab, arguments[0], "--json", "-t", "30", "-d", name, *arguments[1:]).stdout


def flower(lab, path):
    return httpx.get(f"http://127.0.0.1:{lab.flower_port}/api/{path}", timeout=30, trust_env=False).json()


def tasks(lab, name, state):
    return list(flower(lab, f"tasks?taskname=histogate.{name}&state={state}").values())


@contextmanager
def overheard(url):
    """Every command that Redis gets."""
    heard = []

    def listen():
        with suppress(redis_client.RedisError, ValueError, AttributeError), client.monitor() as monitor:
            for command in monitor.listen():
                heard.append(command["command"])

    with redis_client.Redis.from_url(url, socket_timeout=None) as client:
        threading.Thread(target=listen, daemon=True).start()
        yield heard


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model_dir):
    """A plain `serve` on Redis, with Flower beside it."""
    folder = tmp_path_factory.mktemp("celery")
    with Redis(folder) as redis, Archive() as archive:
        with redis_client.Redis.from_url(redis.url) as client:
            client.config_set("requirepass", PASSWORD)
        url = redis.url.replace("//", f"//:{PASSWORD}@")
        settings = {"model": str(model_dir), "tissue": TISSUE, "broker_url": url, "send_to": [archive.address]}
        lab = Service(folder / "site", **settings)
        lab.archive, lab.flower_port = archive, free_port()
        try:
            with overheard(url) as lab.heard:
                start_celery(lab, "flower", "--address=127.0.0.1", f"--port={lab.flower_port}")
                lab.start()
                lab.until(lambda: is_listening(lab.flower_port) and len(flower(lab, "workers?refresh=1")) == 2)
                yield lab
        finally:
            lab.close()


def test_workers_are_named_for_what_they_do(lab):
    names = {name.split(".")[0] for name in flower(lab, "workers?refresh=1")}
    assert names == {"analysis", f"delivery-to-{lab.archive.address}".translate(str.maketrans("@.:", "---"))}


def test_a_running_analysis_shows_in_inspect_and_in_flower(lab, tmp_path):
    lab.run("pause")
    lab.take(still(tmp_path, 1))
    # The analysis waits for its file, which is now a pipe that nobody writes to.
    spooled = max(lab.spooled(), key=lambda path: path.stat().st_mtime)
    kept = spooled.rename(tmp_path / "kept")
    os.mkfifo(spooled)
    lab.run("resume")
    try:
        started = lab.until(lambda: tasks(lab, "analyze", "STARTED"))
        (active,) = json.loads(ask(lab, "inspect", "active")).values()
        assert [task["id"] for task in active] == [task["uuid"] for task in started]
        assert "pong" in ask(lab, "inspect", "ping")
        assert lab.rows("jobs")[-1].status == "running"
    finally:
        pipe = os.open(spooled, os.O_RDWR)
        kept.replace(spooled)
        os.close(pipe)


def test_a_failed_analysis_is_a_failed_task(lab, tmp_path):
    lab.take(still(tmp_path, 2, subject=PLANTED, PixelData=b"PLANTED!"))
    scan = lab.until(lambda: [row for row in lab.rows("slides")[-1:] if row.status == "failed"])[0]
    lab.until(lambda: [task for task in tasks(lab, "analyze", "FAILURE") if f"Slide {scan.id}: " in task["exception"]])


def test_a_refused_delivery_is_a_failed_task(lab, tmp_path, monkeypatch):
    monkeypatch.setattr(lab.archive, "answer", lambda _: 0xA900)
    lab.take(still(tmp_path, 3))
    assert "status A900" in lab.until(lambda: tasks(lab, "deliver", "FAILURE"))[0]["exception"]


def test_an_error_that_quotes_a_patient_reaches_neither_broker_nor_flower(lab, tmp_path):
    failures = len(tasks(lab, "analyze", "FAILURE"))
    lab.take(still(tmp_path, 4, subject=PLANTED), still(tmp_path, 5, subject=PLANTED, PixelData=b"PLANTED!"))
    lab.until(lambda: len(tasks(lab, "analyze", "FAILURE")) > failures and tasks(lab, "analyze", "SUCCESS"))
    lab.until(lambda: [command for command in lab.heard if "task.multi" in command])
    with_bodies = " ".join(lab.heard) + " ".join(map(decoded_body, lab.heard))
    assert "TaskFailedError" in with_bodies
    assert "PLANTED" not in with_bodies
    assert "PLANTED" not in json.dumps(flower(lab, "tasks"))


def decoded_body(command):
    return "".join(base64.b64decode(body).decode() for body in re.findall(r'"body\\?": \\?"([\w+/=]*)', command))


def test_the_brokers_password_is_not_shown(lab):
    assert PASSWORD not in json.dumps(flower(lab, "workers?refresh=1")) + ask(lab, "inspect", "report") + lab.log


@pytest.mark.parametrize(
    ("command", "arguments"),
    [("cancel_consumer", {"queue": "analysis"}), ("revoke", {"task_id": "any", "terminate": True})],
)
def test_remote_control_cannot_stop_work(lab, command, arguments):
    with celery_app(lab.settings) as app:
        replies = app.control.broadcast(command, arguments, reply=True, limit=2, timeout=30)
    assert ["histogate cancel" in reply["error"] for one in replies for reply in one.values()] == [True, True]


def test_a_worker_that_is_shut_down_is_replaced(lab):
    old = lab.child("delivery")
    with celery_app(lab.settings) as app:
        app.control.shutdown(destination=[name for name in flower(lab, "workers") if name.startswith("delivery")])
    lab.until(lambda: lab.child("delivery").pid != old.pid)
    lab.until(lambda: "2 nodes online" in celery(lab, "status", "-t", "3").stdout)


def test_a_wrong_queue_is_answered_with_the_right_ones(service):
    assert "These settings have: analysis (analysis)." in celery(service(), "worker", "-Q", "celery").stderr


def test_a_worker_started_by_hand_does_the_whole_job(service, stack, archive, tmp_path):
    lab = service(**stack, send_to=[archive.address])
    lab.take(still(tmp_path))
    # A message that an earlier release left in the broker.
    with celery_app(lab.settings) as app:
        app.send_task("histogate.run", [1], queue="analysis")
    worker = start_celery(lab, "worker", "--pool", "prefork", "--concurrency", "4")
    assert lab.finished(1)[0]["delivery"] == "delivered"
    with lab.context.database.read() as connection:
        assert len(connection.execute(workers.select().where(workers.c.task != "sweep")).all()) == 2
    assert "ERROR" not in lab.log
    worker.terminate()
    assert worker.wait() == 0, lab.log


def test_a_cold_shutdown_ends_a_running_analysis(service, redis, tmp_path):
    lab = service(broker_url=redis.url)
    lab.take(still(tmp_path))
    (spooled,) = lab.spooled()
    spooled.unlink()
    os.mkfifo(spooled)
    worker = start_celery(lab, "worker")
    lab.until(lambda: lab.rows("jobs")[0].status == "running")
    worker.send_signal(signal.SIGQUIT)
    worker.wait(10)
    assert "will be tried again" in lab.log


def test_inspect_says_that_it_needs_redis(service):
    assert "needs Redis" in celery(service(), "inspect", "ping").stderr


def test_a_wrong_setting_is_named(service):
    lab = service()
    lab.config.write_text("brokr_url = 1")
    assert celery(lab, "status").stderr == "Error: brokr_url is not a setting. Did you mean broker_url?\n"
