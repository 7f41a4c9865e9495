"""Writes the labeled fields of one tissue, with a manifest for training."""

import csv
import hashlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import select

from pipeline.errors import HistogateError
from pipeline.model.names import is_tissue
from worker.review.labels import LabeledField, labeled_fields
from worker.storage.database import Database
from worker.storage.history import record_event
from worker.storage.tables import annotation_pictures


def export_labels(database: Database, folder: Path, actor: str, tissues: Sequence[str] = ()) -> int:
    """Returns the number of fields. Patients are numbered; nothing in the export leads back to them."""
    if folder.exists() and any(folder.iterdir()):
        raise HistogateError(f"{folder} is not empty. Export to a new folder.")
    pseudonyms: dict[str, str] = {}
    digests: set[bytes] = set()
    with database.read() as connection:
        fields = _of_tissues(labeled_fields(connection), tissues)
        folder.mkdir(0o700, parents=True, exist_ok=True)
        with (folder / "manifest.csv").open("w", newline="") as file:
            manifest = csv.writer(file)
            manifest.writerow(["path", "label", "patient", "mpp"])
            for field in reversed(fields):
                stored = select(annotation_pictures).where(annotation_pictures.c.id == field.picture_id)
                picture = connection.execute(stored).first()
                # It was removed just now, or the very same picture was labeled again later.
                if picture is None or (digest := hashlib.sha256(picture.content).digest()) in digests:
                    continue
                digests.add(digest)
                name = f"field-{len(digests):05}.jpg"
                (folder / name).write_bytes(picture.content)
                patient = pseudonyms.setdefault(field.patient, f"patient-{len(pseudonyms) + 1:04}")
                manifest.writerow([name, field.label, patient, round(picture.mpp, 5)])
    with database.write() as connection:
        record_event(connection, "export", detail=f"{len(digests)} labeled fields.", actor=actor)
    return len(digests)


def _of_tissues(fields: list[LabeledField], wanted: Sequence[str]) -> list[LabeledField]:
    if not fields:
        raise HistogateError("No field is labeled yet. Label some on the console's slide pages.")
    counts = Counter(field.tissue for field in fields)
    listed = ", ".join(f"{tissue} ({count})" for tissue, count in counts.most_common())
    if len(counts) > 1 and not wanted:
        raise HistogateError(f"A model is for one tissue, and the fields are of several: {listed}. Give --tissue.")
    for name in wanted:
        if not any(is_tissue(tissue, name) for tissue in counts):
            raise HistogateError(f"No field of {name} is labeled. There are fields of: {listed}.")
    chosen = {tissue for tissue in counts if not wanted or any(is_tissue(tissue, name) for name in wanted)}
    return [field for field in fields if field.tissue in chosen]
