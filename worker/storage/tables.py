"""The schema. `migrations/` creates it, and a test holds the two together."""

from datetime import UTC, datetime
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
    UniqueConstraint,
    false,
    text,
)

from worker.storage.states import (
    RETIRED,
    DeliveryStatus,
    FileStatus,
    JobStatus,
    Priority,
    State,
    Status,
)

MAX_ID = 2**31 - 1


# Scans that keep their pixels until an operator acts, although their status is not `failed`.
LINGERING = "incomplete OR state = 'reanalysis_failed'"


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite stores no time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: object) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: object) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


metadata = MetaData(
    naming_convention={
        "pk": "%(table_name)s_pk",
        "ix": "%(table_name)s_by_%(column_0_N_name)s",
        "uq": "%(table_name)s_unique_%(column_0_name)s",
        "fk": "%(table_name)s_%(column_0_name)s_fk",
        "ck": "%(table_name)s_%(constraint_name)s",
    }
)


def _table(name: str, *columns: Any) -> Table:
    # Without AUTOINCREMENT, SQLite would give an erased row's id to the next patient.
    return Table(name, metadata, Column("id", Integer, primary_key=True), *columns, sqlite_autoincrement=True)


def _required(name: str, kind: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, nullable=False, **options)


def _owner(name: str, table: str, **options: Any) -> Column[Any]:
    return Column(name, ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False, index=True, **options)


def _among(name: str, allowed: Any) -> str:
    return f"{name} IN ({', '.join(repr(str(entry)) for entry in allowed)})"


def _one_of(name: str, allowed: Any) -> CheckConstraint:
    return CheckConstraint(_among(name, allowed), name=name)


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


def _leased() -> list[Any]:
    """The columns that `worker.lifecycle.claims` works on."""
    return [
        _required("status", Text, default=Status.QUEUED),
        Column("reason", Text),
        _required("priority", Integer, default=Priority.NORMAL),
        _required("attempts", Integer, default=0),
        _required("created_at", UtcTime, default=now),
        _required("due_at", UtcTime, default=now),
        Column("published_at", UtcTime),
        Column("started_at", UtcTime),
        Column("finished_at", UtcTime, index=True),
        Column("worker", Text),
        Column("lease_until", UtcTime),
    ]


studies = _table(
    "studies",
    _required("study_uid", Text),
    _required("patient_id", Text, index=True),
    _required("patient_name", Text),
    _required("accession", Text, index=True),
    UniqueConstraint("study_uid", "patient_id", "patient_name", "accession"),
)

# The worklist's order. A score from 0 to 1 is added within a verdict.
SUSPICION_OF_VERDICT = {"malignant": 4, "indeterminate": 2, "benign": 0}
UNKNOWN_SUSPICION, SKIPPED_SUSPICION = 2, -1
# An indeterminate scan that is anomalous or scores high lies between this and the malignant ones.
# Until a model is validated, that is the only way for a cancer to come first.
ANOMALOUS_SUSPICION, HIGH_SCORE = 3, 0.5
# What the worklist filters and sorts by. They repeat the current result, so that one index serves a page.
WORKLIST_COLUMNS = ("id", "suspicion", "received_at", "score", "status", "verdict", "anomalous", "sender", "model")
# For each order, the filters that have an index in it. The other filters say little about where a row sorts.
# The first that a search has picks the index. `needs_rescan` is in no index but its own, so it comes first.
LEADING_FILTERS = {
    "suspicion": ("needs_rescan", "anomalous", "model", "sender", "status"),
    "received_at": ("needs_rescan", "model", "sender"),
}


def _worklist_index(*leading: str) -> Index:
    """It holds every filter, so that a search never visits the table. Rows without a result stay out where they can."""
    name, columns = f"slides_by_{'_'.join(leading)}", dict.fromkeys([*leading, *WORKLIST_COLUMNS])
    if leading[0] in ("needs_rescan", "anomalous", "model"):
        return _partial(name, *columns, where=f"{leading[0]} IS NOT NULL")
    return Index(name, *columns)


scans = _table(
    "slides",
    _owner("study_id", "studies"),
    _required("source", Text, index=True),
    _required("is_whole_slide", Boolean),
    _required("container_id", Text, index=True),
    _required("sender", Text),
    _required("received_at", UtcTime, default=now),
    _required("active_at", UtcTime, default=now),
    _required("status", Text, default=Status.RECEIVING),
    Column("reason", Text),
    _required("priority", Integer),
    _required("deliver", Boolean),
    _required("unsettled", Boolean, default=False),
    _required("incomplete", Boolean, default=False),
    Column("input_key", Text),
    Column("held_against_id", ForeignKey("slides.id", ondelete="SET NULL")),
    Column("finished_at", UtcTime),
    Column("purged_at", UtcTime),
    Column("result_id", Integer),
    Column("verdict", Text),
    Column("anomalous", Boolean),
    Column("score", Double),
    Column("model", Text),
    _required("suspicion", Double, default=1),
    # Within its watched folder. It is patient data.
    Column("file_path", Text),
    # Why its reports wait for a release at every destination.
    Column("review_reason", Text),
    _required("state", Text, server_default=State.RECEIVING.value),
    # Counts the changes that an action's author must have seen.
    _required("version", Integer, server_default="1"),
    # Of the patient ID. Null where an earlier release stored the scan.
    Column("issuer", Text),
    Column("needs_rescan", Boolean),
    _one_of("status", Status),
    CheckConstraint(_among("state || ' ' || status", (f"{state} {state.status}" for state in State)), name="state"),
    CheckConstraint(
        "status NOT IN ('analyzed', 'skipped', 'failed') OR (status = 'analyzed') = (verdict IS NOT NULL)",
        name="verdict",
    ),
    CheckConstraint(
        f"(verdict IS NOT NULL) = (result_id IS NOT NULL AND NOT {_among('state', RETIRED)})", name="result_stands"
    ),
    CheckConstraint("held_against_id IS NULL OR state = 'conflict'", name="held"),
    *(_worklist_index(order) for order in LEADING_FILTERS),
    *(_worklist_index(name, order) for order, names in LEADING_FILTERS.items() for name in names),
    _partial("slides_unsettled", "active_at", where="unsettled"),
    _partial("slides_held", "held_against_id", where="held_against_id IS NOT NULL"),
    _partial("slides_unpurged", "finished_at", where="purged_at IS NULL"),
    _partial("slides_lingering", "id", where=LINGERING),
)

instances = _table(
    "instances",
    _owner("slide_id", "slides"),
    Column("file_name", Text, unique=True),
    _required("size_bytes", BigInteger),
    Column("sha256", Text),
    _required("received_at", UtcTime, default=now),
    _required("set_aside", Boolean),
    _required("sop_class_uid", Text),
    _required("sop_instance_uid", Text, index=True),
    _required("series_uid", Text, index=True),
    _required("frame_of_reference_uid", Text),
    _required("width_px", BigInteger),
    _required("height_px", BigInteger),
    Column("mpp", Double),
    Column("origin_x_mm", Double),
    Column("origin_y_mm", Double),
    _required("frame_count", BigInteger),
    Column("full_frame_count", BigInteger),
    Column("concatenation_uid", Text),
    Column("concatenation_total", BigInteger),
    _required("frame_offset", BigInteger),
    Column("skip_reason", Text),
    Column("fingerprint", Text),
    # How it came, for the record of a rescan. Null where an earlier release stored it.
    Column("sender", Text),
    Column("review_reason", Text),
    Column("priority", Integer),
    Column("deliver", Boolean),
    _partial("instances_one_in_use", "sop_instance_uid", where="NOT set_aside", unique=True),
)

jobs = _table(
    "jobs",
    _owner("slide_id", "slides"),
    _required("shadow", Boolean, default=False),
    _required("progress", Double, default=0),
    *_leased(),
    _one_of("status", JobStatus),
    Index(None, "status", "priority", "id"),
    _partial("jobs_one_active", "slide_id", "shadow", where="status IN ('queued', 'running')", unique=True),
)

results = _table(
    "results",
    _owner("job_id", "jobs", unique=True),
    _owner("slide_id", "slides"),
    _required("shadow", Boolean, index=True),
    Column("supersedes_id", Integer),
    _required("created_at", UtcTime, default=now),
    _required("verdict", Text),
    Column("reason", Text),
    Column("malignancy", Double),
    Column("familiar", Boolean),
    Column("subtype", Text),
    Column("anomaly_score", Double),
    Column("anomalous", Boolean),
    Column("hlac_score", Double),
    Column("tissue_mm2", Double),
    Column("unread_mm2", Double),
    _required("corrupt_tiles", Integer),
    _required("width_px", BigInteger),
    _required("height_px", BigInteger),
    _required("model", Text),
    _required("device", Text),
    _required("seconds", JSON),
    _required("notes", JSON),
    Column("undeliverable", Text),
    _required("validated", Boolean, server_default=false()),
    Column("validation", JSON(none_as_null=True)),
    Column("tissue", Text),
    Column("inked_mm2", Double),
    Column("is_whole_slide", Boolean),
    *(Column(name, Boolean) for name in ("needs_rescan", "looks_like_he")),
    *(Column(name, Double) for name in ("blurred_mm2", "folded_mm2", "unscanned_mm2", "stain_strength")),
    *(Column(name, Text) for name in ("rescan_reason", "stain_color", "scanner")),
    _one_of("verdict", ["malignant", "benign", "indeterminate"]),
    CheckConstraint("verdict <> 'benign' OR anomalous IS NOT TRUE", name="anomalous_is_not_benign"),
)

regions = _table(
    "regions",
    _owner("result_id", "results"),
    _required("rank", Integer),
    _required("kind", Text),
    Column("malignancy", Double),
    Column("anomaly_score", Double),
    _required("area_mm2", Double),
    _required("outline_px", JSON),
    Column("outline_mm", JSON(none_as_null=True)),
    # Null where an earlier release stored the region.
    Column("artifact", Text),
    Column("diameter_mm", Double),
    Column("hot_spot_px", JSON(none_as_null=True)),
)

output_files = _table(
    "artifacts",
    _owner("result_id", "results"),
    _required("name", Text),
    _required("content", LargeBinary),
    UniqueConstraint("result_id", "name"),
)

deliveries = _table(
    "deliveries",
    _owner("result_id", "results"),
    _required("destination", Text),
    _required("artifact", Text),
    _required("refusals", Integer, default=0),
    Column("transaction_uid", Text, unique=True),
    *_leased(),
    _one_of("status", DeliveryStatus),
    UniqueConstraint("result_id", "destination", "artifact"),
    Index(None, "status", "destination", "id"),
)

review_fields = _table(
    "review_fields",
    _owner("result_id", "results"),
    _required("why", Text),
    *(_required(name, BigInteger) for name in ("x_px", "y_px", "width_px", "height_px")),
    _required("artifact", Text),
    _required("mpp", Double),
    Column("malignancy", Double),
)

# A reviewer's label on a place. A removed one keeps its row, without a class or pictures.
annotations = _table(
    "annotations",
    _owner("slide_id", "slides"),
    _required("key", Text),
    # How often a pick had replaced the scan's images, which says on which of them the place lies.
    _required("replacements", Integer),
    *(_required(name, BigInteger) for name in ("image_width_px", "x_px", "y_px", "width_px", "height_px")),
    # Null for an offered field, which fills its box.
    Column("outline_px", JSON(none_as_null=True)),
    Column("label", Text),
    _required("revision", Integer),
    Column("labeled_by", Text),
    _required("labeled_at", UtcTime),
    _one_of("label", ["normal", "benign", "malignant"]),
    UniqueConstraint("slide_id", "key"),
)

annotation_pictures = _table(
    "annotation_pictures",
    _owner("annotation_id", "annotations"),
    _required("mpp", Double),
    _required("content", LargeBinary),
)

events = _table(
    "events",
    _required("at", UtcTime, default=now),
    Column("slide_id", ForeignKey("slides.id", ondelete="SET NULL"), index=True),
    _required("kind", Text),
    Column("actor", Text),
    Column("detail", Text),
)

workers = _table(
    "workers",
    _required("name", Text, unique=True),
    _required("task", Text),
    Column("device", Text),
    _required("heartbeat_at", UtcTime),
)

flags = _table("flags", _required("name", Text, unique=True))

tokens = _table(
    "tokens",
    _required("name", Text, index=True),
    _required("kind", Text),
    _required("role", Text),
    _required("sha256", Text, unique=True),
    _required("created_at", UtcTime, default=now),
    Column("expires_at", UtcTime),
    _one_of("kind", ["token", "link", "session"]),
    _one_of("role", ["store", "viewer", "reviewer", "operator"]),
)

# Series that backfill has asked for. A C-MOVE arrives at the listener, which learns here what it is.
retrievals = _table(
    "retrievals",
    _required("series_sha256", Text, unique=True),
    _required("deliver", Boolean),
    _required("asked_at", UtcTime, default=now),
    _required("done", Boolean, default=False),
)

# What the last look into each watched folder found.
folders = _table(
    "folders",
    _required("name", Text, unique=True),
    _required("checked_at", UtcTime),
    _required("waiting", Integer),
    _required("ignored", Integer),
    Column("problem", Text),
)

# Each state in which a file was seen in a watched folder. It holds only digests, and outlives an erasure.
folder_files = _table(
    "folder_files",
    _required("stamp", Text, unique=True),
    Column("content_sha256", Text, index=True),
    Column("subject_sha256", Text),
    Column("slide_id", ForeignKey("slides.id", ondelete="SET NULL"), index=True),
    _required("status", Text, default=FileStatus.NEW),
    _required("attempts", Integer, default=0),
    # When a watcher may take it up: the end of a lease, or the next try. Null once nothing is left to do.
    Column("due_at", UtcTime),
    _one_of("status", FileStatus),
)
