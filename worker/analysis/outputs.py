"""What is made of one analysis: the record and the files. The queue and `analyze` share it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from pydicom import Dataset

from dicom_io.geometry import slide_geometry
from dicom_io.header import lenient_values
from dicom_io.reading.scans import Scan
from pipeline.export import pictures
from pipeline.export.geojson import geojson
from pipeline.findings import Findings
from pipeline.quality import ScanQuality
from pipeline.slides.protocol import Slide
from pipeline.slides.scanner import Scanner
from worker.results.record import Record, RegionRecord, ValidationRecord
from worker.storage.file_names import GEOJSON, HEAT_MAP, HEAT_MAP_PICTURE, OVERVIEW, REPORT, SUMMARY
from worker.storage.states import Status

FILE_NAMES = (OVERVIEW, HEAT_MAP_PICTURE, GEOJSON, REPORT, HEAT_MAP)
# Those of the record that `Findings` keeps in its `quality`.
QUALITY_FIELDS = ({own.name for own in fields(Record)} & {own.name for own in fields(ScanQuality)}) - {
    own.name for own in fields(Findings)
}

Made = TypeVar("Made", bound=Record | RegionRecord | ValidationRecord)


@dataclass
class Outputs:
    files: dict[str, bytes] = field(default_factory=dict)
    # Why there is no report, if there is none.
    undeliverable: str | None = None


def build_record(source: str, findings: Findings, scan: Scan | None, scanner: Scanner) -> Record:
    geometry, track_record = slide_geometry(scan.header) if scan else None, findings.validation
    regions = (
        _from_attributes(
            RegionRecord,
            region,
            rank=rank,
            outline_mm=[(x, y) for x, y in geometry.to_mm(region.outline_px).round(6).tolist()] if geometry else None,
        )
        for rank, region in enumerate(findings.regions, 1)
    )
    quality = {name: getattr(findings.quality, name) if findings.quality else None for name in QUALITY_FIELDS}
    return _from_attributes(
        Record,
        findings,
        source=source,
        **quality,
        status=Status.ANALYZED,
        diagnosis=None,
        scanner=scanner.name,
        validation=track_record and _from_attributes(ValidationRecord, track_record),
        regions=tuple(regions),
        model=str(findings.model),
        seconds={name: round(s, 4) for name, s in findings.seconds.items()},
    )


def _from_attributes(kind: type[Made], origin: object, /, **given: Any) -> Made:
    """Each field that is not given is the attribute of that name."""
    return kind(**{own.name: getattr(origin, own.name) for own in fields(kind) if own.name not in given} | given)


@lenient_values
def build_outputs(
    findings: Findings, scan: Scan | None, supersedes: Sequence[Dataset] = (), summarized: Slide | None = None
) -> Outputs:
    """A summary is made only where the slide to cut its hot spots from is given."""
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
        from dicom_io.writing.summary import build_summary
        from pipeline.export.summary import summary_picture

        try:
            outputs.files[REPORT] = encode(build_report(scan, findings, supersedes))
            if segmentation := build_segmentation(scan, findings):
                outputs.files[HEAT_MAP] = encode(segmentation)
            if summarized:
                outputs.files[SUMMARY] = encode(build_summary(scan, findings, summary_picture(findings, summarized)))
        except NotReportableError as error:
            outputs.undeliverable = str(error)
    return outputs
