"""Gathers instances into scans and pyramid levels, and says whether they are complete."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from pydicom import Dataset

from dicom_io.header import Instance, read_header
from pipeline.slide import SCALE_TOLERANCE


@dataclass(frozen=True)
class Level:
    """One resolution: a single instance, the parts of a concatenation, or sparse pieces."""

    parts: Sequence[Instance]

    @property
    def first(self) -> Instance:
        return self.parts[0]

    @cached_property
    def missing(self) -> str | None:
        first, frame_count = self.first, sum(part.frame_count for part in self.parts)
        name = f"The {first.width_px} × {first.height_px} level"
        if first.concatenation_total and len(self.parts) < first.concatenation_total:
            return f"{name} has {len(self.parts)} of its {first.concatenation_total} parts."
        if first.full_frame_count and frame_count < first.full_frame_count:
            return f"{name} has {frame_count} of its {first.full_frame_count} frames."
        last = self.parts[-1]
        if first.concatenation_uid is not None and last.frame_offset + last.frame_count > frame_count:
            return f"{name} lacks {last.frame_offset + last.frame_count - frame_count} frames of earlier parts."
        return None

    @property
    def is_surely_complete(self) -> bool:
        """Sparse parts that state no total may have more to come."""
        first = self.first
        counted = first.concatenation_uid is None or first.concatenation_total or first.full_frame_count
        return self.missing is None and bool(counted)


@dataclass(frozen=True)
class Scan:
    """One still image, or one pass of a scanner over a slide, with its label and overview."""

    instances: Sequence[Instance]

    @property
    def is_whole_slide(self) -> bool:
        return self.instances[0].is_whole_slide

    @property
    def source(self) -> str:
        first = self.instances[0]
        return first.series_uid if self.is_whole_slide else first.sop_instance_uid

    @property
    def skip_reason(self) -> str | None:
        if self.levels:
            return None
        return " ".join(dict.fromkeys(instance.skip_reason or "" for instance in self.instances))

    @cached_property
    def levels(self) -> list[Level]:
        """Largest first, and each size once: of two copies, a complete one."""
        groups: dict[tuple[int, int, str], dict[object, Instance]] = defaultdict(dict)
        for instance in self.instances:
            if instance.skip_reason:
                continue
            if instance.concatenation_uid is not None:
                group, part = f"concatenation {instance.concatenation_uid}", str(instance.frame_offset)
            else:
                part = instance.sop_instance_uid
                group = part if instance.full_frame_count else "sparse"
            groups[instance.width_px, instance.height_px, group].setdefault(part, instance)
        levels = [Level(sorted(parts.values(), key=lambda part: part.frame_offset)) for parts in groups.values()]
        by_size: dict[tuple[int, int], Level] = {}
        for level in sorted(levels, key=lambda level: (-level.first.width_px, level.missing is not None)):
            by_size.setdefault((level.first.width_px, level.first.height_px), level)
        return list(by_size.values())

    @cached_property
    def header(self) -> Dataset:
        """Of the full-size level, or of whatever came first if there is none."""
        return read_header((self.levels[0].first if self.levels else self.instances[0]).path)

    def downsample(self, level: Level) -> float:
        """Pixel spacing is exact where sizes are rounded or padded, unless a converter copied it."""
        base, other = self.levels[0].first, level.first
        if base.mpp and other.mpp:
            by_spacing, by_size = other.mpp / base.mpp, base.width_px / other.width_px
            # Spacings are often cut to three digits, which would shift the far edge by many pixels.
            if by_spacing > 1.01 and abs(by_spacing / by_size - 1) > 0.002:
                return by_spacing
        return base.width_px / other.width_px

    def level_for(self, downsample: float) -> Level:
        """The cheapest level that is fine enough; a complete one if there is any."""
        fine = [level for level in self.levels if self.downsample(level) <= downsample * SCALE_TOLERANCE]
        complete = [level for level in fine if level.missing is None]
        return (complete or fine or self.levels[:1])[-1]

    def lacks(self, mpp: float) -> str | None:
        """What must still arrive before the scan is surely complete for a model of this pixel size."""
        if not self.is_whole_slide:
            return None
        if not self.levels:
            return "No brightfield VOLUME image has arrived."
        base_mpp = self.levels[0].first.mpp
        if base_mpp is None:
            return "No level states its pixel size."
        if base_mpp > mpp * SCALE_TOLERANCE:
            return f"The finest level so far has {base_mpp:.3g} µm/px, and the model needs {mpp:.3g}."
        level = self.level_for(mpp / base_mpp)
        if level.is_surely_complete:
            return None
        return level.missing or "The concatenation does not state how many parts it has."


def gather(instances: Iterable[Instance]) -> list[Scan]:
    """The caller keeps patients apart."""
    scans, series = [], defaultdict(list)
    for instance in instances:
        if instance.is_whole_slide:
            series[instance.series_uid].append(instance)
        else:
            scans.append(Scan([instance]))
    return scans + [scan for members in series.values() for scan in _split_series(members)]


def _split_series(instances: Sequence[Instance]) -> list[Scan]:
    """A series may hold a rescan, or several areas of one slide. Each starts at its own full-size level."""
    volumes = [instance for instance in instances if not instance.skip_reason]
    sizes_in_frame = defaultdict(set)
    for volume in volumes:
        sizes_in_frame[volume.frame_of_reference_uid].add(volume.width_px)

    groups: list[list[Instance]] = []
    for volume in sorted(volumes, key=lambda volume: (volume.mpp or math.inf, -volume.width_px)):
        owners = [group for group in groups if _is_level_of(volume, group[0])]
        same_frame = [group for group in owners if group[0].frame_of_reference_uid == volume.frame_of_reference_uid]
        smaller_than = [group for group in owners if _is_smaller(volume, group[0])]
        if same_frame:
            min(same_frame, key=lambda group: _origin_gap_mm(volume, group[0])).append(volume)
        elif smaller_than and len(sizes_in_frame[volume.frame_of_reference_uid]) == 1:
            # Some converters give each level its own frame of reference. Between two scans it is anyone's.
            if len(smaller_than) == 1:
                smaller_than[0].append(volume)
        else:
            groups.append([volume])

    groups = groups or [[]]
    for extra in instances:
        if extra.skip_reason:
            frames = [group[0].frame_of_reference_uid if group else None for group in groups]
            groups[frames.index(extra.frame_of_reference_uid) if extra.frame_of_reference_uid in frames else 0].append(
                extra
            )
    return [Scan(group) for group in groups]


def _is_smaller(level: Instance, base: Instance) -> bool:
    return level.width_px <= 0.8 * base.width_px and level.height_px <= 0.8 * base.height_px


def _is_level_of(level: Instance, base: Instance) -> bool:
    if base.mpp and _origin_gap_mm(level, base) > 0.25 * max(base.width_px, base.height_px) * base.mpp / 1000:
        return False
    if (level.width_px, level.height_px) == (base.width_px, base.height_px):
        return True
    if level.mpp and base.mpp and level.mpp > 1.01 * base.mpp:
        return True
    same_shape = math.isclose(level.width_px * base.height_px, level.height_px * base.width_px, rel_tol=0.05)
    return same_shape and _is_smaller(level, base)


def _origin_gap_mm(one: Instance, other: Instance) -> float:
    if one.origin_x_mm is None or one.origin_y_mm is None or other.origin_x_mm is None or other.origin_y_mm is None:
        return 0
    return math.hypot(one.origin_x_mm - other.origin_x_mm, one.origin_y_mm - other.origin_y_mm)
