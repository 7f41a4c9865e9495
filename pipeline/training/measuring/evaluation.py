"""Runs a model over labeled images, through the same analysis as the service."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path

from pipeline.analysis import Model
from pipeline.batch import Batch
from pipeline.errors import HistogateError
from pipeline.export import pictures
from pipeline.findings import Judgment
from pipeline.training.data.examples import Opener
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.metrics import Trial, intervals, measure
from pipeline.training.measuring.score_maps import THUMBNAIL_PX
from pipeline.training.progress import Track


@dataclass(frozen=True)
class Evaluation:
    trials: list[Trial] = field(default_factory=list)
    thumbnails: dict[Row, bytes] = field(default_factory=dict)
    # The rows that could not be analyzed, with the reason.
    unread: dict[Row, str] = field(default_factory=dict)

    @cached_property
    def figures(self) -> dict[str, float]:
        return measure(self.trials)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return intervals(self.trials)

    def lines(self) -> Iterator[tuple[str, str, str]]:
        for name, figure in self.figures.items():
            yield name, f"{figure:.3f}", "{:.3f} to {:.3f}".format(*self.intervals[name])


def evaluate_rows(
    rows: Sequence[Row], opener: Opener, model: Model, track: Track, tissue_of: Callable[[Path], str | None]
) -> Evaluation:
    batch = Batch(model.threads)

    def run(row: Row) -> tuple[Trial, bytes] | str:
        try:
            slide = opener(row.path, row.mpp)
            findings = batch.analyze(slide, model, tissue_of(row.path))
        except HistogateError as error:
            return str(error)
        judgment = Judgment(**{column.name: getattr(findings, column.name) for column in fields(Judgment)})
        votes = [vote for scored in findings.fields for vote in scored.patch_votes]
        picture = pictures.heat_map_picture(findings) if slide.is_whole_slide else findings.overview
        trial = Trial(row, findings.assessment, judgment, votes, slide.is_whole_slide)
        return trial, pictures.thumbnail(picture, THUMBNAIL_PX)

    evaluation = Evaluation()
    with closing(batch.map(run, rows)) as running:
        outcomes = list(track(running, len(rows), "Analyzing"))
    for row, outcome in zip(rows, outcomes, strict=True):
        if isinstance(outcome, str):
            evaluation.unread[row] = outcome
        else:
            evaluation.trials.append(outcome[0])
            evaluation.thumbnails[row] = outcome[1]
    return evaluation
