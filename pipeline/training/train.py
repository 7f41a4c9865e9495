"""From labeled images to a model bundle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pipeline.analysis import assess_fields, thread_pool
from pipeline.decision.mandate import mandate_for_still
from pipeline.decision.verdict import judge
from pipeline.encoders.runtime import Runtime
from pipeline.errors import TrainingError
from pipeline.features.encoder_choice import feature_source, open_encoder
from pipeline.features.fields import Extractor
from pipeline.findings import Flaws
from pipeline.model.bundle import save_bundle
from pipeline.model.card import Card, Description, Label, Recipe, read_card
from pipeline.model.encoder_files import encoder_sha256
from pipeline.model.heads import Heads, Svm
from pipeline.training.data.classes import check_classes, check_diagnoses, count_patients
from pipeline.training.data.examples import (
    FIELDS_PER_SLIDE,
    Example,
    Inspected,
    Opener,
    fit_scale,
    inspect_rows,
    measure_rows,
)
from pipeline.training.data.manifest import Row, raise_problems
from pipeline.training.data.outlines import check_outlines
from pipeline.training.data.patients import digest_patients
from pipeline.training.fitting.fit import RULE, fit_model
from pipeline.training.fitting.relevance import relevance_filter
from pipeline.training.fitting.svm import patient_folds
from pipeline.training.fitting.travel import fit_travel_model
from pipeline.training.measuring.metrics import Trial, measure
from pipeline.training.measuring.outcome import DEFAULT_PREVALENCE, Outcome, Terms
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.progress import Track, silently
from pipeline.training.slides.files import SlideFiles, WithHeader
from pipeline.training.slides.training import SlideTraining

# How many fields the travel preset takes from a harmless slide, and from one of another organ.
FIELDS_OF_HARMLESS_SLIDE, FIELDS_OF_OTHER_SLIDE = 64, 16

Fit = Callable[[Sequence[Example]], tuple[Card, Heads]]

NOTHING_TO_LEARN = "It is too coarse, too small or without tissue at {mpp} µm/px."
NO_TISSUE_NAMED = "Without --tissue, the model names no organ and gives no verdict on a slide."


@dataclass(frozen=True)
class TrainedModel:
    """The bundle in `folder`. Its `card` has the cross-validated figures."""

    folder: Path
    card: Card
    # Each with the reason.
    left_out: dict[Row, str]
    # If it learned from diagnosed slides, and so comes out validated.
    outcome: Outcome | None = None
    # Of those left out, the files that could not be opened or state no scale. The others only do not suit.
    unopened_count: int = 0


@dataclass(frozen=True)
class Training:
    recipe: Recipe
    description: Description
    opener: Opener
    runtime: Runtime
    kather: Path | None = None
    encoder_file: Path | None = None
    track: Track = silently
    # What a model of the travel preset must refuse. Their labels play no part.
    other_organs: Sequence[Row] = ()
    # The rest matters only where a whole slide is labeled malignant.
    rates: Rates = field(default_factory=Rates)
    prevalence: float = DEFAULT_PREVALENCE
    # Hears what the user should know before the long work starts.
    warn: Callable[[str], None] = lambda _words: None
    with_header: WithHeader = lambda row: row

    def run(self, rows: Sequence[Row], out: Path) -> TrainedModel:
        check_classes(rows)
        images, unusable = inspect_rows(rows, self.opener, self.runtime.threads, self.track)
        if any(image.is_whole_slide and image.row.label == Label.MALIGNANT for image in images):
            return self._from_slides(images, unusable, out)
        return self._from_fields(*self._measure(images, unusable), out)

    def measure(self, rows: Sequence[Row]) -> tuple[Recipe, Svm | None, list[Example]]:
        return self._measure(*inspect_rows(rows, self.opener, self.runtime.threads, self.track))

    def _measure(
        self, images: Sequence[Inspected], unusable: dict[Row, str]
    ) -> tuple[Recipe, Svm | None, list[Example]]:
        raise_problems([f"{row.where}: {reason}" for row, reason in unusable.items()])
        recipe = fit_scale(self.recipe, images)
        relevance = relevance_filter(recipe, self.kather, self._exact_runtime, self.track)
        count = FIELDS_OF_HARMLESS_SLIDE if recipe.travel else FIELDS_PER_SLIDE
        examples = self._measured([image.row for image in images], recipe, relevance, count)
        pairs = zip(examples, images, strict=True)
        return recipe, relevance, [replace(example, is_whole_slide=image.is_whole_slide) for example, image in pairs]

    def _from_fields(self, recipe: Recipe, relevance: Svm | None, examples: list[Example], out: Path) -> TrainedModel:
        usable, left_out = _usable(examples, recipe)
        check_classes(
            [example.row for example in usable],
            f" {len(left_out)} images were too coarse, too small or without tissue.",
        )
        fit = self.fitter(recipe, relevance)
        trials = self.cross_validate(usable, fit)
        with thread_pool(1):
            card, heads = fit(usable)
        assert heads.unlike_colors
        trained_on = digest_patients((example.row.patient for example in usable), heads.unlike_colors.mean.tobytes())
        card = card.model_copy(update={"cross_validation": measure(trials), "trained_on": trained_on})
        save_bundle(out, card, heads, self.encoder_file)
        return TrainedModel(out, card, left_out)

    def _from_slides(self, images: Sequence[Inspected], unusable: dict[Row, str], out: Path) -> TrainedModel:
        if self.recipe.travel:
            raise TrainingError("The travel preset takes tumors as labeled fields. For whole slides, use the default.")
        if self.recipe.aggregation != "pool":
            raise TrainingError("Learning from whole slides averages the patches' features. Add --aggregation pool.")
        digests = {image.row: image.digest for image in images if image.is_whole_slide}
        check_diagnoses([image.row for image in images], unusable)
        check_outlines(list(digests))
        tissue, shortfall = self.description.tissue, self.rates.shortfall(*count_patients(list(digests)))
        for warning in filter(None, [None if tissue else NO_TISSUE_NAMED, shortfall]):
            self.warn(warning)
        recipe = fit_scale(self.recipe, images)
        relevance = relevance_filter(recipe, self.kather, self._exact_runtime, self.track)
        encoder = open_encoder(recipe, self.runtime, self.encoder_file)
        features = feature_source(
            recipe, encoder_sha256(self.encoder_file) if self.encoder_file else None, encoder.precision
        )
        extractor = Extractor(recipe, encoder, relevance)
        # The fields are measured in the slides' precision, since one classifier learns from both.
        fields = [image.row for image in images if not image.is_whole_slide]
        threads = self.runtime.threads
        examples = measure_rows(fields, self.opener, extractor, threads, self.track, [features]) if fields else []
        stills, unused = _usable(examples, recipe)
        files = SlideFiles(self.opener, self.with_header, extractor, features, threads, self.track)
        slides, unmeasured = files.measure(digests, with_outlines=True)
        terms = Terms(tissue, features, self.rates, self.prevalence)
        training = SlideTraining(recipe, self.description, relevance, terms, self.encoder_file, self.track)
        outcome = training.run(slides, out, unusable | unused | unmeasured, stills)
        return TrainedModel(out, read_card(out), outcome.left_out, outcome, len(unusable))

    def fitter(self, recipe: Recipe, relevance: Svm | None) -> Fit:
        if not recipe.travel:
            return lambda examples: fit_model(examples, recipe, self.description, relevance)
        others = self._measured(self.other_organs, recipe, relevance, FIELDS_OF_OTHER_SLIDE)
        if left_out := [example.row for example in others if not any(len(field.weights) for field in example.views[0])]:
            raise TrainingError(
                f"Other organs, {left_out[0].where}: it has no tissue, or is too coarse or of unknown scale."
            )
        return lambda examples: fit_travel_model(examples, others, recipe, self.description, relevance)

    @property
    def _exact_runtime(self) -> Runtime:
        """Bundles and cached features must not depend on a setting."""
        return replace(self.runtime, precision="float32")

    def _measured(self, rows: Sequence[Row], recipe: Recipe, relevance: Svm | None, per_slide: int) -> list[Example]:
        key = [encoder_sha256(self.encoder_file)] if self.encoder_file else []
        extractor = Extractor(recipe, open_encoder(recipe, self._exact_runtime, self.encoder_file), relevance)
        return measure_rows(rows, self.opener, extractor, self.runtime.threads, self.track, key, per_slide)

    def cross_validate(self, examples: Sequence[Example], fit: Fit) -> list[Trial]:
        """Search, calibration and thresholds are all redone without the patients being tested."""

        def test_fold(split: tuple[Sequence[int], Sequence[int]]) -> list[Trial]:
            card, heads = fit([examples[index] for index in split[0]])
            return [try_example(examples[index], card, heads) for index in split[1]]

        rows = [example.row for example in examples]
        folds = patient_folds([row.patient for row in rows], [row.label for row in rows])
        with thread_pool(self.runtime.threads) as pool:
            done = pool.map(test_fold, [(train.tolist(), test.tolist()) for train, test in folds])
            return [trial for fold in self.track(done, len(folds), "Cross-validating") for trial in fold]


def try_example(example: Example, card: Card, heads: Heads) -> Trial:
    measured, scores = assess_fields(example.views[0], Flaws(), card, heads, is_still=not example.is_whole_slide)
    found = judge(measured, mandate_for_still(card, heads.classifier, None), card.rule)
    return Trial(example.row, measured, found, [vote for score in scores for vote in score.patch_votes])


def _usable(examples: Sequence[Example], recipe: Recipe) -> tuple[list[Example], dict[Row, str]]:
    """Also returns the others, with the reason."""
    scant = (one.row for one in examples if sum(own.weights.sum() for own in one.views[0]) < RULE.min_weight)
    left_out = dict.fromkeys(scant, NOTHING_TO_LEARN.format(mpp=recipe.mpp))
    return [example for example in examples if example.row not in left_out], left_out
