"""The evaluation and validation pages. Each is one HTML file that needs nothing else."""

import base64
from collections import Counter
from datetime import datetime
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from sklearn.metrics import roc_curve

from pipeline.findings import DISCLAIMER, Verdict
from pipeline.model.bundle import Bundle
from pipeline.model.card import Label
from pipeline.training.data.manifest import Row
from pipeline.training.measuring.evaluation import Evaluation
from pipeline.training.measuring.metrics import Trial
from pipeline.training.measuring.outcome import Outcome

CALIBRATION_BINS, HISTOGRAM_BINS, MISTAKES_SHOWN = 5, 20, 12


def evaluation_page(evaluation: Evaluation, bundle: Bundle) -> str:
    trials = evaluation.trials
    scored = [trial for trial in trials if trial.measured.malignancy is not None]
    scores, truths = (
        np.array([t.measured.malignancy for t in scored], float),
        np.array([t.is_malignant for t in scored], bool),
    )
    bins = np.minimum(scores * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)
    mistakes = sorted(
        (trial for trial in scored if not trial.is_right_at_even_odds),
        key=lambda trial: (not trial.has_wrong_verdict, -abs((trial.measured.malignancy or 0) - 0.5)),
    )
    return _render(
        "evaluation.html",
        evaluation=evaluation,
        bundle=bundle,
        patient_count=len({trial.row.patient for trial in trials}),
        roc=list(zip(*roc_curve(truths, scores)[:2], strict=True)) if 0 < truths.sum() < len(truths) else [],
        calibration=[(scores[bins == index].mean(), truths[bins == index].mean()) for index in np.unique(bins)],
        confusion=Counter((trial.row.label, trial.found.verdict) for trial in trials),
        labels=list(Label),
        verdicts=list(Verdict),
        histogram=_histogram(trials, bundle.card.recipe.hlac.sigmas),
        mistakes=mistakes[:MISTAKES_SHOWN],
    )


def validation_page(outcome: Outcome, pictures: dict[Row, bytes], bundle: Bundle, caveat: str | None) -> str:
    """It lies in the bundle, so it names slides by their manifest row, and never by patient or file."""
    today = datetime.now().astimezone().date()
    return _render("validation.html", outcome=outcome, pictures=pictures, bundle=bundle, caveat=caveat, today=today)


def _render(name: str, **shown: object) -> str:
    templates = Environment(loader=PackageLoader("pipeline.training.measuring", ""), autoescape=True)
    templates.filters["jpeg_url"] = lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    templates.filters["percent"] = "{:.1%}".format
    return templates.get_template(name).render(disclaimer=DISCLAIMER, **shown)


def _histogram(trials: list[Trial], threshold: float) -> dict[str, Any] | None:
    scores = {
        label: [
            t.measured.anomaly_score for t in trials if t.row.label == label and t.measured.anomaly_score is not None
        ]
        for label in Label
    }
    if not (everything := [score for own in scores.values() for score in own]):
        return None
    low, high = min(*everything, 0), max(*everything, threshold + 1)
    counts = {label: np.histogram(own, HISTOGRAM_BINS, (low, high))[0] for label, own in scores.items() if own}
    tallest = max(own.max() for own in counts.values())
    steps = {
        label: [
            ((index + side) / HISTOGRAM_BINS, count / tallest) for index, count in enumerate(own) for side in (0, 1)
        ]
        for label, own in counts.items()
    }
    return {"steps": steps, "low": low, "high": high, "threshold": (threshold - low) / (high - low)}
