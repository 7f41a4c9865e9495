"""From diagnosed slides, and any labeled fields, to a validated bundle."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from pipeline.analysis import thread_pool
from pipeline.decision.scoring import field_log_odds, patch_inputs
from pipeline.model.card import PREPROCESSING_VERSION, Card, Description, FieldThresholds, Label, Recipe
from pipeline.model.heads import Heads, Svm
from pipeline.training.data.classes import MIN_PATIENTS, check_diagnoses
from pipeline.training.data.examples import Example
from pipeline.training.data.manifest import Row
from pipeline.training.data.patients import digest_patients
from pipeline.training.fitting.fit import RULE, UNFAMILIAR_SIGMAS, Samples, confidence_needed, fit_subtypes
from pipeline.training.measuring.outcome import Outcome, Terms, ThresholdTest
from pipeline.training.measuring.thresholds import weakness
from pipeline.training.progress import Track, silently
from pipeline.training.slides.bags import Bag
from pipeline.training.slides.classifier import fit_classifiers
from pipeline.training.slides.diagnosed import DiagnosedSlide
from pipeline.training.slides.references import (
    allow_usual_anomalies,
    sample_fields,
    tumor_fields,
    with_anomaly,
    with_familiarity,
)
from pipeline.training.slides.saving import save_validated
from pipeline.training.slides.trials import Cohort, deal_folds
from pipeline.training.slides.windows import pool_windows

NO_STILL_VERDICTS = {"benign_below": 0.0, "malignant_from": 1.0}
# Of all slides together. The second bounds the memory with a wide encoder.
MAX_WINDOWS, MAX_WINDOW_VALUES = 300_000, 250_000_000
# A small tumor is lost in a larger window, and a single patch is too noisy.
WINDOW_PATCHES = 2
# From how many slides familiarity learns what tumors look like.
MAX_TUMORS = 400


@dataclass(frozen=True)
class SlideTraining:
    # The recipe and the filter that the slides were measured with.
    recipe: Recipe
    description: Description
    relevance: Svm | None
    terms: Terms
    encoder_file: Path | None = None
    track: Track = silently
    # For scoring the slides.
    processes: int = 1

    def run(
        self,
        slides: Sequence[DiagnosedSlide],
        out: Path,
        left_out: dict[Row, str] | None = None,
        stills: Sequence[Example] = (),
    ) -> Outcome:
        """`left_out` has rows that are already known to be unusable, with the reason."""
        cohort, card = Cohort(slides, self.track, {**(left_out or {})}, self.processes), self._blank_card()
        with thread_pool(1):
            bags, examples = _sample(cohort, card)
            bags, examples = [*bags, *map(Bag.of_still, stills)], [*examples, *stills]
            rows = [example.row for example in examples]
            check_diagnoses(rows, cohort.left_out)
            full_weight = 0.8 * float(np.median([field.weights.sum() for field in Samples.of(examples).fields]))
            folds = deal_folds(rows)
            classifier, fold_classifiers = fit_classifiers(bags, folds, self.recipe.pca, self.track)
            limits = {"full_weight": full_weight} | _still_thresholds(stills, folds, fold_classifiers)
            card = card.model_copy(update={"limits": card.limits.model_copy(update=limits)})
            examples += _tumors(cohort, card, classifier)
            models = [
                _with_references(
                    [one for one in examples if folds[one.row.patient] != fold], card, Heads(classifier=own)
                )
                for fold, own in self.track(enumerate(fold_classifiers), len(fold_classifiers), "Fitting familiarity")
            ]
            trials = list(cohort.trials({patient: models[fold] for patient, fold in folds.items()}))
            subtypes, subtype_svm = fit_subtypes(Samples.of(stills), card.recipe) if stills else ({}, None)
            card, heads = _with_references(examples, card, Heads(self.relevance, classifier, subtype_svm))
        card, trials = allow_usual_anomalies(card, trials)
        outcome = ThresholdTest(card, self.terms, is_out_of_fold=True).run(trials, cohort.left_out)
        about = {
            "limits": card.limits.model_copy(update=NO_STILL_VERDICTS if outcome.may_know_only_batch else {}),
            "subtypes": subtypes,
            "images": dict(sorted(Counter(row.label for row in rows).items())),
            "patients": dict(sorted(Counter(label for label, _ in {(row.label, row.patient) for row in rows}).items())),
            "trained_on": digest_patients(folds, classifier.mean.tobytes()),
        }
        save_validated(out, card.model_copy(update=about), heads, self.encoder_file, outcome, slides)
        return outcome

    def _blank_card(self) -> Card:
        return Card(
            **self.description.model_dump() | {"tissue": self.terms.tissue},
            recipe=self.recipe.model_copy(update={"aggregation": "pool", "travel": False}),
            preprocessing_version=PREPROCESSING_VERSION,
            limits=FieldThresholds(
                **NO_STILL_VERDICTS, unfamiliar_from=UNFAMILIAR_SIGMAS, full_weight=1, anomaly_spread=1
            ),
            rule=RULE.model_copy(update={"window_patches": WINDOW_PATCHES}),
        )


def _sample(cohort: Cohort, card: Card) -> tuple[list[Bag], list[Example]]:
    bags, examples, count = [], [], len(cohort.slides)
    for slide, fields in cohort.clear_fields(card):
        most = min(MAX_WINDOWS, MAX_WINDOW_VALUES // fields[0].features.shape[1])
        bags.append(Bag(slide.row, pool_windows(fields, slide.tumor_shares, card.rule, max(1, most // count))))
        examples.append(Example(slide.row, [sample_fields(fields, count)]))
    return bags, examples


def _tumors(cohort: Cohort, card: Card, classifier: Svm) -> list[Example]:
    malignant = [slide for slide in cohort.slides if slide.row.label == Label.MALIGNANT]
    few = replace(cohort, slides=malignant[:: 1 + len(malignant) // MAX_TUMORS])
    return [
        Example(slide.row, [tumor_fields(fields, len(cohort.slides), card, classifier)])
        for slide, fields in few.clear_fields(card)
    ]


def _with_references(examples: Sequence[Example], card: Card, heads: Heads) -> tuple[Card, Heads]:
    return with_anomaly(examples, card, with_familiarity(examples, card, heads))


def _still_thresholds(stills: Sequence[Example], folds: dict[str, int], classifiers: Sequence[Svm]) -> dict[str, float]:
    """Only labeled fields can earn verdicts on still images."""
    samples = Samples.of([replace(still, views=still.views[:1]) for still in stills])
    is_malignant = samples.labeled(Label.MALIGNANT).astype(bool)
    if min(len(set(samples.patients[side])) for side in (is_malignant, ~is_malignant)) < MIN_PATIENTS:
        return NO_STILL_VERDICTS
    judges = (classifiers[folds[row.patient]] for row in samples.rows)
    log_odds = np.array(
        [
            field_log_odds(field, patch_inputs(field, judge, "pool"), judge, "pool")
            for field, judge in zip(samples.fields, judges, strict=True)
        ]
    )
    # By each patient's mean, since the fields of one patient are no independent evidence.
    means = (
        [np.mean(log_odds, where=side & (samples.patients == own)).item() for own in set(samples.patients[side])]
        for side in (is_malignant, ~is_malignant)
    )
    if weakness(*means):
        return NO_STILL_VERDICTS
    confidence = confidence_needed(log_odds, is_malignant)
    return {"benign_below": round(1 - confidence, 2), "malignant_from": confidence}
