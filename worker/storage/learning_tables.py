"""The tables that training from the service reads: diagnoses, and the features that are kept."""

from sqlalchemy import JSON, BigInteger, Column, ForeignKey, Index, Integer, Table, Text, text

from worker.storage.tables import UtcTime, metadata, now

_IS_SIGNED = text("signed_id IS NOT NULL")


def _of_scan() -> Column[int]:
    """The table has at most one row for a scan, under the scan's id."""
    return Column("id", ForeignKey("slides.id", ondelete="CASCADE"), primary_key=True, autoincrement=False)


# Rows are ended and never changed, so they are their own history. Only `standing` follows the scans.
diagnoses = Table(
    "diagnoses",
    metadata,
    Column("id", Integer, primary_key=True),
    # As they were written; empty if they were not.
    *(Column(name, Text, nullable=False) for name in ("accession", "container_id", "patient_id")),
    # From `worker.storage.identifiers`.
    Column("match_key", Text, nullable=False, index=True),
    Column("accession_key", Text, index=True),
    Column("patient_key", Text, index=True),
    Column("label", Text, nullable=False),
    Column("standing", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("recorded_by", Text, nullable=False),
    Column("recorded_at", UtcTime, nullable=False, default=now),
    Column("ended_by", Text),
    Column("ended_at", UtcTime),
    Index(None, "standing", "id"),
    sqlite_autoincrement=True,
)

# One row for each scan that is not retired, so that neither matching nor reading has to search.
slide_diagnoses = Table(
    "slide_diagnoses",
    metadata,
    _of_scan(),
    Column("accession_key", Text, index=True),
    Column("barcode_key", Text, index=True),
    # The diagnosis that gave the label. Without a label, it is one that is in conflict.
    Column("diagnosis_id", ForeignKey("diagnoses.id", ondelete="SET NULL"), index=True),
    Column("label", Text),
    # The diagnosis of its latest sign-off, which it has wherever the lab's own says nothing.
    Column("signed_id", Integer),
    Index(None, "label", "id"),
    Index("slide_diagnoses_signed", "signed_id", sqlite_where=_IS_SIGNED, postgresql_where=_IS_SIGNED),
)

slide_features = Table(
    "slide_features",
    metadata,
    _of_scan(),
    Column("file_name", Text, nullable=False, unique=True),
    Column("size_bytes", BigInteger, nullable=False),
    Column("feature_key", Text, nullable=False),
    Column("stains", JSON, nullable=False),
    Column("created_at", UtcTime, nullable=False, default=now),
)
