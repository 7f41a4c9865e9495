"""Signing in to DICOMweb servers, and trusting a hospital's own certificate authority."""

import base64
import json
import ssl
import time
from pathlib import Path
from urllib.parse import parse_qs

import pytest

from dicom_io.network.errors import PeerError
from dicom_io.network.web import sign_in
from tests.support.certificates import issue_certificates
from tests.support.links import TlsLink
from tests.support.servers import Endpoint, Orthanc
from tests.support.slides import item, still
from worker.config.sections import Tls
from worker.config.settings import SettingError, load_settings
from worker.delivery.archives import Instances
from worker.delivery.configured import open_destination

PASSWORD = "s3cret: ü@/#%"


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return issue_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture(scope="module")
def tls(certificates):
    return Tls(**certificates | {"authority": None}).context(server=True)


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory, tls):
    """It asks for a password, behind a certificate of the private authority."""
    folder = tmp_path_factory.mktemp("orthanc")
    with (
        Orthanc(folder, AuthenticationEnabled=True, RegisteredUsers={"lab": PASSWORD}) as server,
        TlsLink(server.port, tls) as link,
    ):
        server.web_url = f"https://127.0.0.1:{link.port}/dicom-web"
        yield server


@pytest.fixture
def pacs(orthanc, certificates):
    own = {"user": "lab", "password": PASSWORD, "authority": certificates["authority"]}
    return {"name": "pacs", "address": orthanc.web_url, **own}


def destination(table):
    return open_destination(load_settings(destinations=[{"name": "pacs", **table}]), "pacs")


def test_backfill_and_delivery_sign_in_to_orthanc(service, tmp_path, orthanc, pacs):
    orthanc.call("POST", "/instances", content=still(tmp_path).read_bytes(), auth=("lab", PASSWORD))
    lab = service(destinations=[pacs])
    assert "1 retrieved" in lab.run("backfill", "--from", "pacs", "--deliver").stdout
    assert lab.work()[0]["delivery"] == "delivered"
    assert len(orthanc.call("GET", "/instances", auth=("lab", PASSWORD)).json()) == 2


def test_a_wrong_password_is_waited_out_and_shown_nowhere(service, tmp_path, pacs, caplog):
    caplog.set_level("INFO", "worker")
    lab = service(destinations=[pacs | {"password": "s3cret-old"}])
    lab.take(still(tmp_path))
    assert [lab.work()[0]["delivery"] for _ in range(4)] == ["pending"] * 4
    shown = [caplog.text, lab.run("doctor").stdout, lab.records()[0]["delivery_reason"]]
    for text in shown:
        assert "HTTP 401" in text
    assert "s3cret" not in "".join([*shown, repr(lab.settings)])


def test_an_unknown_authority_is_not_trusted(pacs, tmp_path):
    for authority in (None, issue_certificates(tmp_path)["authority"]):
        with pytest.raises(PeerError, match="set `authority`"):
            destination(pacs | {"authority": authority}).check()


def test_the_usual_authorities_are_still_trusted(pacs, tmp_path, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", pacs["authority"])
    assert destination(pacs | {"authority": issue_certificates(tmp_path)["authority"]}).check() == "It answers."


@pytest.mark.parametrize("form", ["der", "utf-8-sig", "utf-16"])
def test_an_authority_is_read_as_windows_saves_it(pacs, tmp_path, form):
    pem = Path(pacs["authority"]).read_text()
    saved = ssl.PEM_cert_to_DER_cert(pem) if form == "der" else pem.replace("\n", "\r\n").encode(form)
    (tmp_path / "ca.cer").write_bytes(saved)
    assert destination(pacs | {"authority": tmp_path / "ca.cer"}).check() == "It answers."


@pytest.mark.parametrize(("content", "words"), [(None, "Cannot read"), (b"", "holds no"), (b"words", "holds no")])
def test_an_authority_that_cannot_be_used_is_named(pacs, tmp_path, content, words):
    if content is not None:
        (tmp_path / "ca.pem").write_bytes(content)
    with pytest.raises(PeerError, match=words):
        destination(pacs | {"authority": tmp_path / "ca.pem"}).check()


def test_the_webhook_trusts_its_authority(service, tmp_path, certificates, tls):
    with Endpoint((200, ""), tls=tls) as server:
        lab = service(webhook={"url": server.url, "secret": "s" * 16, "authority": certificates["authority"]})
        lab.take(still(tmp_path))
        lab.work()
    assert [row.status for row in lab.rows("deliveries")] == ["delivered"]


def token(name, **more):
    return 200, json.dumps({"access_token": name, "token_type": "Bearer", "expires_in": 3600} | more)


STORED = 200, item(ReferencedSOPSequence=[item(ReferencedSOPInstanceUID="1.2.3")]).to_json()


@pytest.fixture
def store(tmp_path, certificates):
    image = still(tmp_path, SOPInstanceUID="1.2.3")

    def store(server, issuer):
        oauth = {"token_url": issuer.url, "client_id": "histogate", "client_secret": "s3cret+/", "scope": "dicom write"}
        table = {"address": server.url, "oauth": oauth, "authority": certificates["authority"]}
        destination(table).send(Instances(images=(image,)), None)
        return [headers["Authorization"].removeprefix("Bearer ") for headers, _ in server.received]

    return store


def test_one_token_serves_many_deliveries(store, tls):
    with Endpoint(STORED, tls=tls) as server, Endpoint(token("first"), token("second"), tls=tls) as issuer:
        store(server, issuer)
        assert store(server, issuer) == ["first", "first"]
    ((headers, body),) = issuer.received
    assert base64.b64decode(headers["Authorization"].removeprefix("Basic ")) == b"histogate:s3cret%2B%2F"
    assert parse_qs(body.decode()) == {"grant_type": ["client_credentials"], "scope": ["dicom write"]}


@pytest.mark.parametrize("expires_in", [3600, "3600", None])
def test_a_token_is_renewed_before_it_ends(store, monkeypatch, expires_in):
    class Later:
        def monotonic():
            return time.monotonic() + 3500

    with Endpoint(STORED) as server, Endpoint(token("first", expires_in=expires_in), token("second")) as issuer:
        store(server, issuer)
        monkeypatch.setattr(sign_in, "time", Later)
        assert store(server, issuer) == ["first", "second"]


def test_a_withdrawn_token_is_replaced_and_the_whole_image_sent_again(store):
    with Endpoint((401, ""), STORED) as server, Endpoint(token("first"), token("second")) as issuer:
        assert store(server, issuer) == ["first", "second"]
    assert len(server.received[0][1]) == len(server.received[1][1])


def test_a_server_that_rejects_every_token_is_asked_twice(store):
    with Endpoint((401, "")) as server, Endpoint(token("any")) as issuer, pytest.raises(PeerError, match="HTTP 401"):
        store(server, issuer)
    assert len(server.received) == 2


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        ((400, '{"error": "invalid_client", "error_description": "s3cret is wrong"}'), "HTTP 400, invalid_client"),
        ((401, '{"error": "s3cret"}'), "HTTP 401"),
        ((200, "<html>s3cret</html>"), "HTTP 200"),
    ],
)
def test_a_failed_sign_in_is_no_refusal_of_the_report_and_quotes_nothing(store, answer, told):
    with Endpoint(STORED) as server, Endpoint(answer) as issuer, pytest.raises(PeerError) as raised:
        store(server, issuer)
    assert raised.type is PeerError
    assert str(raised.value) == f"The OAuth server gave no token ({told})."


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"password": "s3cret"}, "go together"),
        ({"user": "lab", "password": "s3cret", "token": "s3cret"}, "only one of"),
        ({"address": "https://lab:s3cret@pacs.example.org", "token": "s3cret"}, "only one of"),
        ({"address": "PACS@192.0.2.9:104", "user": "lab", "password": "s3cret"}, "needs a DICOMweb address"),
        ({"oauth": {"client_id": "a", "client_secret": "s3cret"}}, "oauth.token_url"),
    ],
)
def test_an_unclear_sign_in_is_refused_without_its_secret(table, words):
    with pytest.raises(SettingError, match=words) as raised:
        destination({"address": "https://pacs.example.org", **table})
    assert "s3cret" not in str(raised.value)
