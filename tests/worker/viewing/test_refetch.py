"""A purged slide comes back from a real archive, only to be looked at."""

import shutil

import pydicom
import pytest

from tests.support.corrections import changed
from tests.support.labels import signed_in
from tests.support.servers import Orthanc
from tests.support.slides import Level, still
from tests.support.waiting import free_port
from worker.upkeep.retention import purge


@pytest.fixture(scope="module")
def orthanc(tmp_path_factory):
    with Orthanc(tmp_path_factory.mktemp("archive")) as server:
        yield server


@pytest.fixture
def purged(service, orthanc):
    for study in orthanc.call("GET", "/studies").json():
        orthanc.call("DELETE", f"/studies/{study}")

    def make(path, *addresses):
        lab = service(retention_days=0)
        lab.take(path)
        lab.queue_complete()
        lab.work()
        purge(lab.context)
        lab.configure(send_to=list(addresses), retention_days=7)
        return lab, signed_in(lab)

    return make


def work_done(lab):
    lab.queue_complete()
    lab.work()
    return [len(lab.rows(table)) for table in ("slides", "jobs", "results", "deliveries")]


@pytest.mark.parametrize("protocol", ["address", "web_url"])
@pytest.mark.parametrize("write", [still, lambda folder: Level().save(folder)], ids=["still", "slide"])
def test_the_pixels_come_back_without_an_analysis_or_a_report(purged, orthanc, tmp_path, protocol, write):
    path = write(tmp_path)
    lab, client = purged(path, getattr(orthanc, protocol))
    orthanc.upload(path)
    assert client.post("/api/results/1/fetch").status_code == 204
    assert client.get("/api/results/1/view").json()["tiling"]
    assert work_done(lab) == [1, 1, 1, 0]


def test_a_header_that_the_archive_amended_is_no_obstacle(purged, orthanc, tmp_path):
    path = Level().save(tmp_path)
    lab, client = purged(path, f"AWAY@127.0.0.1:{free_port()}", orthanc.address)
    orthanc.upload(changed(path, InstitutionName="The archive's own"))
    assert client.post("/api/results/1/fetch").status_code == 204
    assert work_done(lab) == [1, 1, 1, 0]


@pytest.mark.parametrize("kind", ["patient", "pixels"])
def test_other_content_under_the_same_uids_is_refused(purged, orthanc, tmp_path, kind):
    level = Level()
    path = level.save(tmp_path)
    lab, client = purged(path, orthanc.address)
    level.frames.reverse()
    other = (
        {"PatientID": "P-OTHER"}
        if kind == "patient"
        else {"PixelData": pydicom.dcmread(level.save(tmp_path)).PixelData}
    )
    orthanc.upload(changed(path, **other))
    assert "not all of them" in client.post("/api/results/1/fetch").json()["detail"]
    assert lab.spooled() == []
    assert work_done(lab) == [1, 1, 1, 0]


def test_a_slide_is_not_fetched_into_the_room_that_the_scanners_need(purged, orthanc, tmp_path):
    path = still(tmp_path)
    lab, _ = purged(path, orthanc.address)
    orthanc.upload(path)
    lab.configure(min_free_gb=shutil.disk_usage(tmp_path).free / 2e9)
    answer = signed_in(lab, "another").post("/api/results/1/fetch")
    assert answer.status_code == 409
    assert "too little room" in answer.json()["detail"]
