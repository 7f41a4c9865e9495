"""Tells a copy that has its full size but not yet its content. Windows and many scanners write files that way."""

import os
from pathlib import Path

from tifffile import COMPRESSION, TiffPage

from dicom_io.header import is_dicom
from dicom_io.reading.frames import Frames
from dicom_io.syntaxes import UNCOMPRESSED
from pipeline.errors import UnreadableError
from pipeline.slides.vendors.tiff_checks import all_pages, whole_tiff

TAIL_BYTES, START_BYTES, CHUNK_BYTES = 1024, 16, 2**20
JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
UNFINISHED = "The file ends in zeros where its pixels belong. It may still be being written; otherwise copy it again."


def may_be_unfinished(path: Path) -> bool:
    """Raises if it surely is. True where only time can tell, because zeros are also black pixels or lasting damage."""
    with path.open("rb") as file:
        descriptor, size = file.fileno(), os.fstat(file.fileno()).st_size
        start = os.pread(descriptor, START_BYTES, 0)
        ends_in_zeros = size > TAIL_BYTES and _is_blank(descriptor, size - TAIL_BYTES, TAIL_BYTES)
        if is_dicom(path):
            return ends_in_zeros and _dicom_may_be_unfinished(path)
        if start.startswith((b"II", b"MM")):
            return _tiff_may_be_unfinished(path, descriptor, ends_in_zeros)
        if (ends_in_zeros and not any(start)) or (start.startswith(JPEG_START) and _jpeg_breaks_off(descriptor, size)):
            raise UnreadableError(UNFINISHED)
    return False


def _dicom_may_be_unfinished(path: Path) -> bool:
    try:
        frames = Frames(path)
    except UnreadableError as error:
        raise UnreadableError(UNFINISHED) from error
    # Edge tiles are padded with zeros, so only a last one that is all zeros tells anything.
    return frames.syntax in UNCOMPRESSED and (frames.count == 1 or not any(frames.read(frames.count - 1)))


def _tiff_may_be_unfinished(path: Path, descriptor: int, ends_in_zeros: bool) -> bool:
    try:
        with whole_tiff(path) as tiff:
            pages = [(page, page.dataoffsets, page.databytecounts) for page in all_pages(tiff)]
    except UnreadableError as error:
        if ends_in_zeros:
            raise UnreadableError(UNFINISHED) from error
        # The converter gives the reason.
        return False
    last, offsets, lengths = max(pages, key=lambda entry: max(entry[1]))
    offset, length = max(zip(offsets, lengths, strict=False))
    if last.compression == COMPRESSION.NONE:
        return ends_in_zeros and (not last.is_tiled or _is_blank(descriptor, offset + _last_pixel_at(last, length), 1))
    is_blank = _is_blank(descriptor, offset, min(length, START_BYTES))
    if ends_in_zeros and is_blank:
        raise UnreadableError(UNFINISHED)
    if last.compression == COMPRESSION.JPEG and not is_blank and _jpeg_breaks_off(descriptor, offset + length):
        return True
    # Some tools copy several stretches at once. No compressed tile starts with zeros.
    return any(
        length and _is_blank(descriptor, offset, min(length, START_BYTES))
        for page, offsets, lengths in pages
        if page.compression != COMPRESSION.NONE
        for offset, length in zip(offsets, lengths, strict=False)
    )


def _last_pixel_at(page: TiffPage, tile_bytes: int) -> int:
    """Within the last tile, whose rest is padding."""
    row, column = (page.imagelength - 1) % page.tilelength, (page.imagewidth - 1) % page.tilewidth
    return (row * page.tilewidth + column) * tile_bytes // (page.tilelength * page.tilewidth)


def _jpeg_breaks_off(descriptor: int, end: int) -> bool:
    """Zeros after the end marker are padding."""
    if not _is_blank(descriptor, max(0, end - START_BYTES), START_BYTES):
        return False
    for stop in range(end, 0, -CHUNK_BYTES):
        start = max(0, stop - CHUNK_BYTES)
        if written := os.pread(descriptor, stop - start, start).rstrip(b"\0"):
            return os.pread(descriptor, 2, max(0, start + len(written) - 2)) != JPEG_END
    return True


def _is_blank(descriptor: int, start: int, length: int) -> bool:
    return not any(os.pread(descriptor, length, start))
