"""Which tiles of a level are there, where only the frames' own positions can tell."""

from collections.abc import Sequence
from enum import Enum, auto

import numpy as np
from pydicom import Dataset

from dicom_io.header import Instance, brightfield_path_index, count, item, numbers, text, values
from dicom_io.reading.frames import MAX_FRAMES, Frames
from dicom_io.reading.positions import ABSENT, Positions
from pipeline.arrays import Integers, Mask


class Coverage(Enum):
    EVERY_TILE = auto()
    # One instance holds every tile that is there. Any others are copies, or further planes.
    GAPS = auto()
    GAPS_BETWEEN_PIECES = auto()


def coverage(parts: Sequence[Instance]) -> Coverage:
    places, most_in_a_part, every_tile = np.empty(0, np.int64), 0, None
    for part in parts:
        frames = Frames(part.path)
        tile_width_px, tile_height_px = count(frames.header, "Columns"), count(frames.header, "Rows")
        columns, rows = -(-part.width_px // tile_width_px), -(-part.height_px // tile_height_px)
        if positions := frame_positions(frames):
            own = np.unique(
                _place(positions.columns - 1, positions.rows - 1)[_is_brightfield(positions, frames.header)]
            )
        else:
            tiles = part.frame_offset + np.arange(frames.count)
            own = _place(tiles % columns * tile_width_px, tiles // columns * tile_height_px)
        places, most_in_a_part = np.union1d(places, own), max(most_in_a_part, len(own))
        if every_tile is None and columns * rows <= MAX_FRAMES:
            every_tile = _place(np.arange(columns) * tile_width_px, np.arange(rows)[:, None] * tile_height_px)
    if every_tile is not None and np.isin(every_tile, places).all():
        return Coverage.EVERY_TILE
    return Coverage.GAPS if most_in_a_part == len(places) else Coverage.GAPS_BETWEEN_PIECES


def frame_positions(part: Frames) -> Positions | None:
    if part.positions and ABSENT not in part.positions.columns and ABSENT not in part.positions.rows:
        return part.positions
    shared = item(part.header, "SharedFunctionalGroupsSequence", "PlanePositionSlideSequence")
    place = numbers(shared, "ColumnPositionInTotalImagePixelMatrix") + numbers(
        shared, "RowPositionInTotalImagePixelMatrix"
    )
    if len(place) == 2 and part.count == 1:
        return Positions(np.array(place[:1], int), np.array(place[1:], int), np.array([b""]), np.array([b""]))
    return None


def _is_brightfield(positions: Positions, header: Dataset) -> Mask:
    names = [text(path, "OpticalPathIdentifier").encode() for path in values(header, "OpticalPathSequence")]
    others = [name for index, name in enumerate(names) if name and index != brightfield_path_index(header)]
    return ~np.isin(positions.optical_paths, others)


def _place(x_px: Integers, y_px: Integers) -> Integers:
    return y_px * 2**32 + x_px
