"""Which scanner made an image, as its header says."""

from pydicom import Dataset

from dicom_io.header import item, text, values
from dicom_io.product import PRODUCT
from pipeline.slides.scanner import Scanner

# A converter names itself as the manufacturer, and the scanner under this purpose.
ACQUISITION_EQUIPMENT = ("109101", "DCM", "Acquisition Equipment")
SCANNER_KEYWORDS = ("Manufacturer", "ManufacturerModelName", "DeviceSerialNumber")


def scanner_of_header(header: Dataset) -> Scanner:
    acquiring = (
        equipment
        for equipment in values(header, "ContributingEquipmentSequence")
        if text(item(equipment, "PurposeOfReferenceCodeSequence"), "CodeValue") == ACQUISITION_EQUIPMENT[0]
    )
    equipment = next(acquiring, header)
    scanner = Scanner.stated_as(*(text(equipment, keyword) for keyword in SCANNER_KEYWORDS))
    return Scanner() if scanner.maker == PRODUCT else scanner
