"""Erases a patient, an accession or a slide: first a plan that can be shown, then all of it."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import ColumnElement, Connection, select

from dicom_io.header import Identity, identity, read_header, text
from pipeline.errors import HistogateError, UnreadableError
from pipeline.identifiers import key_of
from worker.config.sections import WEBHOOK
from worker.context import Context
from worker.intake.folders.ledger import mark_erased
from worker.lifecycle.conflicts import erase_scans
from worker.lifecycle.deliveries import MAY_HAVE_ARRIVED
from worker.lifecycle.diagnoses import delete_diagnoses, lock_diagnoses
from worker.lifecycle.scans import IN_USE, delete_unused_studies, find_scans
from worker.lifecycle.sign_offs import delete_sign_offs
from worker.operating.actions import UNSORTED, may_hold_rescan
from worker.storage.case_search import forget_deleted_words
from worker.storage.database import lock
from worker.storage.diagnoses import Diagnosis
from worker.storage.history import record_event
from worker.storage.identifiers import Identifiers
from worker.storage.instances import file_names, identity_of
from worker.storage.learning_tables import diagnoses as diagnosis_table
from worker.storage.learning_tables import slide_diagnoses
from worker.storage.sign_offs import only_of_scans
from worker.storage.states import DeliveryStatus, State
from worker.storage.tables import deliveries, results, scans, studies
from worker.upkeep.erased_diagnoses import diagnoses_to_erase
from worker.upkeep.retention import unrecorded_files


@dataclass(frozen=True)
class Wanted:
    """All that is given must hold. An empty patient ID or accession matches nothing."""

    patient_id: str | None = None
    accession: str | None = None
    issuer: str | None = None
    slide_id: int | None = None
    barcode: str | None = None

    @property
    def identifiers(self) -> Identifiers:
        """Those of the diagnoses that go even without a scan. An id, or an empty value, names none."""
        given = (self.accession, self.barcode, self.patient_id)
        return Identifiers() if self.slide_id or "" in given else Identifiers(*(value or "" for value in given))

    @property
    def in_words(self) -> str:
        given = {"patient ID": self.patient_id, "accession": self.accession, "issuer": self.issuer, "id": self.slide_id}
        given["barcode"] = self.barcode
        return " and ".join(name for name, value in given.items() if value is not None)

    @property
    def of_studies(self) -> list[ColumnElement[bool]]:
        given = ((studies.c.patient_id, self.patient_id), (studies.c.accession, self.accession))
        return [(column == value) & (column != "") for column, value in given if value is not None]

    def matches(self, header: Dataset) -> bool:
        who = identity(header)
        given = ((self.patient_id, who.patient_id), (self.accession, who.accession), (self.issuer, who.issuer))
        stated = [
            value and value == own for value, own in (*given, (self.barcode, who.container_id)) if value is not None
        ]
        return self.slide_id is None and bool(stated) and all(stated)


@dataclass(frozen=True)
class PlannedSlide:
    id: int
    study_id: int
    source: str
    who: Identity

    @property
    def identifiers(self) -> Identifiers:
        return Identifiers(self.who.accession, self.who.container_id, self.who.patient_id)


@dataclass(frozen=True)
class Plan:
    wanted: Wanted
    slides: list[PlannedSlide]
    # Left by a crash. The sweep would otherwise take them in again.
    stray_files: list[Path]
    # What must be done first, if anything.
    obstacle: str | None
    # Slides without a patient ID whose file's name or diagnosis holds what was asked for. Erasing would be a guess.
    namesakes: list[int]
    diagnoses: list[Diagnosis]

    @property
    def is_empty(self) -> bool:
        return not (self.slides or self.stray_files or self.diagnoses)

    def check(self) -> None:
        if len({slide.who.patient_id for slide in self.slides} - {""}) > 1:
            raise HistogateError("These slides belong to more than one patient. Give the patient ID too.")
        if len({slide.who.issuer for slide in self.slides} - {""}) > 1:
            raise HistogateError("The patient ID comes from more than one issuer. Choose one with --issuer.")
        if self.obstacle:
            raise HistogateError(self.obstacle)


def plan(context: Context, wanted: Wanted) -> Plan:
    of_studies = scans.c.study_id.in_(select(studies.c.id).where(*wanted.of_studies))
    own: list[ColumnElement[bool]] = [of_studies] if wanted.of_studies else []
    if wanted.slide_id is not None:
        own.append(scans.c.id == wanted.slide_id)
    if wanted.barcode is not None:
        own.append((scans.c.container_id == wanted.barcode) & (scans.c.container_id != ""))
    with context.database.read() as connection:
        found = [
            PlannedSlide(scan.id, scan.study_id, scan.source, identity_of(connection, context.spool, scan))
            for scan in find_scans(connection, *own)
        ]
        found = [slide for slide in found if wanted.issuer in (None, slide.who.issuer)]
        slide_ids = [slide.id for slide in found]
        obstacle = _obstacle(connection, wanted, slide_ids)
        namesakes = sorted(set(_namesakes(connection, wanted)) - set(slide_ids))
        diagnoses = _diagnoses(connection, wanted, found)
    strays = list(_stray_files(context, wanted, {slide.source for slide in found}))
    return Plan(wanted, found, strays, obstacle, namesakes, diagnoses)


def erase(context: Context, planned: Plan, actor: str) -> None:
    """Files go first, so an interrupted erasure can be run again."""
    with context.database.write() as connection:
        for source in sorted({slide.source for slide in planned.slides}):
            lock(connection, source)
        own_studies = studies.c.id.in_({slide.study_id for slide in planned.slides})
        connection.execute(select(studies.c.id).where(own_studies).with_for_update())
        own = select(scans.c.id).where(scans.c.id.in_(slide.id for slide in planned.slides))
        slide_ids = list(connection.scalars(own.with_for_update()))
        # It may have come up while the operator was asked.
        if obstacle := _obstacle(connection, planned.wanted, slide_ids):
            raise HistogateError(obstacle)
        for path in planned.stray_files:
            path.unlink(missing_ok=True)
        context.spool.remove(file_names(connection, *slide_ids))
        # By their names, which also finds those that a crash left without a row.
        context.spool.remove(name for name, owner in context.spool.feature_files().items() if owner in slide_ids)
        mark_erased(connection, slide_ids)
        lock_diagnoses(connection)
        diagnoses = _diagnoses(connection, planned.wanted, planned.slides)
        delete_sign_offs(connection, only_of_scans(connection, slide_ids))
        delete_diagnoses(connection, diagnoses)
        erase_scans(connection, slide_ids)
        if of_studies := planned.wanted.of_studies:
            delete_unused_studies(connection, *of_studies)
        if not planned.is_empty:
            detail = f"{len(slide_ids)} slides and {len(diagnoses)} diagnoses of one patient."
            record_event(connection, "erase", detail=detail, actor=actor)
    with context.database.write() as connection:
        forget_deleted_words(connection)
    _empty_write_ahead_log(context)
    if late := plan(context, planned.wanted).slides:
        raise HistogateError(f"{len(late)} more slides arrived meanwhile. Run the command again to erase them too.")


def _diagnoses(connection: Connection, wanted: Wanted, slides: list[PlannedSlide]) -> list[Diagnosis]:
    return diagnoses_to_erase(connection, wanted.identifiers, {slide.id: slide.identifiers for slide in slides})


def _obstacle(connection: Connection, wanted: Wanted, slide_ids: list[int]) -> str | None:
    reported = select(results.c.slide_id).join(deliveries).where(results.c.slide_id.in_(slide_ids))
    if listed := sorted(set(connection.scalars(reported.where(deliveries.c.status == DeliveryStatus.TO_REMOVE)))):
        return (
            "Withdrawn reports are still in an archive, and nothing would list them afterwards. "
            f"Remove them there, run `histogate removed {' '.join(map(str, listed))}`, and erase again."
        )
    sent = reported.where(MAY_HAVE_ARRIVED, deliveries.c.destination != WEBHOOK)
    sent_scans = find_scans(connection, scans.c.id.in_(sent), IN_USE)
    of_series = scans.c.source.in_([scan.source for scan in sent_scans])
    contests = of_series | scans.c.held_against_id.in_([scan.id for scan in sent_scans])
    if held := find_scans(connection, contests, scans.c.state == State.CONFLICT, scans.c.id.not_in(slide_ids)):
        return (
            "Another version is held against a slide whose report may be in an archive, and nothing would list that "
            f"report afterwards. Pick or discard slide {held[0].id} first."
        )
    # A rescan is the same patient's, but it is another slide and may have another accession.
    if wanted.slide_id is not None or wanted.accession is not None or wanted.barcode is not None:
        for scan in filter(may_hold_rescan, find_scans(connection, scans.c.id.in_(slide_ids))):
            return f"Slide {scan.id}: {UNSORTED}"
    return None


def _namesakes(connection: Connection, wanted: Wanted) -> Iterator[int]:
    unidentified = select(scans.c.id, scans.c.file_path).join(studies).where(studies.c.patient_id == "")
    if wanted.patient_id:
        named = diagnosis_table.c.patient_key == key_of(wanted.patient_id)
        yield from connection.scalars(unidentified.join(slide_diagnoses).join(diagnosis_table).where(named))
    for given in filter(None, (wanted.patient_id, wanted.accession)):
        for slide_id, path in connection.execute(
            unidentified.where(scans.c.file_path.contains(given, autoescape=True))
        ):
            if re.search(rf"(?<![^\W_]){re.escape(given)}(?![^\W_])", path):
                yield slide_id


def _stray_files(context: Context, wanted: Wanted, sources: set[str]) -> Iterator[Path]:
    spool = context.spool
    for path in (*unrecorded_files(context), *spool.incoming.folder.iterdir(), *spool.converting.glob("*/*")):
        with suppress(OSError, UnreadableError):
            header = read_header(path)
            uids = {text(header, "SeriesInstanceUID"), text(header, "SOPInstanceUID")}
            if wanted.matches(header) or (wanted.slide_id and uids & sources):
                yield path


def _empty_write_ahead_log(context: Context) -> None:
    if context.database.is_sqlite:
        with context.database.read() as connection:
            is_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]
        if is_blocked:
            raise HistogateError(
                "The rows are deleted, but another program is reading the database, so its files still hold them. "
                "Close that program and run the command again."
            )
