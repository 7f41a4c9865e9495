import cv2
import numpy as np
import pytest

from pipeline.slides.files import open_file
from pipeline.slides.protocol import Box
from pipeline.slides.sharpness import blur_px
from pipeline.synthetic.drawing import synthetic_field
from tests.support import slide_files
from tests.support.scan_quality import maps_of, still
from tests.support.slides import Level, open_slide

SHARP = synthetic_field(0, lesion=True)
SOFT = cv2.GaussianBlur(SHARP, (0, 0), 2.5)


def planes():
    return [Level(still(pixels, 1), TotalPixelMatrixFocalPlanes=3) for pixels in (SOFT, SOFT, SHARP)]


def in_one_instance(folder):
    level, *others = planes()
    level.frames += [frame for other in others for frame in other.frames]
    return open_slide(level.save(folder))


def by_position(folder):
    level, *others = (plane.positioned(range(len(plane.frames)), z=z) for z, plane in enumerate(planes()))
    for other in others:
        level.frames, level.groups = level.frames + other.frames, level.groups + other.groups
    return open_slide(level.save(folder))


def an_instance_each(folder):
    for z_um, level in enumerate(planes()):
        level.header.TotalPixelMatrixOriginSequence[0].ZOffsetInSlideCoordinateSystem = z_um
        level.save(folder)
    return open_slide(folder)


def svs(folder):
    return open_file(slide_files.svs(folder / "a.svs", SOFT, planes=[SOFT, SHARP]), None)


def ome(folder):
    return open_file(slide_files.ome(folder / "a.ome.tif", np.stack([SHARP, SOFT, SOFT]), axes="ZYXS"), None)


@pytest.mark.parametrize("write", [in_one_instance, by_position, an_instance_each, svs, ome])
def test_the_sharpest_plane_is_read(tmp_path, write):
    assert blur_px(write(tmp_path).read(Box(0, 0, 256, 256), 256, 256).pixels) < 1


def test_focus_is_judged_on_a_coarser_level_while_the_finest_is_incomplete(tmp_path):
    soft = still(cv2.GaussianBlur(SHARP, (0, 0), 5), 1)
    Level(soft).split(3)[0].save(tmp_path)
    Level(soft, 2).save(tmp_path)
    slide = open_slide(tmp_path)
    quality = maps_of(slide).summary
    assert quality.blurred_mm2 == pytest.approx(quality.tissue_mm2, rel=0.1)
    assert slide.condition.missing is None
