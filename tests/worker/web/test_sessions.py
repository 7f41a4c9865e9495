"""Signing in to the console, and out."""

import pytest

from tests.support.queues import actions_of, client_of, token_of

BROWSING = {"Accept": "text/html,*/*"}


@pytest.fixture
def lab(service):
    return service()


def test_signing_in_leads_to_the_address_that_was_asked_for(lab):
    client, asked = client_of(lab), "/queue/lists/failed?skip=100"
    form = client.get(asked).headers["location"]
    assert client.post(form, data={"token": token_of(lab, "viewer")}).headers["location"] == asked


def test_signing_in_leads_to_no_other_site(lab):
    client, token = client_of(lab), token_of(lab, "viewer")
    for wanted in ("//other.example", "https://other.example", "/\\other.example", "/\t/other.example", "/sign-out"):
        assert client.post("/sign-in", params={"next": wanted}, data={"token": token}).headers["location"] == "/"


def test_signing_in_twice_leaves_no_session_after_signing_out(lab):
    client, token = client_of(lab), token_of(lab, "viewer")
    for _ in range(2):
        client.post("/sign-in", data={"token": token})
    client.post("/sign-out")
    assert [row.kind for row in lab.rows("tokens")] == ["token"]
    assert actions_of(lab, "sign out") == [("viewer", None)] * 2


@pytest.mark.parametrize(("method", "path"), [("GET", "/api/files/1/report.dcm"), ("POST", "/slides/1/release")])
def test_a_download_or_button_without_a_session_leads_back_to_its_page(lab, method, path):
    answer = client_of(lab).request(method, path, headers={**BROWSING, "Referer": "http://127.0.0.1/slides/1"})
    assert answer.headers["location"] == "/sign-in?next=%2Fslides%2F1"


def test_a_program_with_a_wrong_token_still_gets_401(lab):
    assert client_of(lab).get("/api/queue", headers={**BROWSING, "Authorization": "Bearer x"}).status_code == 401
