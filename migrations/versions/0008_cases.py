"""Cases with their search index, and sign-offs. An anomaly or a high score now raises a scan's suspicion."""

import re
import unicodedata
from collections.abc import Callable, Hashable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from itertools import groupby, islice
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

# Otherwise the worklist would start with every case that the lab ever had.
LONG_AGO = timedelta(days=30)
CASES_AT_ONCE = 5000
TIME = sa.DateTime(timezone=True)

RAISE_ANOMALOUS = """
UPDATE slides SET suspicion = 4 - (1 - COALESCE(score, 0)) * 2 / (2 + COALESCE((
    SELECT r.anomaly_score FROM results r WHERE r.id = slides.result_id AND r.anomaly_score > 2), 2))
WHERE verdict = 'indeterminate' AND anomalous = true
"""
RAISE_SUSPICIOUS = """
UPDATE slides SET suspicion = 3 + score WHERE verdict = 'indeterminate' AND score > 0.5 AND anomalous IS NOT TRUE
"""
SCANS = """
SELECT s.id, t.study_uid, t.patient_id, t.patient_name, t.accession, s.container_id, COALESCE(s.issuer, '') AS issuer,
    s.state, s.suspicion, s.needs_rescan, r.tissue,
    s.priority = 3 OR s.id IN (SELECT slide_id FROM jobs WHERE priority = 3) AS is_urgent,
    s.id IN (SELECT held_against_id FROM slides WHERE held_against_id IS NOT NULL) AS is_contested,
    s.state IN ('discarded', 'withdrawn', 'merged') OR EXISTS (
        SELECT 1 FROM instances i WHERE i.slide_id = s.id AND i.skip_reason LIKE 'Not a microscopy image: it is%'
    ) AS is_left_out,
    s.purged_at IS NOT NULL AND s.state IN ('analyzed', 'skipped') AND s.finished_at < :long_ago AS is_done
FROM studies t JOIN slides s ON s.study_id = t.id LEFT JOIN results r ON r.id = s.result_id
ORDER BY t.patient_id
"""
_FORGET = "INSERT INTO case_texts_index (case_texts_index, rowid, words) VALUES ('delete', old.id, old.words);"
_LEARN = "INSERT INTO case_texts_index (rowid, words) VALUES (new.id, new.words);"
SEARCH_INDEX = {
    "sqlite": [
        "CREATE VIRTUAL TABLE case_texts_index USING fts5"
        "(words, content=case_texts, content_rowid=id, columnsize=0, tokenize='trigram case_sensitive 1')",
        "INSERT INTO case_texts_index (case_texts_index) VALUES ('rebuild')",
        f"CREATE TRIGGER case_texts_added AFTER INSERT ON case_texts BEGIN {_LEARN} END",
        f"CREATE TRIGGER case_texts_changed AFTER UPDATE ON case_texts BEGIN {_FORGET} {_LEARN} END",
        f"CREATE TRIGGER case_texts_deleted AFTER DELETE ON case_texts BEGIN {_FORGET} END",
    ],
    "postgresql": [
        "CREATE EXTENSION IF NOT EXISTS pg_trgm",
        # Every search reads the whole list of pending entries.
        "CREATE INDEX case_texts_index ON case_texts USING gin (words gin_trgm_ops) "
        "WITH (gin_pending_list_limit = 256)",
    ],
}
INDEXES = {
    "cases": [["place", "id"], *([name, "place", "id"] for name in ("tissues", "needs_rescan", "taken_by"))],
    "slide_cases": [["case_id"]],
    "sign_offs": [["diagnosis_id"]],
    "signed_slides": [["sign_off_id"], ["slide_id"]],
}


def upgrade() -> None:
    tables = _create_tables()
    op.execute(RAISE_ANOMALOUS)
    op.execute(RAISE_SUSPICIOUS)
    connection, upgraded_at = op.get_bind(), datetime.now(UTC)
    long_ago = sa.bindparam("long_ago", upgraded_at - LONG_AGO, TIME)
    scans = connection.execute(sa.text(SCANS).bindparams(long_ago).execution_options(yield_per=CASES_AT_ONCE))
    found = (
        case for _, of_patient in groupby(scans, lambda scan: scan.patient_id) for case in _cases(list(of_patient))
    )
    while some := list(islice(found, CASES_AT_ONCE)):
        members = [
            {"id": scan.id, "case_id": case[0].id, "closed_at": upgraded_at if scan.is_done else None}
            for case in some
            for scan in case
        ]
        texts = [{"id": case[0].id, "words": _words(case)} for case in some]
        for table, rows in zip(tables, (list(map(_case_row, some)), texts, members), strict=True):
            connection.execute(table.insert(), rows)
    for name, indexes in INDEXES.items():
        for columns in indexes:
            op.create_index(op.f(f"{name}_by_{'_'.join(columns)}"), name, columns)
    op.add_column("slide_diagnoses", sa.Column("signed_id", sa.Integer()))
    is_signed = sa.text("signed_id IS NOT NULL")
    op.create_index(
        "slide_diagnoses_signed", "slide_diagnoses", ["signed_id"], sqlite_where=is_signed, postgresql_where=is_signed
    )
    for statement in SEARCH_INDEX[connection.dialect.name]:
        op.execute(statement)


def _create_tables() -> list[sa.Table]:
    """Returns the three that are filled here."""
    op.create_table(
        "sign_offs",
        sa.Column("id", sa.Integer(), primary_key=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("seen", "finding")),
        sa.Column("agrees", sa.Boolean()),
        sa.Column("diagnosis", sa.Text()),
        sa.Column("diagnosis_id", sa.Integer(), sa.ForeignKey("diagnoses.id", ondelete="SET NULL")),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("comment", "signed_by")),
        sa.Column("signed_at", TIME, nullable=False),
        sa.Column("ended_by", sa.Text()),
        sa.Column("ended_at", TIME),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "signed_slides",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("sign_off_id", sa.Integer(), sa.ForeignKey("sign_offs.id", ondelete="CASCADE"), nullable=False),
        sa.Column("slide_id", sa.Integer(), sa.ForeignKey("slides.id", ondelete="CASCADE"), nullable=False),
        sa.Column("result_id", sa.Integer()),
    )
    derived: dict[str, list[sa.Column[Any]]] = {
        "cases": [
            sa.Column("place", sa.Double(), nullable=False),
            sa.Column("tissues", sa.Text()),
            sa.Column("needs_rescan", sa.Boolean(), nullable=False, server_default=sa.false()),
            sa.Column("taken_by", sa.Text()),
        ],
        "case_texts": [sa.Column("words", sa.Text(), nullable=False)],
        "slide_cases": [
            sa.Column("case_id", sa.Integer(), nullable=False),
            sa.Column("closed_at", TIME),
            sa.Column("reopened_at", TIME),
        ],
    }
    return [
        op.create_table(name, sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False), *columns)
        for name, columns in derived.items()
    ]


# The rest is as the service grouped, ranked and indexed cases at this revision.


def _cases(of_patient: list[Any]) -> Iterator[list[Any]]:
    for related in _connected(of_patient, _links):
        issuers = {scan.issuer for scan in related}
        parts = [[scan for scan in related if scan.issuer == own] for own in issuers]
        for part in parts if len(issuers - {""}) > 1 else [related]:
            is_disputed = len(set(map(_plain_name, {scan.patient_name for scan in part})) - {""}) > 1
            if is_disputed or part is not related:
                yield from _connected(part, _links_by_name if is_disputed else _links)
            else:
                yield part


def _links(scan: Any, name: str = "") -> list[Hashable]:
    links = [scan.study_uid, scan.patient_id and scan.accession and (scan.accession, name)]
    return list(filter(None, links))


def _links_by_name(scan: Any) -> list[Hashable]:
    return _links(scan, _plain_name(scan.patient_name))


def _connected(scans: list[Any], links_of: Callable[[Any], Sequence[Hashable]]) -> Iterator[list[Any]]:
    left = {scan.id: (scan, links_of(scan)) for scan in scans}
    sharing: dict[Hashable, list[int]] = {}
    for scan_id, (_, links) in left.items():
        for link in links:
            sharing.setdefault(link, []).append(scan_id)
    while left:
        group = [left.popitem()[1]]
        for _, links in group:
            group += [left.pop(own) for link in links for own in sharing.pop(link, ()) if own in left]
        yield sorted((scan for scan, _ in group), key=lambda scan: scan.id)


def _plain_name(name: str) -> str:
    groups = ("^".join(map(str.strip, group.split("^"))).rstrip("^") for group in name.split("="))
    return unicodedata.normalize("NFC", "=".join(groups).rstrip("=").casefold())


def _case_row(case: list[Any]) -> dict[str, Any]:
    live = [scan for scan in case if not scan.is_left_out]
    if all(scan.is_done for scan in live):
        return {"id": case[0].id, "place": 2**33 - case[0].id, "tissues": None, "needs_rescan": False}
    checked = {scan.container_id or scan.id: scan.needs_rescan for scan in live if scan.needs_rescan is not None}
    floors = dict.fromkeys(("failed", "cancelled", "reanalysis_failed", "conflict"), 3)
    floors |= dict.fromkeys(("receiving", "queued", "running"), 2)
    needs_rescan = any(checked.values())
    worst = max(
        max(scan.suspicion, 3 if needs_rescan or scan.is_contested else floors.get(scan.state, -1)) for scan in live
    )
    tissues = {name.strip().casefold() for scan in live for name in (scan.tissue or "").split(";")} - {""}
    return {
        "id": case[0].id,
        "place": -(worst + (12 if any(scan.is_urgent for scan in live) else 2)),
        "tissues": ";".join(sorted(tissues)) or None,
        "needs_rescan": needs_rescan,
    }


def _words(case: list[Any]) -> str:
    text = " ".join({f"{scan.patient_name} {scan.patient_id} {scan.accession} {scan.container_id}" for scan in case})
    if not text.isascii():
        decomposed = unicodedata.normalize("NFKD", unicodedata.normalize("NFKC", text).casefold())
        kept = (one for one in decomposed if not unicodedata.combining(one) and unicodedata.category(one) != "Cf")
        text = re.sub(r"[\u2010-\u2015\u2212]", "-", "".join(kept))
        text = text.translate(str.maketrans("øłđħ\u0131\u2018\u2019\u02bc", "oldhi'''"))
    return " ".join(sorted(set(re.findall(r"[^\s\0^=,]+", text.casefold()))))
