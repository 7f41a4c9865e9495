"""Revision 0004 kept a label in each row that offered its place. The last word on the place stands."""

import pytest
from sqlalchemy import text

from worker.review.places import load_picture, load_places
from worker.storage.database import Database

AT = "'2026-01-0{} 12:00:00.000000'".format
ROWS = f"""
INSERT INTO studies VALUES (1, '1.1', 'P', '', '');
INSERT INTO slides (id, study_id, source, is_whole_slide, container_id, sender, received_at, active_at, status,
priority, deliver, unsettled, incomplete, suspicion) VALUES (1, 1, '1.2', true, '', '', {AT(1)}, {AT(1)}, 'receiving',
2, true, false, false, 1);
INSERT INTO events (at, slide_id, kind) VALUES ({AT(3)}, 1, 'replaced')
"""
ANALYSIS = """
INSERT INTO jobs (id, slide_id, shadow, progress, status, priority, attempts, created_at, due_at)
VALUES ({id}, 1, false, 1, 'analyzed', 2, 1, {at}, {at});
INSERT INTO results (id, job_id, slide_id, shadow, created_at, verdict, corrupt_tiles, width_px, height_px, model,
device, seconds, notes) VALUES ({id}, {id}, 1, false, {at}, 'benign', 0, 99, 99, 'm', 'cpu', '{{}}', '[]');
INSERT INTO artifacts (result_id, name, content) VALUES ({id}, 'field-1.jpg', :picture);
INSERT INTO review_fields (result_id, why, x_px, y_px, width_px, height_px, artifact, mpp, label, labeled_by,
labeled_at) VALUES ({id}, 'random', 1, 2, 30, 40, 'field-1.jpg', 1, :label, 'Ada', {labeled_at})
"""


@pytest.mark.parametrize(
    ("offers", "expected"),
    [
        ([(1, "malignant", 5), (2, None, None)], [("field-0-1-2-30-40", "malignant", b"day 1")]),
        ([(1, "malignant", 6), (2, "normal", 5)], [("field-0-1-2-30-40", "malignant", b"day 1")]),
        ([(1, "malignant", 5), (2, None, 6)], []),
        (
            [(1, "malignant", 2), (4, "normal", 5)],
            [("field-0-1-2-30-40", "malignant", b"day 1"), ("field-1-1-2-30-40", "normal", b"day 4")],
        ),
    ],
    ids=["offered again", "changed", "cleared", "on two versions"],
)
def test_labels_are_migrated(database, tmp_path, offers, expected):
    """An offer is the day of its analysis, its label, and the day of that label. A pick came on day 3."""
    old = Database(database.get("database_url", f"sqlite:///{tmp_path}/old.db")).upgrade("0004")
    with old.write() as connection:
        for statement in ROWS.split(";"):
            connection.execute(text(statement))
        for day, label, labeled_day in offers:
            analysis = ANALYSIS.format(id=day, at=AT(day), labeled_at=AT(labeled_day) if labeled_day else "NULL")
            for statement in analysis.split(";"):
                connection.execute(text(statement), {"picture": f"day {day}".encode(), "label": label})
    with old.upgrade().read() as connection:
        places = load_places(connection, 1)
        pictures = [load_picture(connection, int(place.picture.rpartition("/")[2])) for place in places]
    assert [(place.key, place.label, picture) for place, picture in zip(places, pictures, strict=True)] == expected
