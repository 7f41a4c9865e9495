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
from dicom_io.writing.source import clean_source, device_uid, own_series
from pipeline.findings import DISCLAIMER, Findings, Point, Region, RegionKind, Verdict

SERIES_NUMBER = 9001
ANOMALY_SCORE = Code("anomaly", PRIVATE_SCHEME, "Anomaly score")
MALIGNANCY_SCORE = Code("malignancy", PRIVATE_SCHEME, "Malignancy score")
VALIDATION = Code("validation", PRIVATE_SCHEME, "Validation on whole slides")
HLAC_SCORE = Code("hlac", PRIVATE_SCHEME, "HLAC anomaly score")
# SNOMED's own Area would keep Slim from drawing the region.
TISSUE_AREA = Code("tissue-area", PRIVATE_SCHEME, "Tissue area")
SUBTYPE = Code("subtype", PRIVATE_SCHEME, "Most likely subtype")
REASON = Code("reason", PRIVATE_SCHEME, "Reason for withholding the verdict")
INTENDED_USE = Code("intended-use", PRIVATE_SCHEME, "Intended use")
MICROSCOPY = Code("117259009", "SCT", "Microscopy")
NORMAL, ABNORMAL = Code("17621005", "SCT", "Normal"), Code("263654008", "SCT", "Abnormal")
VERDICT_CODES = {
    Verdict.MALIGNANT: Code("21594007", "SCT", "Malignant"),
    Verdict.BENIGN: Code("30807003", "SCT", "Benign"),
    Verdict.INDETERMINATE: Code("280416009", "SCT", "Indeterminate result"),
}
# A region is a place to look. Only the slide's own group carries a verdict.
REGION_CODES = {
    RegionKind.SUSPICIOUS: Code("suspicious", PRIVATE_SCHEME, "Region suspicious for malignancy"),
    RegionKind.ANOMALOUS: Code("anomalous", PRIVATE_SCHEME, "Region unlike normal tissue"),
    RegionKind.UNFAMILIAR: Code("unfamiliar", PRIVATE_SCHEME, "Region unfamiliar to the model"),
    RegionKind.ARTIFACT: Code("artifact", PRIVATE_SCHEME, "Region with blur, a fold or ink"),
    RegionKind.UNREAD: Code("unread", PRIVATE_SCHEME, "Region that could not be read"),
}
NO_UNITS, PERCENT = codes.UCUM.NoUnits, Code("%", "UCUM", "percent")
NOT_VALIDATED = "Not validated. The scores and regions of this slide have not been checked against diagnoses."
SQUARE_MM = Code("mm2", "UCUM", "square millimeter")


def build_report(scan: Scan, findings: Findings, supersedes: Sequence[Dataset] = ()) -> Dataset:
    header = scan.header
    evidence = [clean_source(header, instance) for level in scan.levels for instance in level.instances]
    groups = _Groups(header, evidence[0], scan.is_whole_slide, findings)
    content = hd.sr.MeasurementReport(
        observation_context=_observation_context(header, findings),
        procedure_reported=MICROSCOPY,
        imaging_measurements=[groups.slide(), *map(groups.region, range(len(findings.regions)), findings.regions)],
    )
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
    return report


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
        evaluations = [hd.sr.QualitativeEvaluation(INTENDED_USE, codes.DCM.ForResearch)]
        # Finding no anomaly is a reassurance, so it goes only with a benign verdict.
        if findings.anomalous or findings.verdict == Verdict.BENIGN:
            normality = ABNORMAL if findings.anomalous else NORMAL
            evaluations.append(hd.sr.QualitativeEvaluation(codes.DCM.Normality, normality))
        right, bottom = findings.width_px, findings.height_px
        group = self._group(
            "Whole image",
            VERDICT_CODES[findings.verdict],
            [(0.5, 0.5), (right - 0.5, 0.5), (right - 0.5, bottom - 0.5), (0.5, bottom - 0.5)],
            self._measurements(findings.malignancy, findings.anomaly_score, findings.tissue_mm2, findings.hlac_score),
            evaluations,
        )
        validation = findings.validation.summary if findings.validation else NOT_VALIDATED
        comments = (DISCLAIMER, *findings.model.caveats, *findings.notes)
        texts = [
            (REASON, findings.reason),
            (SUBTYPE, findings.subtype),
            (VALIDATION, validation if findings.is_whole_slide else None),
            *((codes.DCM.Comment, c) for c in comments),
        ]
        for name, words in texts:
            if words:
                group[0].ContentSequence.append(hd.sr.TextContentItem(name, words, "CONTAINS"))
        return group

    def region(self, index: int, region: Region) -> hd.sr.PlanarROIMeasurementsAndQualitativeEvaluations:
        measurements = self._measurements(region.malignancy, region.anomaly_score, region.area_mm2)
        return self._group(f"Region {index + 1}", REGION_CODES[region.kind], region.outline_px, measurements)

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
        measured = [
            (codes.DCM.ProbabilityOfCancer, 100 * malignancy, PERCENT)
            if malignancy is not None and self.findings.score_is_probability
            else (MALIGNANCY_SCORE, malignancy, NO_UNITS),
            (ANOMALY_SCORE, anomaly_score, NO_UNITS),
            (HLAC_SCORE, hlac_score, NO_UNITS),
            (TISSUE_AREA, area_mm2, SQUARE_MM),
        ]
        # A decimal string holds 16 characters.
        return [hd.sr.Measurement(name, float(f"{x:.6g}"), unit) for name, x, unit in measured if x is not None]
