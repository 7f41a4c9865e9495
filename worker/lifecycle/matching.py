"""Which diagnosis holds for which scan. Where that is in doubt, none does. The order of arrival plays no part."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dicom_io.header import plain_name
from pipeline.identifiers import key_of, spelling
from pipeline.model.card import Label
from worker.storage.diagnoses import APPLIED, Diagnosis, Standing
from worker.storage.identifiers import Identifiers

SEVERITY = [Label.NORMAL, Label.BENIGN, Label.MALIGNANT]


class Match(NamedTuple):
    """What `slide_diagnoses` holds of a scan."""

    label: Label | None = None
    # The diagnosis that gave the label, or one that is in conflict.
    diagnosis_id: int | None = None


@dataclass(frozen=True)
class Candidate:
    id: int
    identifiers: Identifiers
    patient_name: str
    issuer: str
    match: Match

    @property
    def keys(self) -> set[str]:
        return set(filter(None, [self.identifiers.accession_key, self.identifiers.barcode_key]))


def by_key(candidates: Iterable[Candidate]) -> defaultdict[str, list[Candidate]]:
    namesakes = defaultdict(list)
    for candidate in candidates:
        for key in candidate.keys:
            namesakes[key].append(candidate)
    return namesakes


def reach(named: Identifiers, namesakes: Sequence[Candidate]) -> tuple[list[Candidate], Standing]:
    """The scans that a diagnosis may be about, among those with its key."""
    name = "container_id" if named.container_id else "accession"
    written = spelling(getattr(named, name))
    exact = [scan for scan in namesakes if spelling(getattr(scan.identifiers, name)) == written]
    # A spreadsheet drops leading zeros, and does not add them.
    if not (found := exact or ([] if written.startswith("0") else list(namesakes))):
        return [], Standing.WAITING
    for other in ("accession", "patient_id"):
        found = _agreeing(found, other, key_of(getattr(named, other)))
    if not found:
        return [], Standing.MISMATCH
    if _differ(spelling(getattr(scan.identifiers, name)) for scan in found):
        return found, Standing.SEVERAL_SPELLINGS
    patients = [(scan.identifiers.patient_id, scan.issuer, plain_name(scan.patient_name)) for scan in found]
    if any(map(_differ, zip(*patients, strict=True))):
        return found, Standing.SEVERAL_PATIENTS
    if _differ(spelling(scan.identifiers.accession) for scan in found):
        return found, Standing.SEVERAL_CASES
    return found, Standing.MATCHED if exact else Standing.ZEROS_RESTORED


def match_all(
    diagnoses: Collection[Diagnosis], candidates: Collection[Candidate]
) -> tuple[dict[int, Standing], dict[int, Match]]:
    """By the id of the diagnosis, and by that of the scan. Each needs all of the other that share a key with it."""
    namesakes, standings = by_key(candidates), {}
    claims: dict[int, list[Diagnosis]] = {scan.id: [] for scan in candidates}
    for diagnosis in diagnoses:
        found, standings[diagnosis.id] = reach(diagnosis.identifiers, namesakes[diagnosis.identifiers.match_key])
        for scan in found:
            claims[scan.id].append(diagnosis)
    sure = {own_id for own_id, standing in standings.items() if standing in APPLIED}
    for own in claims.values():
        for diagnosis, standing in _disagreements([diagnosis for diagnosis in own if diagnosis.id in sure]):
            if standings[diagnosis.id] in APPLIED:
                standings[diagnosis.id] = standing
    return standings, {scan_id: _match(own, standings) for scan_id, own in claims.items()}


def _disagreements(claims: Sequence[Diagnosis]) -> Iterable[tuple[Diagnosis, Standing]]:
    """Among the diagnoses of one scan."""
    own, of_case = _by_scope(claims)
    for peers in (own, of_case):
        if _differ(diagnosis.label for diagnosis in peers):
            yield from ((diagnosis, Standing.DISPUTED) for diagnosis in peers)
    for slide, case in ((slide, case) for slide in own for case in of_case):
        if SEVERITY.index(slide.label) > SEVERITY.index(case.label):
            yield from ((slide, Standing.WORSE_THAN_CASE), (case, Standing.WORSE_THAN_CASE))
        elif case.label == Label.MALIGNANT != slide.label:
            yield slide, Standing.MILDER_THAN_CASE


def _match(claims: Sequence[Diagnosis], standings: dict[int, Standing]) -> Match:
    """A slide's own diagnosis goes before its case's, also when it is in doubt."""
    own, of_case = _by_scope(claims)
    if not (deciding := own or of_case):
        return Match()
    chosen = max(deciding, key=lambda diagnosis: (standings[diagnosis.id] in APPLIED, diagnosis.id))
    return Match(chosen.label if standings[chosen.id] in APPLIED else None, chosen.id)


def _by_scope(claims: Sequence[Diagnosis]) -> tuple[list[Diagnosis], list[Diagnosis]]:
    return [one for one in claims if one.container_id], [one for one in claims if not one.container_id]


def _agreeing(found: list[Candidate], name: str, wanted: str) -> list[Candidate]:
    """A scan that states nothing agrees, unless another one disagrees."""
    stated = [key_of(getattr(scan.identifiers, name)) for scan in found]
    if not wanted or set(stated) <= {wanted, ""}:
        return found
    return [scan for scan, own in zip(found, stated, strict=True) if own == wanted]


def _differ(stated: Iterable[str]) -> bool:
    return len(set(stated) - {""}) > 1
