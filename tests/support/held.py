"""Puts a slide into a service as if it had been analyzed and purged."""

import uuid

from sqlalchemy import select

from dicom_io.header import Identity
from worker.config.sections import Rule
from worker.lifecycle import jobs, scans
from worker.lifecycle.features import KeptFeatures, replace_features
from worker.lifecycle.results import NewResult, store_result
from worker.results.record import Record
from worker.storage import tables
from worker.storage.feature_files import FeatureWriter

RULE = Rule(name="")
RESULT = {"verdict": "indeterminate", "is_whole_slide": True, "tissue": "colon", "model": "quality-only@1"}
RESULT |= {"corrupt_tiles": 0, "width_px": 9, "height_px": 9, "device": "cpu", "seconds": {}, "notes": []}


def hold(context, measured, key, patient, accession, barcode="", issuer="", stains=(), **result):
    """Without `measured`, it has no features. Returns its id."""
    who, source = Identity("1.2", patient, "", accession, barcode, issuer), uuid.uuid4().hex
    with context.database.write() as connection:
        scan_id = scans.add_scan(connection, who, source, scans.Origin("SCANNER"), is_whole_slide=True)
        jobs.enqueue(connection, scan_id, RULE)
        job_id = connection.scalar(select(tables.jobs.c.id).where(tables.jobs.c.slide_id == scan_id))
        record = Record(source=source, status="analyzed", validated=False, **RESULT | result)
        job = jobs.claim_job(connection, job_id, "test", 60)
        store_result(connection, context.settings, RULE, job, NewResult(record, {}, [], None))
        scans.note_purge(connection, scan_id)
        if measured:
            writer = FeatureWriter(context.spool.new_feature_file(scan_id), key)
            for field in measured.fields:
                writer.add(field)
            writer.finish(measured.flaws)
            kept = KeptFeatures(writer.path.name, writer.path.stat().st_size, key, list(stains))
            replace_features(connection, scan_id, kept)
    return scan_id
