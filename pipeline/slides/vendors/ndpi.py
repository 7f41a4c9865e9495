"""Hamamatsu's NDPI: each level is one JPEG stream, which restart markers cut into pieces of eight rows."""

import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from tifffile import TiffFile, TiffPage

from pipeline.arrays import Pixels
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides import reasons
from pipeline.slides.codestreams import DECODING_ERRORS, decode_jpeg, inspect_jpeg
from pipeline.slides.pixel_sizes import stated_or_given
from pipeline.slides.planes import sharpest
from pipeline.slides.vendors.openslide_levels import open_with_openslide
from pipeline.slides.vendors.pyramid import GridLevel, StoredJpeg, TiledSlide
from pipeline.slides.vendors.tiff_checks import all_pages
from pipeline.slides.vendors.tiff_layouts import downsample, resolution_size
from pipeline.slides.vendors.tiff_tiles import read_ranges

# The macro image and the map of scanned areas have a negative magnification.
MAGNIFICATION, FOCAL_DEPTH, FILTER_NAME = 65421, 65424, 65434
TILE_HEIGHT_PX = 128
PIECE_ENDS = {bytes([0xFF, marker]) for marker in (*range(0xD0, 0xD8), 0xD9)}


def open_ndpi(path: Path, tiff: TiffFile, mpp: float | None) -> TiledSlide:
    pages = [page for page in all_pages(tiff) if page.tags.valueof(MAGNIFICATION, 0) > 0]
    light_filter = str(pages[0].tags.valueof(FILTER_NAME, "")).casefold()
    if pages[0].samplesperpixel != 3 or (light_filter and "bright" not in light_filter):
        raise NotAnalyzableError(reasons.FLUORESCENCE)
    depths = {page.tags.valueof(FOCAL_DEPTH, 0) for page in pages}
    # Depth is counted from the plane on which the scanner focused.
    plane = [page for page in pages if page.tags.valueof(FOCAL_DEPTH, 0) == min(depths, key=abs)]
    if (count := sum(page.tags.valueof(MAGNIFICATION) == plane[0].tags.valueof(MAGNIFICATION) for page in plane)) > 1:
        raise UnreadableError(reasons.several_images(count, "scan areas"))
    size, notes = resolution_size(plane[0]), reasons.one_plane(len(depths))
    if not _lists_its_pieces(plane[0]):
        return open_with_openslide(path, mpp, size, notes)

    def sharpest_like(page: TiffPage) -> _NdpiLevel:
        others = [other for other in pages if other is not page and other.shape == page.shape]
        planes = filter(_lists_its_pieces, [page, *others])
        return sharpest([_NdpiLevel(path, one, downsample(plane[0], page)) for one in planes])

    levels = [sharpest_like(page) for page in plane if _lists_its_pieces(page)]
    return TiledSlide(levels, stated_or_given(size, mpp), plane[0].iccprofile, notes)


def _lists_its_pieces(page: TiffPage) -> bool:
    """Older scanners list none, or let the offsets overflow at 4 GiB. OpenSlide then searches the stream."""
    if not page.jpegheader or page.imagewidth % page.tilewidth or min(page.databytecounts) <= 0:
        return False
    return len(page.dataoffsets) == page.imagewidth // page.tilewidth * -(-page.imagelength // page.tilelength)


class _NdpiLevel(GridLevel):
    """A tile is a stack of pieces. Each piece is coded by itself, so together they form a JPEG stream again."""

    def __init__(self, path: Path, page: TiffPage, downsample: float) -> None:
        super().__init__((page.imagewidth, page.imagelength), (page.tilewidth, TILE_HEIGHT_PX), downsample)
        assert page.jpegheader
        self._path, self._pieces_per_tile = path, TILE_HEIGHT_PX // page.tilelength
        self._ranges = np.array([page.dataoffsets, page.databytecounts]).T.reshape(-1, self.columns, 2)
        piece_size, tile_size = (
            b"\x08" + struct.pack(">HH", height_px, page.tilewidth) + b"\x03"
            for height_px in (page.tilelength, TILE_HEIGHT_PX)
        )
        before, _, after = page.jpegheader.rpartition(piece_size)
        self._header = before + tile_size + after
        self._subsampling = inspect_jpeg(self._header).baseline_subsampling

    def decode(self, tile: int) -> Pixels:
        try:
            pixels = decode_jpeg(self._jpeg(*divmod(tile, self.columns)), from_ycbcr=True)
        except DECODING_ERRORS as error:
            raise UnreadableError(reasons.CORRUPT_TILE) from error
        return np.asarray(pixels[: self.extent_px(tile)[1]])

    def stored_jpeg(self) -> StoredJpeg | None:
        if not self._subsampling:
            return None
        return StoredJpeg((self.tile_width_px, self.tile_height_px), True, self._subsampling, False, self._jpeg)

    def _jpeg(self, row: int, column: int) -> bytes:
        """Empty if a piece is corrupt."""
        # Below the image, its last piece is repeated.
        rows = np.minimum(np.arange(self._pieces_per_tile) + row * self._pieces_per_tile, len(self._ranges) - 1)
        pieces = read_ranges(self._path, self._ranges[rows, column].tolist(), self.max_tile_bytes)
        return self._header + _joined(pieces) if all(piece[-2:] in PIECE_ENDS for piece in pieces) else b""


def _joined(pieces: Sequence[bytes]) -> bytes:
    """Restart markers count from 0 to 7, over and over, and the last gives way to the end of the image."""
    ends = [*(bytes([0xFF, 0xD0 + number % 8]) for number in range(len(pieces) - 1)), b"\xff\xd9"]
    return b"".join(piece[:-2] + end for piece, end in zip(pieces, ends, strict=True))
