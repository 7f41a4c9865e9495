"""The tiles or strips of one TIFF page, read one by one with `os.pread`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG, TIFF, TiffPage

from pipeline.arrays import Integers, Pixels
from pipeline.errors import UnreadableError
from pipeline.slides import reasons
from pipeline.slides.codestreams import DECODING_ERRORS, Codestream, decode_jpeg, inspect_jpeg, inspect_jpeg_2000
from pipeline.slides.levels import LevelReader, TileCache
from pipeline.slides.pixels import bits_in_use, on_glass, to_8_bits, ycbcr_to_rgb
from pipeline.slides.protocol import MAX_FRAME_PIXELS, Box, Condition
from pipeline.slides.vendors.pyramid import GridLevel, StoredJpeg

JPEG_2000 = {
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.JPEG_2000_LOSSY,
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.JPEG2000,
}
SAMPLED_TILE_COUNT = 64
RAW_BAND_ROWS = 16


def has_true_colors(page: TiffPage) -> bool:
    """Palettes, CMYK and the oldest kind of JPEG are left to Pillow."""
    if page.photometric == PHOTOMETRIC.YCBCR:
        return page.compression in {COMPRESSION.JPEG, *JPEG_2000}
    return page.photometric == PHOTOMETRIC.RGB and page.samplesperpixel >= 3 and page.compression != COMPRESSION.OJPEG


class TiffLevel(GridLevel):
    def __init__(self, path: Path, page: TiffPage, downsample: float, finer: "TiffLevel | None" = None) -> None:
        _check_readable(page)
        self.path, self._page, self._decode_segment = path, page, page.decode
        self._planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._offsets: Integers = np.array(page.dataoffsets, np.int64)
        self.byte_counts: Integers = np.array(page.databytecounts, np.int64)
        tile_size_px = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        self._is_one_raw_strip = (
            not page.is_tiled and len(self._offsets) == 1 and page.is_final and page.bitspersample in (8, 16)
        )
        if self._is_one_raw_strip:
            tile_size_px = (page.imagewidth, RAW_BAND_ROWS)
            band_bytes = page.nbytes // page.imagelength * RAW_BAND_ROWS
            starts = np.arange(0, page.nbytes, band_bytes)
            self._offsets, self.byte_counts = self._offsets + starts, np.minimum(band_bytes, page.nbytes - starts)
        if tile_size_px[0] * tile_size_px[1] > MAX_FRAME_PIXELS:
            raise UnreadableError(reasons.too_large_to_decode(*tile_size_px))
        super().__init__((page.imagewidth, page.imagelength), tile_size_px, downsample)
        if not len(self._offsets) == len(self.byte_counts) == self.tile_count * self._planes:
            raise UnreadableError("The file is damaged: its list of tiles does not fit the size of the image.")
        self._is_jpeg = page.compression == COMPRESSION.JPEG and page.samplesperpixel == 3 and self._planes == 1
        self._finer, self._is_aperio = finer, page.parent.pages.first.description.startswith("Aperio")
        self._bits: int = finer._bits if finer else self._measure_bits()

    def _measure_bits(self) -> int:
        """How many of the stored bits are in use."""
        if self._page.bitspersample != 16:
            return self._page.bitspersample
        stated = int(np.max(self._page.tags.valueof("MaxSampleValue", 0)))
        bits = max(8, stated.bit_length() if stated < 2**16 - 1 else 0)
        for tile in self._some_tiles():
            with suppress(UnreadableError):
                bits = max(bits, bits_in_use(self._samples(tile)[..., :3]))
        return bits

    def decode(self, tile: int) -> Pixels | None:
        if not self.byte_counts[tile]:
            return self._from_finer(tile) if self._was_scanned(tile) else None
        samples = self._samples(tile)
        colors = samples[..., :3] if samples.dtype == np.uint8 else to_8_bits(samples[..., :3], self._bits)
        if samples.shape[2] > 3 and self._page.extrasamples[:1] != (EXTRASAMPLE.UNSPECIFIED,):
            return on_glass(np.dstack([colors, to_8_bits(samples[..., 3], self._bits)]))
        return colors

    def stored_jpeg(self) -> StoredJpeg | None:
        if not (self._is_jpeg and self._page.is_tiled):
            return None
        if any(map(self._was_scanned, np.flatnonzero(self.byte_counts == 0).tolist())):
            return None
        streams = set()
        for tile in self._some_tiles():
            with suppress(*DECODING_ERRORS):
                streams.add(inspect_jpeg(self._jpeg(tile)))
        tile_size_px = (self.tile_width_px, self.tile_height_px)
        stream = streams.pop() if len(streams) == 1 else None
        if not (stream and stream.baseline_subsampling and (stream.width_px, stream.height_px) == tile_size_px):
            return None

        def read(row: int, column: int) -> bytes | None:
            tile = row * self.columns + column
            return self._jpeg(tile) if self.byte_counts[tile] else None

        is_ycbcr = self._is_ycbcr(stream)
        lacks_rgb_marker = not is_ycbcr and stream.ycbcr is None
        return StoredJpeg(tile_size_px, is_ycbcr, stream.baseline_subsampling, lacks_rgb_marker, read)

    def _was_scanned(self, tile: int) -> bool:
        """Aperio's scanners now and then leave a tile of a smaller level empty although there is tissue."""
        if self.byte_counts[tile] or not self._finer:
            return bool(self.byte_counts[tile])
        x, y, width, height = self._box_in(self._finer, tile)
        return any(map(self._finer._was_scanned, self._finer.overlapping(x, y, x + width, y + height)))

    def _from_finer(self, tile: int) -> Pixels:
        assert self._finer
        reader = LevelReader(0, self._finer, 1, TileCache(), Condition())
        pixels, unread = reader.read(self._box_in(self._finer, tile), *self.extent_px(tile))
        if unread.any():
            raise UnreadableError(reasons.CORRUPT_TILE)
        return pixels

    def _box_in(self, other: GridLevel, tile: int) -> Box:
        sides_px = (int(self.x[tile]), int(self.y[tile]), *self.extent_px(tile))
        return Box(*(round(side_px * self.downsample / other.downsample) for side_px in sides_px))

    def _some_tiles(self) -> list[int]:
        scanned = np.flatnonzero(self.byte_counts[: self.tile_count])
        return [int(tile) for tile in scanned[:: max(1, len(scanned) // SAMPLED_TILE_COUNT)]]

    def _jpeg(self, tile: int) -> bytes:
        """The stored tile as a whole JPEG stream, with the tables that the page's tiles share."""
        data, tables = self._read(tile), self._page.jpegtables
        return tables[:-2] + data[2:] if tables and data.startswith(b"\xff\xd8") else data

    def _is_ycbcr(self, stream: Codestream) -> bool:
        """The codestream knows better than the page, if it says anything."""
        if stream.certain or (stream.ycbcr is not None and self._page.photometric == PHOTOMETRIC.RGB):
            return bool(stream.ycbcr)
        # Bio-Formats writes RGB under the code that means YCbCr in Aperio's files.
        is_aperio = self._page.compression == COMPRESSION.APERIO_JP2000_YCBC and self._is_aperio
        return self._page.photometric == PHOTOMETRIC.YCBCR or is_aperio

    def _samples(self, tile: int) -> Any:
        try:
            samples = self._decompress(tile)
        except DECODING_ERRORS as error:
            raise UnreadableError(reasons.CORRUPT_TILE) from error
        width_px, height_px = self.extent_px(tile)
        # What a tile holds past the image's edge is arbitrary, and often black.
        samples = samples[:height_px, :width_px]
        if samples.ndim != 3 or samples.shape[:2] != (height_px, width_px) or samples.shape[2] < 3:
            raise UnreadableError("A tile is smaller than the file says.")
        return samples

    def _decompress(self, tile: int) -> Any:
        page = self._page
        if self._is_jpeg:
            data = self._jpeg(tile)
            return decode_jpeg(data, from_ycbcr=self._checked_is_ycbcr(inspect_jpeg(data)))
        if page.compression in JPEG_2000 and self._planes == 1:
            data = self._read(tile)
            is_ycbcr = self._checked_is_ycbcr(inspect_jpeg_2000(data))
            samples = imagecodecs.jpeg2k_decode(data)
            return ycbcr_to_rgb(samples) if is_ycbcr and samples.shape[2:] == (3,) else samples
        if self._is_one_raw_strip:
            stored = np.frombuffer(self._read(tile), f"{page.parent.byteorder}u{page.bitspersample // 8}")
            return stored.astype(page.dtype, copy=False).reshape(-1, page.imagewidth, page.samplesperpixel)
        segments = range(tile, len(self._offsets), self.tile_count)
        planes: Any = [self._decode_segment(self._read(at), at, jpegtables=page.jpegtables)[0] for at in segments]
        return np.concatenate(planes, axis=-1)[0]

    def _checked_is_ycbcr(self, stream: Codestream) -> bool:
        if stream.width_px > 2 * self.tile_width_px or stream.height_px > 2 * self.tile_height_px + 16:
            raise ValueError("coded far larger than the page says")
        return self._is_ycbcr(stream)

    def _read(self, segment: int) -> bytes:
        return read_ranges(self.path, [(self._offsets[segment], self.byte_counts[segment])], self.max_tile_bytes)[0]


def read_ranges(path: Path, ranges: Iterable[Sequence[int]], max_bytes: int) -> list[bytes]:
    """Each is an offset and a length."""
    # Opening for each tile costs microseconds, and an open slide then holds no descriptor.
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return [os.pread(descriptor, min(length, max_bytes), offset) for offset, length in ranges]
    finally:
        os.close(descriptor)


def _check_readable(page: TiffPage) -> None:
    if page.dtype not in (np.uint8, np.uint16) or not isinstance(page.bitspersample, int) or page.bitspersample < 8:
        raise UnreadableError("The samples are not unsigned integers of 8 to 16 bits. Save the image as 8-bit RGB.")
    if page.compression not in TIFF.DECOMPRESSORS:
        raise UnreadableError(f"TIFF compression {int(page.compression)} is not supported.")
    if page.imagedepth > 1:
        raise UnreadableError(reasons.several_images(page.imagedepth, "layers in one page"))
