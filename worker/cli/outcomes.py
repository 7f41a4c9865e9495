"""What `train` and `validate` share: the options for diagnosed slides, and the report of how a model did on them."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from worker.cli.options import err, out, table

if TYPE_CHECKING:
    from pipeline.training.data.manifest import LabHabits, Row
    from pipeline.training.measuring.outcome import Outcome
    from worker.config.settings import Settings


def _parse_share(written: str, *, below: float) -> float:
    number = written.strip().replace(",", ".")
    try:
        share = float(number.removesuffix("%")) / (100 if number.endswith("%") else 1)
    except ValueError:
        share = 0
    if not 0 < share < below:
        raise typer.BadParameter(f"give a share above 0 and under {below:.0%}, such as 2% or 0.02")
    return share


def _share(words: str, below: float) -> Any:
    return typer.Option(help=words, parser=lambda written: _parse_share(written, below=below), metavar="SHARE")


MissRate = Annotated[float, _share("Of cancer patients, how many may have all slides called benign.", 0.5)]
FalseAlarmRate = Annotated[float, _share("Of other patients, how many may have a slide called malignant.", 0.5)]
Prevalence = Annotated[float, _share("Of the lab's patients, how many have cancer. For predictive values.", 1)]
SlidesDir = Annotated[
    Path | None,
    typer.Option(help="Where the slides are, if not beside the manifest.", metavar="DIR"),
]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="List the rows without a usable label or file, and carry on.")
]


def lab_habits(settings: "Settings", slides: Path | None, *, skip_bad_rows: bool) -> "LabHabits":
    from pipeline.training.data.manifest import LabHabits

    skip = (lambda problem: err.print(f"Skipped {problem}")) if skip_bad_rows else None
    return LabHabits(slides, settings.diagnosis_terms.labels_of, skip)


def report_outcome(
    outcome: "Outcome", out_dir: Path, *, as_json: bool = False, more_json: Mapping[str, object] | None = None
) -> None:
    from pipeline.model.bundle import VALIDATION_PAGE

    if as_json:
        _print_json(outcome, more_json or {})
    else:
        _print_outcome(outcome)
    for notice in filter(None, [*outcome.warnings, outcome.validation.shortfall]):
        err.print(notice)
    for_tissue = f" for {outcome.validation.tissue}" if outcome.validation.tissue else ""
    err.print(f"Saved the model{for_tissue} in {out_dir}. Read {out_dir / VALIDATION_PAGE} before you use it.")


def _print_outcome(outcome: "Outcome") -> None:
    figures = (
        [name, f"{value:.1%}", f"{low:.1%} to {high:.1%}"] for name, (value, low, high) in outcome.figures.items()
    )
    out.print(table(["figure", "value", "95% interval"], figures, "Each patient left out"))
    out.print(outcome.validation.record.summary)
    if (area := outcome.validation.figures.get("auc")) is not None:
        out.print(f"The score ranks these patients with an AUC of {area:.3f}.")
    if wrong := outcome.mistakes():
        mistakes = ([slide.row.where, slide.row.path, slide.row.label, slide.found.verdict] for slide in wrong)
        out.print(table(["manifest", "slide", "label", "verdict"], mistakes, "Mistakes"))


def _print_json(outcome: "Outcome", more: Mapping[str, object]) -> None:
    slides = [
        {"path": str(slide.row.path), "label": slide.row.label, "patient": slide.row.patient}
        | {name: found for name, found in asdict(slide.found).items() if name in ("verdict", "reason", "malignancy")}
        for _, slide in outcome.slides()
    ]
    print(
        json.dumps(
            outcome.validation.model_dump(mode="json") | {"warnings": outcome.warnings, "slides": slides, **more}
        )
    )


def print_left_out(reasons: "dict[Row, str]") -> None:
    for row, reason in reasons.items():
        err.print(f"Left out {', '.join(filter(None, [row.where, row.path.name]))}: {reason}")


def exit_if_left_out(reasons: "dict[Row, str]") -> None:
    print_left_out(reasons)
    if reasons:
        raise typer.Exit(1)
