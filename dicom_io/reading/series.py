"""Splits a series into its scans. A series may hold a rescan, or several areas of one glass slide.

Only what the database keeps of an instance counts here, so the answer is the same once files are purged.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from dicom_io.header import Instance
from dicom_io.reading.rescans import SHARED_LEVEL, split_rescans

MISFIT_LEVEL = "A smaller level does not span the same area as the full-size one, so it was not read."
# Sizes are rounded up or down.
ROUNDING_PX = 1.01
# Spacings are often cut to three digits.
SPACING_TOLERANCE = 0.01
MIN_TILE_PX, MAX_TILE_PX = 64, 1024


def split_series(instances: Sequence[Instance]) -> list[list[Instance]]:
    """Each scan starts with its full-size level. A level that may be another scan's gets a skip reason."""
    volumes = [instance for instance in instances if not instance.skip_reason]
    sizes_in_frame = defaultdict(set)
    for volume in volumes:
        sizes_in_frame[volume.frame_of_reference_uid].add(volume.width_px)

    scans: list[list[Instance]] = []
    for volume in sorted(volumes, key=lambda volume: (volume.mpp or math.inf, -volume.width_px)):
        near = [scan for scan in scans if _starts_near(volume, scan[0])]
        same_frame = [scan for scan in near if scan[0].frame_of_reference_uid == volume.frame_of_reference_uid]
        # Some converters give each level its own frame of reference.
        neighbors = same_frame or (near if len(sizes_in_frame[volume.frame_of_reference_uid]) == 1 else [])
        owners = (
            [scan for scan in same_frame if _is_same_level(volume, scan[0])]
            or [scan for scan in neighbors if _fits(volume, scan[0])]
            or [scan for scan in neighbors if _has_shape_of(volume, scan[0])]
        )
        if len(owners) > 1:
            owners[0].append(replace(volume, skip_reason=SHARED_LEVEL))
        elif owners:
            owners[0].append(volume)
        else:
            scans.append([volume])

    scans = [rescan for scan in _without_lone_misfits(scans) for rescan in split_rescans(scan, instances)] or [[]]
    frames = [scan[0].frame_of_reference_uid if scan else None for scan in scans]
    for extra in instances:
        if extra.skip_reason:
            frame = extra.frame_of_reference_uid
            scans[frames.index(frame) if frame in frames else 0].append(extra)
    return scans


def _without_lone_misfits(scans: list[list[Instance]]) -> list[list[Instance]]:
    """A single coarser level that almost fits a scan was cropped by a converter, or is ahead of its own rescan."""
    kept: list[list[Instance]] = []
    for scan in scans:
        is_lone = len({(instance.width_px, instance.height_px) for instance in scan}) == 1
        host = next((host for host in kept if is_lone and _almost_fits(scan[0], host[0])), None)
        if host:
            host += [replace(instance, skip_reason=MISFIT_LEVEL) for instance in scan]
        else:
            kept.append(scan)
    return kept


def _is_same_level(level: Instance, base: Instance) -> bool:
    is_same_size = (level.width_px, level.height_px) == (base.width_px, base.height_px)
    return is_same_size and (not base.mpp or _origin_gap_mm(level, base) <= 2 * base.mpp / 1000)


def _fits(level: Instance, base: Instance) -> bool:
    """Whether the level's size is the base's, divided by their ratio and rounded or padded to whole tiles."""
    by_spacing = _spacing_ratio(level, base)
    ratio = by_spacing or base.width_px / level.width_px
    ratios = [by_spacing] if by_spacing else []
    if round(ratio) > 1 and (not by_spacing or math.isclose(ratio, round(ratio), rel_tol=SPACING_TOLERANCE)):
        ratios.append(round(ratio))
    for ratio in ratios:
        least_px = -ROUNDING_PX - (_padding_px(base) / ratio if by_spacing and _padding_px(level) else 0)
        most_px = max(ROUNDING_PX, _padding_px(level) if by_spacing else 0)
        if all(least_px < own_px - base_px / ratio < most_px for own_px, base_px in _sides_px(level, base)):
            return True
    return False


def _has_shape_of(level: Instance, base: Instance) -> bool:
    """For an odd ratio, whose spacing is cut short or copied from the base."""
    by_size, by_spacing = base.width_px / level.width_px, _spacing_ratio(level, base)
    is_smaller = math.isclose(by_size, by_spacing, rel_tol=SPACING_TOLERANCE) if by_spacing else by_size >= 1.25
    rounding_px = ROUNDING_PX * max(1, level.height_px / level.width_px)
    return is_smaller and abs(level.height_px - base.height_px / by_size) < rounding_px


def _almost_fits(level: Instance, base: Instance) -> bool:
    ratio = _spacing_ratio(level, base)
    return (
        ratio is not None
        and _starts_near(level, base)
        and all(math.isclose(own_px * ratio, base_px, rel_tol=0.1) for own_px, base_px in _sides_px(level, base))
    )


def _spacing_ratio(level: Instance, base: Instance) -> float | None:
    """None if a spacing is absent, or copied from the base."""
    return level.mpp / base.mpp if level.mpp and base.mpp and level.mpp > 1.01 * base.mpp else None


def _padding_px(level: Instance) -> int:
    """The most that a size of whole tiles may have been padded by."""
    tile_px = math.gcd(level.width_px, level.height_px)
    return min(tile_px, MAX_TILE_PX) if tile_px >= MIN_TILE_PX else 0


def _sides_px(level: Instance, base: Instance) -> list[tuple[int, int]]:
    return [(level.width_px, base.width_px), (level.height_px, base.height_px)]


def _starts_near(level: Instance, base: Instance) -> bool:
    return not base.mpp or _origin_gap_mm(level, base) <= 0.25 * max(base.width_px, base.height_px) * base.mpp / 1000


def _origin_gap_mm(one: Instance, other: Instance) -> float:
    if one.origin_x_mm is None or one.origin_y_mm is None or other.origin_x_mm is None or other.origin_y_mm is None:
        return 0
    return math.hypot(one.origin_x_mm - other.origin_x_mm, one.origin_y_mm - other.origin_y_mm)
