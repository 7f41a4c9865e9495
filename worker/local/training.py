"""Builds a model bundle from a manifest. The command line and the Python API share it."""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from pipeline.errors import HistogateError
from pipeline.model.bundle import STAGING_FOLDER
from pipeline.model.card import CARD_FILE, PRESETS, Description, Recipe
from pipeline.training.data.manifest import LabHabits, Row
from pipeline.training.data.published import read_rows
from pipeline.training.measuring.outcome import DEFAULT_PREVALENCE
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.progress import Track, silently
from pipeline.training.train import TrainedModel, Training
from worker.analysis.model_cache import runtime_of
from worker.config.settings import Settings
from worker.intake.files.inputs import open_one
from worker.local.labeled_slides import SuitedSlides
from worker.local.own_encoder import OwnEncoder, own_encoder

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabeledImages:
    """A manifest, or a BreaKHis folder with the part of it to use."""

    manifest: Path
    # For images that state none.
    mpp: float | None = None
    magnification: int | None = None
    fold: Path | None = None
    habits: LabHabits | None = None

    def rows(self, side: Literal["train", "test"]) -> list[Row]:
        found = read_rows(
            self.manifest, magnification=self.magnification, fold=self.fold, side=side, habits=self.habits
        )
        return [replace(row, mpp=row.mpp or self.mpp) for row in found]


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """The options of `histogate train`, under the same names."""

    preset: str = "default"
    name: str | None = None
    stain: str = "H&E"
    source: str | None = None
    terms: str = "Not stated."
    ignore_subtype: bool = False
    kather: Path | None = None
    other_organs: Path | None = None
    features: str | None = None
    encoder: Path | None = None
    pca: int | None = None
    filter: str | None = None
    aggregation: str | None = None
    hlac: Sequence[str] = ()
    replace: bool = False
    miss_rate: float = Rates.miss
    false_alarm_rate: float = Rates.false_alarm
    prevalence: float = DEFAULT_PREVALENCE


def train_model(
    images: LabeledImages,
    out_dir: Path,
    settings: Settings,
    options: TrainingOptions,
    track: Track = silently,
    warn: Callable[[str], None] = log.warning,
) -> TrainedModel:
    if options.encoder and options.features:
        raise HistogateError("--encoder and --features each choose the encoder. Give one of them.")
    own = own_encoder(options.encoder, settings.encoder if options.preset != "paper" and not options.features else None)
    recipe, rows = _recipe(options, own), images.rows("train")
    if options.other_organs and not recipe.travel:
        raise HistogateError("--other-organs needs --preset travel.")
    others = LabeledImages(options.other_organs, images.mpp).rows("train") if options.other_organs else []
    prepare_bundle_folder(out_dir, replace=options.replace)
    description = describe(options, out_dir, settings.tissue, f"A lab's own manifest of {len(rows)} images.")
    training = Training(
        recipe,
        description,
        open_one,
        runtime_of(settings),
        options.kather,
        own.graph if own else None,
        track,
        others,
        rates=Rates(options.miss_rate, options.false_alarm_rate),
        prevalence=options.prevalence,
        warn=warn,
        with_header=SuitedSlides(description, settings.tissue).with_header,
    )
    if options.ignore_subtype:
        rows = [replace(row, subtype=None) for row in rows]
    trained = training.run(rows, out_dir)
    if own:
        own.check_trained(out_dir, trained.card)
    return trained


def describe(options: TrainingOptions, out_dir: Path, tissue: str | None, training_data: str) -> Description:
    return Description(
        name=re.sub(r"[^\w.-]+", "-", options.name or out_dir.resolve().name, flags=re.ASCII)[:48],
        tissue=tissue,
        stain=options.stain,
        training_data=options.source or training_data,
        terms=options.terms,
    )


def prepare_bundle_folder(folder: Path, *, replace: bool) -> None:
    if (folder / CARD_FILE).exists() and not replace:
        raise HistogateError(f"{folder} holds a model, which may be in use. Choose another folder, or add --replace.")
    if not folder.exists():
        # It shows now whether the folder can be made. Left empty by a failure, it would hide a shipped model's name.
        folder.mkdir(parents=True)
        folder.rmdir()
    elif not (folder / CARD_FILE).exists() and not all(map(_is_left_from_a_save, folder.iterdir())):
        raise HistogateError(f"{folder} holds other files. Give the bundle a folder of its own.")


def _is_left_from_a_save(path: Path) -> bool:
    return path.name == STAGING_FOLDER or path.suffix in (".npz", ".onnx", ".data")


def _recipe(options: TrainingOptions, own: OwnEncoder | None) -> Recipe:
    if options.preset not in PRESETS:
        raise HistogateError(f"There is no preset {options.preset!r}. Choose {' or '.join(PRESETS)}.")
    recipe = PRESETS[options.preset].model_dump()
    if features := options.features:
        recipe |= {"encoder": features, "filter_encoder": features, "patch_px": 150} | (
            {"pca": None} if features == "pftas" else {}
        )
    if own:
        recipe |= {"encoder": "custom", "patch_px": own.patch_px, "mpp": own.mpp or recipe["mpp"]}
        recipe["custom_input"] = own.custom_input
    if options.filter:
        recipe["filter"] = None if options.filter == "none" else options.filter
    for key, _, given in (option.partition("=") for option in options.hlac):
        recipe["hlac"][key] = given.split(",") if key == "widths_px" else given
    recipe |= {key: chosen for key in ("pca", "aggregation") if (chosen := getattr(options, key))}
    try:
        return Recipe(**recipe)
    except ValidationError as error:
        problem = error.errors()[0]
        raise HistogateError(f"--{' '.join(map(str, problem['loc'][:2]))}: {problem['msg']}.") from None
