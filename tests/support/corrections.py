"""For tests of corrected copies, and of who gets their reports."""

import pydicom

from pipeline.synthetic.drawing import synthetic_slide
from tests.support.slides import save

BUSY = 0xA700
SLIDE = synthetic_slide(1, lesion=True, width_px=1300, height_px=900)


def changed(path, **attributes):
    dataset = pydicom.dcmread(path)
    dataset.update(attributes)
    return save(dataset, path.parent)


def recipients(archive):
    return [report.PatientID for report in archive.reports]
