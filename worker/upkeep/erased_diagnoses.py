"""Which diagnoses go with an erasure, history included."""

from collections.abc import Collection

from sqlalchemy import Connection, or_

from pipeline.identifiers import key_of
from worker.lifecycle.diagnoses import find_candidates
from worker.lifecycle.matching import by_key, reach
from worker.storage.diagnoses import APPLIED, Diagnosis, Source, find_diagnoses
from worker.storage.identifiers import Identifiers
from worker.storage.learning_tables import diagnoses
from worker.storage.sign_offs import only_of_scans


def diagnoses_to_erase(connection: Connection, wanted: Identifiers, erased: dict[int, Identifiers]) -> list[Diagnosis]:
    """`erased` has the scans that go. Only what surely belongs to a scan that stays is kept.

    So a diagnosis that two patients' scans share goes too: left behind, it would pass to the other patient.
    """
    related = _related(connection, [wanted, *erased.values()], wanted.patient_id)
    keys = {key for one in related for key in (one.identifiers.match_key, one.identifiers.accession_key) if key}
    namesakes = by_key(find_candidates(connection, keys))

    def goes(diagnosis: Diagnosis) -> bool:
        named = diagnosis.identifiers
        found, standing = reach(named, namesakes[named.match_key])
        if any(scan.id in erased for scan in found):
            return standing not in APPLIED or all(scan.id in erased for scan in found)
        if found:
            # Scans that state no patient or accession are not erased by them, but the diagnosis that does is.
            stated = [getattr(scan.identifiers, name) for scan in found for name in _given(wanted)]
            return _fits(wanted, named) and not any(stated)
        case_stays = any(scan.id not in erased for scan in namesakes[named.accession_key or ""])
        of_erased = any(_is_of(scan, named, whole_case=not case_stays) for scan in erased.values())
        return of_erased or _fits(wanted, named)

    signed = diagnoses.c.id.in_([one.diagnosis_id for one in only_of_scans(connection, erased.keys())])
    return [*filter(goes, related), *find_diagnoses(connection, signed)]


def _related(connection: Connection, named: Collection[Identifiers], patient_id: str) -> list[Diagnosis]:
    by = [
        diagnoses.c.accession_key.in_({one.accession_key for one in named} - {None}),
        diagnoses.c.match_key.in_({one.barcode_key for one in named} - {None}),
        diagnoses.c.patient_key == key_of(patient_id),
    ]
    return find_diagnoses(connection, or_(*by), diagnoses.c.source != Source.SIGN_OFF)


def _given(named: Identifiers) -> list[str]:
    return [name for name, written in vars(named).items() if written]


def _fits(wanted: Identifiers, named: Identifiers) -> bool:
    given = _given(wanted)
    return bool(given) and all(key_of(getattr(wanted, name)) == key_of(getattr(named, name)) for name in given)


def _is_of(scan: Identifiers, named: Identifiers, *, whole_case: bool) -> bool:
    """For a diagnosis that matches no scan: that of a withdrawn one, or of a slide of its case that never came."""
    is_other_patient = scan.patient_id and named.patient_id and key_of(scan.patient_id) != key_of(named.patient_id)
    shares_case = whole_case and scan.accession_key is not None and scan.accession_key == named.accession_key
    return not is_other_patient and (shares_case or scan.barcode_key == named.match_key)
