import pytest
from fastapi.testclient import TestClient

from tests.support.diagnoses import arrive, labels
from tests.support.service import Service
from worker.auth.tokens import Role, User, issue_token
from worker.review.diagnosis_rows import LAYOUT
from worker.web.server import create_app

URL, BENIGN = "/api/diagnoses", [{"accession": "A", "label": "benign"}]


@pytest.fixture
def lab(tmp_path):
    lab = Service(tmp_path / "lab")
    arrive(lab, "A", "G")
    yield lab
    lab.close()


def client_of(lab, role="reviewer"):
    token = issue_token(lab.context.database, User(role, Role(role)), "test")
    return TestClient(create_app(lab.context), lab.url, headers={"Authorization": f"Bearer {token}"})


@pytest.mark.parametrize(
    "body", [{"json": BENIGN}, {"json": {"barcode": "G", "label": "benign"}}, {"content": "accession;label\nA;benign"}]
)
def test_json_and_csv_record_alike(lab, body):
    assert client_of(lab).post(URL, **body).json()["counts"]["matched"] == 1
    assert labels(lab) == ["benign"]


def test_a_correction_must_be_asked_for(lab):
    client, other = client_of(lab), [{"accession": "A", "label": "malignant"}]
    client.post(URL, json=BENIGN)
    assert client.post(URL, json=other).json()["rows"][0]["effect"] == "refused"
    assert client.post(f"{URL}?correct=true", json=other).json()["rows"][0]["effect"] == "corrected"


@pytest.mark.parametrize(("method", "path"), [("POST", URL), ("DELETE", f"{URL}/1")])
def test_a_viewer_changes_nothing(lab, method, path):
    assert client_of(lab, "viewer").request(method, path, json=BENIGN).status_code == 403


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (lambda: {"content": bytes(LAYOUT.max_bytes + 1)}, 413),
        (lambda: {"files": {"file": b"accession,label"}}, 415),
        (lambda: {"content": b"PK\x03\x04"}, 400),
        (lambda: {"json": [{"accession": []}]}, 400),
        (lambda: {"content": b"[", "headers": {"Content-Type": "application/json"}}, 400),
    ],
)
def test_a_bad_request_is_refused(lab, body, status):
    assert client_of(lab).post(URL, **body()).status_code == status


def test_the_list_has_pages(lab):
    client = client_of(lab)
    client.post(URL, content="accession,label\nA,benign\nB,benign\nC,normal")
    first = client.get(URL, params={"show": "waiting", "limit": 1}).json()
    second = client.get(URL, params={"show": "waiting", "limit": 1, "cursor": first["next_cursor"]}).json()
    assert [page["diagnoses"][0]["accession"] for page in (first, second)] == ["B", "C"]
    assert second["next_cursor"] is None


def test_the_slide_page_shows_the_diagnosis_until_it_is_withdrawn(lab):
    client = client_of(lab)
    client.post(URL, json=BENIGN)
    assert "diagnosis of the case is <b>benign</b>" in client.get("/slides/1").text
    client.delete(f"{URL}/1").raise_for_status()
    assert 'id="diagnosis"' not in client.get("/slides/1").text
