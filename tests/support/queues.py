"""For tests of the Queue page: a site whose processes seem to be alive, and people who use it."""

from datetime import timedelta

from fastapi.testclient import TestClient

from worker.auth.tokens import Role, User, issue_token
from worker.operating.overview import queue_state
from worker.processes.heartbeat import beat
from worker.storage.presence import ANALYSIS, DELIVERY, LISTENER, SWEEP
from worker.storage.tables import now
from worker.web.server import create_app


def seem_alive(lab, but=None):
    """The test does their work itself, step by step."""
    for task in (ANALYSIS, LISTENER, SWEEP, *(DELIVERY + name for name in lab.settings.destination_names)):
        if task != but:
            beat(lab.context, task, task)
    lab.change("workers", heartbeat_at=now() + timedelta(hours=1))


def state_of(lab):
    with lab.context.database.read() as connection:
        return queue_state(connection, lab.settings)


def token_of(lab, role, name=None):
    return issue_token(lab.context.database, User(name or role, Role(role)), "test")


def client_of(lab, role=None):
    headers = {"Authorization": f"Bearer {token_of(lab, role)}"} if role else {}
    return TestClient(create_app(lab.context), "http://127.0.0.1", headers=headers, follow_redirects=False)


def actions_of(lab, kind):
    return [(event.actor, event.slide_id) for event in lab.rows("events") if event.kind == kind and event.actor]
