"""Writes a slide file's levels as a DICOM pyramid, in the file's own colors and with its ICC profile."""

import math
from concurrent.futures import Executor
from pathlib import Path

from pydicom import Dataset

from dicom_io.product import encode
from dicom_io.reading.codecs import FrameDecoder
from dicom_io.reading.frames import Frames
from dicom_io.unscanned_note import write_unscanned
from dicom_io.writing.frames import REDUCTION, LevelFrames, frame_size_px, frames_of, reduced_frames
from dicom_io.writing.images import Stamp, Subject, level_header, record_notes, write_frames
from pipeline.arrays import Pixels
from pipeline.errors import UnreadableError
from pipeline.slides.glass_picture import Unscanned
from pipeline.slides.vendors.pyramid import GridLevel, TiledSlide

# Viewers want a level of which the whole fits a screen.
TOP_LEVEL_PX = 1024
# In a still smaller level, the rounding of its size hides that it belongs to the same scan.
MIN_LEVEL_PX = 64


def write_pyramid(
    slide: TiledSlide, subject: Subject, stamp: Stamp, folder: Path, pool: Executor, unscanned: Unscanned | None = None
) -> list[Path]:
    """The full-size level comes first. Sent in that order, no smaller level is ever taken for the whole scan."""
    paths: list[Path] = []
    tile_size_px = frame_size_px(slide.levels[0])

    def write(frames: LevelFrames) -> Path:
        path = folder / f"level-{len(paths)}.dcm"
        header = _header(slide, subject, stamp, frames, len(paths) + 1)
        if unscanned:
            write_unscanned(header, unscanned)
        try:
            _write_level(path, header, frames)
        except BaseException:
            path.unlink(missing_ok=True)
            raise
        return path

    base, *smaller = slide.levels
    levels = [base, *(level for level in smaller if max(level.width_px, level.height_px) >= MIN_LEVEL_PX)]
    for level in levels:
        paths.append(write(frames_of(level, _size_px(slide, level.downsample, level), tile_size_px, pool)))
    smallest = levels[-1]
    while max(slide.width_px, slide.height_px) / smallest.downsample > TOP_LEVEL_PX:
        size_px = _size_px(slide, smallest.downsample * REDUCTION)
        frames = reduced_frames(smallest, size_px, tile_size_px, pool)
        try:
            paths.append(write(frames))
        except UnreadableError:
            # In a smaller level, the corrupt tile would either look like glass or spoil its neighbors.
            break
        smallest = _WrittenLevel(paths[-1], frames)
    return paths


def _size_px(slide: TiledSlide, downsample: float, stored: GridLevel | None = None) -> tuple[int, int]:
    """A stored level may be padded."""
    width_px, height_px = math.ceil(slide.width_px / downsample), math.ceil(slide.height_px / downsample)
    return (min(width_px, stored.width_px), min(height_px, stored.height_px)) if stored else (width_px, height_px)


def _header(slide: TiledSlide, subject: Subject, stamp: Stamp, frames: LevelFrames, number: int) -> Dataset:
    header = level_header(
        slide,
        subject,
        stamp.uid("series"),
        frames.downsample,
        stamp=stamp,
        size_px=frames.size_px,
        tile_size_px=frames.tile_size_px,
    )
    header.InstanceNumber, header.ManufacturerModelName = number, "Slide converter"
    header.PyramidUID = stamp.uid("pyramid")
    record_notes(header, slide)
    if frames.is_rgb:
        header.PhotometricInterpretation = "RGB"
    if slide.icc_profile:
        header.OpticalPathSequence[0].ICCProfile = slide.icc_profile
    return header


def _write_level(path: Path, header: Dataset, frames: LevelFrames) -> None:
    # The ratio is known only afterwards. With a fixed width, it can be put in place.
    header.LossyImageCompressionRatio = f"{0:010.2f}"
    write_frames(path, header, frames.frames)
    raw_bytes = header.NumberOfFrames * header.Rows * header.Columns * 3
    header.LossyImageCompressionRatio = f"{raw_bytes / (path.stat().st_size - len(encode(header))):010.2f}"
    with path.open("r+b") as file:
        file.write(encode(header))


class _WrittenLevel(GridLevel):
    """Lets each added level be made from the last, so that the file's own tiles are decoded only once."""

    def __init__(self, path: Path, written: LevelFrames) -> None:
        super().__init__(written.size_px, written.tile_size_px, written.downsample)
        self._frames = Frames(path)
        self._decoder = FrameDecoder(self._frames.header, self._frames.pixel_vr, ())

    def decode(self, tile: int) -> Pixels:
        return self._decoder.decode(self._frames.read(tile))
