import csv
import io
import re
from datetime import UTC, datetime, timedelta

import pytest

from dicom_io.writing.images import Subject
from tests.support.queues import client_of
from tests.support.service import json_lines
from tests.support.slides import still
from worker.auth.tokens import Role, User, issue_token
from worker.results.filters import FilterError

CASE = Subject("P-CASE", "=HYPERLINK(1)", "ACC-CASE")
TODAY = datetime.now(UTC).astimezone().date()


@pytest.fixture
def lab(service, database, tmp_path):
    """Slides 1 to 5: benign, malignant, too coarse, skipped, queued. 1 and 3 are one case."""
    lab = service(**database)
    lab.take(still(tmp_path, subject=CASE), still(tmp_path, lesion=True, ContainerIdentifier="GLASS-2"))
    lab.take(still(tmp_path, mpp=9, subject=CASE), still(tmp_path, 4, Modality="CT"), sender="CAMERA")
    lab.work()
    lab.take(still(tmp_path, 5))
    return lab


def test_the_api_and_the_command_line_filter_alike(lab):
    client = client_of(lab, "viewer")
    for name, given, expected in [
        ("order", "suspicion", [2, 5, 3, 1, 4]),
        ("order", "newest", [5, 4, 3, 2, 1]),
        ("patient", " P-CASE ", [3, 1]),
        ("patient", "%", []),
        ("accession", "ACC-5", [5]),
        ("barcode", "GLASS-2", [2]),
        ("verdict", "Benign", [1]),
        ("status", "skipped", [4]),
        ("min_score", "0.5", [2]),
        ("sender", "CAMERA", [3, 4]),
        ("model", "synthetic", [2, 3, 1]),
        ("since", TODAY + timedelta(2), []),
        ("until", TODAY + timedelta(1), [2, 5, 3, 1, 4]),
    ]:
        by_api = client.get("/api/results", params={name: str(given)}).json()["results"]
        by_command = json_lines(lab.run("results", "--json", f"--{name.replace('_', '-')}", given).stdout)
        assert [record["id"] for record in by_api] == [record["id"] for record in by_command] == expected
        assert [record.keys() for record in by_api] == [record.keys() for record in by_command]
    assert [record["id"] for record in json_lines(lab.run("results", "--json", "--anomalous").stdout)] == [2]


@pytest.mark.parametrize("order", ["suspicion", "newest", "oldest"])
def test_cursors_walk_every_result_once(lab, order):
    client, seen, cursor = client_of(lab, "viewer"), [], ""
    while cursor is not None:
        page = client.get("/api/results", params={"limit": 2, "order": order, "cursor": cursor}).json()
        seen, cursor = seen + page["results"], page["next_cursor"]
    assert seen == client.get("/api/results", params={"order": order}).json()["results"]


def test_a_bad_filter_names_its_cause(lab):
    client = client_of(lab, "viewer")
    for query, words in [
        ("since=01/02/2026", "since: write the day as YYYY-MM-DD"),
        ("verdict=cancer", "'malignant', 'benign' or 'indeterminate'"),
        ("min_score=90", "min_score"),
        ("patinet=1", "patinet: there is no such filter"),
        ("cursor=x", "cursor"),
        ("patient=%00", "null character"),
        ("since=2026-02-01&until=2026-01-01", "later than"),
    ]:
        answer = client.get(f"/api/results?{query}")
        assert answer.status_code == 400, answer.text
        assert words in answer.json()["detail"], answer.text
    with pytest.raises(FilterError, match="YYYY-MM-DD"):
        lab.run("results", "--since", "yesterday")


def test_text_stays_text_in_a_spreadsheet(lab):
    for text in (
        client_of(lab, "viewer").get("/api/results/export?order=oldest").text,
        lab.run("results", "--csv", "--order", "oldest").stdout,
    ):
        rows = list(csv.DictReader(io.StringIO(text)))
        assert len(rows) == 5
        assert rows[0]["patient_name"] == "'=HYPERLINK(1)"
        assert float(rows[0]["malignancy"]) < 0.5


def test_a_case_follows_its_worst_slide(lab):
    case = client_of(lab, "viewer").get("/api/results/1/case").json()
    assert case["finding"] == "indeterminate"
    assert case["analyzed_count"] == 2
    assert [slide["id"] for slide in case["slides"]] == [3, 1]


def test_nothing_with_patient_data_answers_without_a_sign_in(lab):
    client = client_of(lab)
    paths = client.get("/api/openapi.json").json()["paths"]
    answers = {
        path: client.request(method, re.sub(r"\{\w+\}", "1", path)).status_code
        for path, methods in paths.items()
        for method in methods
    }
    assert {path for path, status in answers.items() if status != 401} == {"/healthz", "/readyz", "/metrics"}
    pages = ("/", "/queue", "/labels", "/slides/1", "/slides/1/case", "/slides/1/versions")
    assert {client.get(path).headers["location"].partition("?")[0] for path in pages} == {"/sign-in"}
    assert client.get("/api/pictures/1/any.jpg").status_code == 401
    assert 'histogate_slides{status="analyzed"} 3.0' in client.get("/metrics").text
    assert answers["/healthz"] == 200
    assert answers["/readyz"] == 503


def test_roles_limit_what_may_be_changed_and_all_is_audited(lab):
    viewer, reviewer, operator = (client_of(lab, role) for role in ("viewer", "reviewer", "operator"))
    assert [
        client.put("/api/fields/1/label", json={"label": "normal"}).status_code for client in (viewer, reviewer)
    ] == [403, 204]
    assert [client.post("/api/results/5/cancel").status_code for client in (reviewer, operator, operator)] == [
        403,
        204,
        409,
    ]
    for path in ("/api/results/1", "/api/files/1/report.dcm", "/api/results?patient=P-CASE", "/api/results/export"):
        assert viewer.get(path).status_code == 200
    audited = [(event.actor, event.kind) for event in lab.rows("events") if event.actor not in (None, "test")]
    assert audited == [
        ("reviewer", "label"),
        ("operator", "cancel"),
        *(("viewer", kind) for kind in ("view", "download", "search", "export")),
    ]
    lab.run("token", "revoke", "viewer")
    assert viewer.get("/api/results").status_code == 401
    assert reviewer.headers["Authorization"].split()[1] not in str(lab.rows("tokens"))


def test_a_link_works_once_and_expires_and_other_sites_are_turned_away(lab):
    client = client_of(lab)
    stale = issue_token(lab.context.database, User("first", Role.OPERATOR), "test", "link")
    lab.change("tokens", expires_at=datetime.now(UTC))
    link = issue_token(lab.context.database, User("first", Role.OPERATOR), "test", "link")
    assert [client.get(f"/sign-in?link={secret}").status_code for secret in (stale, link, link)] == [401, 303, 401]
    assert client.get("/api/results", headers={"Host": "rebound.example"}).status_code == 400
    for headers in (
        {"Origin": "http://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
    ):
        assert client.post("/queue/pause", headers=headers).status_code == 403
    assert lab.rows("flags") == []
    assert client.post("/queue/pause", headers={"Origin": "http://127.0.0.1"}).status_code == 303
    client.post("/sign-out")
    assert lab.rows("tokens") == []
