"""Carries what a macro image showed into a slide file's DICOM copy. The image may show the label, and stays behind."""

from pydicom import Dataset

from pipeline.slides.glass_picture import Unscanned

GROUP, CREATOR, AREA_MM2, PLACE = 0x0049, "Histogate unscanned tissue", 0x01, 0x02


def write_unscanned(header: Dataset, unscanned: Unscanned) -> None:
    block = header.private_block(GROUP, CREATOR, create=True)
    block.add_new(AREA_MM2, "FD", unscanned.area_mm2)
    block.add_new(PLACE, "LT", unscanned.place)


def read_unscanned(header: Dataset) -> Unscanned | None:
    """None also where an archive has removed the private elements, or their types."""
    try:
        block = header.private_block(GROUP, CREATOR)
        area_mm2, place = block[AREA_MM2].value, block[PLACE].value
    except KeyError:
        return None
    return Unscanned(area_mm2, place) if isinstance(area_mm2, float) and isinstance(place, str) else None
