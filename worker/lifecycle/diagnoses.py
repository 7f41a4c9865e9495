"""Every change to diagnoses, and to the label that each scan has from them."""

from collections.abc import Collection, Iterator
from dataclasses import asdict

from sqlalchemy import Connection, bindparam, delete, insert, select, update

from pipeline.identifiers import key_of
from pipeline.model.card import Label
from worker.lifecycle.cases import note_change
from worker.lifecycle.matching import Candidate, Match, match_all
from worker.lifecycle.signed_labels import apply_signed, signed_ids
from worker.storage.database import batches, lock
from worker.storage.diagnoses import IN_FORCE, Diagnosis, Source, Standing, find_diagnoses
from worker.storage.identifiers import Identifiers
from worker.storage.learning_tables import diagnoses, slide_diagnoses
from worker.storage.states import RETIRED
from worker.storage.tables import now, scans, studies

KEYS_AT_ONCE = 2000
# No scan has this key, so neither matching nor an import finds a sign-off's diagnosis.
SIGNED_KEY = "signed"


def lock_diagnoses(connection: Connection) -> None:
    """Otherwise a scan and its diagnosis that arrive at the same moment would each miss the other."""
    lock(connection, "diagnoses")


def add_diagnosis(connection: Connection, named: Identifiers, label: Label, source: Source, actor: str) -> int:
    """The caller holds the lock, and calls `rematch` before it commits."""
    keys = {"match_key": named.match_key, "accession_key": named.accession_key}
    keys["patient_key"] = key_of(named.patient_id) or None
    columns = {"label": label, "standing": Standing.WAITING, "source": source, "recorded_by": actor}
    return connection.execute(_ADD, asdict(named) | keys | columns).scalar_one()  # type: ignore[no-any-return]


def add_signed_diagnosis(
    connection: Connection, named: Identifiers, label: Label, scan_ids: Collection[int], actor: str
) -> int:
    """It is for these scans alone, and not for any that comes later. The caller holds the lock."""
    diagnosis_id = add_diagnosis(connection, named, label, Source.SIGN_OFF, actor)
    connection.execute(update(diagnoses).where(diagnoses.c.id == diagnosis_id).values(match_key=SIGNED_KEY))
    connection.execute(update(slide_diagnoses).where(slide_diagnoses.c.id.in_(scan_ids)).values(signed_id=diagnosis_id))
    apply_signed(connection, [diagnosis_id])
    return diagnosis_id


def end_diagnoses(connection: Connection, ids: Collection[int], standing: Standing, actor: str) -> None:
    """They stay as history. The caller holds the lock, and calls `rematch` before it commits."""
    ended = {"standing": standing, "ended_by": actor, "ended_at": now()}
    connection.execute(update(diagnoses).where(diagnoses.c.id.in_(ids)).values(ended))
    apply_signed(connection, ids)


def delete_diagnoses(connection: Connection, erased: Collection[Diagnosis]) -> None:
    """For an erasure, which holds the lock."""
    connection.execute(delete(diagnoses).where(diagnoses.c.id.in_([diagnosis.id for diagnosis in erased])))
    rematch(connection, {diagnosis.identifiers.match_key for diagnosis in erased})


def forget_scans(connection: Connection, scan_ids: Collection[int]) -> None:
    """Before they are deleted. A diagnosis that they had put in doubt, or had alone, then stands otherwise."""
    lock_diagnoses(connection)
    keys = {key for scan_id in scan_ids for key in connection.execute(_FORGET, {"scan": scan_id}).first() or ()}
    rematch(connection, keys - {None})


def match_scan(connection: Connection, scan_id: int) -> None:
    """For a scan that is new, has another identity, or was retired."""
    lock_diagnoses(connection)
    keys = set(connection.execute(_FORGET, {"scan": scan_id}).first() or ())
    if row := connection.execute(_IDENTIFIERS, {"scan": scan_id}).first():
        named = Identifiers(*row)
        own = {"accession_key": named.accession_key, "barcode_key": named.barcode_key}
        connection.execute(insert(slide_diagnoses), {"id": scan_id, **own})
        keys |= set(own.values())
    if diagnosed := set(connection.scalars(_DIAGNOSED, {"keys": list(keys - {None})})):
        rematch(connection, diagnosed)


def rematch(connection: Connection, keys: Collection[str]) -> None:
    """Matches all that these keys lead to: a slide leads to its case, and the case to its other slides."""
    found: dict[int, Diagnosis] = {}
    candidates: dict[int, Candidate] = {}
    asked, to_ask = set(keys), set(keys)
    while to_ask:
        candidates |= {scan.id: scan for scan in find_candidates(connection, to_ask)}
        further = {key for scan in candidates.values() for key in scan.keys} - asked
        asked |= further
        found |= {diagnosis.id: diagnosis for diagnosis in diagnoses_in_force(connection, to_ask | further)}
        to_ask = further & {diagnosis.identifiers.match_key for diagnosis in found.values()}
    standings, matches = match_all(found.values(), candidates.values())
    if changed := [{"row": own, "standing": new} for own, new in standings.items() if new != found[own].standing]:
        connection.execute(update(diagnoses).where(diagnoses.c.id == bindparam("row")), changed)
    if moved := [{"row": own, **new._asdict()} for own, new in matches.items() if new != candidates[own].match]:
        connection.execute(update(slide_diagnoses).where(slide_diagnoses.c.id == bindparam("row")), moved)
        note_change(connection, scan_ids := [scan["row"] for scan in moved])
        apply_signed(connection, signed_ids(connection, scan_ids))


def diagnoses_in_force(connection: Connection, keys: Collection[str]) -> Iterator[Diagnosis]:
    for some in batches(sorted(keys), KEYS_AT_ONCE):
        yield from find_diagnoses(connection, IN_FORCE, diagnoses.c.match_key.in_(some))


def find_candidates(connection: Connection, keys: Collection[str]) -> list[Candidate]:
    """The scans that have any of the keys. A held version counts, since it may be the right one."""
    query = select(
        scans.c.id,
        *_STATED,
        studies.c.patient_name,
        scans.c.issuer,
        *slide_diagnoses.c["label", "diagnosis_id"],
    ).select_from(slide_diagnoses.join(scans).join(studies))
    rows = {
        row.id: row
        for some in batches(sorted(keys), KEYS_AT_ONCE)
        for column in slide_diagnoses.c["accession_key", "barcode_key"]
        for row in connection.execute(query.where(column.in_(some)))
    }
    return [
        Candidate(
            row.id,
            Identifiers(row.accession, row.container_id, row.patient_id),
            row.patient_name,
            row.issuer or "",
            Match(row.label, row.diagnosis_id),
        )
        for row in rows.values()
    ]


# Built once: every new scan runs them.
_STATED = (studies.c.accession, scans.c.container_id, studies.c.patient_id)
_IDENTIFIERS = (
    select(*_STATED).join_from(scans, studies).where(scans.c.id == bindparam("scan"), scans.c.state.not_in(RETIRED))
)
_FORGET = (
    delete(slide_diagnoses)
    .where(slide_diagnoses.c.id == bindparam("scan"))
    .returning(*slide_diagnoses.c["accession_key", "barcode_key"])
)
_DIAGNOSED = select(diagnoses.c.match_key).where(IN_FORCE, diagnoses.c.match_key.in_(bindparam("keys")))
_ADD = insert(diagnoses).returning(diagnoses.c.id)
