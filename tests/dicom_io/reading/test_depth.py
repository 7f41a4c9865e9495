import numpy as np
import pytest

from dicom_io.product import encode
from dicom_io.writing.images import Subject, wrap_still
from pipeline.slides.pixels import StillImage
from pipeline.synthetic.drawing import synthetic_field
from worker.intake.files.inputs import open_one


@pytest.mark.parametrize("bits", [12, 16])
def test_values_that_fill_fewer_bits_than_stated_give_the_picture(tmp_path, bits):
    pixels = synthetic_field(0, lesion=False)
    image = wrap_still(StillImage(pixels, None), Subject())
    image.BitsAllocated, image.BitsStored, image.HighBit = 16, 16, 15
    image.add_new("PixelData", "OW", (pixels.astype("<u2") << (bits - 8)).tobytes())
    (tmp_path / "deep.dcm").write_bytes(encode(image))
    assert np.array_equal(open_one(tmp_path / "deep.dcm", 1).pixels, pixels)
