"""What all kinds of destination share, and the webhook's notice."""

import json

import pytest
from pydicom import uid

from tests.support.links import SlowLink
from tests.support.servers import Archive, Endpoint
from tests.support.slides import item, still
from tests.support.waiting import free_port
from worker.analysis.task import AnalysisTask
from worker.processes.doctor import examine

SECRET = "sixteen characters"


def webhook(url):
    return {"url": url, "secret": SECRET}


def only_delivery(lab, tmp_path):
    lab.take(still(tmp_path))
    lab.work()
    (delivery,) = lab.rows("deliveries")
    return delivery


@pytest.mark.parametrize("kind", ["webhook", "DICOMweb"])
def test_an_http_answer_that_drips_is_given_up(service, tmp_path, kind):
    with Endpoint((200, "{}")) as server, SlowLink(server.server_port, down=1) as link:
        url = f"http://127.0.0.1:{link.port}"
        lab = service(network_timeout_s=1, **({"webhook": webhook(url)} if kind == "webhook" else {"send_to": [url]}))
        delivery = only_delivery(lab, tmp_path)
    assert delivery.status == "queued"
    assert "did not finish its answer within 1 s" in delivery.reason


def test_a_dimse_answer_that_drips_is_given_up(service, tmp_path, archive):
    def drip_from_now(_):
        link.down = 1
        return 0

    archive.answer = drip_from_now
    with SlowLink(archive.port) as link:
        delivery = only_delivery(service(network_timeout_s=2, send_to=[f"ARCHIVE@127.0.0.1:{link.port}"]), tmp_path)
    assert delivery.status == "queued"
    assert "did not answer in time" in delivery.reason


@pytest.mark.parametrize("kind", ["DIMSE", "DICOMweb"])
def test_images_that_take_longer_than_the_limit_get_through(service, tmp_path, kind):
    image = still(tmp_path, SOPInstanceUID="1.2.3", EncapsulatedDocument=bytes(48 * 2**20))
    stored = item(ReferencedSOPSequence=[item(ReferencedSOPInstanceUID="1.2.3")]).to_json()
    with (
        Archive([uid.VLMicroscopicImageStorage]) as archive,
        Endpoint((200, stored)) as server,
        # At most 64 KiB in 6 ms, so the image takes over 4 s.
        SlowLink(archive.port if kind == "DIMSE" else server.server_port, up=2**16, pause_s=0.006) as link,
    ):
        address = f"{'ARCHIVE@' if kind == 'DIMSE' else 'http://'}127.0.0.1:{link.port}"
        lab = service(network_timeout_s=3, destinations=[{"name": "a", "address": address, "outputs": ["slide"]}])
        lab.take(image)
        lab.work()
    assert [(row.status, row.reason) for row in lab.rows("deliveries")] == [("delivered", None)]


def webhook_check(service, url):
    return next(check for check in examine(service(webhook=webhook(url)).settings) if "webhook" in check.name)


def test_doctor_reaches_the_webhook_without_posting(service):
    with Endpoint((200, "")) as server:
        assert webhook_check(service, server.url).passed
    assert server.received == []


def test_doctor_finds_a_webhook_that_is_down_and_hides_its_address(service):
    check = webhook_check(service, f"http://user:hidden@127.0.0.1:{free_port()}/hidden")
    assert not check.passed
    assert "hidden" not in check.finding


@pytest.mark.parametrize(
    "stored",
    [
        {},
        {"verdict": "indeterminate", "familiar": False, "validated": False, "malignancy": 0.1, "anomalous": True},
        {"verdict": "indeterminate", "familiar": True, "malignancy": 0.4, "anomalous": False},
        {"verdict": "indeterminate", "familiar": None, "malignancy": None, "anomalous": True},
        {"verdict": "indeterminate", "familiar": False, "malignancy": None, "anomalous": False},
    ],
)
def test_a_notice_says_what_the_view_says(service, tmp_path, stored):
    """The first release stored scores and subtypes that mean nothing, and their notices may still wait."""
    with Endpoint((200, "")) as server:
        lab = service(webhook=webhook(server.url))
        lab.take(still(tmp_path))
        AnalysisTask(lab.context, "test").run(1)
        lab.change("results", subtype="normal", anomaly_score=0.5, **stored)
        lab.change("slides", verdict=lab.rows("results")[0].verdict)
        (record,) = lab.work()
    notice = json.loads(server.received[0][1])
    assert {"validated", "malignancy", "subtype", "anomaly_score", "anomalous"} <= set(notice)
    assert notice == {name: record[name] for name in notice}
