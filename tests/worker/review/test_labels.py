"""A label belongs to a place on the scan."""

import csv

import pytest
from fastapi.testclient import TestClient
from sqlalchemy import update

from tests.support.slides import still
from worker.operating.details import load_details
from worker.review.labels import label_summary, set_label
from worker.storage.tables import now, review_fields
from worker.web.server import create_app


@pytest.fixture
def site(service, database, tmp_path):
    """Its first field was labeled malignant, and then the slide was analyzed again."""
    site = service(**database)
    site.take(still(tmp_path), still(tmp_path, 1))
    site.work()
    set_label(site.site.database, 1, "malignant", "reviewer")
    site.run("reanalyze", 1)
    site.work()
    return site


def shown(site, slide_id=1):
    with site.site.database.read() as connection:
        return [field for field in load_details(connection, slide_id)["fields"] if field["label"]]


def summary(site):
    with site.site.database.read() as connection:
        return label_summary(connection)


def counted(site):
    return {one["label"]: one["fields"] for one in summary(site)["classes"] if one["fields"]}


def change_field(site, field_id, **columns):
    with site.site.database.write() as connection:
        connection.execute(update(review_fields).where(review_fields.c.id == field_id).values(**columns))


def test_a_label_is_still_shown_and_only_on_its_own_scan(site):
    assert [(field["label"], field["result_id"]) for field in shown(site)] == [("malignant", 3)]
    assert shown(site, 2) == []


def test_a_cleared_label_is_gone_and_does_not_come_back(site):
    set_label(site.site.database, shown(site)[0]["id"], None, "reviewer")
    site.run("reanalyze", 1)
    site.work()
    assert shown(site) == []
    assert counted(site) == {}


def test_a_changed_label_is_counted_and_exported_once(site, tmp_path):
    set_label(site.site.database, shown(site)[0]["id"], "normal", "reviewer")
    site.run("labels", "export", tmp_path / "labels")
    rows = csv.DictReader((tmp_path / "labels/manifest.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == ["normal"]
    assert counted(site) == {"normal": 1}
    assert [model["fields"] for model in summary(site)["models"]] == [1]


def test_a_label_that_the_first_release_cleared_in_one_row_is_gone(site):
    change_field(site, shown(site)[0]["id"], labeled_at=now())
    assert counted(site) == {}


def test_a_labeled_place_that_was_not_offered_again_is_shown_until_it_is_cleared(site):
    change_field(site, 1, x_px=7)
    assert [(field["id"], field["result_id"]) for field in shown(site)] == [(1, 1)]
    set_label(site.site.database, 1, None, "reviewer")
    assert shown(site) == []


def test_the_page_shows_an_earlier_field_with_its_own_picture(site):
    change_field(site, 1, x_px=7)
    token = site.run("token", "issue", "someone").stdout.strip()
    with TestClient(create_app(site.site), site.url, headers={"Authorization": f"Bearer {token}"}) as client:
        assert 'src="/api/files/1/field-1.jpg"' in client.get("/slides/1").text
