"""What the check of a scan's quality found. It needs no model."""

from dataclasses import dataclass
from enum import StrEnum


class RescanReason(StrEnum):
    """Only faults that another scan would mend."""

    BLUR = "{area} mm² of the tissue ({share:.0%}) is out of focus, {place}."
    INK = "Marker ink covers {area} mm² of the tissue, {place}. Wipe it off before the next scan."
    UNSCANNED = "The overview picture shows {area} mm² of tissue that was not scanned, {place}."

    def sentence(self, area_mm2: float, place: str, share: float = 0) -> str:
        return self.format(area=f"{area_mm2:.2g}" if area_mm2 < 10 else round(area_mm2), place=place, share=share)


class QualityNote(StrEnum):
    FOCUS_TOO_COARSE = "Focus was not judged, because the image is too coarse to show it."
    FOCUS_NO_DETAIL = "Focus was not judged, because the image shows too little detail."
    FOCUS_ROUGH = "The image is too coarse to show slight blur, so only heavy blur was looked for."
    TISSUE_AT_EDGE = "Tissue touches the edge of the scan."
    FOLDS = "Some of the tissue is folded. Only a new section would mend that."
    INK_BESIDE_TISSUE = "There is ink or dirt beside the tissue, which may hide more of it."


@dataclass(frozen=True, kw_only=True)
class ScanQuality:
    needs_rescan: bool
    # Whole sentences that say what is wrong and where.
    rescan_reason: str | None
    # None if there is too little tissue to say.
    looks_like_he: bool | None
    # Fat included.
    tissue_mm2: float
    # None if focus could not be judged.
    blurred_mm2: float | None
    folded_mm2: float
    # Ink over tissue, and ink that is dark enough to hide some.
    inked_mm2: float
    # None without an overview picture on which the scan's place is certain.
    unscanned_mm2: float | None
    # The tissue's mean color under a white lamp, as #rrggbb in sRGB, and its mean optical density (base 10).
    stain_color: str | None
    stain_strength: float | None
    notes: tuple[str, ...] = ()
