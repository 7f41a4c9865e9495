"""Trains or validates for a tissue from the diagnoses and features that the service holds. It reads no slide."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.errors import TrainingError
from pipeline.model.bundle import Bundle
from pipeline.model.names import is_tissue
from pipeline.training.data.manifest import Row
from pipeline.training.data.patients import training_patients
from pipeline.training.measuring.outcome import Outcome, Terms
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.progress import Track, silently
from pipeline.training.slides.training import SlideTraining
from pipeline.training.slides.validating import SlideValidation
from worker.analysis.model_cache import runtime_of
from worker.context import Context
from worker.local.held.comparison import Comparison, ModelInUse
from worker.local.held.methods import Method, commonest_method, configured_bundles, shipped_bundles
from worker.local.held.slides import HeldSlide, LeftOut, Wanted, as_rows, find_suited, patient_names, to_learn_from
from worker.local.training import TrainingOptions, describe, prepare_bundle_folder
from worker.storage.history import record_event


@dataclass(frozen=True)
class Learned:
    outcome: Outcome
    # None if no model is in use for the tissue.
    comparison: Comparison | None


@dataclass(frozen=True)
class Selection:
    """Slides whose features were all made in one way."""

    method: Method
    rows: dict[Row, HeldSlide]


@dataclass(frozen=True)
class ServiceLearning:
    context: Context
    tissue: str
    rates: Rates
    prevalence: float
    actor: str
    includes_unstated: bool = False
    track: Track = silently
    # How many slides each reason has left out so far. It is filled even if there are then too few.
    left_out: Counter[str] = field(default_factory=Counter)

    def train(self, options: TrainingOptions, out: Path, model: Bundle | None = None) -> Learned:
        """`model` is the one in use, where the settings do not name it."""
        prepare_bundle_folder(out, replace=options.replace)
        bundles = [model] if model else configured_bundles(self.context.settings)
        selection = self._select(bundles if model else [*bundles, *shipped_bundles()], options.stain)
        description = describe(options, out, self.tissue, f"{len(selection.rows)} of a lab's own diagnosed slides.")
        lender = selection.method.bundle
        encoder_file = lender.encoder_file if lender.encoder_file.exists() else None
        training = SlideTraining(
            lender.card.recipe,
            description,
            lender.heads.relevance,
            self._terms(selection),
            encoder_file,
            self.track,
            self._processes,
        )
        self._audit("train", selection)
        return self._compared(training.run(to_learn_from(self.context.spool, selection.rows), out), selection, bundles)

    def validate(self, model: Bundle | None, out: Path) -> Learned:
        """Without `model`, the service's own for the tissue. Patients that it was trained on are left out."""
        bundles = configured_bundles(self.context.settings)
        if not (model := model or self._for_tissue([*bundles, *shipped_bundles()])):
            raise TrainingError(f"There is no model for {self.tissue}. Give one with --model, or train one.")
        # `SlideValidation` knows which bundles may be replaced.
        prepare_bundle_folder(out, replace=True)
        selection = self._select([model], model.card.stain)
        known = training_patients({name for one in selection.rows.values() for name in patient_names(one)}, model.card)
        rows = {row: slide for row, slide in selection.rows.items() if not known & set(patient_names(slide))}
        self.left_out.update([LeftOut.TRAINED_ON] * (len(selection.rows) - len(rows)))
        if not rows:
            raise TrainingError("The model was trained on all these patients. Validation needs other patients.")
        selection = Selection(selection.method, rows)
        self._audit("validate", selection)
        validation = SlideValidation(model, self._terms(selection), self.track, self._processes)
        outcome = validation.run(to_learn_from(self.context.spool, rows), out)
        return self._compared(outcome, selection, bundles, [model])

    @property
    def _processes(self) -> int:
        return runtime_of(self.context.settings).threads

    def _for_tissue(self, bundles: Sequence[Bundle]) -> Bundle | None:
        return next((one for one in bundles if is_tissue(self.tissue, one.card.slide_tissue or "")), None)

    def _select(self, bundles: Sequence[Bundle], stain: str | None) -> Selection:
        suited = find_suited(self.context, Wanted(self.tissue, stain, self.includes_unstated), self.left_out)
        if not suited:
            raise TrainingError(f"The service holds no slide of {self.tissue} with a diagnosis and features.")
        if not (method := commonest_method(bundles, suited)):
            names = ", ".join(dict.fromkeys(bundle.card.name for bundle in bundles))
            raise TrainingError(
                f"The features of these {len(suited)} slides were made in another way than by {names}. Give the "
                "bundle that the service ran with as --model, or send the slides again."
            )
        key = method.key
        alike = [slide for slide in suited if slide.feature_key == key]
        self.left_out.update([LeftOut.OTHER_FEATURES] * (len(suited) - len(alike)))
        return Selection(method, as_rows(alike, self.left_out))

    def _terms(self, selection: Selection) -> Terms:
        return Terms(self.tissue, selection.method.source, self.rates, self.prevalence)

    def _compared(
        self, outcome: Outcome, selection: Selection, configured: Sequence[Bundle], others: Sequence[Bundle] = ()
    ) -> Learned:
        self.left_out.update(outcome.left_out.values())
        if not (in_use := self._model_in_use(selection, configured, others)):
            return Learned(outcome, None)
        slides = to_learn_from(self.context.spool, selection.rows)
        return Learned(outcome, in_use.compare(outcome, selection.rows, slides, self.track, self._processes))

    def _model_in_use(
        self, selection: Selection, configured: Sequence[Bundle], others: Sequence[Bundle]
    ) -> ModelInUse | None:
        """The settings' model for the tissue, or else the one that scored the latest of these slides."""
        if bundle := self._for_tissue(configured):
            return ModelInUse(str(bundle.identity), bundle, selection.method.key)
        scored = [slide for slide in selection.rows.values() if slide.score is not None]
        if not (scored and (identity := max(scored, key=lambda slide: slide.id).model)):
            return None
        at_hand = {str(bundle.identity): bundle for bundle in (*configured, *others, *shipped_bundles())}
        return ModelInUse(identity, at_hand.get(identity), selection.method.key)

    def _audit(self, kind: str, selection: Selection) -> None:
        with self.context.database.write() as connection:
            record_event(
                connection, kind, detail=f"From the features of {len(selection.rows)} slides.", actor=self.actor
            )
