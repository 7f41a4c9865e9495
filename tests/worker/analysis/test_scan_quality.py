"""The service's side of scan quality. Lung has no model, so most tests here need none."""

import csv
import json

import pytest
from fastapi.testclient import TestClient

from dicom_io.writing.images import Subject, write_slide
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Box
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.servers import Archive
from tests.support.service import Service, invoke, json_lines
from tests.support.slides import Level
from worker.delivery.webhook import WebhookDestination
from worker.web.server import create_app

SLIDE = synthetic_slide(0, lesion=False, width_px=2600, height_px=1800)
GREEN_INK = (20, 120, 70)


def inked():
    pixels = SLIDE.read(Box(0, 0, 2600, 1800), 2600, 1800).pixels.copy()
    pixels[750:1050] = pixels[750:1050] / 255 * GREEN_INK
    return StillImage(pixels, SLIDE.pixel_size)


def start(folder, **settings):
    return Service(folder / "lab", tissue="lung", quiet_period_s=60, **settings)


def finish(lab, *paths, silence_s=2):
    lab.take(*paths)
    lab.queue_complete(silence_s)
    return lab.work()


@pytest.fixture(scope="module")
def archives():
    with Archive() as pacs, Archive() as room:
        yield pacs, room


@pytest.fixture(scope="module")
def checked(tmp_path_factory, archives):
    """Scan 1 is clean, and scan 2 has a marker's stroke across its tissue."""
    folder, (pacs, room) = tmp_path_factory.mktemp("quality"), archives
    to_room = {"name": "room", "address": room.address, "only_rescans": True}
    lab = start(folder, send_to=[pacs.address], destinations=[to_room])
    for name, slide in (("CLEAN", SLIDE), ("INKED", inked())):
        finish(lab, *write_slide(slide, Subject(name), folder / name))
    yield lab
    lab.close()


@pytest.fixture
def client(checked, request):
    token = checked.run("token", "issue", f"test-{id(request)}").stdout.strip()
    return TestClient(create_app(checked.context), checked.url, headers={"Authorization": f"Bearer {token}"})


@pytest.fixture
def lab(tmp_path):
    lab = start(tmp_path)
    yield lab
    lab.close()


def test_a_tissue_without_a_model_gets_its_quality_result(checked):
    record = checked.records()[0]
    assert record["verdict"] == "indeterminate"
    assert "no model for this tissue" in record["reason"]
    assert record["needs_rescan"] is False
    assert record["looks_like_he"] is True


def test_a_region_says_what_and_where(checked):
    region = checked.records()[1]["regions"][0]
    assert region["artifact"] == "ink"
    assert 750 < region["hot_spot_px"][1] < 1050
    assert region["diameter_mm"] > 0.5


def test_the_scanning_room_gets_only_what_needs_a_rescan(checked, archives):
    assert [[report.PatientID for report in own.reports] for own in archives] == [["CLEAN", "INKED"], ["INKED"]]


@pytest.mark.parametrize(("option", "expected"), [("--needs-rescan", [2]), ("--needs-no-rescan", [1])])
def test_the_command_filters(checked, option, expected):
    assert [record["id"] for record in json_lines(checked.run("results", "--json", option).stdout)] == expected


def test_the_api_filters(client):
    assert [record["id"] for record in client.get("/api/results?needs_rescan=yes").json()["results"]] == [2]


@pytest.mark.parametrize("page", ["/?needs_rescan=yes", "/slides/2"])
def test_the_console_says_why(checked, client, page):
    assert checked.records()[1]["rescan_reason"] in client.get(page).text


@pytest.mark.parametrize("line", ["needs_rescan 1.0", "needs_rescan_last_day 1.0", "quality_checked_last_day 2.0"])
def test_the_metrics_count(client, line):
    assert f"histogate_{line}" in client.get("/metrics").text


def test_csv_has_it(checked):
    rows = csv.DictReader(checked.run("results", "--csv", "--order", "oldest").stdout.splitlines())
    assert [row["needs_rescan"] for row in rows] == ["False", "True"]


def test_the_webhook_hears_of_it(checked):
    assert json.loads(WebhookDestination(None, 1).render(checked.context, 2, "notice"))["needs_rescan"] is True


def test_route_says_that_only_the_quality_is_checked(lab, tmp_path):
    assert "Quality only" in lab.run("route", Level().save(tmp_path)).stdout


def test_a_rule_still_skips(lab, tmp_path):
    lab.configure(rules=[{"name": "all", "skip": True}])
    assert finish(lab, Level().save(tmp_path))[0]["status"] == "skipped"


def test_analyze_heeds_a_rules_true_size(lab, tmp_path):
    lab.configure(rules=[{"name": "converter", "true_mpp": 0.8}])
    (record,) = json_lines(invoke("analyze", Level().save(tmp_path), "--json", "--config", lab.config).stdout)
    assert "to 0.8 µm" in " ".join(record["notes"])


def test_the_scanner_comes_from_the_header(lab, tmp_path):
    level = Level(Manufacturer="Acme", ManufacturerModelName="S 360", DeviceSerialNumber="17")
    assert finish(lab, level.save(tmp_path))[0]["scanner"] == "Acme, S 360, 17"


def test_a_slide_waits_for_the_rest_of_its_finest_level(service, tmp_path):
    lab = service(quiet_period_s=60)
    first, _ = Level(SLIDE).split(2)
    assert "1 of its 2 parts" in finish(lab, first.save(tmp_path), Level(SLIDE, 2).save(tmp_path))[0]["reason"]


def test_a_reduced_level_waits_for_the_full_size_one(lab, tmp_path):
    assert finish(lab, Level(SLIDE, 2).save(tmp_path))[0]["status"] == "receiving"


def test_a_finer_level_that_comes_late_is_judged(service, tmp_path):
    lab = service(quiet_period_s=60)
    finish(lab, Level(SLIDE, 2).save(tmp_path), silence_s=61)
    assert finish(lab, Level(SLIDE).save(tmp_path))[0]["width_px"] == 2600


@pytest.mark.parametrize(("flavor", "result_count"), [("OVERVIEW", 2), ("LABEL", 1), ("VOLUME", 1)])
def test_of_smaller_late_images_only_an_overview_gives_a_new_result(lab, tmp_path, flavor, result_count):
    finish(lab, Level(SLIDE).save(tmp_path))
    finish(lab, Level(SLIDE, 8, ImageType=["DERIVED", "PRIMARY", flavor, "RESAMPLED"]).save(tmp_path))
    assert len(lab.rows("results")) == result_count


def test_a_result_from_before_the_check_of_quality_is_not_redone_by_a_late_label(lab, tmp_path):
    finish(lab, Level(SLIDE).save(tmp_path))
    lab.change("slides", input_key=lab.rows("slides")[0].input_key.split()[0])
    finish(lab, Level(SLIDE, 8, ImageType=["DERIVED", "PRIMARY", "LABEL", "NONE"]).save(tmp_path))
    assert len(lab.rows("results")) == 1
