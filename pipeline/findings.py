"""What an analysis found."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from pipeline.arrays import Floats, Mask, Pixels
from pipeline.slide import Box

DISCLAIMER = "For research use only. Not a medical device. Not verified by a pathologist."

Point = tuple[float, float]


class Verdict(StrEnum):
    MALIGNANT = "malignant"
    BENIGN = "benign"
    INDETERMINATE = "indeterminate"


class RegionKind(StrEnum):
    SUSPICIOUS = "suspicious"
    ANOMALOUS = "anomalous"
    UNFAMILIAR = "unfamiliar"
    ARTIFACT = "artifact"
    UNREAD = "unread"


class ModelIdentity(NamedTuple):
    name: str
    hash: str
    caveats: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}@{self.hash}"


@dataclass(frozen=True)
class Region:
    """Neighboring fields of one kind. The outline is in pixels of the full-size image, and open."""

    kind: RegionKind
    outline_px: list[Point]
    peak_px: Point
    area_mm2: float
    malignancy: float | None
    anomaly_score: float | None


@dataclass(frozen=True)
class HeatMap:
    """One malignancy score per field, NaN where there is none. It starts at the image's corner."""

    scores: Floats
    cell_width_px: int
    cell_height_px: int
    # Over the whole image, at any size.
    tissue: Mask


class ScoredField(NamedTuple):
    box: Box
    malignancy: float | None
    # Against a typical training field, up to 1.
    fullness: float
    # Whether each patch is malignant by itself, if the model classifies patches.
    patch_votes: tuple[bool, ...] = ()


@dataclass(frozen=True)
class Judgment:
    verdict: Verdict = Verdict.INDETERMINATE
    reason: str | None = None
    malignancy: float | None = None
    familiar: bool | None = None
    subtype: str | None = None
    anomaly_score: float | None = None
    anomalous: bool | None = None
    hlac_score: float | None = None
    tissue_mm2: float | None = None
    unread_mm2: float | None = None


@dataclass(frozen=True, kw_only=True)
class Findings(Judgment):
    corrupt_tiles: int = 0
    regions: list[Region] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    width_px: int
    height_px: int
    model: ModelIdentity
    device: str
    seconds: dict[str, float]
    overview: Pixels
    heat_map: HeatMap | None = None
    fields: list[ScoredField] = field(default_factory=list)

    @property
    def reportable_malignancy(self) -> float | None:
        """The score of an unfamiliar image means nothing."""
        return self.malignancy if self.familiar else None
