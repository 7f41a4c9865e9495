"""The heat map as a fractional DICOM Segmentation."""

import highdicom as hd
import numpy as np
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.valuerep import format_number_as_ds

from dicom_io.geometry import SlideGeometry, slide_geometry
from dicom_io.header import item, text
from dicom_io.reading.scans import Scan
from dicom_io.writing.source import clean_source, own_series
from dicom_io.writing.terms import MALIGNANCY_SCORE
from pipeline.findings import Findings

SERIES_NUMBER = 9002
TILE_PX = 256


def build_segmentation(scan: Scan, findings: Findings) -> Dataset | None:
    """None where there is no heat map, or no place on the slide to put it."""
    header, heat_map = scan.header, findings.heat_map
    geometry = slide_geometry(header)
    if not (scan.is_whole_slide and heat_map and geometry and geometry.frame_of_reference_uid):
        return None
    # Slim takes a cell for a whole number of the slide's pixels, which a patch need not be.
    patch_px = np.array([heat_map.cell_width_px, heat_map.cell_height_px])
    cell_px = patch_px.round()
    columns, rows = (
        (np.arange(side_px / 2, length_px + side_px / 2, side_px) // own_px).astype(int)
        for length_px, side_px, own_px in zip((findings.width_px, findings.height_px), cell_px, patch_px, strict=True)
    )
    scores = np.nan_to_num(heat_map.scores).take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    cell_mm = cell_px * np.linalg.norm(geometry.steps_mm, axis=1)
    first_center_mm = geometry.to_mm(cell_px / 2)
    segment = hd.seg.SegmentDescription(
        segment_number=1,
        segment_label="Malignancy score (for research)",
        segmented_property_category=codes.SCT.MorphologicallyAbnormalStructure,
        segmented_property_type=MALIGNANCY_SCORE,
        algorithm_type="AUTOMATIC",
        algorithm_identification=hd.AlgorithmIdentificationSequence(
            findings.model.name, codes.cid7162.ArtificialIntelligence, findings.model.hash
        ),
    )
    return hd.seg.Segmentation(
        source_images=[_source_image(header, scan, geometry)],
        pixel_array=scores.astype(np.float32)[None],
        segmentation_type="FRACTIONAL",
        fractional_type="PROBABILITY",
        segment_descriptions=[segment],
        **own_series(SERIES_NUMBER, findings.model),
        device_serial_number=findings.model.hash,
        series_description="Histogate heat map (unverified, for research)",
        content_label="HEAT_MAP",
        pixel_measures=_measures(*cell_mm),
        plane_positions=[hd.PlanePositionSequence("SLIDE", [*first_center_mm.round(7), 0], (1, 1))],
        tile_pixel_array=True,
        tile_size=[min(TILE_PX, side) for side in scores.shape],
        omit_empty_frames=False,
        dimension_organization_type="TILED_FULL",
    )


def _measures(width_mm: float, height_mm: float) -> hd.PixelMeasuresSequence:
    return hd.PixelMeasuresSequence([round(height_mm, 10), round(width_mm, 10)], slice_thickness=0.001)


def _source_image(header: Dataset, scan: Scan, geometry: SlideGeometry) -> Dataset:
    """The full-size level as if it were one plane of ordered tiles. Only its place and UIDs are used."""
    base = scan.levels[0].first
    source = clean_source(header, base)
    source.FrameOfReferenceUID, source.PositionReferenceIndicator = (geometry.frame_of_reference_uid, "SLIDE_CORNER")
    source.ImageOrientationSlide = header.ImageOrientationSlide
    source.TotalPixelMatrixColumns, source.TotalPixelMatrixRows = base.width_px, base.height_px
    source.DimensionOrganizationType, source.NumberOfFrames = "TILED_FULL", base.frame_count
    origin, shared, specimen = Dataset(), Dataset(), Dataset()
    origin.XOffsetInSlideCoordinateSystem, origin.YOffsetInSlideCoordinateSystem = (
        format_number_as_ds(float(offset)) for offset in geometry.origin_mm
    )
    shared.PixelMeasuresSequence = _measures(*np.linalg.norm(geometry.steps_mm, axis=1))
    source.TotalPixelMatrixOriginSequence, source.SharedFunctionalGroupsSequence = [origin], [shared]
    source.LossyImageCompression = "00" if text(header, "LossyImageCompression") == "00" else "01"
    described = item(header, "SpecimenDescriptionSequence")
    identifiers = (
        text(header, "ContainerIdentifier"),
        text(described, "SpecimenIdentifier"),
        text(described, "SpecimenUID"),
    )
    if all(identifiers):
        source.ContainerIdentifier, specimen.SpecimenIdentifier, specimen.SpecimenUID = identifiers
        specimen.IssuerOfTheSpecimenIdentifierSequence = specimen.SpecimenPreparationSequence = []
        source.IssuerOfTheContainerIdentifierSequence = source.ContainerTypeCodeSequence = []
        source.SpecimenDescriptionSequence = [specimen]
    return source
