"""What tests of labels and of the viewer ask of a site."""

from fastapi.testclient import TestClient

from worker.auth.tokens import Role, User, issue_token
from worker.review.annotations import Change, label_field
from worker.review.labels import label_summary
from worker.review.places import load_places
from worker.web.server import create_app


def signed_in(lab, name="reviewer", role=Role.REVIEWER):
    token = issue_token(lab.context.database, User(name, role), "test")
    return TestClient(create_app(lab.context), lab.url, headers={"Authorization": f"Bearer {token}"})


def set_label(lab, field_id, label):
    label_field(lab.context.database, field_id, Change(label, "reviewer"))


def shown(lab, slide_id=1):
    with lab.context.database.read() as connection:
        return [place for place in load_places(connection, slide_id) if place.label]


def summary(lab):
    with lab.context.database.read() as connection:
        return label_summary(connection)


def counted(lab):
    return {one.label: one.fields for one in summary(lab).classes if one.fields}
