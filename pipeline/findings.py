"""What an analysis found."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from pipeline.arrays import Floats, Mask, Pixels
from pipeline.quality import ScanQuality
from pipeline.slides.protocol import Box

DISCLAIMER = "For research use only. Not a medical device. Not verified by a pathologist."

Point = tuple[float, float]
# A NumPy record array, with the columns that `patch_table` gives it.
PatchTable = NDArray[np.void]


class Verdict(StrEnum):
    """`benign` means that no malignancy was found. `indeterminate` always comes with a reason."""

    MALIGNANT = "malignant"
    BENIGN = "benign"
    INDETERMINATE = "indeterminate"


class RegionKind(StrEnum):
    SUSPICIOUS = "suspicious"
    ANOMALOUS = "anomalous"
    UNFAMILIAR = "unfamiliar"
    ARTIFACT = "artifact"
    UNREAD = "unread"


class Artifact(StrEnum):
    BLUR = "blur"
    FOLD = "fold"
    INK = "ink"
    FILTERED = "filtered"


class ModelIdentity(NamedTuple):
    name: str
    hash: str
    caveats: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}@{self.hash}"


@dataclass(frozen=True)
class Region:
    """One connected finding. Points are in pixels of the full-size image, and the outline is open."""

    kind: RegionKind
    outline_px: list[Point]
    # Where to look first: the highest score, or else the middle of the tissue in it.
    hot_spot_px: Point
    area_mm2: float
    # The longest straight line between two points of the outline.
    diameter_mm: float
    malignancy: float | None = None
    anomaly_score: float | None = None
    artifact: Artifact | None = None


@dataclass(frozen=True)
class HeatMap:
    """One malignancy score per patch, NaN where there is none. It starts at the image's corner."""

    scores: Floats
    cell_width_px: float
    cell_height_px: float
    # Over the whole image, at any size.
    tissue: Mask
    suspicious_from: float


def patch_table(patch_count: int, feature_count: int = 0) -> PatchTable:
    """A patch's box is in pixels of the full-size image. Its malignancy is NaN where scores are withheld."""
    box = [(name, np.int64) for name in ("x_px", "y_px", "width_px", "height_px")]
    columns = [*box, ("tissue_share", float), ("malignancy", float), ("features", np.float32, (feature_count,))]
    return np.zeros(patch_count, columns).view(np.recarray)


class ScoredField(NamedTuple):
    box: Box
    malignancy: float | None
    # Against a typical training field, up to 1.
    fullness: float
    # Whether each patch is malignant by itself, if the model classifies patches.
    patch_votes: tuple[bool, ...] = ()


@dataclass(frozen=True)
class TrackRecord:
    """How a model's slide verdicts did on the patients that it was validated on, each left out of the thresholds."""

    cancer_patients: int
    harmless_patients: int
    cancers_called_malignant: int
    cancers_called_benign: int
    harmless_called_benign: int
    harmless_called_malignant: int
    # Of new patients. None for a verdict that is never given.
    expected_miss_rate: float | None
    miss_rate_upper_bound: float | None
    expected_false_alarm_rate: float | None
    false_alarm_rate_upper_bound: float | None

    @property
    def summary(self) -> str:
        counts = (
            f"In validation, the model called {self.cancers_called_malignant} of {self.cancer_patients} patients "
            f"with cancer malignant, and {self.cancers_called_benign} benign. It called "
            f"{self.harmless_called_benign} of {self.harmless_patients} patients without cancer benign, "
            f"and {self.harmless_called_malignant} malignant."
        )
        if self.expected_miss_rate is None:
            return counts
        return (
            f"{counts} The expected miss rate is at most {self.expected_miss_rate:.1%}, "
            f"and its 95% upper bound is {self.miss_rate_upper_bound:.1%}."
        )


@dataclass(frozen=True, kw_only=True)
class Flaws:
    """What may hide a tumor from any classifier."""

    tissue_mm2: float = 0
    # Which part of the slide never arrived.
    missing: str | None = None
    inked_mm2: float = 0
    # Tissue that is blurred or folded, or that the relevance filter dropped although it is not fat.
    artifact_mm2: float = 0
    # Of its largest connected piece.
    largest_artifact_mm2: float = 0
    needs_rescan: bool = False
    is_focus_unknown: bool = False
    looks_like_he: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Assessment:
    """All that was measured, whether or not it may be shown. Validation and evaluation read it; reports never do."""

    tissue_mm2: float | None = None
    unread_mm2: float | None = None
    inked_mm2: float | None = None
    # What could not be read, if anything.
    damage: str | None = None
    # Why the model cannot judge the image at all.
    obstacle: str | None = None
    familiar: bool | None = None
    # Of the tissue: blurred, folded, filtered out or unfamiliar.
    unjudged_share: float = 0
    largest_artifact_mm2: float = 0
    needs_rescan: bool | None = None
    is_focus_unknown: bool | None = None
    # Of the worst window, and of the worst one in familiar tissue.
    malignancy: float | None = None
    familiar_malignancy: float | None = None
    # The most likely one if the tissue is harmless, and if it is malignant.
    subtypes: tuple[str | None, str | None] = (None, None)
    anomaly_score: float | None = None
    anomalous: bool | None = None
    hlac_score: float | None = None


@dataclass(frozen=True)
class Judgment:
    """What may be said. A value that is withheld is None here, so no output can show it."""

    verdict: Verdict = Verdict.INDETERMINATE
    reason: str | None = None
    validated: bool = False
    validation: TrackRecord | None = None
    malignancy: float | None = None
    familiar: bool | None = None
    subtype: str | None = None
    anomaly_score: float | None = None
    anomalous: bool | None = None
    hlac_score: float | None = None
    tissue_mm2: float | None = None
    unread_mm2: float | None = None
    inked_mm2: float | None = None


@dataclass(frozen=True, kw_only=True)
class Findings(Judgment):
    assessment: Assessment
    # Both are None where the pixel size is unknown or cannot be true.
    quality: ScanQuality | None = None
    flaws: Flaws | None = None
    tissue: str | None = None
    is_whole_slide: bool
    # Only a single field's score is calibrated. The worst of many windows is not.
    score_is_probability: bool = False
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
    patches: PatchTable = field(default_factory=lambda: patch_table(0))
    fields: list[ScoredField] = field(default_factory=list)
