"""A TIFF file that has its full size while its copy broke off. Windows and many scanners write files that way."""

import os
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, TiffPage

from pipeline.errors import UnreadableError
from pipeline.slides import reasons
from pipeline.slides.vendors.tiff_checks import all_pages, whole_tiff
from pipeline.slides.vendors.tiff_tiles import read_ranges

MIN_ZERO_BYTES, CHUNK_BYTES = 1024, 2**20
# Four samples of 16 bits.
MAX_PIXEL_BYTES = 8


def refuse_unfinished_tiff(path: Path) -> None:
    """Its zeros would otherwise be read as black pixels, or as corrupt tiles."""
    file_bytes, zeros_at = path.stat().st_size, _start_of_last_zeros(path)
    if file_bytes - zeros_at < MIN_ZERO_BYTES:
        return
    with whole_tiff(path) as tiff:
        if any(_breaks_off(path, page, zeros_at) for page in all_pages(tiff)):
            raise UnreadableError(reasons.CUT_SHORT)


def _start_of_last_zeros(path: Path) -> int:
    with path.open("rb") as file:
        for stop in range(path.stat().st_size, 0, -CHUNK_BYTES):
            start = max(0, stop - CHUNK_BYTES)
            if written := os.pread(file.fileno(), stop - start, start).rstrip(b"\0"):
                return start + len(written)
    return 0


def _breaks_off(path: Path, page: TiffPage, zeros_at: int) -> bool:
    offsets, lengths = np.array(page.dataoffsets), np.array(page.databytecounts)
    if page.compression != COMPRESSION.NONE:
        # No compressed tile is all zeros.
        return bool(lengths[offsets >= zeros_at].any())
    # No picture turns black for good amid a row, right below a row that has no black at all.
    starts = offsets[(offsets < zeros_at) & (zeros_at < offsets + lengths)]
    pixel_bytes = page.shaped[-1] * page.bitspersample // 8
    row_bytes = (page.tilewidth or page.imagewidth) * pixel_bytes
    if not (len(starts) and row_bytes) or -(zeros_at - starts[0]) % row_bytes < MAX_PIXEL_BYTES:
        return False
    if zeros_at - row_bytes < (starts[0] if page.is_tiled else offsets.min()):
        return False
    return bytes(2 * pixel_bytes) not in read_ranges(path, [(zeros_at - row_bytes, row_bytes)], row_bytes)[0]
