"""A page gets the pixels that it was made for, or none."""

import io

import numpy as np
import psutil
import pydicom
import pytest
from PIL import Image

from dicom_io.writing.images import Subject
from tests.support.corrections import changed
from tests.support.labels import signed_in
from tests.support.slides import Level, still
from worker.upkeep.retention import purge


@pytest.fixture
def image(tmp_path):
    return still(tmp_path, lesion=True)


@pytest.fixture
def lab(service, image):
    lab = service(retention_days=0)
    lab.take(image)
    lab.work()
    return lab


@pytest.fixture
def client(lab):
    return signed_in(lab)


def view(client, slide_id=1):
    return client.get(f"/api/results/{slide_id}/view").json()


def tile_url(client, slide_id=1):
    return f"/api/tiles/{slide_id}/{view(client, slide_id)['tiling']['pixels']}/0/0/0.jpg"


def pick_other_pixels(lab, image, **attributes):
    lab.take(changed(image, PixelData=pydicom.dcmread(still(image.parent, 3)).PixelData, **attributes))
    lab.run("pick", 2)


@pytest.mark.parametrize(
    "change",
    [
        pick_other_pixels,
        lambda lab, image: pick_other_pixels(lab, image, PatientID="P-OTHER"),
        lambda lab, _: lab.run("erase", "P-0", "--yes"),
        lambda lab, _: purge(lab.context),
    ],
    ids=["pick", "pick of another patient", "erase", "purge"],
)
def test_an_open_page_gets_no_tile_after_a_change(lab, client, image, change):
    url = tile_url(client)
    client.get(url).raise_for_status()
    change(lab, image)
    assert client.get(url).status_code == 410


def test_one_slides_key_opens_no_other(lab, client, tmp_path):
    lab.take(still(tmp_path, 1))
    assert client.get(tile_url(client).replace("/tiles/1/", "/tiles/2/")).status_code == 410


def test_an_old_result_is_not_drawn_on_new_pixels(lab, client, image):
    pick_other_pixels(lab, image)
    assert view(client)["overlay"] is None


def test_no_file_stays_open(lab, client):
    client.get(tile_url(client)).raise_for_status()
    own = psutil.Process()
    assert [
        file.path
        for file in (*own.open_files(), *own.memory_maps())
        if "/spool/" in file.path and str(lab.folder) in file.path
    ] == []


def test_a_view_is_audited_once(lab, client):
    url = tile_url(client)
    for _ in range(3):
        client.get(url).raise_for_status()
    assert [event.kind for event in lab.rows("events") if event.actor == "reviewer"] == ["view"]


@pytest.mark.parametrize("flavor", ["LABEL", "OVERVIEW"])
def test_a_picture_of_the_glass_is_never_shown(lab, client, tmp_path, flavor):
    lab.take(Level(ImageType=["ORIGINAL", "PRIMARY", flavor, "NONE"]).save(tmp_path))
    assert view(client, 2)["tiling"] is None


def test_a_file_that_is_cut_short_says_so(lab, client, tmp_path):
    cut = still(tmp_path, 2)
    cut.write_bytes(cut.read_bytes()[:9000])
    lab.take(cut)
    assert "cut short" in view(client, 2)["problem"]


def test_the_scale_follows_a_rule_before_and_after_the_purge(service, tmp_path):
    lab = service(retention_days=0, rules=[{"name": "camera", "true_mpp": 0.9}])
    lab.take(still(tmp_path, mpp=5))
    lab.work()
    client = signed_in(lab)
    assert view(client)["tiling"]["mpp"] == pytest.approx(0.9)
    purge(lab.context)
    assert view(client)["overlay"]["mpp"] == pytest.approx(0.9, rel=0.01)


def test_the_tint_covers_a_lesion_and_no_harmless_tissue(lab, client, tmp_path):
    lab.take(still(tmp_path, 1, subject=Subject("P-1")))
    lab.work()
    lesion, harmless = (
        np.asarray(Image.open(io.BytesIO(client.get(view(client, number)["overlay"]["tint"]).content)))[..., 3]
        for number in (1, 2)
    )
    assert lesion.mean() > 100
    assert harmless.max() == 0


def test_a_browser_may_keep_scripts_but_no_tile(client):
    assert client.get(tile_url(client)).headers["cache-control"] == "no-store"
    assert client.get("/static/leaflet/leaflet.js").headers["cache-control"] == "no-cache"
