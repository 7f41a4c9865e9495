"""The resolutions of one scan, and the one definition of a complete level."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from pydicom import Dataset

from dicom_io.header import Instance, count, read_header
from dicom_io.reading.coverage import Coverage, coverage
from dicom_io.reading.fingerprint import stated_depth_um
from pipeline.errors import HistogateError


@dataclass(frozen=True)
class Level:
    """One resolution: a single instance, the parts of a concatenation, or sparse pieces."""

    instances: Sequence[Instance]
    # Of the scan at this resolution, where planes come as instances of their own. The parts are one of those.
    plane_count: int = 1
    other_planes: Sequence["Level"] = ()

    @property
    def first(self) -> Instance:
        return self.instances[0]

    @property
    def name(self) -> str:
        return f"The {self.first.width_px} × {self.first.height_px} level"

    @cached_property
    def header(self) -> Dataset:
        """Empty if the file is purged or damaged, which reading its pixels will report."""
        try:
            return read_header(self.first.path)
        except (OSError, HistogateError):
            return Dataset()

    @cached_property
    def missing(self) -> str | None:
        """What makes the level incomplete. Completion waits for it, and the reader passes it on to the verdict."""
        first, last = self.first, self.instances[-1]
        frame_count = sum(instance.frame_count for instance in self.instances)
        if first.concatenation_total and len(self.instances) < first.concatenation_total:
            return f"{self.name} has {len(self.instances)} of its {first.concatenation_total} parts."
        if first.full_frame_count and frame_count < first.full_frame_count and not self.planes_held:
            return f"{self.name} has {frame_count} of its {first.full_frame_count} frames."
        if first.concatenation_uid is not None and last.frame_offset + last.frame_count > frame_count:
            return f"{self.name} lacks {last.frame_offset + last.frame_count - frame_count} frames of earlier parts."
        if self._coverage == Coverage.EVERY_TILE:
            return None
        if first.concatenation_uid is not None or self._coverage == Coverage.GAPS_BETWEEN_PIECES:
            return f"{self.name} has gaps, and does not state how many parts it has."
        return None

    @cached_property
    def awaited(self) -> str | None:
        """What may still come. If nothing is missing and the sender falls silent, the level is complete as it is."""
        if self.missing:
            return self.missing
        if self._coverage != Coverage.EVERY_TILE:
            return f"{self.name} has gaps, which are glass unless further instances fill them."
        if self.planes_held and self.plane_count < (stated := count(self.header, "TotalPixelMatrixFocalPlanes")):
            return f"{self.name} has {self.plane_count} of its {stated} focal planes."
        return None

    @cached_property
    def planes_held(self) -> int | None:
        """Set if the header counts the planes of a whole stack, while these instances hold only some, each in full."""
        first, frame_count = self.first, sum(instance.frame_count for instance in self.instances)
        is_closed = first.concatenation_uid is None or len(self.instances) == first.concatenation_total
        if not (is_closed and first.full_frame_count and frame_count < first.full_frame_count):
            return None
        stated = count(self.header, "TotalPixelMatrixFocalPlanes", 1)
        planes, left_over = divmod(frame_count * stated, first.full_frame_count)
        return None if left_over else planes

    @cached_property
    def _coverage(self) -> Coverage:
        """A stated total makes the positions needless: any gap is then meant."""
        if self.first.full_frame_count or self.first.concatenation_total:
            return Coverage.EVERY_TILE
        try:
            return _cached_coverage(
                tuple(self.instances), tuple(instance.path.stat().st_mtime_ns for instance in self.instances)
            )
        except (OSError, HistogateError):
            return Coverage.GAPS


def levels_of(volumes: Iterable[Instance]) -> list[Level]:
    """Largest first, and each size once: of two copies a complete one, and several planes under the middle one."""
    groups: dict[tuple[int, int, str], dict[str, Instance]] = defaultdict(dict)
    for instance in volumes:
        if instance.concatenation_uid is not None:
            group, part = f"concatenation {instance.concatenation_uid}", str(instance.frame_offset)
        else:
            part = instance.sop_instance_uid
            group = part if instance.full_frame_count else "sparse"
        groups[instance.width_px, instance.height_px, group].setdefault(part, instance)
    by_size: dict[tuple[int, int], list[Level]] = defaultdict(list)
    for (width_px, height_px, _), parts in groups.items():
        by_size[width_px, height_px].append(Level(sorted(parts.values(), key=lambda part: part.frame_offset)))
    return [_middle_plane(by_size[size]) for size in sorted(by_size, reverse=True)]


def _middle_plane(copies: list[Level]) -> Level:
    if not copies[0].first.is_whole_slide:
        return copies[0]
    complete = [level for level in copies if level.missing is None] or copies[:1]
    planes: dict[tuple[float, int], Level] = {}
    for level in complete:
        planes.setdefault(_depth(level) if len(complete) > 1 else (0, 0), level)
    middle = planes[sorted(planes)[len(planes) // 2]]
    plane_count = sum(level.planes_held or 1 for level in planes.values())
    others = [level for level in planes.values() if level is not middle]
    return middle if plane_count == 1 else replace(middle, plane_count=plane_count, other_planes=others)


def _depth(level: Level) -> tuple[float, int]:
    """Planes of a stated stack that give no depth are in the order of their instance numbers."""
    if (depth_um := stated_depth_um(level.header)) is not None:
        return depth_um, 0
    return 0, count(level.header, "InstanceNumber") if level.planes_held else 0


@lru_cache(maxsize=256)
def _cached_coverage(parts: tuple[Instance, ...], _modified_ns: tuple[int, ...]) -> Coverage:
    return coverage(parts)
