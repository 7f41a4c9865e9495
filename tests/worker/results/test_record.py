"""Every output follows the one definition of the record."""

import json
from dataclasses import fields
from pathlib import Path

import pytest
from sqlalchemy import text

from dicom_io.network.errors import PeerError
from tests.support.service import Service, invoke, json_lines
from tests.support.slides import still
from worker.delivery.webhook import WebhookDestination
from worker.results.formats import CSV_FIELDS, WEBHOOK_FIELDS
from worker.results.record import Record, RegionRecord, ServiceRecord
from worker.web.server import create_app

DOCS = Path(__file__).parents[3] / "docs"
RELEASED_CSV = (
    "id,source,patient_id,patient_name,accession,container_id,sender,received_at,status,verdict,reason,malignancy,"
    "familiar,subtype,anomaly_score,anomalous,hlac_score,tissue_mm2,model,device,delivery,validated,tissue"
)


def names(kind):
    return {own.name for own in fields(kind)}


def notice_of(lab, result_id):
    return json.loads(WebhookDestination(None, 1).render(lab.context, result_id, "notice"))


@pytest.fixture
def empty_lab(tmp_path, database):
    lab = Service(tmp_path / "lab", **database)
    yield lab
    lab.close()


@pytest.mark.parametrize(("kind", "inherited"), [(Record, ()), (RegionRecord, ()), (ServiceRecord, names(Record))])
def test_the_manual_has_the_table_of_fields(kind, inherited):
    rows = (f"| `{own.name}` | {own.metadata['description']} |\n" for own in fields(kind) if own.name not in inherited)
    assert f"|---|---|\n{''.join(rows)}\n" in (DOCS / "results.md").read_text()


@pytest.mark.parametrize("name", WEBHOOK_FIELDS)
def test_the_manual_names_what_the_webhook_gets(name):
    assert f"`{name}`" in (DOCS / "archives.md").read_text().partition("## Webhook")[2]


def test_the_view_has_every_field_but_the_regions(empty_lab):
    with empty_lab.context.database.read() as connection:
        columns = set(connection.execute(text("SELECT * FROM current_results")).keys())
    assert columns == names(ServiceRecord) - {"regions"}


def test_csv_columns_keep_their_places():
    assert ",".join(CSV_FIELDS).startswith(RELEASED_CSV)


def test_no_two_fields_claim_one_csv_column():
    numbers = sorted(filter(None, (own.metadata["csv"] for own in fields(ServiceRecord))))
    assert numbers == list(range(1, len(numbers) + 1))


def test_the_openapi_schema_describes_every_field(tmp_path):
    schema = create_app(Service(tmp_path / "lab").context).openapi()["components"]["schemas"]["ServiceRecord"]
    described = {name: entry["description"] for name, entry in schema["properties"].items()}
    assert described == {own.name: own.metadata["description"] for own in fields(ServiceRecord)}


def test_analyze_prints_every_field_of_a_skipped_file_too(model_dir, tmp_path):
    paths = still(tmp_path), still(tmp_path, 1, Modality="CT")
    records = json_lines(invoke("analyze", *paths, "--model", model_dir, "--json").stdout)
    assert [set(record) for record in records] == [names(Record)] * 2


def test_a_result_that_was_superseded_after_the_claim_gets_no_notice(service, tmp_path):
    lab = service()
    lab.take(still(tmp_path))
    lab.work()
    lab.run("reanalyze", 1)
    lab.work()
    with pytest.raises(PeerError, match="Superseded"):
        notice_of(lab, 1)
