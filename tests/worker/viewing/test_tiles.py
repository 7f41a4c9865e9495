"""A tile shows the true colors of its place, whatever the scanner stored."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from dicom_io.header import describe, read_header
from dicom_io.reading.scans import Scan
from pipeline.slides.protocol import Box
from pipeline.synthetic.drawing import synthetic_slide
from tests.support.slide_files import wide_gamut_profile
from tests.support.slides import SMALL, Level, difference, open_slide, still
from worker.storage.history import NotFoundError
from worker.viewing import tiles
from worker.viewing.tiles import TiledScan

# Column 1 of row 1, in a level that is five tiles wide.
MIDDLE = 6


def tiled(*paths):
    return TiledScan(Scan([describe(read_header(path), path) for path in paths]))


def as_seen(tile):
    return np.asarray(Image.open(io.BytesIO(tile)).convert("RGB"))


def truth(slide, halvings, column, row, side_px=256):
    step = side_px << halvings
    return slide.read(Box(column * step, row * step, step, step), side_px, side_px).pixels


def unmarked_rgb(tile):
    """As Aperio stores it: a browser would take it for YCbCr."""
    return imagecodecs.jpeg8_encode(tile, level=90, colorspace="YCbCr", outcolorspace="YCbCr", subsampling="444")


def test_a_plain_jpeg_frame_goes_out_as_it_is(tmp_path):
    level = Level()
    assert tiled(level.save(tmp_path)).tile(0, 1, 1).rstrip(b"\0") == level.frames[MIDDLE].rstrip(b"\0")


def test_so_does_one_of_a_smaller_level(tmp_path):
    half = Level(downsample=2)
    tile = tiled(Level().save(tmp_path), half.save(tmp_path)).tile(1, 1, 0)
    assert tile.rstrip(b"\0") == half.frames[1].rstrip(b"\0")


@pytest.mark.parametrize(
    "encoding", ["explicit", "jpeg lossless", "jpeg 2000", (uid.JPEGBaseline8Bit, "RGB", unmarked_rgb)]
)
def test_other_frames_are_shown_in_their_true_colors(tmp_path, encoding):
    tile = tiled(Level(encoding=encoding).save(tmp_path)).tile(0, 1, 1)
    assert difference(as_seen(tile), truth(SMALL, 0, 1, 1)) < 6


def test_an_icc_profile_is_applied(tmp_path):
    level = Level()
    level.header.OpticalPathSequence[0].ICCProfile = wide_gamut_profile()
    path = level.save(tmp_path)
    seen = as_seen(tiled(path).tile(0, 1, 1)).mean((0, 1))
    assert difference(seen, truth(open_slide(path), 0, 1, 1).mean((0, 1))) < 2
    assert difference(seen, truth(SMALL, 0, 1, 1).mean((0, 1))) > 5


def test_a_real_slide_whose_header_lies_about_its_colors(data):
    scan = tiled(*(path for path in (data / "dicom/wsidicomizer").rglob("*") if path.suffix == ".dcm"))
    step = scan.tile_px << 2
    whole = np.vstack(
        [np.hstack([as_seen(scan.tile(2, x, y)) for x in range(-(-2220 // step))]) for y in range(-(-2967 // step))]
    )
    assert whole[: 2967 // 4, : 2220 // 4].mean((0, 1)) == pytest.approx((214, 195, 208), abs=2)


def test_a_scale_that_is_not_stored_is_made(tmp_path):
    assert difference(as_seen(tiled(Level().save(tmp_path)).tile(1, 1, 1)), truth(SMALL, 1, 1, 1)) < 6


def test_what_lies_past_the_edge_is_glass(tmp_path):
    level = Level()
    level.frames[-1] = imagecodecs.jpeg8_encode(np.zeros((256, 256, 3), np.uint8))
    assert as_seen(tiled(level.save(tmp_path)).tile(0, 4, 3))[200:, 200:].min() > 250


def test_a_corrupt_frame_does_not_look_like_glass(tmp_path):
    level = Level()
    level.frames[MIDDLE] = level.frames[MIDDLE][:2000]
    assert as_seen(tiled(level.save(tmp_path)).tile(0, 1, 1)).max() < 200


def test_a_still_image_has_tiles(tmp_path):
    path = still(tmp_path)
    scan = tiled(path)
    assert difference(as_seen(scan.tile(0, 0, 0)), truth(open_slide(path), 0, 0, 0, scan.tile_px)) < 6


@pytest.mark.parametrize("address", [(0, 5, 0), (0, 0, 4), (4, 0, 0)])
def test_there_is_no_tile_outside_the_slide(tmp_path, address):
    with pytest.raises(NotFoundError):
        tiled(Level().save(tmp_path)).tile(*address)


def test_a_scan_without_smaller_levels_is_never_read_whole_for_one_tile(tmp_path, monkeypatch):
    monkeypatch.setattr(tiles, "MAX_SOURCE_PX", 512)
    slide = synthetic_slide(3, lesion=False, width_px=2100, height_px=300, variety=1)
    assert tiled(Level(slide).save(tmp_path)).max_halvings == 1
