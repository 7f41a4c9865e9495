"""The summary picture as a Secondary Capture image, which every PACS shows."""

import highdicom as hd
from pydicom import Dataset, uid

from dicom_io.header import text
from dicom_io.product import PRODUCT, UTF_8
from dicom_io.reading.scans import Scan
from dicom_io.writing.source import clean_source, own_series
from pipeline.arrays import Pixels
from pipeline.findings import Findings

SERIES_NUMBER = 9003
MAX_DESCRIPTION_LENGTH = 64
# How the keywords start that say whose image it is.
OF_THE_CASE = ("Patient", "Issuer", "Study", "Accession", "Referring")


def build_summary(scan: Scan, findings: Findings, picture: Pixels) -> Dataset:
    """It is kept as JPEG, and decompressed for each archive."""
    source, identity = clean_source(scan.header, scan.levels[0].first), own_series(SERIES_NUMBER, findings.model)
    described = f"Histogate summary (research) {text(scan.header, 'ContainerIdentifier')}"
    summary = hd.sc.SCImage(
        pixel_array=picture,
        photometric_interpretation="YBR_FULL_422",
        bits_allocated=8,
        coordinate_system="PATIENT",
        patient_orientation=("L", "P"),
        study_instance_uid=source.StudyInstanceUID,
        transfer_syntax_uid=uid.JPEGBaseline8Bit,
        **identity,
    )
    summary.update({element.tag: element for element in source if element.keyword.startswith(OF_THE_CASE)})
    summary.SpecificCharacterSet, summary.PatientOrientation, summary.Laterality = UTF_8, [], ""
    summary.SeriesDescription = described.strip()[:MAX_DESCRIPTION_LENGTH]
    # By this we know our own summary when an archive forwards it to us.
    summary.SecondaryCaptureDeviceManufacturer = PRODUCT
    summary.BurnedInAnnotation = "NO"
    return summary
