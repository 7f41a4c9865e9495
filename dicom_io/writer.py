"""Writes images as DICOM: camera images for `send`, and generated slides for the demo."""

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

from dicom_io.header import WHOLE_SLIDE
from dicom_io.product import PRODUCT, UTF_8, VERSION, encode
from pipeline.arrays import Pixels
from pipeline.errors import UnreadableError
from pipeline.pixels import StillImage
from pipeline.slide import Box, Slide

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


def wrap_still(image: StillImage, subject: Subject) -> Dataset:
    """Uncompressed, so the service analyzes the very pixels that `analyze` would."""
    if max(image.width_px, image.height_px) > MAX_FRAME_SIDE_PX:
        raise UnreadableError(f"A DICOM still image is at most {MAX_FRAME_SIDE_PX:,} pixels across.")
    still = _image(subject, uid.VLMicroscopicImageStorage, uid.ExplicitVRLittleEndian, image.width_px, image.height_px)
    still.Modality, still.ImageType, still.PatientOrientation = "GM", ["DERIVED", "PRIMARY"], ""
    if size := image.pixel_size:
        still.PixelSpacing = [_decimal(size.y_um / 1000), _decimal(size.x_um / 1000)]
    still.LossyImageCompression = ""
    still.add_new("PixelData", "OB", image.pixels.tobytes())
    return still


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


def level_header(slide: Slide, subject: Subject, series_uid: str, downsample: float) -> Dataset:
    assert slide.pixel_size, "a whole slide needs a pixel size"
    level = _image(subject, WHOLE_SLIDE, uid.JPEGBaseline8Bit, TILE_PX, TILE_PX)
    level.Modality, level.SeriesInstanceUID, level.PhotometricInterpretation = ("SM", series_uid, "YBR_FULL_422")
    level.ImageType = ["DERIVED", "PRIMARY", "VOLUME", "NONE" if downsample == 1 else "RESAMPLED"]
    level.FrameOfReferenceUID = uid.generate_uid(entropy_srcs=[series_uid, "frame"])
    level.PositionReferenceIndicator, level.DimensionOrganizationType = "SLIDE_CORNER", "TILED_FULL"
    level.DimensionOrganizationSequence = [_item(DimensionOrganizationUID=uid.generate_uid())]
    width_px, height_px = (round(side / downsample) for side in (slide.width_px, slide.height_px))
    x_mm, y_mm = (size_um * downsample / 1000 for size_um in slide.pixel_size)
    level.TotalPixelMatrixColumns, level.TotalPixelMatrixRows = width_px, height_px
    level.NumberOfFrames = -(-width_px // TILE_PX) * -(-height_px // TILE_PX)
    level.TotalPixelMatrixFocalPlanes = level.NumberOfOpticalPaths = 1
    level.ImagedVolumeWidth, level.ImagedVolumeHeight, level.ImagedVolumeDepth = (width_px * x_mm, height_px * y_mm, 1)
    level.ImageOrientationSlide = [0, -1, 0, -1, 0, 0]
    level.TotalPixelMatrixOriginSequence = [
        _item(
            XOffsetInSlideCoordinateSystem=_decimal(slide.height_px * slide.pixel_size.y_um / 1000 + 1),
            YOffsetInSlideCoordinateSystem=_decimal(slide.width_px * slide.pixel_size.x_um / 1000 + 1),
        )
    ]
    level.SharedFunctionalGroupsSequence = [
        _item(
            PixelMeasuresSequence=[_item(PixelSpacing=[_decimal(y_mm), _decimal(x_mm)], SliceThickness=0.001)],
            WholeSlideMicroscopyImageFrameTypeSequence=[_item(FrameType=level.ImageType)],
        )
    ]
    level.OpticalPathSequence = [
        _item(
            OpticalPathIdentifier="1",
            IlluminationTypeCodeSequence=[_code("111744", "DCM", "Brightfield illumination")],
            IlluminationColorCodeSequence=[_code("414298005", "SCT", "Full Spectrum")],
            ICCProfile=ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        )
    ]
    level.ContainerIdentifier = subject.container_id or series_uid[-12:]
    level.IssuerOfTheContainerIdentifierSequence = level.ContainerTypeCodeSequence = []
    level.SpecimenDescriptionSequence = [
        _item(
            SpecimenIdentifier=level.ContainerIdentifier,
            SpecimenUID=uid.generate_uid(entropy_srcs=[series_uid, "specimen"]),
            IssuerOfTheSpecimenIdentifierSequence=[],
            SpecimenPreparationSequence=[],
        )
    ]
    level.AcquisitionDateTime = level.ContentDate + level.ContentTime
    level.ManufacturerModelName, level.DeviceSerialNumber = "Slide generator", "0"
    level.LossyImageCompression, level.LossyImageCompressionMethod = "01", "ISO_10918_1"
    level.LossyImageCompressionRatio = 10
    level.VolumetricProperties, level.FocusMethod = "VOLUME", "AUTO"
    level.SpecimenLabelInImage = level.BurnedInAnnotation = level.ExtendedDepthOfField = "NO"
    return level


def _image(subject: Subject, sop_class: uid.UID, syntax: uid.UID, width_px: int, height_px: int) -> Dataset:
    now = datetime.now().astimezone()
    image = _item(
        SpecificCharacterSet=UTF_8,
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID=subject.study_uid,
        SeriesInstanceUID=uid.generate_uid(),
        PatientID=subject.patient_id,
        PatientName=subject.patient_name,
        AccessionNumber=subject.accession,
        ContentDate=f"{now:%Y%m%d}",
        ContentTime=f"{now:%H%M%S}",
        Manufacturer=PRODUCT,
        SoftwareVersions=VERSION,
        SeriesNumber=1,
        InstanceNumber=1,
        AcquisitionContextSequence=[],
        Columns=width_px,
        Rows=height_px,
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
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    return image


def _item(**attributes: object) -> Dataset:
    dataset = Dataset()
    dataset.update(attributes)  # type: ignore[arg-type]
    return dataset


def _code(code_value: str, scheme: str, meaning: str) -> Dataset:
    return _item(CodeValue=code_value, CodingSchemeDesignator=scheme, CodeMeaning=meaning)


def _decimal(number: float) -> str:
    return format_number_as_ds(float(f"{number:.10g}"))
