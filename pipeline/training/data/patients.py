"""Lets a bundle recognize the patients that it was trained on, without holding their IDs."""

import hashlib
from collections.abc import Iterable, Sequence
from functools import lru_cache

from pipeline.model.card import Card, PatientDigests
from pipeline.training.data.manifest import Row, raise_problems

# Slow to compute, because patient IDs are short enough to be guessed.
SCRYPT = {"n": 2**12, "r": 8, "p": 1, "dklen": 5}
# `histogate labels export` numbers its patients from this one on.
FIRST_PSEUDONYM = "patient-0001"


def digest_patients(patients: Iterable[str], seed: bytes) -> PatientDigests:
    """The salt follows from `seed`, so that training is repeatable."""
    salt = hashlib.sha256(seed).hexdigest()[:32]
    return PatientDigests(salt=salt, digests=tuple(sorted(_digest(patient, salt) for patient in set(patients))))


def refuse_training_patients(rows: Sequence[Row], card: Card) -> str | None:
    """Returns a caveat if the bundle cannot tell."""
    seen = training_patients({row.patient for row in rows}, card)
    problem = "the model was trained on this patient. Validation needs other patients."
    raise_problems([f"{row.where}: {problem}" for row in rows if row.patient in seen])
    return overlap_caveat(card)


def training_patients(patients: Iterable[str], card: Card) -> set[str]:
    """Those of them that the bundle knows it was trained on."""
    if (known := card.trained_on) is None:
        return set()
    digests = set(known.digests)
    return {patient for patient in patients if _digest(patient, known.salt) in digests}


def overlap_caveat(card: Card) -> str | None:
    advice = "Make sure that it was trained on none of these patients."
    if card.trained_on is None:
        return f"The bundle does not record its training patients, so Histogate cannot check for overlap. {advice}"
    if training_patients([FIRST_PSEUDONYM], card):
        return f"The model was trained on numbered patients, so Histogate cannot check for overlap. {advice}"
    return None


@lru_cache(100_000)
def _digest(patient: str, salt: str) -> str:
    return hashlib.scrypt(patient.encode(), salt=salt.encode(), **SCRYPT).hex()
