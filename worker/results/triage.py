"""What a case's scans make of it: its finding, its urgency, and whether it still needs a reviewer."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from pipeline.findings import Verdict
from pipeline.identifiers import spelling
from worker.results.members import Member
from worker.storage.case_tables import TISSUE_SEPARATOR
from worker.storage.states import State
from worker.storage.tables import ANOMALOUS_SUSPICION, UNKNOWN_SUSPICION

# Added to a scan's suspicion, which runs from -1 to 5. So every urgency is above 0.
ROUTINE, URGENT = 2, 12
# The slides of a case that was diagnosed before it was scanned do not all come in the same moment.
ONE_BATCH = timedelta(days=1)


@dataclass(frozen=True)
class Summary:
    """A case as the worklist shows it."""

    # Of its first slide. Any slide's id names the case.
    id: int
    patient_id: str
    patient_name: str
    accession: str
    received_at: datetime
    is_open: bool
    taken_by: str | None
    is_urgent: bool
    finding: Verdict
    anomalous: bool
    needs_rescan: bool
    awaits_release: bool
    tissues: list[str]
    # The worst label among its slides' diagnoses.
    diagnosis: str | None
    slide_count: int
    analyzed_count: int
    unfinished_count: int
    failed_count: int
    held_count: int
    skipped_count: int
    # The most suspicious slide, from among those with a result if there is one.
    worst_slide_id: int
    worst_barcode: str
    worst_result_id: int | None
    # The highest of any slide.
    malignancy: float | None
    is_unvalidated: bool


def summarize(members: Sequence[Member], taken_by: str | None) -> Summary:
    live = [one for one in members if not one.is_left_out]
    named = [one for one in live if not one.is_held] or live or members
    worst = max(live or members, key=lambda one: (one.verdict is not None, one.suspicion))
    highest = max(live or members, key=lambda one: (-1 if one.score is None else one.score, one is worst))
    labels = {one.diagnosis for one in live}
    return Summary(
        id=members[0].id,
        patient_id=members[0].patient_id,
        patient_name=next((one.patient_name for one in named if one.patient_name), ""),
        accession=next((one.accession for one in named if one.accession), ""),
        received_at=members[0].received_at.astimezone(),
        is_open=bool(unreviewed(members)),
        taken_by=taken_by,
        is_urgent=any(one.is_urgent for one in live),
        finding=_finding(live),
        anomalous=any(one.anomalous for one in live),
        needs_rescan=bool(_to_rescan(live)),
        awaits_release=any(one.awaits_release for one in live),
        tissues=sorted({name for one in live for name in _tissues(one)}),
        diagnosis=next((label for label in ("malignant", "benign", "normal") if label in labels), None),
        slide_count=len(live),
        analyzed_count=sum(one.state == State.ANALYZED and not one.is_unfinished for one in live),
        unfinished_count=sum(one.is_unfinished for one in live),
        failed_count=sum(one.has_failed for one in live),
        held_count=sum(one.is_held for one in live),
        skipped_count=sum(one.state == State.SKIPPED for one in live),
        worst_slide_id=worst.id,
        worst_barcode=worst.container_id,
        worst_result_id=worst.result_id if worst.verdict else None,
        malignancy=highest.score,
        is_unvalidated=bool(highest.is_whole_slide and not highest.validated),
    )


def urgency(members: Sequence[Member]) -> float:
    """Urgent first. Then malignant; suspicious or anomalous; failed, held or to rescan; other doubts; benign."""
    live = [one for one in members if not one.is_left_out]
    suspicions = [one.suspicion for one in live]
    if _to_rescan(live) or any(one.has_failed or one.is_held for one in live):
        suspicions.append(ANOMALOUS_SUSPICION)
    if any(one.is_unfinished for one in live):
        suspicions.append(UNKNOWN_SUSPICION)
    return max(suspicions) + (URGENT if any(one.is_urgent for one in live) else ROUTINE)


def unreviewed(members: Sequence[Member]) -> list[Member]:
    """The scans that keep the case open."""
    return [one for one in members if not (one.is_left_out or one.is_signed or _is_diagnosed(one, members[0]))]


def _is_diagnosed(scan: Member, first: Member) -> bool:
    """A diagnosis answers for what was there when it was recorded, or for the first batch of a case that came later."""
    if not (closed_at := max(filter(None, [scan.diagnosed_at, scan.closed_at]), default=None)):
        return False
    if closed_at >= max(filter(None, [scan.received_at, scan.analyzed_at, scan.reopened_at])):
        return True
    is_of_first_batch = closed_at < first.received_at and scan.received_at - first.received_at < ONE_BATCH
    return is_of_first_batch and not (scan.supersedes_id or scan.reopened_at)


def _finding(live: Sequence[Member]) -> Verdict:
    verdicts = {one.verdict for one in live if one.state != State.SKIPPED}
    if Verdict.MALIGNANT in verdicts:
        return Verdict.MALIGNANT
    is_in_doubt = any(one.is_unfinished or one.has_failed or one.is_held for one in live)
    return Verdict.BENIGN if verdicts == {Verdict.BENIGN} and not is_in_doubt else Verdict.INDETERMINATE


def _to_rescan(live: Sequence[Member]) -> list[Member]:
    """Of each glass slide, only the latest scan that was checked counts."""
    latest = {spelling(one.container_id) or one.id: one for one in live if one.needs_rescan is not None}
    return [one for one in latest.values() if one.needs_rescan]


def _tissues(scan: Member) -> list[str]:
    return [name for part in (scan.tissue or "").split(TISSUE_SEPARATOR) if (name := part.strip().casefold())]
