"""Records a received instance. The listener, DICOMweb, backfill and watched folders all come through here."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pydicom import Dataset
from sqlalchemy import Connection, bindparam, select

from dicom_io.header import Identity, Instance, describe, identity, read_header
from dicom_io.reading.scans import Scan
from pipeline.errors import UnreadableError
from worker.config.routing import route
from worker.context import Context
from worker.lifecycle import conflicts
from worker.lifecycle import scans as scan_lifecycle
from worker.lifecycle.instances import add_instance, replace_file
from worker.lifecycle.jobs import enqueue
from worker.lifecycle.scans import Origin
from worker.lifecycle.shared_series import review_other_patients
from worker.storage.database import lock
from worker.storage.history import record_event
from worker.storage.instances import identity_of
from worker.storage.rows import InstanceRow, ScanRow
from worker.storage.spool import dataset_bytes, dataset_sha256
from worker.storage.states import Priority, State
from worker.storage.tables import instances, now, retrievals, scans

log = logging.getLogger(__name__)

RETRIEVAL_LIFETIME = timedelta(hours=12)
RECOVERED = Origin("RECOVERED", review_reason="It was found in the spool, so its sender and its rules are unknown.")
# In these, pixels that come back are what the scan was waiting for.
_LACKED_PIXELS = (State.FAILED, State.REANALYSIS_FAILED)


class _Repeat(Enum):
    SAME = auto()
    # It completes a copy that was cut short, or takes the place of one that left no digest.
    MENDS = auto()


class _Recorded(NamedTuple):
    slide_id: int
    unused_file: str | None


@dataclass(frozen=True)
class Intake:
    context: Context

    def store(self, synced: Path, sender: str) -> None:
        """Returns once the row is committed."""
        self.store_scan([synced], Origin(sender))

    def store_scan(
        self, synced: Sequence[Path], origin: Origin, note: Callable[[Connection, int], None] = lambda *_: None
    ) -> None:
        """Records all the files or none. `note` gets the slide's id, in the same transaction."""
        spool, headers = self.context.spool, [read_header(path) for path in synced]
        described = [describe(header, spool.path(path.name)) for header, path in zip(headers, synced, strict=True)]
        if not all(instance.sop_instance_uid for instance in described):
            raise UnreadableError("The instance has no SOP Instance UID.")
        try:
            for path, instance, header in zip(synced, described, headers, strict=True):
                spool.keep(path)
                self._hash_ahead(instance, identity(header))
            with self.context.database.write() as connection:
                lock(connection, described[0].series_uid)
                if not described[0].is_whole_slide:
                    lock(connection, Scan(described).source)
                recorded = [self._record(connection, *pair, origin) for pair in zip(described, headers, strict=True)]
                note(connection, recorded[0].slide_id)
        except Exception:
            # The sender hears of the refusal and keeps its copy. A recovered file may be the only one.
            if origin is not RECOVERED:
                spool.remove(path.name for path in synced)
            raise
        spool.remove(entry.unused_file for entry in recorded)

    def _hash_ahead(self, instance: Instance, who: Identity) -> None:
        """Reading gigabytes must not hold the write lock, so the cache of `_digest` is warmed first."""
        _whole_digest(instance)
        with self.context.database.read() as connection:
            for copy in _copies(connection, instance):
                self._repeats(connection, copy, instance, who)

    def _repeats(self, connection: Connection, copy: InstanceRow, instance: Instance, who: Identity) -> _Repeat | None:
        """None if the instance is another version than the earlier copy."""
        extra_bytes, earlier = dataset_bytes(instance.path) - copy.size_bytes, copy.sha256
        if not earlier and (path := self._file_of(copy)):
            earlier = _digest(path, copy.size_bytes)
        if extra_bytes < 0 or (earlier != _digest(instance.path, copy.size_bytes) if earlier else extra_bytes):
            return None
        if earlier and not extra_bytes:
            return _Repeat.SAME
        owners = scan_lifecycle.find_scans(connection, scans.c.id == copy.slide_id)
        return _Repeat.MENDS if any(self._belongs(connection, owner, who) for owner in owners) else None

    def _file_of(self, copy: InstanceRow) -> Path | None:
        return path if copy.file_name and (path := self.context.spool.path(copy.file_name)).exists() else None

    def _belongs(self, connection: Connection, scan: ScanRow, who: Identity) -> bool:
        return who.is_same_patient_and_study(identity_of(connection, self.context.spool, scan))

    def _record(self, connection: Connection, instance: Instance, header: Dataset, origin: Origin) -> _Recorded:
        who, copies = identity(header), _copies(connection, instance)
        for copy in copies:
            if repeat := self._repeats(connection, copy, instance, who):
                return _Recorded(copy.slide_id, self._record_repeat(connection, copy, instance, repeat))
        origin = _as_retrieved(connection, instance, origin)
        of_series = scans.c.source == Scan([instance]).source
        known = scan_lifecycle.find_scans(connection, of_series)[::-1] if instance.is_whole_slide else []
        in_use = next((scan for scan in known if scan.is_in_use), None)
        rival_id = next((copy.slide_id for copy in copies if not copy.set_aside), None)
        cause = "the same SOP Instance UID came with other content for"
        if in_use and not self._belongs(connection, in_use, who):
            rival_id, cause = in_use.id, "its series belongs to another patient or study in"

        if rival_id is None:
            slide_id = in_use.id if in_use else _add_scan(connection, instance, who, origin)
        else:
            taken = {copy.slide_id for copy in copies}
            held = (scan for scan in known if scan.state == State.CONFLICT and scan.id not in taken)
            if joined := next((scan for scan in held if self._belongs(connection, scan, who)), None):
                slide_id = joined.id
                scan_lifecycle.raise_version(connection, slide_id)
            else:
                slide_id = _add_scan(connection, instance, who, origin)
                log.warning("Slide %d: %s", slide_id, conflicts.hold(connection, slide_id, rival_id, cause))
        add_instance(connection, slide_id, instance, _whole_digest(instance), origin, is_held=rival_id is not None)
        if rival_id is None and instance.is_whole_slide:
            scan_lifecycle.unsettle(connection, slide_id)
        elif rival_id is None:
            review_other_patients(connection, self.context.spool, slide_id, instance.series_uid, who)
            enqueue(connection, slide_id, route(self.context.settings, header, origin.sender))
        log.info("Stored an instance of slide %d from %r.", slide_id, origin.sender)
        return _Recorded(slide_id, None)

    def _record_repeat(
        self, connection: Connection, copy: InstanceRow, instance: Instance, repeat: _Repeat
    ) -> str | None:
        """Returns the file that is left over."""
        scan = scan_lifecycle.lock_scan(connection, copy.slide_id)
        record_event(connection, "resent", scan.id)
        if repeat == _Repeat.SAME and self._file_of(copy):
            return instance.path.name
        replace_file(connection, copy.id, instance, _whole_digest(instance), is_same=repeat == _Repeat.SAME)
        scan_lifecycle.note_pixels_back(connection, scan.id)
        if scan.is_in_use and (repeat == _Repeat.MENDS or scan.state in _LACKED_PIXELS):
            scan_lifecycle.unsettle(connection, scan.id, is_new_input=True)
        return copy.file_name


# Built once: composing a statement costs more than running it.
_COPIES = select(instances).where(instances.c.sop_instance_uid == bindparam("uid")).order_by(instances.c.id)
_OPEN_RETRIEVAL = select(retrievals.c.deliver).where(
    retrievals.c.series_sha256 == bindparam("series"), ~retrievals.c.done, retrievals.c.asked_at > bindparam("since")
)
# Spool files never change, so a digest stays true.
_digest = lru_cache(maxsize=256)(dataset_sha256)


def series_key(series_uid: str) -> str:
    """Says nothing about the patient, so it may outlive their erasure and keep backfill from undoing it."""
    return hashlib.sha256(series_uid.encode()).hexdigest()


def _whole_digest(instance: Instance) -> str:
    return _digest(instance.path, dataset_bytes(instance.path))


def _copies(connection: Connection, instance: Instance) -> list[InstanceRow]:
    return list(map(InstanceRow.from_row, connection.execute(_COPIES, {"uid": instance.sop_instance_uid})))


def _as_retrieved(connection: Connection, instance: Instance, origin: Origin) -> Origin:
    """What backfill has asked for comes in like a live image."""
    retrieval = {"series": series_key(instance.series_uid), "since": now() - RETRIEVAL_LIFETIME}
    if asked := connection.execute(_OPEN_RETRIEVAL, retrieval).first():
        return replace(origin, priority=Priority.BACKFILL, deliver=asked.deliver)
    return origin


def _add_scan(connection: Connection, instance: Instance, who: Identity, origin: Origin) -> int:
    return scan_lifecycle.add_scan(
        connection, who, Scan([instance]).source, origin, is_whole_slide=instance.is_whole_slide
    )
