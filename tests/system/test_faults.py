"""After each fault, unaided, every acknowledged image is in a final state and has exactly one report."""

import os
import signal
import socket
import threading

import httpx
import pytest
import redis as redis_client

from dicom_io.writing.images import Subject, write_slide
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.reports import evidence_of
from tests.support.servers import Archive, Orthanc
from tests.support.slides import still

pytestmark = pytest.mark.slow


@pytest.fixture
def images(tmp_path):
    return [still(tmp_path / "images", seed) for seed in range(6)]


@pytest.fixture
def production(service, postgres_url, redis, archive):
    return service(database_url=postgres_url, broker_url=redis.url, send_to=[archive.address])


def assert_each_reported_once(lab, archive, count):
    records = lab.finished(count)
    assert [record["status"] for record in records] == ["analyzed"] * count
    assert [sum(record["source"] in evidence_of(report) for report in archive.reports) for record in records] == [
        1
    ] * count
    assert len(lab.rows("results")) == count


class Stuck:
    """Swaps the newest spooled file for a pipe, so that whoever analyzes it hangs until it is put back."""

    def __init__(self, lab, path):
        lab.run("pause")
        assert lab.send(path) == []
        self.lab, self.path = lab, lab.context.spool.path(lab.rows("instances")[-1].file_name)
        self.content = self.path.read_bytes()
        self.path.unlink()
        os.mkfifo(self.path)
        lab.run("resume")
        self.wait_for_attempt(1)

    def wait_for_attempt(self, number):
        self.lab.until(lambda: any(job.status == "running" and job.attempts == number for job in self.lab.rows("jobs")))

    def free(self):
        self.path.unlink()
        self.path.write_bytes(self.content)


def test_killing_any_process_at_any_stage_loses_nothing(service, stack, archive, images):
    lab = service(**stack, send_to=[archive.address])
    serve = lab.start()

    stuck = Stuck(lab, images[0])
    stuck.free()
    lab.child("analysis").kill()
    assert_each_reported_once(lab, archive, 1)

    # After the archive has stored the report, and before we know it.
    def kill_the_courier(_):
        archive.answer = lambda _: 0
        lab.child("delivery").kill()
        return 0

    archive.answer = kill_the_courier
    assert lab.send(images[1]) == []
    lab.child("listener").kill()
    assert_each_reported_once(lab, archive, 2)
    assert archive.attempts[1] == archive.attempts[2]
    lab.until(lambda: not lab.send(images[2]))
    lab.finished(3)

    for kill, image in ((lab.kill, images[3]), (lambda process: process.kill(), images[4])):
        stuck, children = Stuck(lab, image), [lab.child(part) for part in ("listener", "analysis", "console")]
        stuck.free()
        kill(serve)
        lab.until(lambda children=children: not any(c.is_running() and c.status() != "zombie" for c in children))
        serve = lab.start()
        lab.finished(len(lab.records()))
    assert_each_reported_once(lab, archive, 5)


def test_sigterm_hands_back_the_job_and_a_long_job_is_never_started_twice(service, archive, images):
    lab = service(send_to=[archive.address], lease_s=2)
    lab.start("listen")
    first = lab.start("work")
    stuck = Stuck(lab, images[0])
    second = lab.start("work")
    started_at = lab.rows("jobs")[0].started_at
    lab.until(lambda: (lab.rows("jobs")[0].lease_until - started_at).total_seconds() > 9)
    assert lab.rows("jobs")[0].attempts == 1
    assert lab.rows("jobs")[0].started_at == started_at
    stuck.free()
    first.terminate()
    assert first.wait() == 0
    assert_each_reported_once(lab, archive, 1)
    assert lab.rows("jobs")[0].attempts == 1
    assert second.poll() is None


def test_redis_stopped_flushed_and_restarted(production, redis, archive, images):
    production.start()
    redis.stop()
    assert production.send(*images[:2]) == []
    redis.start()
    production.finished(2)
    analysis = production.child("analysis")
    analysis.suspend()
    assert production.send(*images[2:]) == []
    production.until(lambda: all(job.published_at for job in production.rows("jobs")))
    with redis_client.Redis.from_url(redis.url) as client:
        assert client.llen("analysis") > 0
        client.flushall()
    analysis.resume()
    assert_each_reported_once(production, archive, 6)


def test_while_postgresql_is_away_senders_get_a_failure(production, postgres_server, archive, images):
    production.start()
    assert production.send(*images[:3]) == []
    postgres_server.stop()
    try:
        assert ["A700" in str(error) for error in production.send(*images[3:])] == [True] * 3
    finally:
        postgres_server.start()
    assert production.send(*images[3:]) == []
    assert_each_reported_once(production, archive, 6)


def test_a_dead_or_slow_archive_delays_neither_analysis_nor_another_archive(service, archive, images):
    with Archive() as troubled:
        troubled.stop()
        lab = service(send_to=[troubled.address, archive.address], lease_s=2)
        lab.start()
        assert lab.send(*images[:2]) == []
        lab.until(lambda: len(archive.reports) == 2 and max(row.attempts for row in lab.rows("deliveries")) > 2)
        assert "Cannot reach" in lab.run("status").stdout
        answer_now = threading.Event()
        troubled.answer = lambda _: answer_now.wait(60) and 0xB000
        troubled.start()
        lab.until(lambda: troubled.attempts)
        assert lab.send(*images[2:]) == []
        lab.until(lambda: len(archive.reports) == 6)
        answer_now.set()
        assert_each_reported_once(lab, troubled, 6)
        assert len(troubled.attempts) == 6


@pytest.mark.parametrize(("poison", "words"), [("crash", "ended with status -11"), ("hang", "no progress")])
def test_a_poison_slide_fails_with_its_reason_and_the_queue_moves_on(service, images, poison, words):
    lab = service(max_attempts=2, stall_timeout_s=2 if poison == "hang" else 600)
    lab.start()
    stuck = Stuck(lab, images[0])
    assert lab.send(images[1]) == []
    for attempt in (1, 2) if poison == "crash" else ():
        stuck.wait_for_attempt(attempt)
        lab.child("analysis").send_signal(signal.SIGSEGV)
    failed, analyzed = lab.finished(2)
    assert failed["status"] == "failed"
    assert analyzed["status"] == "analyzed"
    assert "2 attempts" in failed["reason"]
    assert words in failed["reason"]


def test_a_slide_that_exhausts_memory_fails_with_its_reason(service, images):
    lab = service(max_attempts=1, job_memory_gb=0.01)
    lab.start()
    Stuck(lab, images[0])
    assert "more memory than job_memory_gb" in lab.finished(1)[0]["reason"]


def test_our_own_reports_forwarded_back_make_no_loop(service, tmp_path):
    lab = service()
    (tmp_path / "forward.lua").write_text("function OnStoredInstance(id) SendToModality(id, 'histogate') end")
    slide = write_slide(synthetic_slide(1, lesion=True), Subject("P-1"), tmp_path / "slide", downsamples=[2])
    with Orthanc(tmp_path, lab.settings.dicom_port, LuaScripts=[str(tmp_path / "forward.lua")]) as orthanc:
        lab.start("serve", "--send-to", orthanc.address)
        orthanc.upload(*slide)
        lab.finished(1)
        with pytest.raises(httpx.HTTPStatusError):
            orthanc.call("POST", "/modalities/histogate/store", json=orthanc.held())
        assert len(orthanc.held()) == 1
        assert len(orthanc.held("SEG")) == 1
        assert len(lab.rows("instances")) == 1


def test_several_listeners_and_workers_share_one_database_broker_and_spool(
    production, service, archive, tmp_path, lesion_slide
):
    other = service(
        **production.written
        | {"data_dir": str(production.settings.data_dir), "dicom_port": production.settings.http_port}
    )
    for lab, command in [(production, "listen"), (other, "listen"), (production, "work"), (other, "work")]:
        lab.start(command)
    images = [still(tmp_path, seed) for seed in range(10)]
    senders = [
        threading.Thread(target=lab.send, args=[*images, *lesion_slide[::step]])
        for lab, step in ((production, 1), (other, -1))
    ]
    production.run("pause")
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join()
    production.run("resume")
    assert_each_reported_once(production, archive, 11)
    assert len({job.worker for job in production.rows("jobs")}) == 2


def test_a_patient_appears_in_no_log_metric_message_or_file_name(production, redis, archive, tmp_path):
    name, patient_id = "Plantedname", "PLANTED-4417"
    subject = Subject(patient_id, f"{name}^Sample", name[:9] + "-A", name)
    good, cut, conflicting = (
        still(tmp_path, seed, subject=subject, SOPInstanceUID=f"1.2.{min(seed, 1)}") for seed in range(3)
    )
    cut.write_bytes(cut.read_bytes()[:20_000])
    malformed = still(
        tmp_path,
        subject=subject,
        PatientBirthDate=name,
        Modality=name,
        SpecificCharacterSet=name,
        SOPInstanceUID=patient_id,
    )
    archive.answer = lambda _: 0xC000
    production.start()
    with socket.create_connection(("127.0.0.1", redis.port)) as monitor:
        monitor.sendall(b"MONITOR\r\n")
        production.send(good, cut, conflicting, malformed)
        production.finished(4)
        traffic = monitor.recv(2**24)
    token = production.run("token", "issue", "test").stdout.strip()
    asked = httpx.get(
        f"{production.url}/api/results",
        params={"patient": patient_id, "since": name},
        headers={"Authorization": f"Bearer {token}"},
    )
    assert asked.status_code == 400
    assert b"histogate.analyze" in traffic
    assert "Held" in production.log
    assert "refused" in production.log
    places = [
        production.log,
        str(traffic),
        httpx.get(f"{production.url}/metrics").text,
        str(list(production.folder.rglob("*"))),
        str(production.rows("events")),
    ]
    assert [secret for place in places for secret in (name[:9], patient_id) if secret in place] == []
