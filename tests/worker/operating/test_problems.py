"""The queue says that all is well only when it is."""

from datetime import timedelta

import pytest
from kombu.exceptions import OperationalError

from tests.support.corrections import BUSY, changed
from tests.support.queues import client_of, seem_alive, state_of
from tests.support.slides import still
from worker.processes.sweep import Sweep
from worker.storage.reasons import DeliveryReason
from worker.storage.tables import now


@pytest.fixture
def lab(service, archive):
    return service(destinations=[{"name": "pacs", "address": archive.address}], retry_delay_s=200)


def test_work_in_hand_is_no_problem(lab, tmp_path):
    seem_alive(lab)
    lab.take(still(tmp_path))
    assert state_of(lab).headline == "All is well. 1 slide is in progress."


@pytest.mark.parametrize(
    ("task", "words"),
    [("analysis", "analysis worker"), ("sweep", "sweep"), ("listener", "listener"), ("delivery to pacs", "to pacs")],
)
def test_a_missing_process_is_named(lab, task, words):
    seem_alive(lab, but=task)
    (problem,) = state_of(lab).problems
    assert words in problem


def test_the_sweep_shows_itself_by_coming_through(lab):
    seem_alive(lab, but="sweep")
    Sweep(lab.context).run()
    assert state_of(lab).problems == []


def test_a_sweep_without_its_broker_counts_as_missing(lab, redis):
    seem_alive(lab, but="sweep")
    lab.configure(broker_url=redis.url)
    redis.stop()
    with pytest.raises(OperationalError):
        Sweep(lab.context).run()
    assert "broker" in state_of(lab).headline


@pytest.mark.parametrize(
    ("cause", "words"),
    [
        (lambda lab, _: lab.run("pause"), "paused"),
        (lambda lab, _: lab.configure(min_free_gb=1e6), "disk"),
        (lambda lab, image: lab.take(changed(image, PatientID="P-OTHER")), "held"),
        (lambda lab, _: lab.change("slides", incomplete=True), "needs attention"),
        (lambda lab, _: lab.change("jobs", status="queued", reason="The worker was killed."), "interrupted"),
        (lambda lab, _: lab.change("deliveries", status="refused"), "refused"),
        (lambda lab, _: lab.change("deliveries", status="to_remove"), "removed"),
        (lambda lab, _: lab.change("deliveries", status="awaiting_release", reason="Whose?"), "in doubt"),
        (lambda lab, _: lab.change("deliveries", status="running", due_at=now() - timedelta(hours=1)), "overdue"),
    ],
)
def test_each_trouble_is_in_the_first_line(lab, tmp_path, cause, words):
    seem_alive(lab)
    lab.take(image := still(tmp_path))
    lab.work()
    cause(lab, image)
    assert state_of(lab).headline.startswith("Not all is well.")
    assert words in state_of(lab).headline


def test_waiting_for_a_commitment_is_no_outage(lab, tmp_path):
    seem_alive(lab)
    lab.take(still(tmp_path))
    lab.work()
    lab.change("deliveries", status="queued", reason=DeliveryReason.AWAITING_COMMITMENT)
    assert state_of(lab).problems == []


@pytest.mark.parametrize(
    ("query", "due"), [("", [True, True]), ("delivery=2", [False, True]), ("destination=other", [False, False])]
)
def test_try_now_ends_the_wait_and_does_not_hide_the_outage(lab, database, tmp_path, archive, query, due):
    lab.configure(**database)
    seem_alive(lab)
    archive.answer = lambda _: BUSY
    lab.take(still(tmp_path), still(tmp_path, 1))
    lab.work()
    client_of(lab, "operator").post(f"/api/queue/try-now?{query}").raise_for_status()
    assert [entry.due_at <= now() for entry in state_of(lab).sending] == due
    assert state_of(lab).headline == "Not all is well. Deliveries to pacs are failing."
