"""Decodes frames to true RGB, even where the header and the codestream disagree."""

import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import encapsulate
from pydicom.pixels.decoders.base import get_decoder

from dicom_io.header import count, text
from dicom_io.syntaxes import JPEG, JPEG_2000, JPEG_LS, JPEG_XL
from pipeline.arrays import Pixels
from pipeline.errors import UnreadableError
from pipeline.slides.codestreams import Codestream, decode_jpeg, inspect_jpeg, inspect_jpeg_2000, inspect_jpeg_xl
from pipeline.slides.pixels import bits_in_use, to_8_bits, ycbcr_to_rgb

# A frame may be coded somewhat larger than the header says, but not so large as to exhaust memory.
MAX_PADDED_SIDE_PX = 2048


class CorruptFrameError(UnreadableError):
    """One frame cannot be decoded."""


class Codec(NamedTuple):
    inspect: Callable[[bytes], Codestream]
    decode: Callable[[bytes], Any]


CODECS = {
    **dict.fromkeys(JPEG, Codec(inspect_jpeg, decode_jpeg)),
    **dict.fromkeys(JPEG_LS, Codec(inspect_jpeg, imagecodecs.jpegls_decode)),
    **dict.fromkeys(JPEG_2000, Codec(inspect_jpeg_2000, imagecodecs.jpeg2k_decode)),
    **dict.fromkeys(JPEG_XL, Codec(inspect_jpeg_xl, imagecodecs.jpegxl_decode)),
}


class FrameDecoder:
    """Colors follow, in this order: how the frame is coded, its pixels, its markers, the header."""

    def __init__(self, header: Dataset, pixel_vr: str, samples: Iterable[bytes]) -> None:
        self.header = header
        self.pixel_vr = pixel_vr
        self.syntax = uid.UID(header.file_meta.TransferSyntaxUID)
        self.codec = CODECS.get(self.syntax)
        self.width_px, self.height_px = count(header, "Columns"), count(header, "Rows")
        self.bits = count(header, "BitsStored", count(header, "BitsAllocated"))
        self.photometric = text(header, "PhotometricInterpretation")
        self._seen_ycbcr: dict[bool | None, bool] = {}
        if 12 < self.bits <= 16:
            samples = list(samples)
            self._learn_depth(samples)
        self._learn_colors(samples)

    def decode(self, data: bytes) -> Pixels:
        """A frame coded larger than the header says is cropped; a smaller one is returned as it is."""
        stream = self._inspect(data)
        ycbcr = stream.ycbcr if stream.certain else self._seen_ycbcr.get(stream.ycbcr, stream.ycbcr)
        if ycbcr is None:
            ycbcr = self.photometric in ("YBR_FULL", "YBR_FULL_422")
        return self._components(data, from_ycbcr=ycbcr)

    def _learn_depth(self, samples: Iterable[bytes]) -> None:
        """Converters state 16 bits for a camera's 12. Frames that are all black say nothing."""
        depths = []
        for data in samples:
            with suppress(CorruptFrameError, ValueError, RuntimeError):
                self._inspect(data)
                depths.append(bits_in_use(self.codec.decode(data) if self.codec else self._unpack(data)))
        if max(depths, default=8) > 8:
            self.bits = min(self.bits, max(depths))

    def _learn_colors(self, samples: Iterable[bytes]) -> None:
        """Frames with other markers come from another encoder, so each kind is judged apart."""
        if self.codec is None:
            return
        distances: dict[bool | None, Any] = {}
        for data in samples:
            try:
                stream = self._inspect(data)
                if not stream.certain:
                    sample = _color_distances(self._components(data, from_ycbcr=False))
                    distances[stream.ycbcr] = distances.get(stream.ycbcr, 0) + sample
            except CorruptFrameError:
                continue
        for hint, (as_rgb, as_ycbcr) in distances.items():
            if max(as_rgb, as_ycbcr) > 2 * min(as_rgb, as_ycbcr):
                self._seen_ycbcr[hint] = bool(as_ycbcr < as_rgb)

    def _inspect(self, data: bytes) -> Codestream:
        if self.codec is None:
            return Codestream(self.width_px, self.height_px)
        try:
            stream = self.codec.inspect(data)
        except (ValueError, IndexError, struct.error) as error:
            raise CorruptFrameError("The frame's codestream is damaged.") from error
        if stream.width_px > max(MAX_PADDED_SIDE_PX, self.width_px + 64) or stream.height_px > max(
            MAX_PADDED_SIDE_PX, self.height_px + 64
        ):
            raise CorruptFrameError("The frame is coded far larger than the header says.")
        return stream

    def _components(self, data: bytes, *, from_ycbcr: bool) -> Pixels:
        try:
            if from_ycbcr and self.syntax in (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit):
                pixels, from_ycbcr = decode_jpeg(data, from_ycbcr=True), False
            else:
                pixels = self.codec.decode(data) if self.codec else self._unpack(data)
        except (ValueError, RuntimeError) as error:
            raise CorruptFrameError("The frame cannot be decoded.") from error
        if pixels.ndim == 3 and pixels.shape[0] == 3 and pixels.shape[2] > 4:
            pixels = np.moveaxis(pixels, 0, -1)
        if pixels.ndim != 3 or pixels.shape[2] != 3:
            raise CorruptFrameError("The frame does not have three color components.")
        pixels = pixels[: self.height_px, : self.width_px]
        if pixels.dtype != np.uint8:
            pixels = to_8_bits(pixels, max(self.bits, 8))
        if from_ycbcr:
            pixels = ycbcr_to_rgb(pixels)
        return np.asarray(pixels)

    def _unpack(self, data: bytes) -> Any:
        layout: dict[str, Any] = {
            "rows": self.height_px,
            "columns": self.width_px,
            "number_of_frames": 1,
            "samples_per_pixel": 3,
            "bits_allocated": count(self.header, "BitsAllocated"),
            "bits_stored": self.bits,
            "pixel_representation": 0,
            "planar_configuration": count(self.header, "PlanarConfiguration"),
            "photometric_interpretation": self.photometric if self.photometric.startswith("YBR_FULL") else "RGB",
            "pixel_keyword": "PixelData",
            "pixel_vr": self.pixel_vr,
        }
        source = encapsulate([data]) if self.syntax.is_encapsulated else data
        pixels, _ = get_decoder(self.syntax).as_array(source, raw=True, **layout)
        return pixels


def _color_distances(components: Pixels) -> Any:
    """How colorful the bright part would be as RGB, and as YCbCr. Brightfield light is nearly white."""
    step = max(1, len(components) // 64)
    sample = components[::step, ::step].reshape(-1, 3).astype(int)
    bright = sample[sample[:, 0] >= max(np.percentile(sample[:, 0], 80), 170)]
    return np.array([np.abs(bright[:, 1:] - bright[:, :1]).sum(), np.abs(bright[:, 1:] - 128).sum()])
