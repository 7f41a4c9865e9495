"""Opens a scan as the pipeline's `Slide`."""

import threading

from dicom_io.geometry import slide_geometry
from dicom_io.header import pixel_size, text
from dicom_io.product import PRODUCT
from dicom_io.reading.levels import Level
from dicom_io.reading.overview import read_overview
from dicom_io.reading.scans import Scan
from dicom_io.reading.tiles import Tiles
from dicom_io.unscanned_note import read_unscanned
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides.glass_picture import GlassPicture, Unscanned
from pipeline.slides.levels import CACHE_BYTES, LevelReader, TileCache, check_size
from pipeline.slides.pixels import StillImage, to_srgb
from pipeline.slides.planes import sharpest
from pipeline.slides.protocol import Box, Condition, PixelSize, Reading, Slide


def open_scan(scan: Scan, mpp: float | None = None) -> Slide:
    """`mpp` serves where the header states no pixel size."""
    if scan.skip_reason:
        raise NotAnalyzableError(scan.skip_reason)
    scan = scan.sized(fallback_mpp=mpp)
    size = pixel_size(scan.header)
    if scan.is_whole_slide:
        return Pyramid(scan, size)
    tiles = Tiles(scan.levels[0])
    pixels = tiles.decode(0)
    if pixels is None or pixels.shape[:2] != (tiles.height_px, tiles.width_px):
        raise UnreadableError("The frame is empty, or smaller than the header says.")
    image = StillImage(to_srgb(pixels, tiles.icc_profile), size)
    image.condition.notes += _notes(scan)
    return image


class Pyramid:
    is_whole_slide = True

    def __init__(self, scan: Scan, size: PixelSize | None, cache_bytes: int = CACHE_BYTES) -> None:
        self.scan = scan
        base = scan.levels[0].first
        self.width_px, self.height_px, self.pixel_size = base.width_px, base.height_px, size
        check_size(self.width_px, self.height_px)
        self.condition = Condition(notes=_notes(scan))
        self._levels: dict[int, tuple[LevelReader, Tiles]] = {}
        self._cache = TileCache(cache_bytes)
        self._lock = threading.Lock()

    def read(self, box: Box, width_px: int, height_px: int) -> Reading:
        level, tiles = self.open_level(self.scan.level_for(min(box.width / width_px, box.height / height_px)))
        reading = level.read(box, width_px, height_px)
        return Reading(to_srgb(reading.pixels, tiles.icc_profile), reading.unread)

    def glass_picture(self) -> GlassPicture | Unscanned | None:
        return read_overview(self.scan) or read_unscanned(self.scan.header)

    def open_level(self, level: Level) -> tuple[LevelReader, Tiles]:
        key = self.scan.levels.index(level)
        with self._lock:
            self.condition.missing = self.condition.missing or level.missing
            if key not in self._levels:
                planes = [plane for own in (level, *level.other_planes) for plane in Tiles(own).planes()]
                tiles = sharpest(planes)
                self._note(planes[0])
                downsample, offset_px = self.scan.downsample(level), _offset_px(self.scan, tiles)
                reader = LevelReader(key, tiles, downsample, self._cache, self.condition, offset_px)
                self._levels[key] = reader, tiles
            return self._levels[key]

    def _note(self, tiles: Tiles) -> None:
        for number, layers in ((tiles.plane_count, "focal planes"), (tiles.path_count, "optical paths")):
            note = f"One of {number} {layers} was analyzed; the others were skipped."
            if number > 1 and note not in self.condition.notes:
                self.condition.notes.append(note)


def _notes(scan: Scan) -> list[str]:
    """With what our own conversion left out of the original file."""
    is_converted = text(scan.header, "Manufacturer") == PRODUCT
    return [*scan.notes, *filter(None, [text(scan.header, "ImageComments") if is_converted else ""])]


def _offset_px(scan: Scan, tiles: Tiles) -> tuple[float, float]:
    base, own = slide_geometry(scan.stated_header), slide_geometry(tiles.header)
    if not (base and own and base.frame_of_reference_uid == own.frame_of_reference_uid):
        return 0, 0
    # Most writers state a corner, where the standard asks for a center. It is half a pixel.
    x, y = base.to_px(own.origin_mm) - 0.5
    return x, y
