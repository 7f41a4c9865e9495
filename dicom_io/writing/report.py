"""Findings as a TID 1500 measurement report, in the form that the Slim viewer draws."""

from collections.abc import Sequence
from dataclasses import dataclass

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_io.geometry import slide_geometry
from dicom_io.header import item, text
from dicom_io.product import PRIVATE_SCHEME, PRODUCT, VERSION
from dicom_io.reading.scans import Scan
from dicom_io.writing import terms
from dicom_io.writing.source import clean_source, device_uid, own_series
from pipeline import wording
from pipeline.findings import DISCLAIMER, Findings, Point, Region, Verdict

SERIES_NUMBER = 9001


def build_report(scan: Scan, findings: Findings, supersedes: Sequence[Dataset] = ()) -> Dataset:
    header = scan.header
    evidence = [clean_source(header, instance) for level in scan.levels for instance in level.instances]
    groups = _Groups(header, evidence[0], scan.is_whole_slide, findings)
    content = hd.sr.MeasurementReport(
        observation_context=_observation_context(header, findings),
        procedure_reported=terms.MICROSCOPY,
        imaging_measurements=[groups.slide(), *map(groups.region, range(len(findings.regions)), findings.regions)],
    )
    content[0].ContentSequence.insert(-1, _in_words(header, findings))
    report = hd.sr.Comprehensive3DSR(
        evidence=evidence,
        content=content,
        **own_series(SERIES_NUMBER, findings.model),
        series_description="Histogate findings (unverified, for research)",
        is_complete=True,
        previous_versions=list(supersedes) or None,
    )
    scheme = Dataset()
    scheme.CodingSchemeDesignator, scheme.CodingSchemeName = PRIVATE_SCHEME, "Histogate private codes"
    report.CodingSchemeIdentificationSequence = [scheme]
    # A plain viewer prints a continuous container as one run of values.
    for element in report.iterall():
        if element.keyword == "ContinuityOfContent":
            element.value = "SEPARATE"
    return report


def _in_words(header: Dataset, findings: Findings) -> hd.sr.ContainerContentItem:
    """What a person reads first. The measurement groups that follow say the same for programs."""
    texts = [
        (codes.DCM.Conclusion, wording.conclusion(findings)),
        (codes.DCM.SpecimenContainerIdentifier, text(header, "ContainerIdentifier")),
        (terms.SCAN_QUALITY, wording.scan_quality(findings)),
        (terms.VALIDATION, wording.validation(findings)),
        (terms.INTENDED_USE, DISCLAIMER),
    ]
    container = hd.sr.ContainerContentItem(terms.QUALITATIVE_EVALUATIONS, relationship_type="CONTAINS")
    container.ContentSequence = hd.sr.ContentSequence(
        [hd.sr.TextContentItem(name, words, "CONTAINS") for name, words in texts if words]
    )
    return container


def _observation_context(header: Dataset, findings: Findings) -> hd.sr.ObservationContext:
    device = hd.sr.DeviceObserverIdentifyingAttributes(
        uid=device_uid(findings.model), name=PRODUCT, model_name=str(findings.model)
    )
    specimen, subject = item(header, "SpecimenDescriptionSequence"), None
    if specimen_uid := text(specimen, "SpecimenUID"):
        subject = hd.sr.SubjectContext(
            codes.DCM.Specimen,
            hd.sr.SubjectContextSpecimen(
                specimen_uid, text(specimen, "SpecimenIdentifier") or None, text(header, "ContainerIdentifier") or None
            ),
        )
    return hd.sr.ObservationContext(
        observer_device_context=hd.sr.ObserverContext(codes.DCM.Device, device), subject_context=subject
    )


@dataclass(frozen=True)
class _Groups:
    header: Dataset
    source: Dataset
    is_whole_slide: bool
    findings: Findings

    def slide(self) -> hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations:
        findings = self.findings
        evaluations = [hd.sr.QualitativeEvaluation(terms.INTENDED_USE, codes.DCM.ForResearch)]
        # Finding no anomaly is a reassurance, so it goes only with a benign verdict.
        if findings.anomalous or findings.verdict == Verdict.BENIGN:
            normality = terms.ABNORMAL if findings.anomalous else terms.NORMAL
            evaluations.append(hd.sr.QualitativeEvaluation(codes.DCM.Normality, normality))
        measurements = self._measurements(
            findings.malignancy, findings.anomaly_score, findings.tissue_mm2, findings.hlac_score
        )
        if quality := findings.quality:
            answers = [(terms.NEEDS_RESCAN, quality.needs_rescan), (terms.LOOKS_LIKE_HE, quality.looks_like_he)]
            evaluations += [
                hd.sr.QualitativeEvaluation(name, terms.YES_OR_NO[yes]) for name, yes in answers if yes is not None
            ]
            measurements += _numbers(
                (terms.BLURRED_AREA, quality.blurred_mm2, terms.SQUARE_MM),
                (terms.FOLDED_AREA, quality.folded_mm2, terms.SQUARE_MM),
                (terms.INKED_AREA, quality.inked_mm2, terms.SQUARE_MM),
                (terms.UNSCANNED_AREA, quality.unscanned_mm2, terms.SQUARE_MM),
            )
        right, bottom = findings.width_px, findings.height_px
        group = self._group(
            "Whole image",
            terms.VERDICT_CODES[findings.verdict],
            [(0.5, 0.5), (right - 0.5, 0.5), (right - 0.5, bottom - 0.5), (0.5, bottom - 0.5)],
            measurements,
            evaluations,
        )
        comments = (DISCLAIMER, *findings.model.caveats, *findings.notes)
        texts = [
            (terms.REASON, findings.reason),
            (terms.RESCAN_REASON, quality.rescan_reason if quality else None),
            (terms.SUBTYPE, findings.subtype),
            (terms.VALIDATION, wording.validation(findings)),
            *((codes.DCM.Comment, c) for c in comments),
        ]
        for name, words in texts:
            if words:
                group[0].ContentSequence.append(hd.sr.TextContentItem(name, words, "CONTAINS"))
        return group

    def region(self, index: int, region: Region) -> hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations:
        measurements = self._measurements(region.malignancy, region.anomaly_score, region.area_mm2)
        measurements += _numbers((terms.DIAMETER, region.diameter_mm, terms.MM))
        kinds = (
            [hd.sr.QualitativeEvaluation(terms.ARTIFACT, terms.ARTIFACT_CODES[region.artifact])]
            if region.artifact
            else []
        )
        return self._group(
            f"Region {index + 1}", terms.REGION_CODES[region.kind], region.outline_px, measurements, kinds
        )

    def _group(
        self,
        name: str,
        finding: Code,
        outline_px: list[Point],
        measurements: list[hd.sr.Measurement],
        evaluations: Sequence[hd.sr.QualitativeEvaluation] = (),
    ) -> hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations:
        model = self.findings.model
        return hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations(
            tracking_identifier=hd.sr.TrackingIdentifier(uid=hd.UID(), identifier=name),
            referenced_region=self._outline(np.array([*outline_px, outline_px[0]], float)),
            finding_type=finding,
            algorithm_id=hd.sr.AlgorithmIdentification(f"{PRODUCT} {model.name}", f"{VERSION}+{model.hash}"),
            measurements=measurements or None,
            qualitative_evaluations=list(evaluations) or None,
        )

    def _outline(self, closed_px: np.ndarray) -> hd.sr.ImageRegion | hd.sr.ImageRegion3D:
        geometry = slide_geometry(self.header)
        if geometry and geometry.frame_of_reference_uid:
            points_mm = np.pad(geometry.to_mm(closed_px), [(0, 0), (0, 1)])
            return hd.sr.ImageRegion3D("POLYGON", points_mm, geometry.frame_of_reference_uid)
        image = hd.sr.SourceImageForRegion(self.source.SOPClassUID, self.source.SOPInstanceUID)
        return hd.sr.ImageRegion("POLYLINE", closed_px, image, "VOLUME" if self.is_whole_slide else None)

    def _measurements(
        self,
        malignancy: float | None,
        anomaly_score: float | None,
        area_mm2: float | None,
        hlac_score: float | None = None,
    ) -> list[hd.sr.Measurement]:
        return _numbers(
            (codes.DCM.ProbabilityOfCancer, 100 * malignancy, terms.PERCENT)
            if malignancy is not None and self.findings.score_is_probability
            else (terms.MALIGNANCY_SCORE, malignancy, terms.NO_UNITS),
            (terms.ANOMALY_SCORE, anomaly_score, terms.NO_UNITS),
            (terms.HLAC_SCORE, hlac_score, terms.NO_UNITS),
            (terms.TISSUE_AREA, area_mm2, terms.SQUARE_MM),
        )


def _numbers(*measured: tuple[Code, float | None, Code]) -> list[hd.sr.Measurement]:
    # A decimal string holds 16 characters.
    return [hd.sr.Measurement(name, float(f"{x:.6g}"), unit) for name, x, unit in measured if x is not None]
