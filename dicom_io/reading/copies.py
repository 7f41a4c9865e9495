"""Compares copies of an image: their headers, their stored pixels, and what one has lost of the other."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from pydicom import Dataset

from dicom_io.header import MAX_TEXT_LENGTH, Instance, lenient_values, read_header
from dicom_io.reading.codecs import CorruptFrameError, FrameDecoder
from dicom_io.reading.frames import Frames
from dicom_io.reading.tiles import COLOR_SAMPLE_COUNT
from pipeline.errors import HistogateError

SAMPLE_COUNT = 32


@dataclass(frozen=True)
class Difference:
    name: str
    first: str
    second: str


@lenient_values
def header_differences(first: Instance, second: Instance) -> list[Difference]:
    one, other = (dict(_attributes(read_header(instance.path))) for instance in (first, second))
    return [
        Difference(name, _in_words(one.get(name)), _in_words(other.get(name)))
        for name in one | other
        if one.get(name) != other.get(name)
    ]


def have_same_frames(first: Instance, second: Instance) -> bool:
    """Of an even sample, byte for byte."""
    one, other = Frames(first.path), Frames(second.path)
    return one.count == other.count and all(one.read(frame) == other.read(frame) for frame in _sample(one.count))


def loss_by_replacing(old: Sequence[Instance], new: Sequence[Instance], *, is_thorough: bool) -> str | None:
    """What is wrong with the new images and not with the old ones. Unless thorough, it decodes only a sample."""
    readable = {one.sop_instance_uid: one for one in old if not one.skip_reason and not _damage(one)}
    if not readable:
        return None
    if all(instance.skip_reason for instance in new):
        return "It holds no image of the tissue."
    largest = max((one.width_px, one.height_px) for one in new if not one.skip_reason)
    if largest in sorted({(one.width_px, one.height_px) for one in readable.values()})[:-1]:
        return "It holds only the smaller levels of the scan."
    old_uids = {one.sop_instance_uid for one in old}
    for instance in new:
        twin = readable.get(instance.sop_instance_uid)
        if not twin and (instance.skip_reason or instance.sop_instance_uid in old_uids):
            continue
        if loss := instance.skip_reason or _damage(instance) or _lost_frames(instance, twin, is_thorough):
            return loss
    return None


class _Image:
    def __init__(self, instance: Instance) -> None:
        self.frames = frames = Frames(instance.path)
        samples = map(frames.read, _sample(frames.count, COLOR_SAMPLE_COUNT))
        self._decoder = FrameDecoder(frames.header, frames.pixel_vr, samples)

    def is_corrupt(self, frame: int) -> bool:
        try:
            if data := self.frames.read(frame):
                self._decoder.decode(data)
        except CorruptFrameError:
            return True
        return False


def _damage(instance: Instance) -> str | None:
    try:
        _Image(instance)
    except FileNotFoundError:
        return "Its file is not in the spool."
    except HistogateError as error:
        return str(error)
    return None


def _lost_frames(instance: Instance, twin: Instance | None, is_thorough: bool) -> str | None:
    if twin and twin.width_px == instance.width_px and instance.frame_count < twin.frame_count:
        is_retiled = instance.full_frame_count == instance.frame_count
        if not is_retiled:
            return f"One of its images has only {instance.frame_count:,} frames, and had {twin.frame_count:,}."
    new = _Image(instance)
    old = _Image(twin) if twin and twin.frame_count == instance.frame_count else None
    sample = _sample(new.frames.count)
    for frame in range(new.frames.count) if is_thorough else sample:
        # A corrected header leaves the frames as they were, and comparing is much quicker than decoding.
        if old and frame not in sample and old.frames.read(frame) == new.frames.read(frame):
            continue
        if new.is_corrupt(frame) and not (old and old.is_corrupt(frame)):
            return "Some of its pixels cannot be decoded."
    return None


def _sample(frame_count: int, size: int = SAMPLE_COUNT) -> list[int]:
    return sorted({int(frame) for frame in np.linspace(0, frame_count - 1, size)})


def _attributes(dataset: Dataset, prefix: str = "") -> Iterator[tuple[str, str | bytes]]:
    for element in dataset:
        name = prefix + (f"Private {element.tag}" if element.is_private else element.name)
        if element.VR == "SQ":
            for number, item in enumerate(element.value, 1):
                yield from _attributes(item, f"{name} {number}: ")
        elif not element.is_empty:
            yield name, element.value if isinstance(element.value, bytes) else str(element.value)


def _in_words(value: str | bytes | None) -> str:
    if isinstance(value, bytes):
        return f"{len(value):,} bytes"
    return value if value and len(value) <= MAX_TEXT_LENGTH else f"{value[:MAX_TEXT_LENGTH]}…" if value else ""
