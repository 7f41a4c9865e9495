"""A label belongs to a place on its scan, and keeps its own pictures."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"

# Several analyses of one version of a scan may have offered a place. The last word on it stands, even "cleared".
LAST_WORDS = """
CREATE TEMPORARY TABLE last_words AS
SELECT * FROM (
    SELECT *, ROW_NUMBER() OVER (
        PARTITION BY slide_id, replacements, x_px, y_px, width_px, height_px
        ORDER BY labeled_at IS NULL, labeled_at DESC, id DESC
    ) AS lateness
    FROM (
        SELECT f.*, r.slide_id, r.width_px AS image_width_px, r.created_at, (
            SELECT COUNT(*) FROM events e WHERE e.slide_id = r.slide_id AND e.kind = 'replaced' AND e.at < r.created_at
        ) AS replacements
        FROM review_fields f JOIN results r ON r.id = f.result_id
        WHERE f.labeled_at IS NOT NULL OR f.label IS NOT NULL
    ) AS offers
) AS ranked
WHERE lateness = 1 AND label IS NOT NULL
"""
KEY = "'field-' || w.replacements || '-' || w.x_px || '-' || w.y_px || '-' || w.width_px || '-' || w.height_px"
COPY_LABELS = f"""
INSERT INTO annotations (
    slide_id, key, replacements, image_width_px, x_px, y_px, width_px, height_px, label, revision,
    labeled_by, labeled_at
)
SELECT slide_id, {KEY}, replacements, image_width_px, x_px, y_px, width_px, height_px, label, 1, labeled_by,
    COALESCE(labeled_at, created_at)
FROM last_words w ORDER BY id
"""
COPY_PICTURES = f"""
INSERT INTO annotation_pictures (annotation_id, mpp, content)
SELECT a.id, w.mpp, p.content FROM last_words w
JOIN annotations a ON a.slide_id = w.slide_id AND a.key = {KEY}
JOIN artifacts p ON p.result_id = w.result_id AND p.name = w.artifact
ORDER BY a.id
"""


def upgrade() -> None:
    op.create_table(
        "annotations",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("slide_id", sa.Integer(), sa.ForeignKey("slides.id", ondelete="CASCADE"), nullable=False, index=True),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("replacements", sa.Integer(), nullable=False),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in ("image_width_px", "x_px", "y_px", "width_px", "height_px")
        ),
        sa.Column("outline_px", sa.JSON(none_as_null=True)),
        sa.Column("label", sa.Text()),
        sa.Column("revision", sa.Integer(), nullable=False),
        sa.Column("labeled_by", sa.Text()),
        sa.Column("labeled_at", sa.DateTime(timezone=True), nullable=False),
        sa.CheckConstraint("label IN ('normal', 'benign', 'malignant')", name=op.f("annotations_label")),
        sa.UniqueConstraint("slide_id", "key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "annotation_pictures",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column(
            "annotation_id",
            sa.Integer(),
            sa.ForeignKey("annotations.id", ondelete="CASCADE"),
            nullable=False,
            index=True,
        ),
        sa.Column("mpp", sa.Double(), nullable=False),
        sa.Column("content", sa.LargeBinary(), nullable=False),
        sqlite_autoincrement=True,
    )
    for statement in (LAST_WORDS, COPY_LABELS, COPY_PICTURES, "DROP TABLE last_words"):
        op.execute(statement)
    op.drop_index("review_fields_by_label", "review_fields")
    if op.get_bind().dialect.name == "postgresql":
        _drop_label_columns()
    else:
        _rebuild_sqlite(op.get_bind())


def _rebuild_sqlite(connection: sa.Connection) -> None:
    """The rebuilt table must not give out an erased field's id again, nor trip over a hospital's view of it."""
    last_id = connection.scalar(sa.text("SELECT seq FROM sqlite_sequence WHERE name = 'review_fields'"))
    op.execute("PRAGMA legacy_alter_table = ON")
    _drop_label_columns()
    op.execute("PRAGMA legacy_alter_table = OFF")
    op.execute("DELETE FROM sqlite_sequence WHERE name = 'review_fields'")
    if last_id:
        connection.execute(sa.text("INSERT INTO sqlite_sequence VALUES ('review_fields', :id)"), {"id": last_id})


def _drop_label_columns() -> None:
    with op.batch_alter_table("review_fields", table_kwargs={"sqlite_autoincrement": True}) as fields:
        fields.drop_constraint(op.f("review_fields_label"), type_="check")
        for name in ("label", "labeled_by", "labeled_at"):
            fields.drop_column(name)
