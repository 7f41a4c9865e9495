import numpy as np
import pytest
import tifffile

from dicom_io.equipment import scanner_of_header
from dicom_io.header import read_header
from dicom_io.writing.images import Subject
from pipeline.slides.scanner import Scanner, scanner_of_file
from tests.support import slide_files
from tests.support.slides import item
from worker.intake.files.conversion import to_dicom

PHILIPS = "".join(
    f'<Attribute Name="DICOM_{name}" PMSVR="IString">{value}</Attribute>'
    for name, value in {"MANUFACTURER": "PHILIPS", "DEVICE_SERIAL_NUMBER": "FMT0095"}.items()
)
IN_XMP = (700, "B", None, b'<iScan UnitNumber="2000123" ScannerModel="VENTANA DP 200"/>', True)


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({"description": "Aperio Leica Biosystems|ScanScope ID = SS1|ScannerType = GT450"}, "Aperio, GT450, SS1"),
        ({"description": "Aperio Image Library|MPP = 0.5"}, None),
        ({"description": PHILIPS}, "PHILIPS, FMT0095"),
        ({"description": '<Microscope Model="M 2" Manufacturer="A &amp; B"/>'}, "A & B, M 2"),
        ({"description": '<device model="Leica SCN400;Leica SCN" version="1"/>'}, "Leica, SCN400"),
        ({"extratags": [IN_XMP]}, "VENTANA, DP 200, 2000123"),
        ({"extratags": [(271, "s", 0, "Acme\\Labs\n", True), (272, "s", 0, "Unknown", True)]}, "Acme Labs"),
    ],
)
def test_each_vendors_words_name_the_scanner(tmp_path, options, name):
    tifffile.imwrite(tmp_path / "slide.tif", np.full((16, 16, 3), 200, np.uint8), metadata=None, **options)
    assert scanner_of_file(tmp_path / "slide.tif").name == name


def test_a_real_slides_scanner_outlasts_its_conversion(data, tmp_path):
    level, *_ = to_dicom(data / "dicom/vendor-formats/CMU-1-Small-Region.svs", Subject(), tmp_path)
    assert scanner_of_header(read_header(level)) == Scanner("Aperio", "", "CPAPERIOCS")


def test_our_converter_is_no_scanner(tmp_path):
    level, *_ = to_dicom(slide_files.plain(tmp_path / "slide.tif"), Subject(), tmp_path / "converted")
    assert scanner_of_header(read_header(level)).name is None


def test_a_placeholder_is_no_scanner():
    assert (
        scanner_of_header(item(Manufacturer="Unknown", ManufacturerModelName="Unkown", DeviceSerialNumber="0")).name
        is None
    )
