"""Where each tile of one pyramid level lies, in one focal plane of the optical path that is analyzed."""

import copy
from collections.abc import Iterator
from typing import Self

import numpy as np
from pydicom import Dataset

from dicom_io.header import brightfield_path_index, count, text, value, values
from dicom_io.reading.codecs import CorruptFrameError, FrameDecoder
from dicom_io.reading.coverage import frame_positions
from dicom_io.reading.frames import MAX_FRAMES, Frames
from dicom_io.reading.levels import Level
from dicom_io.reading.positions import ABSENT, Positions
from pipeline.arrays import Integers, Pixels
from pipeline.errors import UnreadableError

COLOR_SAMPLE_COUNT = 12
NOT_RECEIVED = -1
# On each side of the middle one. A header may state any number.
MAX_PLANES_TRIED = 32


class Tiles:
    def __init__(self, level: Level) -> None:
        self.level = level
        self.parts = [Frames(instance.path) for instance in level.instances]
        self.header = self.parts[0].header
        self.width_px, self.height_px = level.first.width_px, level.first.height_px
        self.tile_width_px, self.tile_height_px = count(self.header, "Columns"), count(self.header, "Rows")
        if len({(count(part.header, "Columns"), count(part.header, "Rows")) for part in self.parts}) > 1:
            raise UnreadableError("The parts of one level have different tile sizes.")
        self.plane_count = 1
        self.path_count = max(len(values(self.header, "OpticalPathSequence")), 1)
        self._path_index = brightfield_path_index(self.header) or 0
        self._path = (values(self.header, "OpticalPathSequence") or [Dataset()])[self._path_index]
        self.icc_profile: bytes | None = value(self._path, "ICCProfile") or value(self.header, "ICCProfile")

        positions = [frame_positions(part) for part in self.parts]
        if level.first.full_frame_count or None in positions:
            tables = self._in_grid_order()
        else:
            tables = self._by_position([entry for entry in positions if entry])
        self.plane_count = max(self.plane_count, level.plane_count)
        (self.y, self.x, self._part, self._frame), *self._other_planes = tables
        self._decoders: dict[int, FrameDecoder] = {}

    def planes(self) -> Iterator[Self]:
        """This one, which is the middle one, and then the others that the same instances hold."""
        yield self
        for table in self._other_planes:
            other = copy.copy(self)
            other.y, other.x, other._part, other._frame = table
            yield other

    def overlapping(self, left: float, top: float, right: float, bottom: float) -> Integers:
        start, stop = np.searchsorted(self.y, [top - self.tile_height_px + 1, bottom])
        x = self.x[start:stop]
        return np.asarray(start + np.flatnonzero((x < right) & (x + self.tile_width_px > left)))

    def decode(self, tile: int) -> Pixels | None:
        """None for an empty frame, which scanners write for glass."""
        part_index = int(self._part[tile])
        if part_index == NOT_RECEIVED:
            raise CorruptFrameError("The frame was not received.")
        part = self.parts[part_index]
        if not (data := part.read(int(self._frame[tile]))):
            return None
        if part_index not in self._decoders:
            samples = np.unique(np.linspace(0, part.count - 1, COLOR_SAMPLE_COUNT).astype(int))
            self._decoders[part_index] = FrameDecoder(part.header, part.pixel_vr, map(part.read, samples))
        pixels = self._decoders[part_index].decode(data)
        # What a tile holds past the image's edge is arbitrary, and often black.
        return pixels[: self.height_px - self.y[tile], : self.width_px - self.x[tile]]

    def stored(self, tile: int) -> bytes:
        """The frame as it is in its file. The tile must have been received."""
        return self.parts[int(self._part[tile])].read(int(self._frame[tile]))

    def was_received(self, tile: int) -> bool:
        return bool(self._part[tile] != NOT_RECEIVED)

    def _in_grid_order(self) -> list[Integers]:
        """Frames run along rows, then through focal planes, then through optical paths."""
        columns, rows = -(-self.width_px // self.tile_width_px), -(-self.height_px // self.tile_height_px)
        if columns * rows > MAX_FRAMES:
            raise UnreadableError(f"The level has {columns * rows:,} tiles; the limit is {MAX_FRAMES:,}.")
        frame_count = sum(part.count for part in self.parts)
        if not (self.level.first.full_frame_count or self.level.missing) and frame_count < columns * rows:
            raise UnreadableError("The frames neither fill the image nor state their positions.")
        self.plane_count = self.level.planes_held or count(self.header, "TotalPixelMatrixFocalPlanes", 1)
        tiles = np.arange(columns * rows)
        firsts = np.array([instance.frame_offset for instance in self.level.instances])
        counts = np.array([part.count for part in self.parts])

        def locate(plane: int) -> tuple[Integers, Integers]:
            numbers = tiles + (self._path_index * self.plane_count + plane) * columns * rows
            parts = np.searchsorted(firsts, numbers, side="right") - 1
            frames = numbers - firsts[parts]
            parts[frames >= counts[parts]] = NOT_RECEIVED
            return parts, frames

        # The planes that have all their frames, from the middle outward.
        middle = self.plane_count // 2
        near = range(max(0, middle - MAX_PLANES_TRIED), min(self.plane_count, middle + MAX_PLANES_TRIED))
        planes = map(locate, sorted(near, key=lambda plane: abs(plane - middle)))
        whole = [plane for plane in planes if NOT_RECEIVED not in plane[0]] or [locate(middle)]
        y, x = tiles // columns * self.tile_height_px, tiles % columns * self.tile_width_px
        return [np.stack([y, x, *plane]) for plane in whole]

    def _by_position(self, positions: list[Positions]) -> list[Integers]:
        columns, rows, z_offsets, paths = (np.concatenate(field) for field in zip(*positions, strict=True))
        parts = np.repeat(np.arange(len(self.parts)), [part.count for part in self.parts])
        frames = np.concatenate([np.arange(part.count) for part in self.parts])
        wanted = (columns <= self.width_px) & (rows <= self.height_px)
        on_path = paths == text(self._path, "OpticalPathIdentifier").encode()
        if on_path.any():
            wanted &= on_path
        spellings, spelling = np.unique(z_offsets[wanted], return_inverse=True)
        try:
            depths = np.array([float(entry or 0) for entry in spellings])[spelling]
        except ValueError as error:
            raise UnreadableError("A frame's focal depth is not a number.") from error
        # Autofocus gives each tile its own depth, so planes are counted place by place.
        table = np.stack([rows - 1, columns - 1, parts, frames])[:, wanted]
        order = np.lexsort((depths, table[1], table[0]))
        table, depths = table[:, order], depths[order]
        new_place = np.any(np.diff(table[:2], prepend=ABSENT) != 0, axis=0)
        new_plane = new_place | (np.diff(depths, prepend=0) != 0)
        table, starts = table[:, new_plane], np.flatnonzero(new_place[new_plane])
        planes = np.diff(starts, append=table.shape[1])
        self.plane_count = int(planes.max(initial=1))
        reach = min(self.plane_count // 2, MAX_PLANES_TRIED)
        offsets = sorted(range(-reach, reach + 1), key=abs)
        return [table[:, starts + np.clip(planes // 2 + offset, 0, planes - 1)] for offset in offsets]
