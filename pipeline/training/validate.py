"""From a model and diagnosed whole slides to a bundle that may give verdicts on slides."""

import copy
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipeline.analysis import Model
from pipeline.decision.mandate import model_refusal
from pipeline.errors import HistogateError, TrainingError
from pipeline.model.bundle import VALIDATION_PAGE, Bundle, load_bundle, save_with_card
from pipeline.model.card import CARD_FILE, Label, Thresholds
from pipeline.training.data.cache import file_digest
from pipeline.training.data.examples import Opener
from pipeline.training.data.manifest import Row, without_repeats
from pipeline.training.data.patients import refuse_training_patients
from pipeline.training.measuring.evaluation import evaluate_rows
from pipeline.training.measuring.outcome import DEFAULT_PREVALENCE, Outcome, ThresholdTest
from pipeline.training.measuring.page import validation_page
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.progress import Track, silently


@dataclass(frozen=True)
class Validator:
    model: Model
    tissue: str
    opener: Opener
    rates: Rates
    prevalence: float = DEFAULT_PREVALENCE
    track: Track = silently
    # Hears what the user should know before the long work starts.
    warn: Callable[[str], None] = lambda _words: None

    def run(self, rows: Sequence[Row], out: Path) -> Outcome:
        card, heads = self.model.card, self.model.bundle.heads
        if refusal := model_refusal(card, heads.classifier):
            raise TrainingError(f"This model cannot be validated. {refusal}")
        if (out / CARD_FILE).exists():
            self._check_replaceable(load_bundle(out), out)
        caveat = refuse_training_patients(rows, card)
        rows = without_repeats(self._digests(rows))
        with_cancer = {row.patient for row in rows if row.label == Label.MALIGNANT}
        without = {row.patient for row in rows} - with_cancer
        for warning in filter(None, [caveat, self.rates.shortfall(len(with_cancer), len(without))]):
            self.warn(warning)
        # So that the pictures of mistakes show this tissue's scores, and nothing of an earlier validation.
        candidate = copy.copy(self.model)
        candidate.card = card.model_copy(update={"tissue": self.tissue, "validation": None})
        evaluation = evaluate_rows(rows, self.opener, candidate, self.track, lambda _path: self.tissue)
        test = ThresholdTest(card, self.model.features, self.tissue, self.rates, self.prevalence)
        outcome = test.run(evaluation.trials, evaluation.unread)
        bundle = save_with_card(out, self.model.bundle, card.model_copy(update={"validation": outcome.validation}))
        # Its pictures show patients' tissue, so only its owner may read it.
        (out / VALIDATION_PAGE).touch(0o600)
        (out / VALIDATION_PAGE).write_text(validation_page(outcome, evaluation, bundle, caveat), "utf-8")
        return outcome

    def _check_replaceable(self, there: Bundle, out: Path) -> None:
        if there.card.validation and there.card.validation.thresholds != Thresholds():
            raise TrainingError(f"{out} holds a validated model, which may be in use. Give the new one another folder.")
        theirs, ours = there.heads.classifier, self.model.bundle.heads.classifier
        if not (theirs and ours and np.array_equal(theirs.weights, ours.weights)):
            raise TrainingError(f"{out} holds another model. Give the validated one a folder of its own.")

    def _digests(self, rows: Sequence[Row]) -> dict[Row, Hashable]:
        """A file that cannot be opened repeats no other. It is left out later, with its reason."""
        digests: dict[Row, Hashable] = {row: row for row in rows}
        for row in self.track(rows, len(rows), "Checking slides"):
            with suppress(OSError):
                digests[row] = file_digest(row.path)
        counts = Counter(digests.values())
        for row in [row for row, digest in digests.items() if counts[digest] > 1]:
            try:
                self.opener(row.path, row.mpp)
            except HistogateError:
                digests[row] = row
        return digests
