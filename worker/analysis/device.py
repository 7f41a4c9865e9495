"""Tells a slide's failure from a failure of the device, which only a new process can mend."""

from collections.abc import Iterator
from contextlib import contextmanager

from pipeline.analysis import Model, analyze
from pipeline.slides.pixels import StillImage
from pipeline.slides.protocol import PixelSize
from pipeline.synthetic.drawing import synthetic_field
from worker.analysis.errors import DeviceError
from worker.analysis.model_cache import Models
from worker.storage.reasons import ScanReason


def try_model(model: Model) -> str:
    """Analyzes an image that is known to be sound. Returns the device."""
    return analyze(StillImage(synthetic_field(0, lesion=False), PixelSize(0.5, 0.5)), model).device


@contextmanager
def blaming_device(models: Models, *, unless: tuple[type[Exception], ...]) -> Iterator[None]:
    """An error becomes a `DeviceError` if a model that is loaded now fails on a sound image too."""
    try:
        yield
    except unless:
        raise
    except Exception:
        try:
            for model in models.loaded.values():
                try_model(model)
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise DeviceError(ScanReason.DEVICE_FAILED) from error
        raise
