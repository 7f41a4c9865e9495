"""The lifecycle alone writes state, along its transitions, and the database holds it to that."""

import ast
from pathlib import Path

import pytest
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError

from tests.support.slides import still
from worker.config.settings import load_settings
from worker.lifecycle import deliveries, jobs, scans
from worker.storage.database import Database, database_url
from worker.storage.states import DeliveryStatus, JobStatus, State
from worker.storage.tables import metadata

WORKER = Path(scans.__file__).parents[1]
STATE_TABLES = {"studies", "slides", "instances", "jobs", "results", "deliveries", "cases", "slide_cases", "sign_offs"}
# It copies whole databases, and changes no value.
COPIER = WORKER / "upkeep/copying.py"


def written_tables(source):
    """A table that is not named in the call could be any."""
    writers = {"insert", "update", "delete"}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id in writers:
            yield ast.unparse(node.args[0])
        elif isinstance(node, ast.Attribute) and node.attr in writers and ast.unparse(node.value) in metadata.tables:
            yield ast.unparse(node.value)
        elif isinstance(node, ast.Constant) and str(node.value).lstrip().startswith(("INSERT ", "UPDATE ", "DELETE ")):
            yield from STATE_TABLES & set(node.value.split())


@pytest.mark.parametrize("source", ["update(jobs)", "jobs.delete()", "text('UPDATE jobs SET x = 1')"])
def test_a_writer_is_found(source):
    assert list(written_tables(source)) == ["jobs"]


def test_no_other_module_writes_state():
    others = [path for path in WORKER.rglob("*.py") if path.parent.name != "lifecycle" and path != COPIER]
    written = {(path.name, table) for path in others for table in written_tables(path.read_text())}
    assert ("tokens.py", "tokens") in written
    assert [entry for entry in written if entry[1] not in set(metadata.tables) - STATE_TABLES] == []


@pytest.mark.parametrize(("module", "states"), [(scans, State), (jobs, JobStatus), (deliveries, DeliveryStatus)])
def test_every_state_has_its_transitions_and_can_be_reached(module, states):
    assert set(module.TRANSITIONS) == set().union(*module.TRANSITIONS.values()) == set(states)


def test_a_scan_cannot_skip_a_state(service, tmp_path):
    lab = service()
    lab.take(still(tmp_path))
    with pytest.raises(scans.TransitionError), lab.context.database.write() as connection:
        scans.move(connection, 1, State.CONFLICT)


@pytest.mark.parametrize(
    "columns",
    [
        {"state": "conflict"},
        {"state": "failed", "status": "failed"},
        {"state": "queued", "status": "queued", "verdict": None},
        {"held_against_id": 1},
    ],
    ids=["another status", "failed with a verdict", "a hidden result", "held without a conflict"],
)
def test_the_database_refuses_a_state_that_cannot_be(service, database, tmp_path, columns):
    lab = service(**database)
    lab.take(still(tmp_path))
    lab.work()
    with pytest.raises(IntegrityError):
        lab.change("slides", **columns)


# Status, reason, set aside, has an earlier result; and the state that it becomes.
OLD_SCANS = [
    ("failed", "Held: …", True, False, "conflict"),
    ("failed", "An operator cancelled the analysis.", False, False, "cancelled"),
    ("failed", "An operator cancelled the analysis.", False, True, "analyzed"),
    ("failed", "Gave up.", False, True, "reanalysis_failed"),
    ("queued", None, False, True, "queued"),
    ("skipped", "Withdrawn: slide 2 is the right version.", True, True, "withdrawn"),
    ("skipped", "Its images replaced those of slide 1.", True, False, "merged"),
    ("skipped", "An operator discarded it.", True, False, "discarded"),
    ("skipped", "It is erased, and its id must not come back.", False, False, None),
]
OLD_ROWS = """
INSERT INTO slides (study_id, source, is_whole_slide, container_id, sender, received_at, active_at, status, reason,
priority, deliver, unsettled, incomplete, set_aside, suspicion) VALUES (1, '1', true, '', '', :at, :at, :status,
:reason, 2, true, false, false, :set_aside, 2);
INSERT INTO jobs (slide_id, shadow, progress, status, priority, attempts, created_at, due_at)
VALUES (:id, false, 1, 'analyzed', 2, 1, :at, :at);
INSERT INTO results (job_id, slide_id, shadow, created_at, verdict, malignancy, familiar, corrupt_tiles, width_px,
height_px, model, device, seconds, notes) VALUES (:id, :id, false, :at, 'malignant', 0.5, true, 0, 1, 1, 'm', 'cpu',
'{}', '[]');
INSERT INTO deliveries (result_id, destination, artifact, refusals, status, priority, attempts, created_at, due_at)
SELECT id, 'pacs', 'report.dcm', 0, 'queued', 2, 0, created_at, created_at FROM results WHERE id = :id AND :has_result;
UPDATE slides SET result_id = id WHERE id = :id AND :has_result
"""


@pytest.fixture
def upgraded(service, database, tmp_path):
    old = Database(database_url(load_settings(None, data_dir=tmp_path, **database))).upgrade("0001")
    with old.write() as connection:
        connection.execute(
            text("INSERT INTO studies (study_uid, patient_id, patient_name, accession) VALUES ('', '', '', '')")
        )
        for number, scan in enumerate(OLD_SCANS, 1):
            values = dict(zip(("status", "reason", "set_aside", "has_result"), scan, strict=False))
            for statement in OLD_ROWS.split(";"):
                connection.execute(text(statement), {"id": number, "at": "2026-01-01 00:00:00", **values})
        connection.execute(text(f"DELETE FROM slides WHERE id = {len(OLD_SCANS)}"))
        connection.execute(text("CREATE VIEW hospital AS SELECT id, status FROM current_results"))
        if not old.is_sqlite:
            connection.execute(text("GRANT SELECT ON current_results TO pg_monitor"))
    old.upgrade().engine.dispose()
    return service(**database, data_dir=str(tmp_path))


def test_the_upgrade_names_the_states_and_brings_hidden_results_back(upgraded):
    assert [row.state for row in upgraded.rows("slides")] == [scan[-1] for scan in OLD_SCANS[:-1]]
    assert [row.id for row in upgraded.rows("slides") if row.suspicion == 4.5] == [3, 4, 5]
    assert [record["id"] for record in upgraded.records() if record["verdict"]] == [3, 4, 5]
    assert [row.result_id for row in upgraded.rows("deliveries") if row.status == "queued"] == [3, 4, 5]


def test_the_upgrade_keeps_ids_views_and_grants(upgraded, tmp_path):
    upgraded.take(still(tmp_path / "sent"))
    assert upgraded.rows("slides")[-1].id == len(OLD_SCANS) + 1
    with upgraded.context.database.read() as connection:
        assert connection.scalar(text("SELECT COUNT(*) FROM hospital")) == len(OLD_SCANS)
        if upgraded.context.database.is_sqlite:
            indexes = dict(connection.execute(text("SELECT name, sql FROM sqlite_master WHERE type = 'index'")).all())
            for index in metadata.tables["slides"].indexes:
                assert ("WHERE" in indexes[index.name]) == (index.dialect_options["sqlite"]["where"] is not None)
        else:
            assert connection.scalar(text("SELECT has_table_privilege('pg_monitor', 'current_results', 'SELECT')"))
