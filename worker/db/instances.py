"""Instances as rows."""

from dataclasses import fields
from typing import Any

from sqlalchemy import Connection, select

from dicom_io.header import Instance
from worker.db.tables import instances
from worker.spool import Spool, dataset_bytes

DESCRIBED = [field.name for field in fields(Instance) if field.name != "path"]


def instance_columns(instance: Instance) -> dict[str, Any]:
    file = {"file_name": instance.path.name, "size_bytes": dataset_bytes(instance.path), "sha256": None}
    return file | {name: getattr(instance, name) for name in DESCRIBED}


def load_instances(connection: Connection, spool: Spool, *slide_ids: int) -> list[Instance]:
    """In order of arrival. A purged instance has a path that does not exist."""
    rows = connection.execute(select(instances).where(instances.c.slide_id.in_(slide_ids)).order_by(instances.c.id))
    return [
        Instance(path=spool.path(row["file_name"] or "purged"), **{name: row[name] for name in DESCRIBED})
        for row in rows.mappings()
    ]
