"""A held version beside the one that came first, and what picking it would do."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from sqlalchemy import Connection, func, select

from dicom_io.header import Instance
from dicom_io.reading.copies import Difference, have_same_frames, header_differences, loss_by_replacing
from dicom_io.reading.scans import Scan
from pipeline.errors import HistogateError
from worker.context import Context
from worker.lifecycle.conflicts import find_other_versions, is_merged_into
from worker.lifecycle.deliveries import may_be_in_an_archive
from worker.lifecycle.scans import find_scans
from worker.results.queries import load_record
from worker.results.record import ServiceRecord
from worker.storage.instances import identity_of, load_instances
from worker.storage.rows import ScanRow
from worker.storage.states import State
from worker.storage.tables import deliveries, scans

# The facts show these, also once the files are purged.
_AMONG_THE_FACTS = {
    "Patient's Name",
    "Patient ID",
    "Issuer of Patient ID",
    "Accession Number",
    "Container Identifier",
    "Study Instance UID",
    "Series Instance UID",
}


@dataclass(frozen=True)
class Comparison:
    first: ServiceRecord
    held: ServiceRecord
    # Whose they are and what they hold, whether it differs or not.
    facts: list[Difference]
    # Of the largest image that both have. None if there is none, or it cannot be read.
    header_differences: list[Difference] | None
    same_pixels: bool | None
    # A pick replaces images in these slides, withdraws those, and lists so many objects for removal.
    replaced_ids: list[int]
    withdrawn_ids: list[int]
    removal_count: int
    # Why it cannot be picked. The pick itself checks more thoroughly.
    damage: str | None


def find_held(connection: Connection, slide_id: int) -> ScanRow | None:
    return next(iter(find_scans(connection, scans.c.id == slide_id, scans.c.state == State.CONFLICT)), None)


def compare(context: Context, slide_id: int) -> Comparison | None:
    """None unless the slide is held."""
    with context.database.read() as connection:
        if (held := find_held(connection, slide_id)) is None:
            return None
        (first,) = find_scans(connection, scans.c.id == held.held_against_id)
        others = find_other_versions(connection, held)
        replaced_ids = [other.id for other in others if is_merged_into(connection, context.spool, held, other)]
        withdrawn_ids = [other.id for other in others if other.id not in replaced_ids]
        listed = (select(func.count(deliveries.c.id)).where(may_be_in_an_archive(own)) for own in withdrawn_ids)
        removal_count = sum(connection.scalar(query) or 0 for query in listed)
        old, new = (load_instances(connection, context.spool, scan.id) for scan in (first, held))
        one, other = _facts(context, connection, first, old), _facts(context, connection, held, new)
        records = load_record(connection, first.id), load_record(connection, held.id)
        doomed = _deleted_by_pick(context, connection, held, new)
    facts = [Difference(name, one[name], other[name]) for name in one]
    damage = loss_by_replacing(doomed, new, is_thorough=False)
    return Comparison(*records, facts, *_compare_files(old, new), replaced_ids, withdrawn_ids, removal_count, damage)


def loss_by_pick(context: Context, connection: Connection, held: ScanRow) -> str | None:
    """Reads whole files, and remembers the answer. So it is best called once before the write lock is taken."""
    new = load_instances(connection, context.spool, held.id)
    return _thorough_loss(tuple(_deleted_by_pick(context, connection, held, new)), tuple(new))


@lru_cache(maxsize=16)
def _thorough_loss(old: tuple[Instance, ...], new: tuple[Instance, ...]) -> str | None:
    return loss_by_replacing(old, new, is_thorough=True)


def _deleted_by_pick(context: Context, connection: Connection, held: ScanRow, new: list[Instance]) -> list[Instance]:
    uids, doomed = {instance.sop_instance_uid for instance in new}, []
    for other in find_other_versions(connection, held):
        own = load_instances(connection, context.spool, other.id)
        is_kept = is_merged_into(connection, context.spool, held, other)
        doomed += [instance for instance in own if instance.sop_instance_uid in uids or not is_kept]
    return doomed


def _facts(context: Context, connection: Connection, scan: ScanRow, own: list[Instance]) -> dict[str, str]:
    who, levels = identity_of(connection, context.spool, scan), Scan(own).levels if own else []
    largest = levels[0].first if levels else None
    return {
        "Patient's name": who.patient_name,
        "Patient ID": who.patient_id,
        "Issuer of the ID": who.issuer,
        "Accession": who.accession,
        "Barcode": who.container_id,
        "Study UID": who.study_uid,
        "Series UID": own[0].series_uid if own else "",
        "Sender": scan.sender,
        "Images": str(len(own)),
        "Largest image": f"{largest.width_px:,} × {largest.height_px:,} px" if largest else "",
        "Pixel size": f"{largest.mpp:.4g} µm" if largest and largest.mpp else "",
    }


def _compare_files(old: list[Instance], new: list[Instance]) -> tuple[list[Difference] | None, bool | None]:
    twins = {instance.sop_instance_uid: instance for instance in old}
    pairs = [(twins[one.sop_instance_uid], one) for one in new if one.sop_instance_uid in twins]
    differences, is_same = None, None
    if pair := max(pairs, key=lambda pair: pair[1].width_px, default=None):
        with suppress(FileNotFoundError, HistogateError):
            differences = [found for found in header_differences(*pair) if found.name not in _AMONG_THE_FACTS]
            is_same = have_same_frames(*pair)
    return differences, is_same
