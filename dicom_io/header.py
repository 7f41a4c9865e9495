"""Reads a DICOM header tolerantly, and says what the instance is."""

import math
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, cast

import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import read_partial
from pydicom.misc import is_dicom
from pydicom.multival import MultiValue

from dicom_io.inflation import InflationGuard, TooInflatedError
from dicom_io.product import PRODUCT
from pipeline.errors import UnreadableError
from pipeline.overrides import Override
from pipeline.slides.protocol import PixelSize
from pipeline.slides.reasons import CUT_SHORT

__all__ = ["is_dicom"]

# Real headers break the value rules all the time, and pydicom's warnings would quote patient data.
lenient_values = Override(pydicom.config.disable_value_validation)

PER_FRAME_GROUPS_TAG = 0x52009230
MAX_TEXT_LENGTH = 255
WHOLE_SLIDE = uid.VLWholeSlideMicroscopyImageStorage
IMAGE_CLASSES = (
    WHOLE_SLIDE,
    uid.VLMicroscopicImageStorage,
    uid.VLSlideCoordinatesMicroscopicImageStorage,
    uid.VLPhotographicImageStorage,
    uid.SecondaryCaptureImageStorage,
    uid.MultiFrameTrueColorSecondaryCaptureImageStorage,
)
# How the skip reason starts of what cannot be a slide. Rows hold it, and the worklist looks for it.
OTHER_KIND = "Not a microscopy image: it is"
MICROSCOPY_MODALITIES = {"SM", "GM", "XC", "OT", "SC", ""}
NON_TISSUE_FLAVORS = {"LABEL", "OVERVIEW", "THUMBNAIL", "LOCALIZER"}
COLOR_MODELS = {"RGB", "YBR_FULL", "YBR_FULL_422", "YBR_ICT", "YBR_RCT", "XYB"}
# DCM codes of CID 8123: darkfield, epifluorescence, phase contrast, DIC and TIRF.
NON_BRIGHTFIELD_CODES = {"111745", "111743", "111747", "111748", "111749"}


@dataclass(frozen=True)
class Identity:
    study_uid: str
    patient_id: str
    patient_name: str
    accession: str
    container_id: str
    issuer: str = ""

    def is_same_patient(self, other: "Identity") -> bool:
        """An issuer that only one side states is no difference: archives add their own when they forward."""
        return (
            self.patient_id == other.patient_id
            and plain_name(self.patient_name) == plain_name(other.patient_name)
            and len({self.issuer, other.issuer} - {""}) <= 1
        )

    def is_same_patient_and_study(self, other: "Identity") -> bool:
        return self.study_uid == other.study_uid and self.is_same_patient(other)


def plain_name(name: str) -> str:
    """Case, padding and empty trailing components mean nothing in a person's name."""
    groups = ("^".join(map(str.strip, group.split("^"))).rstrip("^") for group in name.split("="))
    return unicodedata.normalize("NFC", "=".join(groups).rstrip("=").casefold())


@dataclass(frozen=True, kw_only=True)
class Instance:
    """What is needed to gather instances into scans without opening their files."""

    path: Path
    sop_class_uid: str
    sop_instance_uid: str
    series_uid: str
    frame_of_reference_uid: str
    width_px: int
    height_px: int
    mpp: float | None
    origin_x_mm: float | None
    origin_y_mm: float | None
    frame_count: int
    # Of the whole level, if its frames fill the grid in order.
    full_frame_count: int | None
    concatenation_uid: str | None
    concatenation_total: int | None
    frame_offset: int
    skip_reason: str | None
    # Stands in for the pixels once they are purged; see `dicom_io.reading.fingerprint`.
    fingerprint: str | None = None

    @property
    def is_whole_slide(self) -> bool:
        return self.sop_class_uid == WHOLE_SLIDE


@lenient_values
def parse_header(file: BinaryIO) -> Dataset:
    """Stops before the per-frame groups and the pixels, and leaves the file there."""
    try:
        guarded = cast(BinaryIO, InflationGuard(file))
        header = read_partial(guarded, stop_when=lambda tag, _vr, _length: tag >= PER_FRAME_GROUPS_TAG)
    except TooInflatedError:
        raise
    except Exception as error:  # pydicom raises a dozen unrelated types on damaged input.
        raise UnreadableError("The file is not DICOM, or its header is damaged or cut short.") from error
    # It would keep the file, or all that was inflated, alive.
    header.buffer = None
    return header


def read_header(path: Path) -> Dataset:
    with path.open("rb") as file:
        return parse_header(file)


def read_whole_header(path: Path) -> Dataset:
    """Refuses an image that ends before its pixels begin. pydicom returns whatever it got to."""
    with path.open("rb") as file:
        header = parse_header(file)
        is_at_end = not file.read(1)
    meta = header.file_meta
    # A deflated file is always read to its end, and fails there if it is cut.
    if is_at_end and text(meta, "TransferSyntaxUID") != uid.DeflatedExplicitVRLittleEndian:
        is_image = text(meta, "MediaStorageSOPClassUID") in IMAGE_CLASSES
        if is_image or not len(header):
            raise UnreadableError(CUT_SHORT)
    return header


@lenient_values
def value(dataset: Dataset, keyword: str) -> Any:
    """The attribute's value, or None if it is absent or cannot be decoded."""
    try:
        return dataset.get(keyword)
    except Exception:  # As in parse_header: elements are decoded on first use.
        return None


def values(dataset: Dataset, keyword: str) -> list[Any]:
    found = value(dataset, keyword)
    if found is None or found == "":
        return []
    return list(found) if isinstance(found, MultiValue | pydicom.Sequence | list) else [found]


def item(dataset: Dataset, *keywords: str) -> Dataset:
    """The first item of each nested sequence, or an empty dataset."""
    for keyword in keywords:
        dataset = next((entry for entry in values(dataset, keyword) if isinstance(entry, Dataset)), Dataset())
    return dataset


def text(dataset: Dataset, keyword: str) -> str:
    joined = "\\".join(str(entry) for entry in values(dataset, keyword))
    return "".join(letter for letter in joined if letter >= " ").strip()[:MAX_TEXT_LENGTH]


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    try:
        found = [float(entry) for entry in values(dataset, keyword)]
    except (TypeError, ValueError):
        return []
    return found if all(map(math.isfinite, found)) else []


def count(dataset: Dataset, keyword: str, default: int = 0) -> int:
    found = numbers(dataset, keyword)
    return int(found[0]) if found and 0 < found[0] < 2**32 else default


def pixel_size(header: Dataset) -> PixelSize | None:
    """Imager Pixel Spacing is left out on purpose: it is measured at the sensor, behind the objective."""
    measures = item(header, "SharedFunctionalGroupsSequence", "PixelMeasuresSequence")
    for spacing_mm in (numbers(measures, "PixelSpacing"), numbers(header, "PixelSpacing")):
        if len(spacing_mm) == 2 and min(spacing_mm) > 0:
            return PixelSize(x_um=spacing_mm[1] * 1000, y_um=spacing_mm[0] * 1000)
    return None


def origin_mm(header: Dataset) -> tuple[float, float] | None:
    origin = item(header, "TotalPixelMatrixOriginSequence")
    found = [*numbers(origin, "XOffsetInSlideCoordinateSystem"), *numbers(origin, "YOffsetInSlideCoordinateSystem")]
    return (found[0], found[1]) if len(found) == 2 else None


def brightfield_path_index(header: Dataset) -> int | None:
    paths = values(header, "OpticalPathSequence") or [Dataset()]
    for index, path in enumerate(paths):
        illumination = {text(code, "CodeValue") for code in values(path, "IlluminationTypeCodeSequence")}
        if not illumination & NON_BRIGHTFIELD_CODES:
            return index
    return None


def identity(header: Dataset) -> Identity:
    keywords = ("StudyInstanceUID", "PatientID", "PatientName", "AccessionNumber", "ContainerIdentifier")
    return Identity(*[*(text(header, keyword) for keyword in keywords), issuer(header)])


def issuer(header: Dataset) -> str:
    qualifiers = item(header, "IssuerOfPatientIDQualifiersSequence")
    return text(header, "IssuerOfPatientID") or text(qualifiers, "UniversalEntityID")


def describe(header: Dataset, path: Path) -> Instance:
    meta = header.file_meta
    sop_class_uid = text(header, "SOPClassUID") or text(meta, "MediaStorageSOPClassUID")
    sop_instance_uid = text(header, "SOPInstanceUID") or text(meta, "MediaStorageSOPInstanceUID")
    tile_width, tile_height = count(header, "Columns"), count(header, "Rows")
    width_px = count(header, "TotalPixelMatrixColumns", tile_width)
    height_px = count(header, "TotalPixelMatrixRows", tile_height)
    full_frame_count = None
    if text(header, "DimensionOrganizationType") == "TILED_FULL" and tile_width and tile_height:
        layers = count(header, "TotalPixelMatrixFocalPlanes", 1) * count(header, "NumberOfOpticalPaths", 1)
        full_frame_count = min(-(-width_px // tile_width) * -(-height_px // tile_height) * layers, 2**62)
    size, origin = pixel_size(header), origin_mm(header)
    is_part = "InConcatenationNumber" in header or "ConcatenationFrameOffsetNumber" in header
    return Instance(
        path=path,
        sop_class_uid=sop_class_uid,
        sop_instance_uid=sop_instance_uid,
        series_uid=text(header, "SeriesInstanceUID") or sop_instance_uid,
        frame_of_reference_uid=text(header, "FrameOfReferenceUID"),
        width_px=width_px,
        height_px=height_px,
        mpp=max(size) if size else None,
        origin_x_mm=origin[0] if origin else None,
        origin_y_mm=origin[1] if origin else None,
        frame_count=count(header, "NumberOfFrames", 1),
        full_frame_count=full_frame_count,
        concatenation_uid=text(header, "ConcatenationUID") if is_part else None,
        concatenation_total=count(header, "InConcatenationTotalNumber") or None,
        frame_offset=count(header, "ConcatenationFrameOffsetNumber"),
        skip_reason=_skip_reason(header, sop_class_uid),
    )


def _skip_reason(header: Dataset, sop_class_uid: str) -> str | None:
    if sop_class_uid not in IMAGE_CLASSES:
        kind = uid.UID(sop_class_uid)
        name = kind.name if kind.name != sop_class_uid else "of an unknown SOP class"
        return f"{OTHER_KIND} {name}."
    if text(header, "Modality").upper() not in MICROSCOPY_MODALITIES:
        return "Not a microscopy image: its modality is not SM, GM, XC or OT."
    if text(header, "SecondaryCaptureDeviceManufacturer") == PRODUCT:
        return f"{OTHER_KIND} one of Histogate's own summaries."
    if not (count(header, "Rows") and count(header, "Columns")):
        return "The instance holds no pixels."
    flavor = "".join(text(header, "ImageType").upper().split("\\")[2:3]).strip()
    # Orthanc's converter states no third value, and writes nothing but levels.
    if sop_class_uid == WHOLE_SLIDE and flavor not in ("VOLUME", ""):
        kind_name = f"{flavor.lower()} image" if flavor in NON_TISSUE_FLAVORS else "image of unknown type"
        return f"Only VOLUME images show tissue; this {kind_name} is not analyzed."
    if brightfield_path_index(header) is None:
        return "The illumination is fluorescence or another kind than brightfield."
    if count(header, "SamplesPerPixel") != 3 or text(header, "PhotometricInterpretation") not in COLOR_MODELS:
        return "The image is gray or paletted; only brightfield true-color images are analyzed."
    if sop_class_uid != WHOLE_SLIDE and (frames := count(header, "NumberOfFrames", 1)) > 1:
        return f"The still image has {frames} frames. Send each field as its own image."
    return None
