"""Writes images as DICOM: still images, the header of a pyramid level, and generated slides."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import ImageCms
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import itemize_fragment
from pydicom.valuerep import format_number_as_ds

from dicom_io.equipment import ACQUISITION_EQUIPMENT, SCANNER_KEYWORDS
from dicom_io.header import WHOLE_SLIDE
from dicom_io.product import PRODUCT, UTF_8, VERSION, encode
from dicom_io.writing.items import make_code, make_item
from dicom_io.writing.specimen import describe_specimen
from pipeline.arrays import Pixels
from pipeline.errors import UnreadableError
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Box, Slide
from pipeline.slides.scanner import Scanner

TILE_PX = 256
JPEG_QUALITY = 90
MAX_FRAME_SIDE_PX = 65535
PIXEL_DATA_START = b"\xe0\x7f\x10\x00OB\0\0\xff\xff\xff\xff" + itemize_fragment(b"")
PIXEL_DATA_END = b"\xfe\xff\xdd\xe0\0\0\0\0"


@dataclass(frozen=True)
class Subject:
    patient_id: str = ""
    patient_name: str = ""
    accession: str = ""
    container_id: str = ""
    study_uid: str = field(default_factory=uid.generate_uid)
    tissue: str = ""
    stain: str = ""


@dataclass(frozen=True)
class Stamp:
    """Where an image came from, with all that would make two conversions of it differ."""

    uid_seed: str = field(default_factory=uid.generate_uid)
    time: datetime = field(default_factory=lambda: datetime.now().astimezone())
    scanner: Scanner = field(default_factory=Scanner)

    def uid(self, purpose: str) -> str:
        return uid.generate_uid(entropy_srcs=[self.uid_seed, " ", purpose])


def wrap_still(image: StillImage, subject: Subject, stamp: Stamp | None = None) -> Dataset:
    """Uncompressed, so the service analyzes the very pixels that `analyze` would."""
    if max(image.width_px, image.height_px) > MAX_FRAME_SIDE_PX:
        raise UnreadableError(f"A DICOM still image is at most {MAX_FRAME_SIDE_PX:,} pixels across.")
    still = _image(subject, stamp or Stamp(), uid.VLMicroscopicImageStorage, uid.ExplicitVRLittleEndian)
    still.Columns, still.Rows = image.width_px, image.height_px
    still.Modality, still.ImageType, still.PatientOrientation = "GM", ["DERIVED", "PRIMARY"], ""
    if size := image.pixel_size:
        still.PixelSpacing = [_decimal(size.y_um / 1000), _decimal(size.x_um / 1000)]
    if subject.container_id or subject.tissue or subject.stain:
        describe_specimen(still, subject.container_id, subject.tissue, subject.stain)
    record_notes(still, image)
    still.LossyImageCompression = ""
    still.add_new("PixelData", "OB", image.pixels.tobytes())
    return still


def record_notes(header: Dataset, slide: Slide) -> None:
    """What was left out of the original file. The reader passes it on to the result."""
    if slide.condition.notes:
        header.ImageComments = " ".join(slide.condition.notes)


def write_slide(slide: Slide, subject: Subject, folder: Path, downsamples: Iterable[int] = (1, 4, 16)) -> list[Path]:
    """A JPEG pyramid, one file per level."""
    folder.mkdir(parents=True, exist_ok=True)
    series_uid, paths = uid.generate_uid(), []
    for downsample in downsamples:
        paths.append(folder / f"level-{downsample}.dcm")
        header = level_header(slide, subject, series_uid, downsample)
        write_frames(paths[-1], header, map(encode_jpeg, level_tiles(slide, downsample)))
    return paths


def encode_jpeg(tile: Pixels) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(tile, level=JPEG_QUALITY, subsampling="422"))


def level_tiles(slide: Slide, downsample: float) -> Iterator[Pixels]:
    step = TILE_PX * downsample
    width_px, height_px = (round(side / downsample) for side in (slide.width_px, slide.height_px))
    for row, column in np.ndindex(-(-height_px // TILE_PX), -(-width_px // TILE_PX)):
        box = Box(round(column * step), round(row * step), round(step), round(step))
        yield slide.read(box, TILE_PX, TILE_PX).pixels


def write_frames(path: Path, header: Dataset, frames: Iterable[bytes]) -> None:
    """Streams compressed frames behind the header, without an offset table."""
    with path.open("wb") as file:
        file.write(encode(header) + PIXEL_DATA_START)
        file.writelines(itemize_fragment(frame + b"\0" * (len(frame) % 2)) for frame in frames)
        file.write(PIXEL_DATA_END)


def level_header(
    slide: Slide,
    subject: Subject,
    series_uid: str,
    downsample: float,
    *,
    stamp: Stamp | None = None,
    size_px: tuple[int, int] | None = None,
    tile_size_px: tuple[int, int] = (TILE_PX, TILE_PX),
) -> Dataset:
    assert slide.pixel_size, "a whole slide needs a pixel size"
    stamp = stamp or Stamp()
    level = _image(subject, stamp, WHOLE_SLIDE, uid.JPEGBaseline8Bit)
    level.SOPInstanceUID, (level.Columns, level.Rows) = stamp.uid(f"level {downsample}"), tile_size_px
    level.Modality, level.SeriesInstanceUID, level.PhotometricInterpretation = ("SM", series_uid, "YBR_FULL_422")
    level.ImageType = ["DERIVED", "PRIMARY", "VOLUME", "NONE" if downsample == 1 else "RESAMPLED"]
    level.FrameOfReferenceUID = uid.generate_uid(entropy_srcs=[series_uid, "frame"])
    level.PositionReferenceIndicator, level.DimensionOrganizationType = "SLIDE_CORNER", "TILED_FULL"
    level.DimensionOrganizationSequence = [make_item(DimensionOrganizationUID=stamp.uid("dimensions"))]
    width_px, height_px = size_px or (round(side / downsample) for side in (slide.width_px, slide.height_px))
    x_mm, y_mm = (size_um * downsample / 1000 for size_um in slide.pixel_size)
    level.TotalPixelMatrixColumns, level.TotalPixelMatrixRows = width_px, height_px
    level.NumberOfFrames = -(-width_px // level.Columns) * -(-height_px // level.Rows)
    level.TotalPixelMatrixFocalPlanes = level.NumberOfOpticalPaths = 1
    level.ImagedVolumeWidth, level.ImagedVolumeHeight, level.ImagedVolumeDepth = (width_px * x_mm, height_px * y_mm, 1)
    level.ImageOrientationSlide = [0, -1, 0, -1, 0, 0]
    level.TotalPixelMatrixOriginSequence = [
        make_item(
            XOffsetInSlideCoordinateSystem=_decimal(slide.height_px * slide.pixel_size.y_um / 1000 + 1),
            YOffsetInSlideCoordinateSystem=_decimal(slide.width_px * slide.pixel_size.x_um / 1000 + 1),
        )
    ]
    level.SharedFunctionalGroupsSequence = [
        make_item(
            PixelMeasuresSequence=[make_item(PixelSpacing=[_decimal(y_mm), _decimal(x_mm)], SliceThickness=0.001)],
            WholeSlideMicroscopyImageFrameTypeSequence=[make_item(FrameType=level.ImageType)],
        )
    ]
    level.OpticalPathSequence = [
        make_item(
            OpticalPathIdentifier="1",
            IlluminationTypeCodeSequence=[make_code("111744", "DCM", "Brightfield illumination")],
            IlluminationColorCodeSequence=[make_code("414298005", "SCT", "Full Spectrum")],
            ICCProfile=_srgb_profile(),
        )
    ]
    describe_specimen(level, subject.container_id, subject.tissue, subject.stain)
    level.AcquisitionDateTime = f"{stamp.time:%Y%m%d%H%M%S%z}"
    level.ManufacturerModelName, level.DeviceSerialNumber = "Slide generator", "0"
    level.LossyImageCompression, level.LossyImageCompressionMethod = "01", "ISO_10918_1"
    level.LossyImageCompressionRatio = 10
    level.VolumetricProperties, level.FocusMethod = "VOLUME", "AUTO"
    level.SpecimenLabelInImage = level.BurnedInAnnotation = level.ExtendedDepthOfField = "NO"
    return level


def _srgb_profile() -> bytes:
    """With a fixed date of creation, where Little CMS writes the present time."""
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    return profile[:24] + struct.pack(">6H", 2000, 1, 1, 0, 0, 0) + profile[36:]


def _image(subject: Subject, stamp: Stamp, sop_class: uid.UID, syntax: uid.UID) -> Dataset:
    image = make_item(
        SpecificCharacterSet=UTF_8,
        SOPClassUID=sop_class,
        SOPInstanceUID=stamp.uid("image"),
        StudyInstanceUID=subject.study_uid,
        SeriesInstanceUID=stamp.uid("series"),
        PatientID=subject.patient_id,
        PatientName=subject.patient_name,
        AccessionNumber=subject.accession,
        ContentDate=f"{stamp.time:%Y%m%d}",
        ContentTime=f"{stamp.time:%H%M%S}",
        TimezoneOffsetFromUTC=f"{stamp.time:%z}",
        Manufacturer=PRODUCT,
        SoftwareVersions=VERSION,
        SeriesNumber=1,
        InstanceNumber=1,
        AcquisitionContextSequence=[],
        SamplesPerPixel=3,
        PhotometricInterpretation="RGB",
        PlanarConfiguration=0,
        BitsAllocated=8,
        BitsStored=8,
        HighBit=7,
        PixelRepresentation=0,
    )
    for unknown in ("PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID", "ReferringPhysicianName"):
        setattr(image, unknown, "")
    if stamp.scanner.name:
        named = {keyword: name for keyword, name in zip(SCANNER_KEYWORDS, stamp.scanner, strict=True) if name}
        purpose = [make_code(*ACQUISITION_EQUIPMENT)]
        image.ContributingEquipmentSequence = [
            make_item(PurposeOfReferenceCodeSequence=purpose, **{"Manufacturer": "Unknown"} | named)
        ]
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    return image


def _decimal(number: float) -> str:
    return format_number_as_ds(float(f"{number:.10g}"))
