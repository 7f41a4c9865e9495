"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

# Documented in docs/results.md. Later revisions may add columns, and never change or drop one.
CURRENT_RESULTS = """
CREATE VIEW current_results AS
SELECT
    s.id, s.source, t.patient_id, t.patient_name, t.accession, s.container_id, t.study_uid, s.sender,
    s.received_at, s.status, s.verdict, s.reason, r.malignancy, r.familiar, r.subtype, r.anomaly_score,
    r.anomalous, r.hlac_score, r.tissue_mm2, r.unread_mm2, r.corrupt_tiles, r.width_px, r.height_px, r.notes,
    r.model, r.device, r.seconds,
    CASE
        WHEN r.id IS NULL THEN NULL
        WHEN r.undeliverable IS NOT NULL THEN 'undeliverable'
        ELSE COALESCE((
            SELECT CASE WHEN d.status IN ('queued', 'running') THEN 'pending' ELSE d.status END
            FROM deliveries d
            WHERE d.result_id = r.id AND d.artifact = 'report.dcm'
            ORDER BY d.status = 'refused' DESC, d.status = 'delivered'
            LIMIT 1
        ), 'none')
    END AS delivery,
    COALESCE(r.undeliverable, (
        SELECT MAX(d.reason) FROM deliveries d WHERE d.result_id = r.id AND d.artifact = 'report.dcm'
    )) AS delivery_reason,
    r.id AS result_id, r.supersedes_id, r.created_at AS analyzed_at
FROM slides s
JOIN studies t ON t.id = s.study_id
LEFT JOIN results r ON r.id = s.result_id AND s.status = 'analyzed'
"""


def upgrade() -> None:
    op.create_table(
        "flags",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("flags_pk")),
        sa.UniqueConstraint("name", name=op.f("flags_unique_name")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "retrievals",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("series_sha256", sa.Text(), nullable=False),
        sa.Column("deliver", sa.Boolean(), nullable=False),
        sa.Column("asked_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("done", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("retrievals_pk")),
        sa.UniqueConstraint("series_sha256", name=op.f("retrievals_unique_series_sha256")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "studies",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_uid", sa.Text(), nullable=False),
        sa.Column("patient_id", sa.Text(), nullable=False),
        sa.Column("patient_name", sa.Text(), nullable=False),
        sa.Column("accession", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("studies_pk")),
        sa.UniqueConstraint(
            "study_uid", "patient_id", "patient_name", "accession", name=op.f("studies_unique_study_uid")
        ),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("studies_by_accession"), "studies", ["accession"])
    op.create_index(op.f("studies_by_patient_id"), "studies", ["patient_id"])
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("role", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint("kind IN ('token', 'link', 'session')", name=op.f("tokens_kind")),
        sa.CheckConstraint("role IN ('store', 'viewer', 'reviewer', 'operator')", name=op.f("tokens_role")),
        sa.PrimaryKeyConstraint("id", name=op.f("tokens_pk")),
        sa.UniqueConstraint("sha256", name=op.f("tokens_unique_sha256")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("tokens_by_name"), "tokens", ["name"])
    op.create_table(
        "workers",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("task", sa.Text(), nullable=False),
        sa.Column("device", sa.Text()),
        sa.Column("heartbeat_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("workers_pk")),
        sa.UniqueConstraint("name", name=op.f("workers_unique_name")),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "slides",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("study_id", sa.Integer(), nullable=False),
        sa.Column("source", sa.Text(), nullable=False),
        sa.Column("is_whole_slide", sa.Boolean(), nullable=False),
        sa.Column("container_id", sa.Text(), nullable=False),
        sa.Column("sender", sa.Text(), nullable=False),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("active_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("deliver", sa.Boolean(), nullable=False),
        sa.Column("unsettled", sa.Boolean(), nullable=False),
        sa.Column("incomplete", sa.Boolean(), nullable=False),
        sa.Column("input_key", sa.Text()),
        sa.Column("held_against_id", sa.Integer()),
        sa.Column("set_aside", sa.Boolean(), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("purged_at", sa.DateTime(timezone=True)),
        sa.Column("result_id", sa.Integer()),
        sa.Column("verdict", sa.Text()),
        sa.Column("anomalous", sa.Boolean()),
        sa.Column("score", sa.Double()),
        sa.Column("model", sa.Text()),
        sa.Column("suspicion", sa.Double(), nullable=False),
        sa.CheckConstraint("(status = 'analyzed') = (verdict IS NOT NULL)", name=op.f("slides_verdict")),
        sa.CheckConstraint(
            "status IN ('receiving', 'queued', 'running', 'analyzed', 'skipped', 'failed')", name=op.f("slides_status")
        ),
        sa.ForeignKeyConstraint(
            ["held_against_id"], ["slides.id"], name=op.f("slides_held_against_id_fk"), ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["study_id"], ["studies.id"], name=op.f("slides_study_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("slides_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(
        "slides_by_anomalous_suspicion",
        "slides",
        ["anomalous", "suspicion", "id", "received_at", "score", "status", "verdict", "sender", "model"],
        sqlite_where=sa.text("anomalous IS NOT NULL"),
        postgresql_where=sa.text("anomalous IS NOT NULL"),
    )
    op.create_index(op.f("slides_by_container_id"), "slides", ["container_id"])
    op.create_index(
        "slides_by_model_received_at",
        "slides",
        ["model", "received_at", "id", "suspicion", "score", "status", "verdict", "anomalous", "sender"],
        sqlite_where=sa.text("model IS NOT NULL"),
        postgresql_where=sa.text("model IS NOT NULL"),
    )
    op.create_index(
        "slides_by_model_suspicion",
        "slides",
        ["model", "suspicion", "id", "received_at", "score", "status", "verdict", "anomalous", "sender"],
        sqlite_where=sa.text("model IS NOT NULL"),
        postgresql_where=sa.text("model IS NOT NULL"),
    )
    op.create_index(
        "slides_by_received_at",
        "slides",
        ["received_at", "id", "suspicion", "score", "status", "verdict", "anomalous", "sender", "model"],
    )
    op.create_index(
        "slides_by_sender_received_at",
        "slides",
        ["sender", "received_at", "id", "suspicion", "score", "status", "verdict", "anomalous", "model"],
    )
    op.create_index(
        "slides_by_sender_suspicion",
        "slides",
        ["sender", "suspicion", "id", "received_at", "score", "status", "verdict", "anomalous", "model"],
    )
    op.create_index(op.f("slides_by_source"), "slides", ["source"])
    op.create_index(
        "slides_by_status_suspicion",
        "slides",
        ["status", "suspicion", "id", "received_at", "score", "verdict", "anomalous", "sender", "model"],
    )
    op.create_index(op.f("slides_by_study_id"), "slides", ["study_id"])
    op.create_index(
        "slides_by_suspicion",
        "slides",
        ["suspicion", "id", "received_at", "score", "status", "verdict", "anomalous", "sender", "model"],
    )
    op.create_index(
        "slides_held",
        "slides",
        ["held_against_id"],
        sqlite_where=sa.text("held_against_id IS NOT NULL"),
        postgresql_where=sa.text("held_against_id IS NOT NULL"),
    )
    op.create_index(
        "slides_unpurged",
        "slides",
        ["finished_at"],
        sqlite_where=sa.text("purged_at IS NULL"),
        postgresql_where=sa.text("purged_at IS NULL"),
    )
    op.create_index(
        "slides_unsettled",
        "slides",
        ["active_at"],
        sqlite_where=sa.text("unsettled"),
        postgresql_where=sa.text("unsettled"),
    )
    op.create_table(
        "events",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("slide_id", sa.Integer()),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text()),
        sa.Column("detail", sa.Text()),
        sa.ForeignKeyConstraint(["slide_id"], ["slides.id"], name=op.f("events_slide_id_fk"), ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id", name=op.f("events_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("events_by_slide_id"), "events", ["slide_id"])
    op.create_table(
        "instances",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("slide_id", sa.Integer(), nullable=False),
        sa.Column("file_name", sa.Text()),
        sa.Column("size_bytes", sa.BigInteger(), nullable=False),
        sa.Column("sha256", sa.Text()),
        sa.Column("received_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("set_aside", sa.Boolean(), nullable=False),
        sa.Column("sop_class_uid", sa.Text(), nullable=False),
        sa.Column("sop_instance_uid", sa.Text(), nullable=False),
        sa.Column("series_uid", sa.Text(), nullable=False),
        sa.Column("frame_of_reference_uid", sa.Text(), nullable=False),
        sa.Column("width_px", sa.BigInteger(), nullable=False),
        sa.Column("height_px", sa.BigInteger(), nullable=False),
        sa.Column("mpp", sa.Double()),
        sa.Column("origin_x_mm", sa.Double()),
        sa.Column("origin_y_mm", sa.Double()),
        sa.Column("frame_count", sa.BigInteger(), nullable=False),
        sa.Column("full_frame_count", sa.BigInteger()),
        sa.Column("concatenation_uid", sa.Text()),
        sa.Column("concatenation_total", sa.BigInteger()),
        sa.Column("frame_offset", sa.BigInteger(), nullable=False),
        sa.Column("skip_reason", sa.Text()),
        sa.ForeignKeyConstraint(["slide_id"], ["slides.id"], name=op.f("instances_slide_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("instances_pk")),
        sa.UniqueConstraint("file_name", name=op.f("instances_unique_file_name")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("instances_by_series_uid"), "instances", ["series_uid"])
    op.create_index(op.f("instances_by_slide_id"), "instances", ["slide_id"])
    op.create_index(op.f("instances_by_sop_instance_uid"), "instances", ["sop_instance_uid"])
    op.create_index(
        "instances_one_in_use",
        "instances",
        ["sop_instance_uid"],
        unique=True,
        sqlite_where=sa.text("NOT set_aside"),
        postgresql_where=sa.text("NOT set_aside"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("slide_id", sa.Integer(), nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.Column("progress", sa.Double(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("published_at", sa.DateTime(timezone=True)),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("worker", sa.Text()),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        sa.CheckConstraint(
            "status IN ('queued', 'running', 'analyzed', 'skipped', 'failed', 'cancelled')", name=op.f("jobs_status")
        ),
        sa.ForeignKeyConstraint(["slide_id"], ["slides.id"], name=op.f("jobs_slide_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("jobs_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("jobs_by_finished_at"), "jobs", ["finished_at"])
    op.create_index(op.f("jobs_by_slide_id"), "jobs", ["slide_id"])
    op.create_index(op.f("jobs_by_status_priority_id"), "jobs", ["status", "priority", "id"])
    op.create_index(
        "jobs_one_active",
        "jobs",
        ["slide_id", "shadow"],
        unique=True,
        sqlite_where=sa.text("status IN ('queued', 'running')"),
        postgresql_where=sa.text("status IN ('queued', 'running')"),
    )
    op.create_table(
        "results",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("job_id", sa.Integer(), nullable=False),
        sa.Column("slide_id", sa.Integer(), nullable=False),
        sa.Column("shadow", sa.Boolean(), nullable=False),
        sa.Column("supersedes_id", sa.Integer()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("verdict", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("malignancy", sa.Double()),
        sa.Column("familiar", sa.Boolean()),
        sa.Column("subtype", sa.Text()),
        sa.Column("anomaly_score", sa.Double()),
        sa.Column("anomalous", sa.Boolean()),
        sa.Column("hlac_score", sa.Double()),
        sa.Column("tissue_mm2", sa.Double()),
        sa.Column("unread_mm2", sa.Double()),
        sa.Column("corrupt_tiles", sa.Integer(), nullable=False),
        sa.Column("width_px", sa.BigInteger(), nullable=False),
        sa.Column("height_px", sa.BigInteger(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("device", sa.Text(), nullable=False),
        sa.Column("seconds", sa.JSON(), nullable=False),
        sa.Column("notes", sa.JSON(), nullable=False),
        sa.Column("undeliverable", sa.Text()),
        sa.CheckConstraint(
            "verdict <> 'benign' OR anomalous IS NOT TRUE", name=op.f("results_anomalous_is_not_benign")
        ),
        sa.CheckConstraint("verdict IN ('malignant', 'benign', 'indeterminate')", name=op.f("results_verdict")),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name=op.f("results_job_id_fk"), ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["slide_id"], ["slides.id"], name=op.f("results_slide_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("results_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("results_by_job_id"), "results", ["job_id"], unique=True)
    op.create_index(op.f("results_by_shadow"), "results", ["shadow"])
    op.create_index(op.f("results_by_slide_id"), "results", ["slide_id"])
    op.create_table(
        "artifacts",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name=op.f("artifacts_result_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("artifacts_pk")),
        sa.UniqueConstraint("result_id", "name", name=op.f("artifacts_unique_result_id")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("artifacts_by_result_id"), "artifacts", ["result_id"])
    op.create_table(
        "deliveries",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("destination", sa.Text(), nullable=False),
        sa.Column("artifact", sa.Text(), nullable=False),
        sa.Column("refusals", sa.Integer(), nullable=False),
        sa.Column("transaction_uid", sa.Text()),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("published_at", sa.DateTime(timezone=True)),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("worker", sa.Text()),
        sa.Column("lease_until", sa.DateTime(timezone=True)),
        sa.CheckConstraint(
            "status IN ('awaiting_release', 'queued', 'running', 'delivered', 'refused', 'cancelled', 'to_remove')",
            name=op.f("deliveries_status"),
        ),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name=op.f("deliveries_result_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("deliveries_pk")),
        sa.UniqueConstraint("result_id", "destination", "artifact", name=op.f("deliveries_unique_result_id")),
        sa.UniqueConstraint("transaction_uid", name=op.f("deliveries_unique_transaction_uid")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("deliveries_by_finished_at"), "deliveries", ["finished_at"])
    op.create_index(op.f("deliveries_by_result_id"), "deliveries", ["result_id"])
    op.create_index(op.f("deliveries_by_status_destination_id"), "deliveries", ["status", "destination", "id"])
    op.create_table(
        "regions",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("rank", sa.Integer(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("malignancy", sa.Double()),
        sa.Column("anomaly_score", sa.Double()),
        sa.Column("area_mm2", sa.Double(), nullable=False),
        sa.Column("outline_px", sa.JSON(), nullable=False),
        sa.Column("outline_mm", sa.JSON(none_as_null=True)),
        sa.ForeignKeyConstraint(["result_id"], ["results.id"], name=op.f("regions_result_id_fk"), ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name=op.f("regions_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("regions_by_result_id"), "regions", ["result_id"])
    op.create_table(
        "review_fields",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("result_id", sa.Integer(), nullable=False),
        sa.Column("why", sa.Text(), nullable=False),
        sa.Column("x_px", sa.BigInteger(), nullable=False),
        sa.Column("y_px", sa.BigInteger(), nullable=False),
        sa.Column("width_px", sa.BigInteger(), nullable=False),
        sa.Column("height_px", sa.BigInteger(), nullable=False),
        sa.Column("artifact", sa.Text(), nullable=False),
        sa.Column("mpp", sa.Double(), nullable=False),
        sa.Column("malignancy", sa.Double()),
        sa.Column("label", sa.Text()),
        sa.Column("labeled_by", sa.Text()),
        sa.Column("labeled_at", sa.DateTime(timezone=True)),
        sa.CheckConstraint("label IN ('normal', 'benign', 'malignant')", name=op.f("review_fields_label")),
        sa.ForeignKeyConstraint(
            ["result_id"], ["results.id"], name=op.f("review_fields_result_id_fk"), ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name=op.f("review_fields_pk")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("review_fields_by_label"), "review_fields", ["label"])
    op.create_index(op.f("review_fields_by_result_id"), "review_fields", ["result_id"])
    op.execute(CURRENT_RESULTS)
