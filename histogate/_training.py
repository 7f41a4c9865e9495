"""Training and validating models."""

import warnings
from typing import Any

from histogate._analysis import shared_models
from histogate._arguments import PathLike, as_path, checked_mpp, settings_with
from pipeline.analysis import Model
from pipeline.errors import HistogateError
from pipeline.training.data.manifest import LabHabits
from pipeline.training.measuring.outcome import DEFAULT_PREVALENCE, Outcome
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.train import TrainedModel
from worker.config.settings import Settings
from worker.local.training import LabeledImages, TrainingOptions, train_model
from worker.local.validation import validate_model

PATH_OPTIONS = ("encoder", "kather", "other_organs")


def train(
    manifest: PathLike, out: PathLike, *, tissue: str | None = None, mpp: float | None = None, **options: Any
) -> TrainedModel:
    """Builds a model bundle from diagnosed slides or labeled fields, as `histogate train` does.

    Args:
        manifest: A CSV with the columns `path`, `label` and `patient`.
        out: The bundle's folder.
        tissue: The organ that the images show.
        mpp: µm per pixel, for images that do not state it.
        **options: The command's other options, such as `name="ours"`, `preset="paper"` or `encoder="folder"`.

    Returns:
        The bundle's `folder`, its `card` with the cross-validated figures, and the rows that were `left_out`,
        each with its reason. From diagnosed slides, also the `outcome` that `validate` would return.

    Raises:
        HistogateError: The manifest or its images cannot give a model.
    """
    options |= {name: as_path(options[name]) for name in PATH_OPTIONS if options.get(name)}
    if isinstance(options.get("hlac"), str):
        options["hlac"] = [options["hlac"]]
    settings = settings_with(tissue=tissue, device=options.pop("device", None))
    chosen = TrainingOptions(**options)
    _check_shares(chosen.miss_rate, chosen.false_alarm_rate, chosen.prevalence)
    trained = train_model(_labeled(manifest, mpp, settings), as_path(out), settings, chosen, warn=warnings.warn)
    _warn_of_left_out(len(trained.left_out))
    return trained


def validate(
    manifest: PathLike,
    out: PathLike,
    model: PathLike | Model | None = None,
    *,
    tissue: str | None = None,
    mpp: float | None = None,
    miss_rate: float = Rates.miss,
    false_alarm_rate: float = Rates.false_alarm,
    prevalence: float = DEFAULT_PREVALENCE,
) -> Outcome:
    """Sets a model's slide thresholds from whole slides with known diagnoses, as `histogate validate` does.

    Args:
        manifest: A CSV with the `path`, `label` and `patient` of each slide.
        out: Gets the validated bundle, and a page to read before it is used.
        model: A bundle's folder, the name of a shipped model, or a loaded model.
        tissue: The organ that the slides show. Without it, the model's.
        mpp: µm per pixel, for slides that do not state it.
        miss_rate: Of cancer patients, the share that may have all slides called benign.
        false_alarm_rate: Of other patients, the share that may have a slide called malignant.
        prevalence: Of the lab's patients, the share with cancer. It serves for predictive values.

    Returns:
        The `validation` with its `thresholds`, `record` and any `shortfall`; the `figures`, each with its 95%
        interval; and the rows that were `left_out`, each with its reason.

    Raises:
        HistogateError: The manifest, the model or `out` cannot be used.
    """
    _check_shares(miss_rate, false_alarm_rate, prevalence)
    settings = settings_with(model=None if isinstance(model, Model) else model, tissue=tissue)
    outcome = validate_model(
        _labeled(manifest, mpp, settings),
        model if isinstance(model, Model) else shared_models(settings).get(settings.default_model),
        as_path(out),
        tissue=settings.tissue,
        rates=Rates(miss_rate, false_alarm_rate),
        prevalence=prevalence,
        warn=warnings.warn,
    )
    _warn_of_left_out(len(outcome.left_out))
    return outcome


def _check_shares(miss_rate: float, false_alarm_rate: float, prevalence: float) -> None:
    if not (0 < miss_rate < 0.5 and 0 < false_alarm_rate < 0.5 and 0 < prevalence < 1):
        raise HistogateError("Give shares such as 0.02: rates between 0 and 0.5, and a prevalence between 0 and 1.")


def _labeled(manifest: PathLike, mpp: float | None, settings: Settings) -> LabeledImages:
    return LabeledImages(
        as_path(manifest), checked_mpp(mpp), habits=LabHabits(None, settings.diagnosis_terms.labels_of)
    )


def _warn_of_left_out(count: int) -> None:
    if count:
        warnings.warn(f"{count} of the manifest's rows could not be used. `left_out` lists them.", stacklevel=3)
