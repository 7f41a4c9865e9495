"""Reads a scan's instances, and whose they are."""

import io
from contextlib import suppress
from dataclasses import fields

from sqlalchemy import Connection, select

from dicom_io.header import Identity, Instance, issuer, parse_header, read_header
from pipeline.errors import UnreadableError
from worker.storage.file_names import REPORT
from worker.storage.rows import ScanRow
from worker.storage.spool import Spool
from worker.storage.tables import instances, output_files, results, studies

DESCRIBED = [field.name for field in fields(Instance) if field.name != "path"]


def load_instances(connection: Connection, spool: Spool, *slide_ids: int) -> list[Instance]:
    """In order of arrival. A purged instance has a path that does not exist."""
    rows = connection.execute(select(instances).where(instances.c.slide_id.in_(slide_ids)).order_by(instances.c.id))
    return [
        Instance(path=spool.path(row["file_name"] or "purged"), **{name: row[name] for name in DESCRIBED})
        for row in rows.mappings()
    ]


def file_names(connection: Connection, *slide_ids: int) -> list[str]:
    present = select(instances.c.file_name).where(
        instances.c.slide_id.in_(slide_ids), instances.c.file_name.is_not(None)
    )
    return list(connection.scalars(present))


def identity_of(connection: Connection, spool: Spool, scan: ScanRow) -> Identity:
    study = connection.execute(select(studies).where(studies.c.id == scan.study_id)).one()
    own_issuer = _issuer_in_files(connection, spool, scan.id) if scan.issuer is None else scan.issuer
    return Identity(
        study.study_uid, study.patient_id, study.patient_name, study.accession, scan.container_id, own_issuer
    )


def _issuer_in_files(connection: Connection, spool: Spool, slide_id: int) -> str:
    """From the images or, once they are purged, from a report."""
    for name in file_names(connection, slide_id):
        with suppress(FileNotFoundError, UnreadableError):
            return issuer(read_header(spool.path(name)))
    reports = (
        select(output_files.c.content)
        .join(results)
        .where(results.c.slide_id == slide_id, output_files.c.name == REPORT)
    )
    report = connection.scalar(reports.limit(1))
    return issuer(parse_header(io.BytesIO(report))) if report else ""
