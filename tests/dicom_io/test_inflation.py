import tracemalloc

import pydicom
import pytest
from pydicom import uid

from dicom_io.header import read_whole_header
from dicom_io.inflation import MAX_INFLATED_BYTES
from pipeline.errors import UnreadableError
from tests.support.slides import still


def deflated(folder, pixel_bytes):
    dataset = pydicom.dcmread(still(folder))
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = bytes(pixel_bytes), uid.DeflatedExplicitVRLittleEndian
    dataset["PixelData"].is_undefined_length = False
    dataset.save_as(folder / "deflated.dcm")
    return folder / "deflated.dcm"


def test_a_small_deflated_file_is_read(tmp_path):
    assert read_whole_header(deflated(tmp_path, 1000)).PatientID == "P-0"


def test_a_cut_deflated_file_is_refused(tmp_path):
    path = deflated(tmp_path, 1000)
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(UnreadableError, match="cut short"):
        read_whole_header(path)


def test_a_file_that_inflates_hugely_is_refused_in_little_memory(tmp_path):
    path = deflated(tmp_path, MAX_INFLATED_BYTES)
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableError, match="more than 64 MB"):
            read_whole_header(path)
        assert tracemalloc.get_traced_memory()[1] < MAX_INFLATED_BYTES / 4
    finally:
        tracemalloc.stop()
