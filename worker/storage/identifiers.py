"""What a diagnosis and a scan are matched by."""

from dataclasses import astuple, dataclass
from typing import Self

from pipeline.identifiers import key_of, spelling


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
