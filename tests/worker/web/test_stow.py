"""STOW-RS messages that would cost far more than their size."""

import io
import tracemalloc

import pydicom
import pytest
from fastapi.testclient import TestClient
from pydicom import uid

from tests.support.slides import still
from worker.web.server import create_app

HELD_BYTES = 100_000_000


@pytest.fixture
def lab(service):
    return service()


@pytest.fixture
def post(lab):
    token = lab.run("token", "issue", "scanner", "--role", "store").stdout.strip()
    client = TestClient(create_app(lab.context), base_url=lab.url, headers={"Authorization": f"Bearer {token}"})

    def send(*parts, boundary="b"):
        start = f"--{boundary}\r\nContent-Type: application/dicom\r\n\r\n".encode()
        body = b"".join(start + part + b"\r\n" for part in parts) + f"--{boundary}--\r\n".encode()
        kind = f'multipart/related; type="application/dicom"; boundary={boundary}'
        return client.post("/dicom-web/studies", content=body, headers={"Content-Type": kind})

    return send


@pytest.fixture(scope="module")
def deflated(tmp_path_factory):
    dataset, content = pydicom.dcmread(still(tmp_path_factory.mktemp("deflated"))), io.BytesIO()
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = bytes(HELD_BYTES), uid.DeflatedExplicitVRLittleEndian
    dataset.save_as(content)
    return content.getvalue()


def with_peak_bytes(action):
    tracemalloc.start()
    try:
        return action(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_deflated_instance_is_refused_without_being_inflated(lab, post, deflated):
    answer, peak_bytes = with_peak_bytes(lambda: post(deflated))
    (failure,) = pydicom.Dataset.from_json(answer.json()).FailedSOPSequence
    assert answer.status_code == 409
    assert failure.FailureReason == 0xC122
    assert peak_bytes < HELD_BYTES / 4
    assert lab.records() == []


def test_the_sweep_does_not_inflate_an_instance_that_is_arriving(lab, deflated):
    (lab.context.spool.incoming.folder / "arriving.dcm").write_bytes(deflated)
    assert with_peak_bytes(lab.queue_complete)[1] < HELD_BYTES / 4


def test_a_boundary_that_is_far_too_long_is_a_bad_request(post, tmp_path):
    answer = post(still(tmp_path).read_bytes(), boundary="b" * 300)
    assert answer.status_code == 400
    assert "boundary" in answer.text


def test_a_flood_of_empty_parts_is_cut_off(lab, post):
    answer = post(*[b"x"] * 5000)
    assert answer.status_code == 400
    assert "not DICOM" in answer.text
    assert list(lab.context.spool.incoming.folder.iterdir()) == []
