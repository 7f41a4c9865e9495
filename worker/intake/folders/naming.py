"""Whose slide a file is, as far as its name says."""

import hashlib
from dataclasses import dataclass
from pathlib import PurePath
from typing import Self

from pydicom.uid import generate_uid

from dicom_io.header import Identity
from worker.config.name_pattern import FIELD_LENGTHS, MisfitError, NamePattern, without_extension
from worker.config.sections import Folder
from worker.intake.folders.listing import Found

NO_PATTERN = "The folder has no pattern that takes a patient ID from the file's name."


@dataclass(frozen=True)
class Named:
    patient_id: str = ""
    accession: str = ""
    barcode: str = ""
    # Why there is no patient ID.
    doubt: str | None = None

    @classmethod
    def read(cls, folder: Folder, found: Found) -> Self:
        try:
            if not folder.pattern:
                raise MisfitError(NO_PATTERN)
            fields = NamePattern.parse(folder.pattern).read(PurePath(found.name))
        except MisfitError as misfit:
            # The name is then all by which a reviewer can tell the slide.
            stem = without_extension(PurePath(found.shown_name).name)
            barcode = "".join(letter if letter.isprintable() and letter != "\\" else "_" for letter in stem)
            return cls(barcode=barcode[: FIELD_LENGTHS["barcode"]].strip(), doubt=str(misfit))
        return cls(**fields, doubt=None if fields.get("patient_id") else NO_PATTERN)

    def identity(self, file_key: str) -> Identity:
        """The slides of one accession share a study. Any other has a study of its own."""
        study_uid = generate_uid(entropy_srcs=[ascii([self.patient_id, self.accession or file_key])])
        return Identity(study_uid, self.patient_id, "", self.accession, self.barcode)

    def digest(self, content_sha256: str) -> str:
        return hashlib.sha256(ascii([content_sha256, self.patient_id, self.accession]).encode()).hexdigest()

    def doubt_about(self, stated: Identity) -> str | None:
        """A DICOM file is filed as its header says."""
        if not stated.patient_id:
            return "The file's header has no patient ID."
        if self.patient_id not in ("", stated.patient_id):
            return "The file's name and its header give different patient IDs."
        return None
