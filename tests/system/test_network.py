"""Rules, destinations, DICOMweb and backfill, against a real Orthanc."""

import hmac
import json
import shutil

import httpx
import pytest
from pydicom import uid

from dicom_io.network.errors import PeerError, RefusedError
from dicom_io.network.web.client import WebClient
from dicom_io.network.web.sign_in import bearer
from dicom_io.writing.images import Subject, wrap_still
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.drawing import synthetic_field
from tests.support.certificates import issue_certificates
from tests.support.reports import evidence_of, verdict_of
from tests.support.servers import Endpoint, Orthanc
from tests.support.service import histogate
from tests.support.slides import item, save, still
from worker.config.sections import Tls

pytestmark = pytest.mark.slow
SMALL_FIELD = StillImage(synthetic_field(0, lesion=False)[::2, ::2].copy(), PixelSize(2, 2))


def past_studies(folder, count):
    for number in range(count):
        dataset = wrap_still(SMALL_FIELD, Subject(f"OLD-{number}", accession=f"A-{number}"))
        dataset.StudyDate = f"2024{number % 12 + 1:02}{number % 3 + 1:02}"
        yield save(dataset, folder)


def test_rules_choose_models_destinations_and_what_reaches_the_record(service, model_dir, tmp_path):
    second = shutil.copytree(model_dir, tmp_path / "second")
    (second / "card.json").write_text((second / "card.json").read_text().replace('"synthetic"', '"second"'))
    lab = service()
    with (
        Orthanc(tmp_path, lab.settings.dicom_port) as record,
        Orthanc(tmp_path) as research,
        Endpoint((500, ""), (204, "")) as hook,
    ):
        lab.configure(
            destinations=[
                {
                    "name": "record",
                    "address": record.address,
                    "commitment": True,
                    "needs_release": True,
                    "verdicts": ["malignant"],
                },
                {"name": "research", "address": research.web_url, "token": "unchecked"},
            ],
            webhook={"url": hook.url, "secret": "sixteen letters long"},
            rules=[
                {"name": "gross", "match": {"header": {"StationName": "gross*"}}, "skip": True},
                {
                    "name": "camera",
                    "match": {"sender": "CAMERA"},
                    "mpp": 1,
                    "model": str(second),
                    "destinations": ["research"],
                },
                {"name": "rest", "shadow_model": str(second)},
            ],
        )
        lab.start()
        lab.send(still(tmp_path, 0), still(tmp_path, 0, lesion=True), still(tmp_path, 2, StationName="Gross room"))
        lab.send(still(tmp_path, 0, lesion=True, mpp=None), ae_title="CAMERA")
        records = lab.finished(4)
        assert [(one["verdict"], (one["model"] or "").partition("@")[0], one["delivery"]) for one in records] == [
            ("benign", "synthetic", "delivered"),
            ("malignant", "synthetic", "awaiting_release"),
            (None, "", None),
            ("malignant", "second", "delivered"),
        ]
        lab.until(lambda: [row.slide_id for row in lab.rows("results") if row.shadow] == [1, 2])
        assert len(record.held()) == 0
        assert len(research.held()) == 3
        lab.run("release", 2)
        assert lab.finished(4)[1]["delivery"] == "delivered"
        assert [verdict_of(record.download(instance)) for instance in record.held()] == ["malignant"]
        (committed,) = (row for row in lab.rows("deliveries") if row.destination == "record")
        assert committed.transaction_uid

    assert sorted(json.loads(body)["id"] for _, body in hook.received) == [1, 1, 2, 4]
    for headers, body in hook.received:
        signed = f"{headers['Histogate-Timestamp']}.".encode() + body
        assert (
            headers["Histogate-Signature"]
            == "sha256=" + hmac.new(b"sixteen letters long", signed, "sha256").hexdigest()
        )
        for secret in (b"P-0", b"Synthetic^", b"ACC-"):
            assert secret not in body


def test_without_the_archives_commitment_a_report_is_not_delivered(service, tmp_path):
    with Orthanc(tmp_path) as orthanc:
        lab = service(destinations=[{"name": "pacs", "address": orthanc.address, "commitment": True}])
        lab.take(still(tmp_path))
        (record,) = lab.work()
        assert len(orthanc.held()) == 1
        assert record["delivery"] == "pending"
        assert "commit" in record["delivery_reason"]


def test_tls_with_client_certificates_works_in_both_directions(service, tmp_path):
    files = issue_certificates(tmp_path)
    lab = service(dicom_tls=files, allowed_senders=["ORTHANC@127.0.0.1"])
    peer = {"AET": "HISTOGATE", "Host": "127.0.0.1", "Port": lab.settings.dicom_port, "UseDicomTls": True}
    secured = {
        "DicomTlsEnabled": True,
        "DicomTlsCertificate": files["certificate"],
        "DicomTlsPrivateKey": files["private_key"],
        "DicomTlsTrustedCertificates": files["authority"],
        "DicomModalities": {"histogate": peer},
    }
    with Orthanc(tmp_path, **secured) as orthanc:
        lab.configure(destinations=[{"name": "pacs", "address": orthanc.address, "tls": True}])
        lab.start()
        orthanc.call("POST", "/modalities/histogate/store", json=orthanc.upload(still(tmp_path)))
        assert lab.finished(1)[0]["delivery"] == "delivered"
        assert len(orthanc.held()) == 1
        assert lab.send(still(tmp_path), ae_title="SCANNER", tls=Tls(**files).context(server=False))


@pytest.mark.parametrize(
    ("status", "reason", "error"),
    [(202, 0xA700, PeerError), (200, 0xA900, RefusedError), (409, 0, RefusedError), (401, 0, PeerError)],
)
def test_stow_failures_are_understood(status, reason, error):
    dataset = wrap_still(SMALL_FIELD, Subject())
    body = item(
        FailedSOPSequence=[item(ReferencedSOPInstanceUID=dataset.SOPInstanceUID, FailureReason=reason)]
    ).to_json()
    with Endpoint((status, body)) as server, pytest.raises(PeerError) as raised:
        WebClient(server.url, bearer("secret")).store(dataset)
    assert raised.type == error
    assert server.received[0][0]["Authorization"] == "Bearer secret"


def test_stow_is_a_way_in_for_a_store_token_only(service, tmp_path, lesion_slide):
    lab = service()
    store, viewer = (
        {"Authorization": f"Bearer {lab.run('token', 'issue', role, '--role', role).stdout.strip()}"}
        for role in ("store", "operator")
    )
    lab.start()
    servers = {"histogate": {"Url": f"{lab.url}/dicom-web/", "HttpHeaders": store}}
    with Orthanc(tmp_path, DicomWeb={"Enable": True, "Servers": servers}) as orthanc:
        orthanc.call("POST", "/dicom-web/servers/histogate/stow", json={"Resources": orthanc.upload(*lesion_slide)})
    assert [(one["verdict"], one["sender"]) for one in lab.finished(1)] == [("malignant", "store")]

    def post(headers, *parts, end=b"--b--\r\n"):
        body = b"".join(b"--b\r\nContent-Type: application/dicom\r\n\r\n" + part + b"\r\n" for part in parts) + end
        kind = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}
        return httpx.post(f"{lab.url}/dicom-web/studies", content=body, headers=headers | kind)

    good, foreign = still(tmp_path).read_bytes(), still(tmp_path, SOPClassUID=uid.CTImageStorage).read_bytes()
    assert [post(headers, good).status_code for headers in ({}, viewer)] == [401, 403]
    assert httpx.get(f"{lab.url}/api/results", headers=store).status_code == 403
    assert post(store, good[:5000], end=b"").status_code == 400
    assert post(store, b"not DICOM").status_code == 409
    partly = post(store, foreign, good)
    assert partly.status_code == 202
    assert partly.json()["00081198"]["Value"][0]["00081197"]["Value"] == [0x0122]
    assert len(lab.finished(2)) == 2
    assert list(lab.context.spool.incoming.folder.iterdir()) == []


def test_backfill_by_each_protocol_adds_nothing_unless_asked(service, tmp_path, lesion_slide):
    lab = service()
    with Orthanc(tmp_path, lab.settings.dicom_port, LimitFindResults=3) as orthanc:
        orthanc.upload(*past_studies(tmp_path, 12), *lesion_slide)
        lab.configure(send_to=[orthanc.address])
        lab.start()

        def backfill(*options, source=orthanc.address):
            done = lab.run("backfill", "--from", source, *options)
            assert done.exit_code == 0
            return done.stdout

        assert "13 to retrieve" in backfill("--dry-run")
        assert lab.records() == []
        assert ": 1 retrieved" in backfill("--accession", "A-0")
        assert ": 1 retrieved" in backfill("--patient", "P-LESION", source=orthanc.web_url)
        assert "4 retrieved" in backfill("--since", "2024-01-01", "--until", "2024-05-31", "--move")
        assert "7 retrieved" in backfill(source=orthanc.web_url)
        assert {(one["status"], one["delivery"]) for one in lab.finished(13)} == {("analyzed", "none")}
        assert orthanc.held() == []
        assert {job.priority for job in lab.rows("jobs")} == {1}
        assert ": 1 already here" in backfill("--patient", "OLD-3", "--deliver")
        lab.finished(13)
        assert [orthanc.download(instance).PatientID for instance in orthanc.held()] == ["OLD-3"]


def test_live_and_urgent_slides_overtake_backfill(service, stack, tmp_path):
    lab = service(**stack, rules=[{"name": "frozen", "match": {"sender": "FROZEN"}, "priority": "urgent"}])
    with Orthanc(tmp_path) as orthanc:
        orthanc.upload(*past_studies(tmp_path, 5))
        lab.start()
        analysis = lab.child("analysis")
        analysis.suspend()
        lab.run("backfill", "--from", orthanc.address)
    lab.until(lambda: all(job.published_at for job in lab.rows("jobs")))
    lab.send(still(tmp_path))
    lab.send(still(tmp_path), ae_title="FROZEN")
    analysis.resume()
    lab.finished(7)
    assert [result.slide_id for result in lab.rows("results")][:2] == [7, 6]


def test_a_backfill_of_200_studies_killed_halfway_reports_each_once(service, tmp_path):
    with Orthanc(tmp_path, LimitFindResults=40, SyncStorageArea=False) as orthanc:
        orthanc.upload(*past_studies(tmp_path, 200))
        lab = service(send_to=[orthanc.address])
        lab.start()
        options = ["--from", orthanc.address, "--deliver", "--max-queued", 10]
        lab.run("pause")
        first = lab.start("backfill", *options, wait=False)
        lab.until(lambda: len(lab.rows("slides")) == 10)
        lab.run("resume")
        lab.until(lambda: len(lab.rows("slides")) >= 100)
        lab.kill(first)
        assert len(lab.rows("slides")) < 200
        assert "already here" in histogate("backfill", *options, "--config", lab.config).stdout
        records, reports = lab.finished(200), [orthanc.download(instance) for instance in orthanc.held()]
    assert len(reports) == 200
    evidence = {source: report.PatientID for report in reports for source in evidence_of(report)}
    assert [evidence[record["source"]] for record in records] == [record["patient_id"] for record in records]
