"""Findings in sentences, for reports that people read."""

from pipeline.findings import Findings, RegionKind

NOT_VALIDATED = "Not validated. The scores and regions of this slide have not been checked against diagnoses."


def conclusion(findings: Findings) -> str:
    """The reason comes last, since it may be long and meant for an operator."""
    count = sum(region.kind == RegionKind.SUSPICIOUS for region in findings.regions)
    sentences = [
        f"{findings.verdict.capitalize()}.",
        findings.subtype and f"The most likely subtype is {findings.subtype}.",
        findings.malignancy is not None
        and f"The malignancy score is {findings.malignancy:.2f}, on a scale from 0 to 1.",
        count and ("One region is suspicious." if count == 1 else f"{count} regions are suspicious."),
        findings.anomalous and "Some tissue is unlike the model's normal tissue.",
        findings.reason,
    ]
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str))


def scan_quality(findings: Findings) -> str:
    if (quality := findings.quality) is None:
        return "Not checked."
    advice = f"Needs a rescan. {quality.rescan_reason}" if quality.needs_rescan else "No rescan is needed."
    areas_mm2 = {"Tissue": findings.tissue_mm2, "blurred": quality.blurred_mm2, "folded": quality.folded_mm2}
    areas_mm2 |= {"under ink": quality.inked_mm2, "not scanned": quality.unscanned_mm2}
    areas = "; ".join(f"{name}: {round(area, 2):g} mm²" for name, area in areas_mm2.items() if area is not None)
    return f"{advice} {areas}."


def validation(findings: Findings) -> str | None:
    """Only whole slides are validated, and only scores need it."""
    if findings.validation:
        return findings.validation.summary
    return NOT_VALIDATED if findings.is_whole_slide else None
