"""Reads frame positions straight from the bytes of the Per-Frame Functional Groups Sequence.

pydicom builds several objects per frame, which takes half a minute for a large slide.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from pipeline.arrays import Integers, Pixels

UNDEFINED_LENGTH = 0xFFFFFFFF
ITEM, ITEM_END, SEQUENCE_END = 0xFFFEE000, 0xFFFEE00D, 0xFFFEE0DD
PLANE_POSITION, OPTICAL_PATH = 0x0048021A, 0x00480207
COLUMN, ROW, Z_OFFSET, PATH_IDENTIFIER = 0x0048021E, 0x0048021F, 0x0040074A, 0x00480106
HAS_LONG_LENGTH = np.isin(np.arange(2**16), np.frombuffer(b"OBODOFOLOVOWSQSVUCUNURUTUV", "<u2"))
UNKNOWN_VR = int.from_bytes(b"UN", "little")
ABSENT = -(2**40)
TEXT_BYTES = 16
MAX_DEPTH = 64


class Positions(NamedTuple):
    """One entry per frame. Columns and rows count from 1, and are ABSENT where not stated."""

    columns: Integers
    rows: Integers
    z_offsets: np.typing.NDArray[np.bytes_]
    optical_paths: np.typing.NDArray[np.bytes_]


def read_positions(data: Pixels, start: int, frame_count: int, *, implicit: bool) -> tuple[Positions, int]:
    """`start` is the sequence's tag. Also returns where it ends, or -1 if it is damaged."""
    places = np.full((2, frame_count), ABSENT, np.int64)
    texts = np.zeros((2, frame_count, TEXT_BYTES), np.uint8)
    end = _walk(data, start, implicit, places, texts)
    z_offsets, optical_paths = np.strings.strip(texts.view(f"S{TEXT_BYTES}")[..., 0])
    return Positions(places[0], places[1], z_offsets, optical_paths), end


@njit(cache=True)
def _uint16(data: Pixels, at: int) -> int:
    return int(np.int64(data[at]) + 256 * np.int64(data[at + 1]))


@njit(cache=True)
def _uint32(data: Pixels, at: int) -> int:
    return _uint16(data, at) | _uint16(data, at + 2) << 16


@njit(cache=True, nogil=True)
def _walk(data: Pixels, at: int, implicit: bool, places: Integers, texts: Pixels) -> int:
    ends = np.empty(MAX_DEPTH, np.int64)
    depth, frame = 0, -1
    # Inside a sequence of unknown VR, elements are implicit even in an explicit file.
    implicit_below = 0 if implicit else MAX_DEPTH
    while at + 12 <= len(data) and depth < MAX_DEPTH:
        tag = _uint16(data, at) << 16 | _uint16(data, at + 2)
        if tag >> 16 == 0xFFFE or depth >= implicit_below:
            length, at = _uint32(data, at + 4), at + 8
        elif HAS_LONG_LENGTH[_uint16(data, at + 4)]:
            if _uint16(data, at + 4) == UNKNOWN_VR:
                implicit_below = depth + 1
            length, at = _uint32(data, at + 8), at + 12
        else:
            length, at = _uint16(data, at + 6), at + 8

        if tag in (ITEM_END, SEQUENCE_END):
            depth -= 1
        elif depth == 0 or length == UNDEFINED_LENGTH or tag in (ITEM, PLANE_POSITION, OPTICAL_PATH):
            frame += 1 if depth == 1 else 0
            ends[depth] = len(data) if length == UNDEFINED_LENGTH else at + length
            depth += 1
        elif at + length > len(data):
            break
        else:
            if depth == 4 and frame < places.shape[1]:
                if tag in (COLUMN, ROW) and length == 4:
                    places[tag - COLUMN, frame] = np.int32(_uint32(data, at))
                elif tag in (Z_OFFSET, PATH_IDENTIFIER):
                    for index in range(min(length, TEXT_BYTES)):
                        texts[1 if tag == PATH_IDENTIFIER else 0, frame, index] = data[at + index]
            at += length

        while depth > 0 and at >= ends[depth - 1]:
            depth -= 1
        if depth <= 0:
            return at
        if depth < implicit_below:
            implicit_below = MAX_DEPTH
    return -1
