"""A second version of a scan: holding it, and the ways in which that ends. Each returns the files left over."""

from sqlalchemy import Connection, select

from worker.lifecycle import deliveries
from worker.lifecycle import scans as scan_lifecycle
from worker.lifecycle.features import drop_features
from worker.lifecycle.instances import delete_instances, leave_unread, refile
from worker.lifecycle.jobs import cancel_jobs
from worker.storage.database import lock
from worker.storage.history import record_event
from worker.storage.instances import identity_of, load_instances
from worker.storage.reasons import DeliveryReason, ReviewReason, ScanReason
from worker.storage.replacements import REPLACED
from worker.storage.rows import ScanRow
from worker.storage.spool import Spool
from worker.storage.states import State
from worker.storage.tables import instances, now, scans, studies

REPLACED_LEVEL = "A smaller level belongs to a version that was replaced, so it was not read."


def hold(connection: Connection, scan_id: int, rival_id: int, cause: str = "it is another version of") -> str:
    """Returns the reason."""
    reason = ScanReason.HELD.format(cause=cause, other=rival_id)
    scan_lifecycle.lock_scan(connection, rival_id)
    scan_lifecycle.move(connection, scan_id, State.CONFLICT, reason, held_against_id=rival_id)
    record_event(connection, "contested", rival_id, f"Slide {scan_id} holds another version.")
    return reason


def pick(connection: Connection, spool: Spool, held: ScanRow) -> list[str]:
    other_versions, who = _other_versions(connection, held), identity_of(connection, spool, held)
    kept, withdrawn, unused = [], [], []
    for other_version in other_versions:
        if is_merged_into(connection, spool, held, other_version):
            kept.append(other_version)
            continue
        is_right = who.is_same_patient_and_study(identity_of(connection, spool, other_version))
        unused += retire(
            connection, other_version.id, State.WITHDRAWN, f"Withdrawn: slide {held.id} is the right version."
        )
        deliveries.list_for_removal(
            connection, other_version.id, DeliveryReason.OTHER_SERIES if is_right else DeliveryReason.MISFILED
        )
        withdrawn.append(other_version.id)
    if kept:
        unused += _merge(connection, spool, held, kept)
    else:
        _put_in_use(connection, held)
    for other in scan_lifecycle.find_scans(connection, scans.c.held_against_id.in_(withdrawn)):
        hold(connection, other.id, kept[-1].id if kept else held.id)
    return unused


def retire(connection: Connection, scan_id: int, state: State, reason: str) -> list[str]:
    scan_lifecycle.move(connection, scan_id, state, reason, unsettled=False, incomplete=False, purged_at=now())
    cancel_jobs(connection, scan_id)
    deliveries.cancel_unsent(connection, scan_id, reason)
    return delete_instances(connection, instances.c.slide_id == scan_id) + drop_features(connection, [scan_id])


def erase_scans(connection: Connection, scan_ids: list[int]) -> None:
    """An erasure does not say which version was right, so whichever is left waits for a reviewer."""
    kept = scans.c.id.not_in(scan_ids)
    orphaned = scan_lifecycle.find_scans(connection, scans.c.held_against_id.in_(scan_ids), kept)
    for erased in scan_lifecycle.find_scans(connection, scans.c.id.in_(scan_ids), scans.c.state == State.CONFLICT):
        for other_version in _other_versions(connection, erased):
            scan_lifecycle.require_review(connection, other_version.id, ReviewReason.WAS_CONTESTED)
            deliveries.hold_for_review(connection, other_version.id, ReviewReason.WAS_CONTESTED)
    scan_lifecycle.delete_scans(connection, scan_ids)
    for held in orphaned:
        if other_versions := _other_versions(connection, held):
            hold(connection, held.id, other_versions[0].id)
        else:
            _put_in_use(connection, held)
            scan_lifecycle.require_review(connection, held.id, ReviewReason.WAS_HELD)


def is_merged_into(connection: Connection, spool: Spool, held: ScanRow, other_version: ScanRow) -> bool:
    """Whether a pick keeps the other version's record. If not, it withdraws it."""
    who, whose = (identity_of(connection, spool, scan) for scan in (held, other_version))
    return other_version.source == held.source and who.is_same_patient_and_study(whose)


def find_other_versions(connection: Connection, held: ScanRow) -> list[ScanRow]:
    """The scans in use that have its series or any of its instance UIDs."""
    owners = select(instances.c.slide_id).where(instances.c.sop_instance_uid.in_(_uids(connection, held.id)))
    of_series = select(scans.c.id).where(scans.c.source == held.source)
    return scan_lifecycle.find_scans(connection, scans.c.id.in_(owners.union(of_series)), scan_lifecycle.IN_USE)


def _other_versions(connection: Connection, held: ScanRow) -> list[ScanRow]:
    return [scan_lifecycle.lock_scan(connection, other.id) for other in find_other_versions(connection, held)]


def _merge(connection: Connection, spool: Spool, held: ScanRow, other_versions: list[ScanRow]) -> list[str]:
    """Each held instance takes the place of the one with its UID, so the new result supersedes the old one."""
    picked = load_instances(connection, spool, held.id)
    left, unused = {instance.sop_instance_uid for instance in picked}, []
    for other_version in other_versions:
        own = load_instances(connection, spool, other_version.id)
        uids = left if other_version is other_versions[-1] else left & {instance.sop_instance_uid for instance in own}
        if not uids:
            continue
        if replaced := uids & {instance.sop_instance_uid for instance in own}:
            unused += delete_instances(
                connection, instances.c.slide_id == other_version.id, instances.c.sop_instance_uid.in_(replaced)
            )
            width_px = max(
                (one.width_px for one in picked if one.sop_instance_uid in uids and not one.skip_reason), default=0
            )
            smaller = [one.sop_instance_uid for one in own if one.width_px < width_px and not one.skip_reason]
            leave_unread(connection, other_version.id, smaller, REPLACED_LEVEL)
            _start_over(connection, spool, other_version, held)
            unused += drop_features(connection, [other_version.id])
        else:
            scan_lifecycle.unsettle(connection, other_version.id)
        refile(connection, [held.id], uids, other_version.id)
        left, winner_id = left - uids, other_version.id
    retire(connection, held.id, State.MERGED, f"Its images replaced those of slide {winner_id}.")
    return unused


def _start_over(connection: Connection, spool: Spool, other_version: ScanRow, held: ScanRow) -> None:
    """It takes the held version's identity. Nothing of its earlier version leaves, even if no new result comes."""
    who = identity_of(connection, spool, held)
    cancel_jobs(connection, other_version.id)
    deliveries.cancel_unsent(connection, other_version.id, DeliveryReason.SUPERSEDED)
    record_event(connection, REPLACED, other_version.id, f"By the images of slide {held.id}.")
    whose = {"study_id": held.study_id, "container_id": held.container_id, "issuer": who.issuer or other_version.issuer}
    scan_lifecycle.receive_anew(connection, other_version.id, **whose)
    # No erasure by slide or accession would find the old row, and the name in it.
    lock(connection, f"study {who.study_uid}")
    scan_lifecycle.delete_unused_studies(connection, studies.c.id == other_version.study_id)


def _put_in_use(connection: Connection, held: ScanRow) -> None:
    refile(connection, [held.id], _uids(connection, held.id), held.id)
    scan_lifecycle.receive_anew(connection, held.id)


def _uids(connection: Connection, scan_id: int) -> list[str]:
    return list(connection.scalars(select(instances.c.sop_instance_uid).where(instances.c.slide_id == scan_id)))
