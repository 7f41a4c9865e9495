"""The tables behind the worklist. `worker.lifecycle.cases` derives the first three from the scans.

Those three have no foreign keys: all their rows are written under one lock, and must wait for no other.
"""

from sqlalchemy import Boolean, Column, Double, ForeignKey, Index, Integer, Table, Text, false

from worker.storage.tables import UtcTime, metadata, now


def _given_id() -> Column[int]:
    return Column("id", Integer, primary_key=True, autoincrement=False)


# A case has the id of its first scan. The row holds only what the worklist selects and sorts by.
cases = Table(
    "cases",
    metadata,
    _given_id(),
    # The lowest comes first. Open cases are below 0 by their urgency, and closed ones above, the latest first.
    Column("place", Double, nullable=False),
    # A closed case has none of these three, so their indexes lead to open ones only.
    Column("tissues", Text),
    Column("needs_rescan", Boolean, nullable=False, server_default=false()),
    Column("taken_by", Text),
    Index(None, "place", "id"),
    *(Index(None, name, "place", "id") for name in ("tissues", "needs_rescan", "taken_by")),
)
IS_OPEN = cases.c.place < 0
TISSUE_SEPARATOR = ";"

# Apart from `cases`, whose rows change often. `worker.storage.case_search` knows its index.
case_texts = Table("case_texts", metadata, _given_id(), Column("words", Text, nullable=False))

# One row for each scan, under the scan's id.
slide_cases = Table(
    "slide_cases",
    metadata,
    _given_id(),
    Column("case_id", Integer, nullable=False, index=True),
    # The upgrade to the worklist closed scans that were long done with.
    Column("closed_at", UtcTime),
    Column("reopened_at", UtcTime),
)

# Rows are ended and never changed, so they are their own history.
sign_offs = Table(
    "sign_offs",
    metadata,
    Column("id", Integer, primary_key=True),
    # The case's `seen` and its finding, as the reviewer had them.
    Column("seen", Text, nullable=False),
    Column("finding", Text, nullable=False),
    Column("agrees", Boolean),
    Column("diagnosis", Text),
    Column("diagnosis_id", ForeignKey("diagnoses.id", ondelete="SET NULL"), index=True),
    # It is patient data.
    Column("comment", Text, nullable=False),
    Column("signed_by", Text, nullable=False),
    Column("signed_at", UtcTime, nullable=False, default=now),
    Column("ended_by", Text),
    Column("ended_at", UtcTime),
    sqlite_autoincrement=True,
)

# The scans that a sign-off covers, each with the result that it had then.
signed_slides = Table(
    "signed_slides",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("sign_off_id", ForeignKey("sign_offs.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("slide_id", ForeignKey("slides.id", ondelete="CASCADE"), nullable=False, index=True),
    Column("result_id", Integer),
)
