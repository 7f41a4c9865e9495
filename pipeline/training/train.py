"""From labeled images to a model bundle."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pipeline.analysis import assess_fields, thread_pool
from pipeline.decision.mandate import mandate_for_still
from pipeline.decision.verdict import judge
from pipeline.encoders.runtime import Runtime
from pipeline.features.encoder_choice import open_encoder
from pipeline.features.fields import Extractor
from pipeline.findings import Flaws
from pipeline.model.bundle import save_bundle
from pipeline.model.card import Card, Description, Recipe
from pipeline.model.encoder_files import encoder_sha256
from pipeline.model.heads import Heads, Svm
from pipeline.training.data.classes import check_classes
from pipeline.training.data.examples import Example, Opener, fit_scale, inspect_rows, measure_rows
from pipeline.training.data.manifest import Row
from pipeline.training.data.patients import digest_patients
from pipeline.training.fitting.fit import RULE, fit_model
from pipeline.training.fitting.relevance import relevance_filter
from pipeline.training.fitting.svm import patient_folds
from pipeline.training.measuring.metrics import Trial, measure
from pipeline.training.progress import Track, silently


@dataclass(frozen=True)
class Training:
    recipe: Recipe
    description: Description
    opener: Opener
    runtime: Runtime
    kather: Path | None = None
    encoder_file: Path | None = None
    track: Track = silently

    def run(self, rows: Sequence[Row], out: Path) -> tuple[Card, list[Row]]:
        """Also returns the rows that were left out: too coarse, too small or without tissue."""
        check_classes(rows)
        recipe, relevance, examples = self.measure(rows)
        usable = [
            example for example in examples if sum(field.weights.sum() for field in example.views[0]) >= RULE.min_weight
        ]
        left_out = sorted(
            {example.row for example in examples} - {example.row for example in usable}, key=list(rows).index
        )
        check_classes(
            [example.row for example in usable],
            f" {len(left_out)} images were too coarse, too small or without tissue.",
        )
        trials = self.cross_validate(usable, recipe, relevance)
        with thread_pool(1):
            card, heads = fit_model(usable, recipe, self.description, relevance)
        assert heads.unlike_colors
        trained_on = digest_patients((example.row.patient for example in usable), heads.unlike_colors.mean.tobytes())
        card = card.model_copy(update={"cross_validation": measure(trials), "trained_on": trained_on})
        save_bundle(out, card, heads, self.encoder_file)
        return card, left_out

    def measure(self, rows: Sequence[Row]) -> tuple[Recipe, Svm | None, list[Example]]:
        key = [encoder_sha256(self.encoder_file)] if self.encoder_file else []
        images = inspect_rows(rows, self.opener, self.runtime.threads, self.track)
        recipe = fit_scale(self.recipe, images)
        # Bundles and cached features must not depend on a setting.
        runtime = replace(self.runtime, precision="float32")
        relevance = relevance_filter(recipe, self.kather, runtime, self.track)
        extractor = Extractor(recipe, open_encoder(recipe, runtime, self.encoder_file), relevance)
        rows = [image.row for image in images]
        return (recipe, relevance, measure_rows(rows, self.opener, extractor, self.runtime.threads, self.track, key))

    def cross_validate(self, examples: Sequence[Example], recipe: Recipe, relevance: Svm | None) -> list[Trial]:
        """Search, calibration and thresholds are all redone without the patients being tested."""

        def test_fold(split: tuple[Sequence[int], Sequence[int]]) -> list[Trial]:
            card, heads = fit_model([examples[index] for index in split[0]], recipe, self.description, relevance)
            return [try_example(examples[index], card, heads) for index in split[1]]

        rows = [example.row for example in examples]
        folds = patient_folds([row.patient for row in rows], [row.label for row in rows])
        with thread_pool(self.runtime.threads) as pool:
            done = pool.map(test_fold, [(train.tolist(), test.tolist()) for train, test in folds])
            return [trial for fold in self.track(done, len(folds), "Cross-validating") for trial in fold]


def try_example(example: Example, card: Card, heads: Heads) -> Trial:
    measured, scores = assess_fields(example.views[0], Flaws(), card, heads)
    found = judge(measured, mandate_for_still(card, heads.classifier, None), card.rule)
    return Trial(example.row, measured, found, [vote for score in scores for vote in score.patch_votes])
