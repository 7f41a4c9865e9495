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
def lab(service, database, tmp_path):
    """Its first field was labeled malignant, and then the slide was analyzed again."""
    lab = service(**database)
    lab.take(still(tmp_path), still(tmp_path, 1))
    lab.work()
    set_label(lab.context.database, 1, "malignant", "reviewer")
    lab.run("reanalyze", 1)
    lab.work()
    return lab


def shown(lab, slide_id=1):
    with lab.context.database.read() as connection:
        return [field for field in load_details(connection, slide_id).fields if field.label]


def summary(lab):
    with lab.context.database.read() as connection:
        return label_summary(connection)


def counted(lab):
    return {one.label: one.fields for one in summary(lab).classes if one.fields}


def change_field(lab, field_id, **columns):
    with lab.context.database.write() as connection:
        connection.execute(update(review_fields).where(review_fields.c.id == field_id).values(**columns))


def test_a_label_is_still_shown_and_only_on_its_own_scan(lab):
    assert [(field.label, field.result_id) for field in shown(lab)] == [("malignant", 3)]
    assert shown(lab, 2) == []


def test_a_cleared_label_is_gone_and_does_not_come_back(lab):
    set_label(lab.context.database, shown(lab)[0].id, None, "reviewer")
    lab.run("reanalyze", 1)
    lab.work()
    assert shown(lab) == []
    assert counted(lab) == {}


def test_a_changed_label_is_counted_and_exported_once(lab, tmp_path):
    set_label(lab.context.database, shown(lab)[0].id, "normal", "reviewer")
    lab.run("labels", "export", tmp_path / "labels")
    rows = csv.DictReader((tmp_path / "labels/manifest.csv").read_text().splitlines())
    assert [row["label"] for row in rows] == ["normal"]
    assert counted(lab) == {"normal": 1}
    assert [model.fields for model in summary(lab).models] == [1]


def test_a_label_that_the_first_release_cleared_in_one_row_is_gone(lab):
    change_field(lab, shown(lab)[0].id, labeled_at=now())
    assert counted(lab) == {}


def test_a_labeled_place_that_was_not_offered_again_is_shown_until_it_is_cleared(lab):
    change_field(lab, 1, x_px=7)
    assert [(field.id, field.result_id) for field in shown(lab)] == [(1, 1)]
    set_label(lab.context.database, 1, None, "reviewer")
    assert shown(lab) == []


def test_the_page_shows_an_earlier_field_with_its_own_picture(lab):
    change_field(lab, 1, x_px=7)
    token = lab.run("token", "issue", "someone").stdout.strip()
    with TestClient(create_app(lab.context), lab.url, headers={"Authorization": f"Bearer {token}"}) as client:
        assert 'src="/api/files/1/field-1.jpg"' in client.get("/slides/1").text
