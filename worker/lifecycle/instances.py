"""Which scan an instance is filed with, and whether its file is still there."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, insert, select, update

from dicom_io.header import Instance
from dicom_io.reading.fingerprint import fingerprint_of
from worker.lifecycle import scans
from worker.storage.instances import DESCRIBED
from worker.storage.rows import ScanRow
from worker.storage.spool import dataset_bytes, dataset_sha256
from worker.storage.tables import instances

_ORIGIN_COLUMNS = ("sender", "review_reason", "priority", "deliver")


@dataclass(frozen=True)
class Remains:
    """What tells a resend, a copy and a rescan apart once the file is gone."""

    sha256: str | None
    fingerprint: str | None


def add_instance(
    connection: Connection, scan_id: int, instance: Instance, sha256: str, origin: scans.Origin, *, is_held: bool
) -> None:
    columns = _columns(instance, sha256) | {name: getattr(origin, name) for name in _ORIGIN_COLUMNS}
    connection.execute(insert(instances), {"slide_id": scan_id, "set_aside": is_held, **columns})


def origin_of(connection: Connection, scan: ScanRow, uid: str) -> scans.Origin:
    """Of an instance that is filed with this scan. An earlier release kept only the scan's."""
    own = select(instances).where(instances.c.sop_instance_uid == uid, ~instances.c.set_aside)
    row = connection.execute(own).one()
    return scans.Origin(**{name: getattr(scan if row.sender is None else row, name) for name in _ORIGIN_COLUMNS})


def replace_file(connection: Connection, row_id: int, instance: Instance, sha256: str, *, is_same: bool) -> None:
    """A level that was found to be unreadable for its scan stays so, if the content is the same."""
    columns = _columns(instance, sha256)
    if is_same:
        columns = {name: columns[name] for name in ("file_name", "sha256")}
    connection.execute(update(instances).where(instances.c.id == row_id).values(columns))


def refile(connection: Connection, from_ids: Collection[int], uids: Collection[str], scan_id: int) -> None:
    """Those instances are in use from now on, as that scan's."""
    which = instances.c.slide_id.in_(from_ids), instances.c.sop_instance_uid.in_(uids)
    connection.execute(update(instances).where(*which).values(slide_id=scan_id, set_aside=False))


def leave_unread(connection: Connection, scan_id: int, uids: Collection[str], reason: str) -> None:
    which = instances.c.slide_id == scan_id, instances.c.sop_instance_uid.in_(uids)
    connection.execute(update(instances).where(*which).values(skip_reason=reason))


def delete_instances(connection: Connection, *which: ColumnElement[bool]) -> list[str]:
    """Returns their files, which the caller removes once the transaction has committed."""
    return list(filter(None, connection.scalars(delete(instances).where(*which).returning(instances.c.file_name))))


def read_remains(connection: Connection, own: Collection[Instance]) -> dict[str, Remains]:
    """By file name. It reads whole files, so it is best called before the write lock is taken."""
    known = select(instances.c.file_name, instances.c.sha256)
    digests = dict(connection.execute(known.where(instances.c.file_name.in_([one.path.name for one in own]))).all())
    remains = {}
    for instance in (instance for instance in own if instance.path.name in digests):
        sha256 = digests[instance.path.name] or (dataset_sha256(instance.path) if instance.path.exists() else None)
        found = fingerprint_of(instance) if instance.is_whole_slide and not instance.skip_reason else None
        remains[instance.path.name] = Remains(sha256, found.as_text() if found else None)
    return remains


def purge_files(connection: Connection, scan_id: int, remains: Mapping[str, Remains]) -> None:
    """The caller removes the files once the transaction has committed."""
    for name, kept in remains.items():
        connection.execute(update(instances).where(instances.c.file_name == name).values(file_name=None, **vars(kept)))
    scans.note_purge(connection, scan_id)


def _columns(instance: Instance, sha256: str) -> dict[str, Any]:
    file = {"file_name": instance.path.name, "size_bytes": dataset_bytes(instance.path), "sha256": sha256}
    return file | {name: getattr(instance, name) for name in DESCRIBED}
