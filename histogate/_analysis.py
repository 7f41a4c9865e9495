"""Analyzing one slide."""

import base64
import html
import warnings
from functools import cached_property
from pathlib import Path
from typing import Literal

from dicom_io.header import lenient_values
from histogate._arguments import PathLike, as_path, checked_mpp, settings_with
from histogate._patches import Patches
from histogate._slides import Slide
from pipeline.analysis import Model
from pipeline.arrays import Pixels
from pipeline.encoders.runtime import Runtime
from pipeline.export import pictures
from pipeline.findings import DISCLAIMER
from worker.analysis.model_cache import Models, runtime_of
from worker.analysis.outputs import FILE_NAMES
from worker.config.settings import Settings
from worker.intake.files.inputs import find_one
from worker.local.analysis import Analyzed, Analyzer
from worker.results.record import Record

SHOWN_FIELDS = (
    "verdict",
    "reason",
    "malignancy",
    "validated",
    "anomalous",
    "rescan_reason",
    "tissue",
    "tissue_mm2",
    "model",
)
_models_by_runtime: dict[Runtime, Models] = {}


class Result(Record):
    """What `analyze` found: each field of the record as an attribute, and the patches. A notebook draws it."""

    _analyzed: Analyzed

    def __init__(self, analyzed: Analyzed) -> None:
        """It adds no field, so `dataclasses.asdict` and `pandas.DataFrame` see the record alone."""
        vars(self).update(vars(analyzed.record))
        object.__setattr__(self, "_analyzed", analyzed)

    @property
    def record(self) -> Record:
        """The record alone, which keeps neither pixels nor patches in memory."""
        return self._analyzed.record

    @cached_property
    def patches(self) -> Patches:
        """A row for each patch that the model read, with its position, score and features."""
        return Patches.of(self._analyzed.findings.patches)

    @property
    def picture(self) -> Pixels:
        """The overview in sRGB, with suspicious tissue tinted and the regions outlined and numbered."""
        return pictures.heat_map_picture(self._analyzed.findings)

    def save(self, folder: PathLike) -> list[Path]:
        """Writes the pictures, the GeoJSON and, for DICOM input, the reports into `folder`. Returns their paths.

        Warns if a DICOM header lacks what a report needs.
        """
        with lenient_values:
            undeliverable = self._analyzed.save(folder := as_path(folder))
        if undeliverable:
            warnings.warn(undeliverable, stacklevel=2)
        return [folder / name for name in FILE_NAMES if (folder / name).exists()]

    def __repr__(self) -> str:
        return f"Result({', '.join(f'{name}={text}' for name, text in self._summary().items())})"

    def _repr_png_(self) -> bytes:
        return pictures.png(self.picture)

    def _repr_html_(self) -> str:
        rows = "".join(
            f"<tr><th>{name}</th><td>{html.escape(text)}</td></tr>" for name, text in self._summary().items()
        )
        picture = base64.b64encode(pictures.jpeg(self.picture)).decode()
        return f'<img src="data:image/jpeg;base64,{picture}" alt="Heat map"><table>{rows}</table><p>{DISCLAIMER}</p>'

    def _summary(self) -> dict[str, str]:
        """Without the path, which may name the patient: notebooks get shared."""
        known = {name: value for name in SHOWN_FIELDS if (value := getattr(self, name)) is not None}
        return {name: f"{value:.2f}" if isinstance(value, float) else str(value) for name, value in known.items()}


def load_model(model: PathLike | None = None, *, device: Literal["auto", "cpu", "cuda"] | None = None) -> Model:
    """Loads a model with its encoder. Published weights are downloaded the first time that they are needed.

    Args:
        model: A bundle's folder, or the name of a shipped model. Without it, the settings' model or `breast`.
        device: Where the network runs.

    Returns:
        The model. Its `card` says how it was made and how well it did.

    Raises:
        HistogateError: The bundle, its weights or the device cannot be used.
    """
    settings = settings_with(model=model, device=device)
    return shared_models(settings).get(settings.default_model)


def analyze(
    path: PathLike | Slide,
    model: PathLike | Model | None = None,
    mpp: float | None = None,
    tissue: str | None = None,
    *,
    features: bool = True,
) -> Result:
    """Analyzes one whole slide or still image, as `histogate analyze` does.

    Args:
        path: Whatever `open_slide` takes, or the slide that it gave.
        model: A bundle's folder, the name of a shipped model, or a loaded model. Without it, the tissue picks a
            shipped one. If the model is for another tissue or stain, only the scan's quality is checked.
        mpp: µm per pixel, for an image that does not state it.
        tissue: The organ, where the file does not say.
        features: Whether `patches` keeps each patch's features. They take memory in proportion to the tissue.

    Returns:
        The result. Where no verdict was earned, it is `indeterminate` and has the `reason`.

    Raises:
        HistogateError: The image or the model cannot be used. The command would list it as skipped or failed.
    """
    if isinstance(path, Slide):
        mpp = mpp or path.given_mpp
        path = path.path
    loaded = model if isinstance(model, Model) else None
    settings = settings_with(model=None if loaded else model, tissue=tissue)
    analyzer = Analyzer(settings, shared_models(settings), checked_mpp(mpp), loaded)
    with lenient_values:
        analyzed = analyzer.analyze(find_one(as_path(path)), keep=[] if features else None)
    return Result(analyzed)


def shared_models(settings: Settings) -> Models:
    """So that a loop over slides loads its model once."""
    return _models_by_runtime.setdefault(runtime_of(settings), Models(settings))
