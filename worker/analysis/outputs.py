"""What is made of one analysis: the record's fields and the files. The queue and `analyze` share it."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from pydicom import Dataset

from dicom_io.geometry import slide_geometry
from dicom_io.reading.scans import Scan
from pipeline.export import pictures
from pipeline.export.geojson import geojson
from pipeline.findings import Findings, Judgment
from worker.storage.file_names import GEOJSON, HEAT_MAP, HEAT_MAP_PICTURE, OVERVIEW, REPORT

FILE_NAMES = (OVERVIEW, HEAT_MAP_PICTURE, GEOJSON, REPORT, HEAT_MAP)
RESULT_FIELDS = (
    *(column.name for column in fields(Judgment)),
    *("tissue", "is_whole_slide", "corrupt_tiles", "width_px", "height_px", "notes", "model", "device", "seconds"),
)


@dataclass
class Outputs:
    files: dict[str, bytes] = field(default_factory=dict)
    # Why there is no report, if there is none.
    undeliverable: str | None = None


def result_fields(findings: Findings) -> dict[str, Any]:
    shared = {name: getattr(findings, name) for name in RESULT_FIELDS}
    record = findings.validation
    return shared | {
        "validation": asdict(record) | {"summary": record.summary} if record else None,
        "model": str(findings.model),
        "seconds": {name: round(s, 4) for name, s in findings.seconds.items()},
    }


def region_fields(findings: Findings, scan: Scan | None) -> list[dict[str, Any]]:
    geometry = slide_geometry(scan.header) if scan else None
    return [
        {
            "rank": rank,
            "kind": region.kind,
            "malignancy": region.malignancy,
            "anomaly_score": region.anomaly_score,
            "area_mm2": region.area_mm2,
            "outline_px": region.outline_px,
            "outline_mm": geometry.to_mm(region.outline_px).round(6).tolist() if geometry else None,
        }
        for rank, region in enumerate(findings.regions, 1)
    ]


def build_outputs(findings: Findings, scan: Scan | None, supersedes: Sequence[Dataset] = ()) -> Outputs:
    outputs = Outputs()
    outputs.files[OVERVIEW] = pictures.png(findings.overview)
    outputs.files[HEAT_MAP_PICTURE] = pictures.png(pictures.heat_map_picture(findings))
    outputs.files[GEOJSON] = geojson(findings)
    if scan:
        # Importing highdicom takes a third of a cold `analyze`, which mostly needs no report.
        from dicom_io.product import encode
        from dicom_io.writing.report import build_report
        from dicom_io.writing.segmentation import build_segmentation
        from dicom_io.writing.source import NotReportableError

        try:
            outputs.files[REPORT] = encode(build_report(scan, findings, supersedes))
            if segmentation := build_segmentation(scan, findings):
                outputs.files[HEAT_MAP] = encode(segmentation)
        except NotReportableError as error:
            outputs.undeliverable = str(error)
    return outputs
