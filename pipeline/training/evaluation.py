"""Runs a model over labeled images, through the same analysis as the service."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pipeline import pictures
from pipeline.analysis import Model, analyze, thread_pool
from pipeline.errors import HistogateError
from pipeline.fields import in_order
from pipeline.training.examples import Opener
from pipeline.training.manifest import Row, raise_problems
from pipeline.training.metrics import Trial, intervals, measure
from pipeline.training.progress import Track

THUMBNAIL_PX = 260


@dataclass(frozen=True)
class Evaluation:
    trials: list[Trial]
    thumbnails: dict[Row, bytes]
    figures: dict[str, float]
    intervals: dict[str, tuple[float, float]]

    def lines(self) -> Iterator[tuple[str, str, str]]:
        for name, figure in self.figures.items():
            yield (
                name,
                f"{figure:.3f}",
                "{:.3f} to {:.3f}".format(*self.intervals[name]) if name in self.intervals else "",
            )


def evaluate_rows(rows: Sequence[Row], opener: Opener, model: Model, track: Track) -> Evaluation:
    def run(row: Row) -> tuple[Trial, bytes] | str:
        try:
            findings = analyze(opener(row.path, row.mpp), model)
        except HistogateError as error:
            return f"{row.where}: {error}"
        thumbnail = pictures.thumbnail(findings.overview, THUMBNAIL_PX)
        votes = [vote for field in findings.fields for vote in field.patch_votes]
        return Trial(row, replace(findings, overview=findings.overview[:0].copy()), votes), thumbnail

    with thread_pool(model.threads) as pool:
        outcomes = list(track(in_order(pool, run, rows, model.threads), len(rows), "Analyzing"))
    raise_problems([outcome for outcome in outcomes if isinstance(outcome, str)])
    done = [outcome for outcome in outcomes if not isinstance(outcome, str)]
    trials = [trial for trial, _ in done]
    return Evaluation(trials, {trial.row: thumbnail for trial, thumbnail in done}, measure(trials), intervals(trials))
