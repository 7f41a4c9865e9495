"""A manifest's slides, with what their headers say of tissue, stain, scanner and date."""

import re
import time
from contextlib import suppress
from dataclasses import replace
from datetime import date
from pathlib import Path

from pydicom import Dataset
from tifffile import TiffFile, TiffFileError

from dicom_io.header import text
from pipeline.errors import NotAnalyzableError
from pipeline.model.card import Description
from pipeline.model.names import is_tissue
from pipeline.slides.protocol import Slide
from pipeline.training.data.manifest import Row
from worker.config.routing import header_tissue, stain_mismatch
from worker.intake.files.inputs import find_one

DICOM_SCANNER = ("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber")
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
        scanner, day = _dicom_origin(files.scan.header) if files.scan else _tiff_origin(files.path)
        return replace(row, scanner=row.scanner or scanner.strip() or None, day=row.day or day)

    def _checked_tissue(self, header: Dataset) -> str | None:
        if reason := stain_mismatch(header, self.card):
            raise NotAnalyzableError(reason)
        stated = header_tissue(header)
        if self.tissue and stated and not is_tissue(stated, self.tissue):
            raise NotAnalyzableError(f"The header names another tissue than {self.tissue}.")
        return stated


def _dicom_origin(header: Dataset) -> tuple[str, date | None]:
    days = (_day(text(header, keyword)[:8], "%Y%m%d") for keyword in DICOM_DATES)
    return " ".join(text(header, keyword) for keyword in DICOM_SCANNER), next(filter(None, days), None)


def _tiff_origin(path: Path) -> tuple[str, date | None]:
    """Aperio keeps both in its description, and the others in TIFF's own tags."""
    try:
        with TiffFile(path) as tiff:
            page = tiff.pages.first
            make, model, stamp = (str(page.tags.valueof(tag, "")) for tag in ("Make", "Model", "DateTime"))
            aperio = dict(re.findall(r"\|(ScanScope ID|Date) = ([^|]*)", page.description))
    except TiffFileError:
        return "", None
    day = _day(stamp[:10], "%Y:%m:%d") or _day(aperio.get("Date", ""), "%m/%d/%y", "%m/%d/%Y")
    return f"{make} {model} {aperio.get('ScanScope ID', '')}", day


def _day(written: str, *forms: str) -> date | None:
    for form in forms:
        with suppress(ValueError):
            return date(*time.strptime(written, form)[:3])
    return None
