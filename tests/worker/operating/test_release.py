"""Reports that await release are listed, and can be declined."""

import pytest

from tests.support.queues import actions_of, client_of, state_of
from tests.support.slides import still
from worker.lifecycle.deliveries import hold_for_review


@pytest.fixture
def lab(service, database, archive, tmp_path):
    names = ("pacs", "second")
    lab = service(
        **database, destinations=[{"name": name, "address": archive.address, "needs_release": True} for name in names]
    )
    lab.take(still(tmp_path))
    lab.work()
    return lab


def test_a_report_is_listed_once_for_all_its_destinations(lab):
    assert [(entry.slide_id, entry.destinations) for entry in state_of(lab).to_release] == [(1, "pacs, second")]


def test_a_declined_report_stays_and_is_audited_once(lab, archive):
    client, version = client_of(lab, "reviewer"), lab.records()[0]["version"]
    for _ in range(2):
        client.post(f"/api/results/1/decline?version={version}").raise_for_status()
    assert client.post(f"/api/results/1/release?version={version}").status_code == 409
    lab.work()
    assert archive.reports == []
    assert actions_of(lab, "decline") == [("reviewer", 1)]


def test_resending_a_declined_report_asks_a_reviewer_again(lab):
    lab.run("decline", 1)
    lab.run("resend", 1)
    assert lab.work()[0]["delivery"] == "awaiting_release"


def test_a_later_doubt_does_not_revive_a_declined_report(lab):
    lab.run("decline", 1)
    with lab.context.database.write() as connection:
        hold_for_review(connection, 1, "Whose?")
    assert state_of(lab).to_release == []


def test_a_page_from_before_a_doubt_releases_nothing(lab):
    (seen,) = state_of(lab).to_release
    with lab.context.database.write() as connection:
        hold_for_review(connection, 1, "Whose?")
    assert lab.run("release", 1, "--if-version", seen.version).exit_code == 1
    assert [entry.reason for entry in state_of(lab).to_release] == ["Whose?"]
