"""Writes slides the many ways that scanners and converters do."""

import copy
import itertools
import uuid

import imagecodecs
import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate, encapsulate_extended
from pydicom.pixels.encoders import RLELosslessEncoder

from dicom_io.writing.images import TILE_PX, Subject, encode_jpeg, level_header, level_tiles, wrap_still
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import Box, PixelSize
from pipeline.synthetic.drawing import synthetic_field, synthetic_slide
from worker.intake.files.inputs import find_inputs

SUBJECT = Subject("P-1", "Synthetic^One", "ACC-1", "GLASS-1")
# Small, with its tissue away from the origin, and a size that is no multiple of a tile.
SMALL = synthetic_slide(3, lesion=False, width_px=1100, height_px=900)
JPEG_XL = uid.UID("1.2.840.10008.1.2.4.110")


def _rle(tile):
    options = {"rows": TILE_PX, "columns": TILE_PX, "samples_per_pixel": 3, "number_of_frames": 1}
    options |= {"bits_allocated": 8, "bits_stored": 8, "pixel_representation": 0, "planar_configuration": 0}
    return RLELosslessEncoder.encode(tile, photometric_interpretation="RGB", **options)


ENCODINGS = {
    "explicit": (uid.ExplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
    "implicit": (uid.ImplicitVRLittleEndian, "RGB", np.ndarray.tobytes),
    "rle": (uid.RLELossless, "RGB", _rle),
    "jpeg": (uid.JPEGBaseline8Bit, "YBR_FULL_422", encode_jpeg),
    "jpeg lossless": (uid.JPEGLosslessSV1, "RGB", lambda tile: imagecodecs.jpeg8_encode(tile, lossless=True)),
    "jpeg 2000": (uid.JPEG2000Lossless, "YBR_RCT", lambda tile: imagecodecs.jpeg2k_encode(tile, codecformat="j2k")),
    "htj2k": (uid.HTJ2KLossless, "YBR_RCT", lambda tile: imagecodecs.htj2k_encode(tile, reversible=True)),
    "jpeg-ls": (uid.JPEGLSLossless, "RGB", imagecodecs.jpegls_encode),
    "jpeg xl": (JPEG_XL, "RGB", lambda tile: imagecodecs.jpegxl_encode(tile, lossless=True, effort=1)),
}


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


class Level:
    """One instance, whose header and frames a test changes before saving it."""

    def __init__(self, slide=SMALL, downsample=1, encoding="jpeg", series_uid="1.2.3.4", subject=SUBJECT, **attributes):
        syntax, photometric, encode = ENCODINGS[encoding] if isinstance(encoding, str) else encoding
        self.header = level_header(slide, subject, series_uid, downsample)
        self.header.file_meta.TransferSyntaxUID, self.header.PhotometricInterpretation = syntax, photometric
        # Levels that were acquired minutes apart would be taken for two scans.
        self.header.update({"AcquisitionDateTime": "20260101120000", **attributes})
        self.tiles = list(level_tiles(slide, downsample))
        self.frames = [bytes(encode(tile)) for tile in self.tiles]
        columns = -(-self.header.TotalPixelMatrixColumns // TILE_PX)
        self.places = [(i % columns * TILE_PX + 1, i // columns * TILE_PX + 1) for i in range(len(self.frames))]
        self.groups = None

    def copy(self, **attributes):
        other = copy.deepcopy(self)
        other.header.update({"SOPInstanceUID": uid.generate_uid(), **attributes})
        return other

    def positioned(self, order, organization="TILED_SPARSE", z=0.0, path="1"):
        """Only the frames in `order`, each with its own position."""
        level = self.copy(DimensionOrganizationType=organization)
        if organization is None:
            del level.header.DimensionOrganizationType
        level.frames = [self.frames[index] for index in order]
        level.groups = [position(*self.places[index], z, path) for index in order]
        return level

    def split(self, count, *, state_total=True):
        concatenation, parts = uid.generate_uid(), []
        edges = np.linspace(0, len(self.frames), count + 1).astype(int).tolist()
        for number, (start, stop) in enumerate(itertools.pairwise(edges), 1):
            part = self.copy(
                ConcatenationUID=concatenation, InConcatenationNumber=number, ConcatenationFrameOffsetNumber=start
            )
            if state_total:
                part.header.InConcatenationTotalNumber = count
            part.frames, part.groups = self.frames[start:stop], self.groups and self.groups[start:stop]
            parts.append(part)
        return parts

    def save(self, folder, *, table=None, fragments=1, undefined_lengths=False):
        dataset, syntax = copy.deepcopy(self.header), self.header.file_meta.TransferSyntaxUID
        dataset.NumberOfFrames = len(self.frames)
        if self.groups:
            dataset.PerFrameFunctionalGroupsSequence = copy.deepcopy(self.groups)
        for element in dataset.iterall() if undefined_lengths else ():
            if element.VR == "SQ":
                element.is_undefined_length = True
                for entry in element.value:
                    entry.is_undefined_length_sequence_item = True
        if syntax in (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian):
            dataset.add_new("PixelData", "OB", b"".join(self.frames))
        else:
            if table == "extended":
                data, dataset.ExtendedOffsetTable, dataset.ExtendedOffsetTableLengths = encapsulate_extended(
                    self.frames
                )
            elif all(self.frames):
                data = encapsulate(self.frames, fragments, has_bot=table == "basic")
            else:
                data = b"".join(pydicom.encaps.itemize_fragment(f + b"\0" * (len(f) % 2)) for f in [b"", *self.frames])
            dataset.add_new("PixelData", "OB", data)
            dataset["PixelData"].is_undefined_length = True
        return save(dataset, folder)


def position(column, row, z=0.0, path="1"):
    place = item(
        XOffsetInSlideCoordinateSystem=1,
        YOffsetInSlideCoordinateSystem=1,
        ZOffsetInSlideCoordinateSystem=z,
        ColumnPositionInTotalImagePixelMatrix=column,
        RowPositionInTotalImagePixelMatrix=row,
    )
    return item(
        PlanePositionSlideSequence=[place], OpticalPathIdentificationSequence=[item(OpticalPathIdentifier=path)]
    )


def save(dataset, folder):
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{uuid.uuid4().hex}.dcm"
    dataset.file_meta.MediaStorageSOPClassUID = dataset.SOPClassUID
    dataset.file_meta.MediaStorageSOPInstanceUID = dataset.SOPInstanceUID
    dataset.file_meta.FileMetaInformationGroupLength = 0
    dataset.preamble = bytes(128)
    is_implicit = dataset.file_meta.TransferSyntaxUID == uid.ImplicitVRLittleEndian
    pydicom.dcmwrite(path, dataset, implicit_vr=is_implicit, little_endian=True, force_encoding=True)
    return path


def only_level(slide, **attributes):
    """At half the size, which is quicker, and marked as the full-size level, so that no finer one is awaited."""
    return Level(slide, 2, ImageType=["DERIVED", "PRIMARY", "VOLUME", "NONE"], **attributes)


def still(folder, seed=0, *, lesion=False, mpp=1.0, subject=None, **attributes):
    image = StillImage(synthetic_field(seed, lesion=lesion), mpp and PixelSize(mpp, mpp))
    dataset = wrap_still(image, subject or Subject(f"P-{seed}", f"Synthetic^{seed}", f"ACC-{seed}"))
    dataset.update(attributes)
    return save(dataset, folder)


def open_slide(*paths):
    (found,) = find_inputs(paths)
    return found.open(None)


def pixels_of(slide, downsample=1):
    size = (round(slide.width_px / downsample), round(slide.height_px / downsample))
    return slide.read(Box(0, 0, slide.width_px, slide.height_px), *size).pixels


def difference(one, other):
    return np.abs(np.asarray(one, int) - other).mean()
