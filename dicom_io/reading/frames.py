"""An index of one instance's frames, which are then read one by one with `os.pread`."""

import os
import struct
from array import array
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np
from pydicom import Dataset
from pydicom.filereader import data_element_generator

from dicom_io.header import PER_FRAME_GROUPS_TAG, count, parse_header, text, value
from dicom_io.reading.positions import Positions, read_positions
from dicom_io.syntaxes import TRANSFER_SYNTAXES, UNCOMPRESSED
from pipeline.arrays import Integers, Mask
from pipeline.errors import NotAnalyzableError, UnreadableError
from pipeline.slides.protocol import MAX_FRAME_PIXELS

MAX_FRAMES = 4_000_000
MAX_FRAGMENTS = 2 * MAX_FRAMES
PIXEL_DATA_TAG = 0x7FE00010
ITEM_TAG, SEQUENCE_END_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"
# JPEG and JPEG-LS; JPEG 2000 and JPEG XL, each bare or in its container.
FRAME_SIGNATURES = (b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP", b"\0\0\0\x0cJXL", b"\xff\x0a")
NOT_A_FRAME = b"too large"
TRUNCATED = "The file is cut short: it ends before its pixel data does. Send it again."


class Frames:
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as file:
            self.header = parse_header(file)
            self.count = count(self.header, "NumberOfFrames", 1)
            _check_limits(self.header)
            # Room for a padded frame of noise, with an ICC profile of its own.
            self._max_frame_bytes = 2 * _native_frame_bytes(self.header) + 32 * 2**20
            self.syntax = self.header.file_meta.TransferSyntaxUID
            self.positions: Positions | None = None
            at = file.tell()
            if os.pread(file.fileno(), 4, at) == struct.pack("<HH", *divmod(PER_FRAME_GROUPS_TAG, 0x10000)):
                data = np.asarray(np.memmap(file, np.uint8, "r"))
                self.positions, at = read_positions(data, at, self.count, implicit=self._is_implicit)
                if at < 0:
                    raise UnreadableError("The per-frame positions are damaged or cut short.")
            file.seek(at)
            self._skip_to_pixels(file)
            self._index_pixels(file.fileno(), file.tell())

    def read(self, frame: int) -> bytes:
        fragments = range(self._first_fragments[frame], self._first_fragments[frame + 1])
        if sum(self._lengths[i] for i in fragments) > self._max_frame_bytes:
            return NOT_A_FRAME
        # Opening for each frame costs microseconds, and a slide of many parts then holds no descriptors.
        descriptor = os.open(self.path, os.O_RDONLY)
        try:
            return b"".join(os.pread(descriptor, self._lengths[i], self._offsets[i]) for i in fragments)
        finally:
            os.close(descriptor)

    @cached_property
    def _is_implicit(self) -> bool:
        # Some writers use implicit VR under an explicit transfer syntax. pydicom notices, element by element.
        return any(getattr(element, "is_implicit_VR", False) for element in self.header.values())

    @property
    def _is_little_endian(self) -> bool:
        return bool(self.header.original_encoding[1])

    def _skip_to_pixels(self, file: BinaryIO) -> None:
        def is_pixels(tag: int, *_: object) -> bool:
            return tag >= PIXEL_DATA_TAG

        try:
            for element in data_element_generator(file, self._is_implicit, self._is_little_endian, is_pixels):
                self.header[element.tag] = element
        except (EOFError, ValueError, struct.error, NotImplementedError) as error:
            raise UnreadableError(TRUNCATED) from error

    def _index_pixels(self, descriptor: int, at: int) -> None:
        order = "<" if self._is_little_endian else ">"
        element_bytes = 8 if self._is_implicit else 12
        element = os.pread(descriptor, element_bytes, at)
        if element[:4] != struct.pack(f"{order}HH", *divmod(PIXEL_DATA_TAG, 0x10000)) or len(element) < element_bytes:
            raise UnreadableError("The instance has no pixel data, or is cut short before it.")
        self.pixel_vr = "OW" if self._is_implicit else element[4:6].decode("latin-1")
        (length,), at = struct.unpack(f"{order}I", element[-4:]), at + element_bytes
        if self.syntax in UNCOMPRESSED:
            frame_bytes = _native_frame_bytes(self.header)
            if min(length, os.fstat(descriptor).st_size - at) < frame_bytes * self.count:
                raise UnreadableError(TRUNCATED)
            self._offsets: Integers = at + frame_bytes * np.arange(self.count)
            self._lengths: Integers = np.full(self.count, frame_bytes + frame_bytes % 2)
            self._first_fragments: Integers = np.arange(self.count + 1)
            return
        offsets, lengths, starts_frame = _walk_fragments(descriptor, at)
        self._offsets, self._lengths = offsets[1:], lengths[1:]
        extended = value(self.header, "ExtendedOffsetTable")
        table, entry_bytes = (extended, 8) if extended else (os.pread(descriptor, lengths[0], offsets[0]), 4)
        stated = np.frombuffer(table, f"<u{entry_bytes}", len(table) // entry_bytes)
        self._first_fragments = np.append(self._group_fragments(stated, starts_frame[1:]), len(self._offsets))

    def _group_fragments(self, stated_offsets: Integers, starts_frame: Mask) -> Integers:
        """Offset tables overflow past 4 GiB and are often wrong, so they only settle real doubt."""
        if len(self._offsets) == self.count or self.count == 1:
            return np.arange(self.count)
        firsts = np.flatnonzero(np.isin(self._offsets - self._offsets[0], stated_offsets))
        if len(firsts) != self.count:
            firsts = np.flatnonzero(starts_frame)
        if len(firsts) != self.count:
            raise UnreadableError(
                f"The header states {self.count} frames and the pixel data holds {len(firsts)}, "
                "so the tiles cannot be placed."
            )
        return firsts


def _check_limits(header: Dataset) -> None:
    if text(header.file_meta, "TransferSyntaxUID") not in TRANSFER_SYNTAXES:
        raise NotAnalyzableError("The transfer syntax is not supported. The conformance page lists those that are.")
    if (frames := count(header, "NumberOfFrames")) > MAX_FRAMES:
        raise UnreadableError(f"The instance has {frames:,} frames; the limit is {MAX_FRAMES:,}.")
    if (pixels := count(header, "Rows") * count(header, "Columns")) > MAX_FRAME_PIXELS:
        raise UnreadableError(f"One frame has {pixels:,} pixels; the limit is {MAX_FRAME_PIXELS:,}.")
    if count(header, "BitsAllocated") not in (8, 16, 32):
        raise UnreadableError("Bits Allocated is not 8, 16 or 32.")


def _native_frame_bytes(header: Dataset) -> int:
    samples = 2 if text(header, "PhotometricInterpretation") == "YBR_FULL_422" else 3
    return count(header, "Rows") * count(header, "Columns") * samples * count(header, "BitsAllocated") // 8


def _walk_fragments(descriptor: int, at: int) -> tuple[Integers, Integers, Mask]:
    """The first fragment is the basic offset table. An empty fragment counts as an empty frame."""
    file_bytes = os.fstat(descriptor).st_size
    offsets, lengths, starts_frame = array("q"), array("q"), bytearray()
    while not (head := os.pread(descriptor, 16, at)).startswith(SEQUENCE_END_TAG):
        length = int.from_bytes(head[4:8], "little")
        if at + 8 + length > file_bytes:
            raise UnreadableError(TRUNCATED)
        if not head.startswith(ITEM_TAG):
            raise UnreadableError("The encapsulated pixel data is damaged.")
        if len(offsets) > MAX_FRAGMENTS:
            raise UnreadableError(f"The pixel data has more than {MAX_FRAGMENTS:,} fragments, which is the limit.")
        offsets.append(at + 8)
        lengths.append(length)
        starts_frame.append(length == 0 or head.startswith(FRAME_SIGNATURES, 8))
        at += 8 + length
    if len(offsets) < 2:
        raise UnreadableError("The pixel data holds no frames.")
    return np.asarray(offsets), np.asarray(lengths), np.frombuffer(starts_frame, bool)
