"""A result has its scan's quality and scanner, and a region its hot spot and diameter. Earlier ones have nulls."""

from typing import Any

import sqlalchemy as sa
from alembic import op
from sqlalchemy.types import TypeEngine

revision = "0006"
down_revision = "0005"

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
    g.label AS diagnosis,
    r.needs_rescan, r.rescan_reason, r.looks_like_he, r.blurred_mm2, r.folded_mm2, r.unscanned_mm2,
    r.stain_color, r.stain_strength, r.scanner
FROM slides s
JOIN studies t ON t.id = s.study_id
LEFT JOIN results r ON r.id = s.result_id AND s.verdict IS NOT NULL
LEFT JOIN slide_diagnoses g ON g.id = s.id
"""

COLUMNS: dict[str, dict[str, type[TypeEngine[Any]]]] = {
    "results": {
        "needs_rescan": sa.Boolean,
        "looks_like_he": sa.Boolean,
        "blurred_mm2": sa.Double,
        "folded_mm2": sa.Double,
        "unscanned_mm2": sa.Double,
        "stain_strength": sa.Double,
        "rescan_reason": sa.Text,
        "stain_color": sa.Text,
        "scanner": sa.Text,
    },
    "regions": {"artifact": sa.Text, "diameter_mm": sa.Double, "hot_spot_px": sa.JSON},
    "slides": {"needs_rescan": sa.Boolean},
}
WORKLIST_COLUMNS = ("id", "suspicion", "received_at", "score", "status", "verdict", "anomalous", "sender", "model")


def upgrade() -> None:
    for table, columns in COLUMNS.items():
        for name, kind in columns.items():
            op.add_column(table, sa.Column(name, kind()))
    is_checked = sa.text("needs_rescan IS NOT NULL")
    for order in ("suspicion", "received_at"):
        op.create_index(
            f"slides_by_needs_rescan_{order}",
            "slides",
            list(dict.fromkeys(["needs_rescan", order, *WORKLIST_COLUMNS])),
            sqlite_where=is_checked,
            postgresql_where=is_checked,
        )
    if op.get_bind().dialect.name == "postgresql":
        # Replacing keeps a hospital's grants, and the views that it built on this one.
        op.execute(f"CREATE OR REPLACE {CURRENT_RESULTS}")
    else:
        op.execute("DROP VIEW current_results")
        op.execute(f"CREATE {CURRENT_RESULTS}")
