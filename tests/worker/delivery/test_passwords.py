"""A password in an address works, and is never shown."""

import re
from importlib.resources import files

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, insert, select

from tests.support.servers import Orthanc
from tests.support.slides import still
from worker.config.settings import SettingError, load_settings
from worker.context import Context
from worker.lifecycle.orphans import rescue_orphans
from worker.storage.database import Database, database_url
from worker.storage.tables import deliveries, events, now
from worker.web.health import metrics


def test_a_report_is_delivered_with_a_password_that_shows_nowhere(service, tmp_path, caplog):
    caplog.set_level("INFO", "worker")
    with Orthanc(tmp_path, AuthenticationEnabled=True, RegisteredUsers={"lab": "s3cret"}) as orthanc:
        lab = service(send_to=[orthanc.web_url.replace("//", "//lab:s3cret@")])
        lab.take(still(tmp_path))
        assert lab.work()[0]["delivery"] == "delivered"
        shown = [caplog.text, lab.run("doctor").stdout, lab.run("status").stdout, metrics(lab.context).body.decode()]
    for text in shown:
        assert "lab@127.0.0.1" in text
    assert "s3cret" not in "".join([*shown, repr(lab.settings), repr(lab.settings.archives)])
    for path in lab.settings.data_dir.rglob("*"):
        if path.is_file():
            assert b"s3cret" not in path.read_bytes()


def test_a_mistyped_address_is_named_without_its_password():
    with pytest.raises(SettingError, match=r"'lab:…@pacs\.example\.org/dicom-web' is not AET@HOST:PORT"):
        load_settings(send_to=["lab:s3cret@pacs.example.org/dicom-web"])


def released_database(settings, *destinations):
    """Revision 0001, with one report that waits for each destination."""
    database = Database(database_url(settings))
    with database.write() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(files("migrations")))
        command.upgrade(config, "0001")
        schema = MetaData()
        schema.reflect(connection)

        def add(name, **given):
            blank = {"TEXT": "", "DATETIME": now(), "TIMESTAMP": now(), "BOOLEAN": False}
            needed = [column for column in schema.tables[name].c if not column.nullable and column.name != "id"]
            connection.execute(insert(schema.tables[name]), {c.name: blank.get(str(c.type), 1) for c in needed} | given)

        add("studies")
        add("slides", status="queued")
        add("jobs", status="queued")
        add("results", verdict="malignant")
        for name in destinations:
            add("deliveries", status="queued", destination=name, artifact="report.dcm")
            add("events", detail=f"report.dcm to {name}. The DICOMweb server answered with HTTP 503.")
    return database


def released_name(address):
    return re.sub(r"[^\w.@: -]+", "-", address)[:100]


@pytest.mark.parametrize(
    "address",
    [
        "https://lab:s3cret@pacs.example.org:8443/dicom-web",
        "https://lab@example.org:s3cret%2F:@s3cret@pacs.example.org/dicom-web",
        f"https://lab:s3cret@pacs.example.org/{'long/' * 20}dicom-web",
        f"https://lab:{'s3cret' * 20}@pacs.example.org/dicom-web",
        f"https://pacs.example.org:8443/{'long/' * 20}dicom-web",
        f"https://[2001:db8::1]:8443/{'long/' * 20}dicom-web",
        "PACS@192.0.2.9:104",
    ],
)
def test_waiting_deliveries_keep_their_destination_through_the_upgrade(tmp_path, database, address):
    settings = load_settings(data_dir=tmp_path, send_to=[address], **database)
    lab = Context(settings, released_database(settings, released_name(address)).upgrade())
    with lab.database.read() as connection:
        assert "s3cret" not in str([connection.execute(select(table)).all() for table in (deliveries, events)])
    rescue_orphans(lab)
    with lab.database.read() as connection:
        assert connection.scalars(select(deliveries.c.destination)).all() == settings.destination_names


def test_deliveries_under_an_old_and_a_new_password_become_one(tmp_path, database):
    addresses = [f"https://lab:{password}@pacs.example.org" for password in ("old", "new")]
    settings = load_settings(data_dir=tmp_path, send_to=addresses[1:], **database)
    with released_database(settings, *map(released_name, addresses)).upgrade().read() as connection:
        assert connection.scalars(select(deliveries.c.destination)).all() == settings.destination_names
