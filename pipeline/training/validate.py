"""From a model and a manifest of diagnosed whole slides to a bundle that may give verdicts on slides."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pipeline.analysis import Model
from pipeline.training.data.classes import count_patients
from pipeline.training.data.examples import Opener
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.outcome import DEFAULT_PREVALENCE, Outcome, Terms
from pipeline.training.measuring.thresholds import Rates
from pipeline.training.progress import Track, silently
from pipeline.training.slides.files import SlideFiles, WithHeader, distinct_files
from pipeline.training.slides.validating import SlideValidation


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
    with_header: WithHeader = lambda row: row

    def run(self, rows: Sequence[Row], out: Path) -> Outcome:
        model = self.model
        terms = Terms(self.tissue, model.features, self.rates, self.prevalence)
        validation = SlideValidation(model.bundle, terms, self.track)
        caveat, digests = validation.check(rows, out), distinct_files(rows, self.opener, self.track)
        for warning in filter(None, [caveat, self.rates.shortfall(*count_patients(rows))]):
            self.warn(warning)
        files = SlideFiles(self.opener, self.with_header, model.extractor, model.features, model.threads, self.track)
        slides, left_out = files.measure(digests)
        return validation.run(slides, out, left_out)
