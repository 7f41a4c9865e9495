"""A manifest's slides, with what their headers say of tissue, stain, scanner and date."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from pydicom import Dataset
from tifffile import TiffFile, TiffFileError

from dicom_io.equipment import scanner_of_header
from dicom_io.header import text
from pipeline.errors import NotAnalyzableError
from pipeline.model.card import Description
from pipeline.model.names import is_tissue
from pipeline.slides.protocol import Slide
from pipeline.slides.scanner import scanner_of_file
from pipeline.training.data.manifest import Row
from worker.config.routing import header_tissue, stain_mismatch
from worker.intake.files.inputs import find_one

DICOM_DATES = ("AcquisitionDateTime", "AcquisitionDate", "ContentDate", "StudyDate")


class SuitedSlides:
    """Opens those of the model's stain and, if `tissue` is given, of that tissue."""

    def __init__(self, card: Description, tissue: str | None) -> None:
        self.card, self.tissue = card, tissue
        # Of each slide that was opened.
        self.stated_tissues: dict[Path, str | None] = {}

    def open(self, path: Path, mpp: float | None) -> Slide:
        files = find_one(path)
        slide = files.open(mpp)
        self.stated_tissues[path] = self._checked_tissue(files.scan.header if files.scan else Dataset())
        return slide

    def with_header(self, row: Row) -> Row:
        """The manifest's own scanner and date go first."""
        files = find_one(row.path)
        self._checked_tissue(files.scan.header if files.scan else Dataset())
        scanner = scanner_of_header(files.scan.header) if files.scan else scanner_of_file(files.path)
        day = _dicom_day(files.scan.header) if files.scan else _tiff_day(files.path)
        return replace(row, scanner=row.scanner or scanner.name, day=row.day or day)

    def _checked_tissue(self, header: Dataset) -> str | None:
        if reason := stain_mismatch(header, self.card):
            raise NotAnalyzableError(reason)
        stated = header_tissue(header)
        if self.tissue and stated and not is_tissue(stated, self.tissue):
            raise NotAnalyzableError(f"The header names another tissue than {self.tissue}.")
        return stated


def _dicom_day(header: Dataset) -> date | None:
    return next(filter(None, (_day(text(header, keyword)[:8], "%Y%m%d") for keyword in DICOM_DATES)), None)


def _tiff_day(path: Path) -> date | None:
    """Aperio keeps it in its description, and the others in TIFF's own tag."""
    try:
        with TiffFile(path) as tiff:
            stamp, description = str(tiff.pages.first.tags.valueof("DateTime", "")), tiff.pages.first.description
    except TiffFileError:
        return None
    aperio = re.search(r"\|Date = ([\d/]+)", description)
    return _day(aperio[1], "%m/%d/%y", "%m/%d/%Y") if aperio else _day(stamp[:10], "%Y:%m:%d")


def _day(written: str, *forms: str) -> date | None:
    for form in forms:
        with suppress(ValueError):
            return date(*time.strptime(written, form)[:3])
    return None
