"""Reads a scan's OVERVIEW instance: the photograph of the whole glass slide."""

from dicom_io.geometry import slide_geometry
from dicom_io.header import Instance, read_header, text
from dicom_io.reading.levels import Level
from dicom_io.reading.scans import Scan
from dicom_io.reading.tiles import Tiles
from pipeline.errors import HistogateError
from pipeline.slides.glass_picture import MAX_PIXELS, GlassPicture
from pipeline.slides.levels import LevelReader, TileCache
from pipeline.slides.pixels import to_srgb
from pipeline.slides.protocol import Box, Condition


def read_overview(scan: Scan) -> GlassPicture | None:
    pictures = (_read(scan, instance) for instance in scan.instances if instance.skip_reason)
    return next(filter(None, pictures), None)


def _read(scan: Scan, instance: Instance) -> GlassPicture | None:
    """None for any other kind of instance. A damaged overview does not spoil the scan."""
    width_px, height_px = instance.width_px, instance.height_px
    try:
        if "OVERVIEW" not in text(read_header(instance.path), "ImageType").upper():
            return None
        if not 0 < width_px * height_px <= MAX_PIXELS:
            return None
        tiles = Tiles(Level([instance]))
        reader = LevelReader(0, tiles, 1, TileCache(0), Condition())
        pixels, unread = reader.read(Box(0, 0, width_px, height_px), width_px, height_px)
        pixels = to_srgb(pixels, tiles.icc_profile)
    except (OSError, HistogateError):
        return None
    if unread.any():
        return None
    base, scanned, own = scan.levels[0].first, slide_geometry(scan.header), slide_geometry(tiles.header)
    corners_px = [(0, 0), (base.width_px, 0), (0, base.height_px)]
    return GlassPicture(pixels, own.to_px(scanned.to_mm(corners_px)) if scanned and own else None)
