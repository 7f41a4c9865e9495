"""The coded terms of our reports."""

from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from dicom_io.product import PRIVATE_SCHEME
from pipeline.findings import Artifact, RegionKind, Verdict

ANOMALY_SCORE = Code("anomaly", PRIVATE_SCHEME, "Anomaly score")
MALIGNANCY_SCORE = Code("malignancy", PRIVATE_SCHEME, "Malignancy score")
VALIDATION = Code("validation", PRIVATE_SCHEME, "Validation on whole slides")
HLAC_SCORE = Code("hlac", PRIVATE_SCHEME, "HLAC anomaly score")
# SNOMED's own Area would keep Slim from drawing the region.
TISSUE_AREA = Code("tissue-area", PRIVATE_SCHEME, "Tissue area")
SUBTYPE = Code("subtype", PRIVATE_SCHEME, "Most likely subtype")
REASON = Code("reason", PRIVATE_SCHEME, "Reason for withholding the verdict")
INTENDED_USE = Code("intended-use", PRIVATE_SCHEME, "Intended use")
QUALITATIVE_EVALUATIONS = Code("C0034375", "UMLS", "Qualitative Evaluations")
SCAN_QUALITY = Code("scan-quality", PRIVATE_SCHEME, "Scan quality")
NEEDS_RESCAN = Code("needs-rescan", PRIVATE_SCHEME, "Needs a rescan")
RESCAN_REASON = Code("rescan-reason", PRIVATE_SCHEME, "Reason for the rescan")
LOOKS_LIKE_HE = Code("looks-like-he", PRIVATE_SCHEME, "Looks like H&E")
BLURRED_AREA = Code("blurred-area", PRIVATE_SCHEME, "Blurred tissue area")
FOLDED_AREA = Code("folded-area", PRIVATE_SCHEME, "Folded tissue area")
INKED_AREA = Code("inked-area", PRIVATE_SCHEME, "Area under ink")
UNSCANNED_AREA = Code("unscanned-area", PRIVATE_SCHEME, "Tissue area that was not scanned")
DIAMETER = Code("diameter", PRIVATE_SCHEME, "Longest diameter")
ARTIFACT = Code("artifact-kind", PRIVATE_SCHEME, "Kind of artifact")
YES_OR_NO = {True: codes.SCT.Yes, False: codes.SCT.No}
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
ARTIFACT_CODES = {
    Artifact.BLUR: Code("blur", PRIVATE_SCHEME, "Out of focus"),
    Artifact.FOLD: Code("fold", PRIVATE_SCHEME, "Tissue fold"),
    Artifact.INK: Code("ink", PRIVATE_SCHEME, "Ink or dirt"),
    Artifact.FILTERED: Code("filtered", PRIVATE_SCHEME, "Dropped by the relevance filter"),
}
NO_UNITS, PERCENT = codes.UCUM.NoUnits, Code("%", "UCUM", "percent")
SQUARE_MM, MM = Code("mm2", "UCUM", "square millimeter"), codes.UCUM.Millimeter
