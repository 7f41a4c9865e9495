"""How the slide page draws and explains each kind of region."""

from dataclasses import dataclass

from pipeline.export.pictures import outline_color
from pipeline.findings import Artifact, Point, RegionKind
from worker.results.record import RegionRecord

MEANINGS: dict[RegionKind | Artifact, str] = {
    RegionKind.SUSPICIOUS: "scores high for malignancy",
    RegionKind.ANOMALOUS: "unlike the model's normal tissue",
    RegionKind.UNFAMILIAR: "unlike anything that the model was trained on",
    RegionKind.UNREAD: "its pixels are corrupt or did not arrive",
    RegionKind.ARTIFACT: "blurred, folded or covered",
    Artifact.BLUR: "out of focus",
    Artifact.FOLD: "the section lies double",
    Artifact.INK: "under marker ink or dirt",
    Artifact.FILTERED: "taken for fat or glass, and not scored",
}
QUALITY_KINDS = (RegionKind.ARTIFACT, RegionKind.UNREAD)


@dataclass(frozen=True)
class Mark:
    rank: int
    name: str
    meaning: str
    color: str
    is_quality: bool
    outline_px: list[Point]
    # Earlier releases stored none.
    hot_spot_px: Point | None


def mark_of(region: RegionRecord) -> Mark:
    kind, artifact = RegionKind(region.kind), Artifact(region.artifact) if region.artifact else None
    color = f"#{bytes(outline_color(kind, artifact)).hex()}"
    name, is_quality = artifact or kind, kind in QUALITY_KINDS
    return Mark(region.rank, name, MEANINGS[name], color, is_quality, region.outline_px, region.hot_spot_px)
