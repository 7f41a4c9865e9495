"""What a diagnosis and a scan are matched by, as people type it and as spreadsheets change it."""

import re
import unicodedata
from dataclasses import astuple, dataclass
from typing import Self

# A spreadsheet drops the zeros before a number, and may add decimals.
NUMBER = re.compile(r"0*(\d+)(?:[.,]00?)?")
DASHES = re.compile(r"[\u2010-\u2015\u2212]")


def spelling(identifier: str) -> str:
    """Letter case, padding, invisible characters and the kind of dash mean nothing."""
    plain = unicodedata.normalize("NFKC", identifier).casefold()
    visible = "".join(letter for letter in plain if unicodedata.category(letter) != "Cf")
    return DASHES.sub("-", " ".join(visible.split()))


def key_of(identifier: str) -> str:
    """Shared by all that may be the same. Keys are stored, so a change here needs a migration."""
    spelled = spelling(identifier)
    return number[1] if (number := NUMBER.fullmatch(spelled)) else spelled


@dataclass(frozen=True)
class Identifiers:
    """Each is empty if it is not stated."""

    accession: str = ""
    container_id: str = ""
    patient_id: str = ""

    @property
    def accession_key(self) -> str | None:
        return f"a {key}" if (key := key_of(self.accession)) else None

    @property
    def barcode_key(self) -> str | None:
        return f"b {key}" if (key := key_of(self.container_id)) else None

    @property
    def match_key(self) -> str:
        """A diagnosis with a barcode is for that glass slide, and any other for its case."""
        return self.barcode_key or self.accession_key or ""

    def is_about_the_same(self, other: Self) -> bool:
        """Of two diagnoses. What only one of them states is no difference."""
        name = "container_id" if self.container_id else "accession"
        return (
            self.match_key == other.match_key
            and spelling(getattr(self, name)) == spelling(getattr(other, name))
            and all(key_of(a) == key_of(b) for a, b in zip(astuple(self), astuple(other), strict=True) if a and b)
        )

    def completed_by(self, other: Self) -> "Identifiers":
        return Identifiers(*(own or theirs for own, theirs in zip(astuple(self), astuple(other), strict=True)))
