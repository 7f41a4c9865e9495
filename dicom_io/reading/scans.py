"""Gathers instances into scans, and says whether a scan is complete."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from pydicom import Dataset
from pydicom.valuerep import format_number_as_ds

from dicom_io.geometry import slide_geometry
from dicom_io.header import Instance, count, item, pixel_size, read_header, text
from dicom_io.reading.levels import Level, levels_of
from dicom_io.reading.series import split_series
from pipeline.slides.protocol import SCALE_TOLERANCE
from pipeline.slides.scale import false_size, in_words


@dataclass(frozen=True)
class Scan:
    """One still image, or one pass of a scanner over a slide, with its label and overview."""

    instances: Sequence[Instance]
    # Of the full-size level, in place of what its header states.
    given_mpp: float | None = None

    def sized(self, *, true_mpp: float | None = None, fallback_mpp: float | None = None) -> "Scan":
        """`true_mpp` corrects the header. `fallback_mpp` serves where it states no pixel size."""
        mpp = true_mpp or (None if self.mpp else fallback_mpp)
        return replace(self, given_mpp=mpp) if mpp else self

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
        """Largest first."""
        return levels_of(instance for instance in self._own if not instance.skip_reason)

    @cached_property
    def _own(self) -> list[Instance]:
        """A rescan's instances are filed with the earlier scan until the series is sorted out. They are not its own."""
        first = next((instance for instance in self.instances if not instance.skip_reason), self.instances[0])
        uid = first.sop_instance_uid
        return next(scan for scan in split_series(self.instances) if any(own.sop_instance_uid == uid for own in scan))

    @property
    def mpp(self) -> float | None:
        """Of the full-size level."""
        return self.given_mpp or (self.levels[0].first.mpp if self.levels else None)

    @cached_property
    def stated_header(self) -> Dataset:
        """Of the full-size level, or of whatever came first if there is none."""
        return read_header((self.levels[0].first if self.levels else self.instances[0]).path)

    @cached_property
    def header(self) -> Dataset:
        """With the given pixel size, so that everything made from the header agrees on it."""
        if not self.given_mpp:
            return self.stated_header
        header, measures = copy.deepcopy(self.stated_header), Dataset()
        measures.PixelSpacing = [format_number_as_ds(self.given_mpp / 1000)] * 2
        shared = item(header, "SharedFunctionalGroupsSequence")
        shared.PixelMeasuresSequence, header.SharedFunctionalGroupsSequence = [measures], [shared]
        return header

    @property
    def notes(self) -> list[str]:
        """What was left out or corrected, and what cannot be made of this scan."""
        notes = list(dict.fromkeys(instance.skip_reason for instance in self._own if instance.skip_reason))
        stated = pixel_size(self.stated_header)
        if stated and self.given_mpp:
            notes.append(f"A rule corrects the stated pixel size of {in_words(stated)} to {self.given_mpp:.3g} µm.")
        geometry = slide_geometry(self.header)
        if self.is_whole_slide and not (geometry and geometry.frame_of_reference_uid):
            absent = "Frame of Reference UID" if geometry else "usable origin, orientation or pixel size"
            notes.append(f"The header has no {absent}, so no heat map can be sent as a DICOM Segmentation.")
        return notes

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
        """The cheapest level that is fine enough, among those that are surest to be complete."""
        fine = [level for level in self.levels if self.downsample(level) <= downsample * SCALE_TOLERANCE]
        candidates = reversed(fine or self.levels[:1])
        return min(candidates, key=lambda level: (level.missing is not None, level.awaited is not None))

    def level_at(self, mpp: float) -> Level:
        """The level that a model of this pixel size reads."""
        return self.level_for(mpp / self.mpp if self.mpp and not self._has_false_size else 1)

    def missing(self, mpp: float) -> str | None:
        """Why the scan is incomplete for a model of this pixel size."""
        if not (self.is_whole_slide and self.levels):
            return None
        if self.mpp is None:
            return "No level states its pixel size."
        if self.mpp > mpp * SCALE_TOLERANCE and not self._has_false_size:
            return f"The finest level so far has {self.mpp:.3g} µm/px, and the model needs {mpp:.3g}."
        return self.level_at(mpp).missing

    def why_incomplete(self, mpp: float) -> str | None:
        """What is worth waiting for: whatever is missing, and what may yet come although nothing is."""
        if not self.is_whole_slide:
            return None
        if not self.levels:
            return "No brightfield VOLUME image has arrived."
        if reason := self.missing(mpp) or self.level_at(mpp).awaited:
            return reason
        if (self.given_mpp or self._has_false_size) and not self._surely_has_full_size:
            return f"{self.levels[0].name} is the largest so far, and may not be the full-size one."
        return None

    @cached_property
    def _has_false_size(self) -> bool:
        """No finer level would mend that."""
        base = self.levels[0]
        size = None if self.given_mpp else pixel_size(base.header)
        return bool(
            size and false_size(base.first.width_px, base.first.height_px, size, is_whole_slide=self.is_whole_slide)
        )

    @property
    def _surely_has_full_size(self) -> bool:
        """Without a true pixel size of its own, a level tells that only by its type and its number."""
        header = self.levels[0].header
        return "RESAMPLED" not in text(header, "ImageType").upper() and count(header, "InstanceNumber") <= 1


def gather(instances: Iterable[Instance]) -> list[Scan]:
    """The caller keeps patients apart."""
    scans, series = [], defaultdict(list)
    for instance in instances:
        if instance.is_whole_slide:
            series[instance.series_uid].append(instance)
        else:
            scans.append(Scan([instance]))
    return scans + [Scan(scan) for members in series.values() for scan in split_series(members)]
