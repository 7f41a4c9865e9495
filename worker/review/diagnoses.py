"""Lists and withdraws diagnoses."""

from collections.abc import Iterator
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import ColumnElement, Connection

from pipeline.errors import HistogateError
from worker.lifecycle.diagnoses import end_diagnoses, lock_diagnoses, rematch
from worker.storage.database import Database
from worker.storage.diagnoses import APPLIED, CONFLICTS, IN_FORCE, Diagnosis, Standing, find_diagnoses
from worker.storage.history import NotFoundError, record_event
from worker.storage.identifiers import Identifiers
from worker.storage.learning_tables import diagnoses

PAGE_SIZE = 1000
Shown = Literal["current", "matched", "waiting", "conflicting", "all"]
_SHOWN: dict[Shown, list[ColumnElement[bool]]] = {
    "current": [IN_FORCE],
    "matched": [diagnoses.c.standing.in_(APPLIED)],
    "waiting": [diagnoses.c.standing == Standing.WAITING],
    "conflicting": [diagnoses.c.standing.in_(CONFLICTS)],
    "all": [],
}


class DiagnosisFilters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    show: Shown = Field("current", description="`all` adds those that were replaced or withdrawn")
    accession: str = ""
    barcode: str = ""


def find_page(connection: Connection, filters: DiagnosisFilters, limit: int, after_id: int = 0) -> list[Diagnosis]:
    named = Identifiers(filters.accession.replace("\0", ""), filters.barcode.replace("\0", ""))
    keys = ((diagnoses.c.accession_key, named.accession_key), (diagnoses.c.match_key, named.barcode_key))
    which = [*_SHOWN[filters.show], *(column == key for column, key in keys if key)]
    return find_diagnoses(connection, diagnoses.c.id > after_id, *which, limit=limit)


def find_all(database: Database, filters: DiagnosisFilters) -> Iterator[Diagnosis]:
    after_id = 0
    while True:
        with database.read() as connection:
            page = find_page(connection, filters, PAGE_SIZE, after_id)
        if not page:
            return
        yield from page
        after_id = page[-1].id


def withdraw(database: Database, diagnosis_id: int, actor: str) -> None:
    """It stays as history. What it had replaced does not come back."""
    with database.write() as connection:
        lock_diagnoses(connection)
        if not (found := find_diagnoses(connection, diagnoses.c.id == diagnosis_id)):
            raise NotFoundError(f"There is no diagnosis {diagnosis_id}.")
        if found[0].standing == Standing.REPLACED:
            raise HistogateError(f"Diagnosis {diagnosis_id} was replaced by a later one. Withdraw that one.")
        if found[0].standing != Standing.WITHDRAWN:
            end_diagnoses(connection, [diagnosis_id], Standing.WITHDRAWN, actor)
            rematch(connection, [found[0].identifiers.match_key])
            record_event(connection, "withdraw diagnosis", detail=f"Diagnosis {diagnosis_id}.", actor=actor)
