"""The lab's diagnoses, the label that each scan has from them, and the features that are kept for training."""

import re
import unicodedata

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

CURRENT_RESULTS = """
VIEW current_results AS
SELECT
    s.id, s.source, t.patient_id, t.patient_name, t.accession, s.container_id, t.study_uid, s.sender,
    s.received_at, s.status, s.verdict, s.reason,
    CASE WHEN r.familiar THEN r.malignancy END AS malignancy,
    r.familiar,
    CASE WHEN r.verdict <> 'indeterminate' THEN r.subtype END AS subtype,
    CASE WHEN r.familiar OR (r.malignancy IS NULL AND r.anomalous) THEN r.anomaly_score END AS anomaly_score,
    CASE WHEN r.familiar OR (r.malignancy IS NULL AND r.anomalous) THEN r.anomalous END AS anomalous,
    CASE WHEN r.familiar OR (r.malignancy IS NULL AND r.anomalous) THEN r.hlac_score END AS hlac_score,
    r.tissue_mm2, r.unread_mm2, r.corrupt_tiles, r.width_px, r.height_px, r.notes,
    r.model, r.device, r.seconds,
    CASE
        WHEN r.id IS NULL THEN NULL
        WHEN r.undeliverable IS NOT NULL THEN 'undeliverable'
        ELSE COALESCE((
            SELECT CASE WHEN d.status IN ('queued', 'running') THEN 'pending' ELSE d.status END
            FROM deliveries d
            WHERE d.result_id = r.id AND d.artifact = 'report.dcm' AND d.status <> 'cancelled'
            ORDER BY d.status = 'refused' DESC, d.status = 'delivered'
            LIMIT 1
        ), 'none')
    END AS delivery,
    COALESCE(r.undeliverable, (
        SELECT MAX(CASE
            WHEN d.status <> 'queued' THEN d.reason
            WHEN EXISTS (
                SELECT 1 FROM slides own, slides held WHERE own.source = s.source AND held.held_against_id = own.id
            ) THEN 'It waits while another version of the slide is held.'
            WHEN s.status <> 'analyzed' THEN 'It waits while the slide is analyzed again.'
            ELSE d.reason
        END)
        FROM deliveries d WHERE d.result_id = r.id AND d.artifact = 'report.dcm' AND d.status <> 'cancelled'
    )) AS delivery_reason,
    r.id AS result_id, r.supersedes_id, r.created_at AS analyzed_at,
    r.validated, r.validation, r.tissue, r.inked_mm2, COALESCE(r.is_whole_slide, s.is_whole_slide) AS is_whole_slide,
    s.state, s.version,
    g.label AS diagnosis
FROM slides s
JOIN studies t ON t.id = s.study_id
LEFT JOIN results r ON r.id = s.result_id AND s.verdict IS NOT NULL
LEFT JOIN slide_diagnoses g ON g.id = s.id
"""

SCANS_TO_KEY = """
SELECT s.id, t.accession, s.container_id FROM slides s JOIN studies t ON t.id = s.study_id
WHERE s.id > :last AND s.state NOT IN ('discarded', 'withdrawn', 'merged') ORDER BY s.id LIMIT 10000
"""
INDEXES = {
    "diagnoses": [["match_key"], ["accession_key"], ["patient_key"], ["standing", "id"]],
    "slide_diagnoses": [["accession_key"], ["barcode_key"], ["diagnosis_id"], ["label", "id"]],
}


def upgrade() -> None:
    op.create_table(
        "diagnoses",
        sa.Column("id", sa.Integer(), primary_key=True),
        *_required_text("accession", "container_id", "patient_id", "match_key"),
        sa.Column("accession_key", sa.Text()),
        sa.Column("patient_key", sa.Text()),
        *_required_text("label", "standing", "source", "recorded_by"),
        sa.Column("recorded_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("ended_by", sa.Text()),
        sa.Column("ended_at", sa.DateTime(timezone=True)),
        sqlite_autoincrement=True,
    )
    slide_diagnoses = op.create_table(
        "slide_diagnoses",
        _of_scan(),
        sa.Column("accession_key", sa.Text()),
        sa.Column("barcode_key", sa.Text()),
        sa.Column("diagnosis_id", sa.Integer(), sa.ForeignKey("diagnoses.id", ondelete="SET NULL")),
        sa.Column("label", sa.Text()),
    )
    op.create_table(
        "slide_features",
        _of_scan(),
        sa.Column("file_name", sa.Text(), nullable=False),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("feature_key", sa.Text(), nullable=False),
        sa.Column("stains", sa.JSON(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.UniqueConstraint("file_name", name=op.f("slide_features_unique_file_name")),
    )
    _key_the_scans(slide_diagnoses)
    for table, indexes in INDEXES.items():
        for columns in indexes:
            op.create_index(op.f(f"{table}_by_{'_'.join(columns)}"), table, columns)
    if op.get_bind().dialect.name == "postgresql":
        # Replacing keeps a hospital's grants, and the views that it built on this one.
        op.execute(f"CREATE OR REPLACE {CURRENT_RESULTS}")
    else:
        op.execute("DROP VIEW current_results")
        op.execute(f"CREATE {CURRENT_RESULTS}")


def _required_text(*names: str) -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text(), nullable=False) for name in names]


def _of_scan() -> sa.Column[int]:
    return sa.Column(
        "id", sa.Integer(), sa.ForeignKey("slides.id", ondelete="CASCADE"), primary_key=True, autoincrement=False
    )


def _key_the_scans(slide_diagnoses: sa.Table) -> None:
    connection, last_id = op.get_bind(), 0
    while scans := connection.execute(sa.text(SCANS_TO_KEY), {"last": last_id}).all():
        keyed = [
            {"id": scan_id, "accession_key": _key("a", accession), "barcode_key": _key("b", barcode)}
            for scan_id, accession, barcode in scans
        ]
        connection.execute(slide_diagnoses.insert(), keyed)
        last_id = scans[-1].id


def _key(prefix: str, identifier: str) -> str | None:
    """As the service made keys at this revision."""
    letters = unicodedata.normalize("NFKC", identifier).casefold()
    words = "".join(letter for letter in letters if unicodedata.category(letter) != "Cf").split()
    key = re.sub(r"^0*(\d+)(?:[.,]00?)?$", r"\1", re.sub(r"[\u2010-\u2015\u2212]", "-", " ".join(words)))
    return f"{prefix} {key}" if key else None
