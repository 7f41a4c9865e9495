"""What a model has earned the right to say about an image."""

from dataclasses import dataclass

from pipeline.findings import TrackRecord
from pipeline.model.card import PREPROCESSING_VERSION, Card, FeatureSource, Thresholds, Validation
from pipeline.model.heads import Svm
from pipeline.model.names import is_tissue

EVEN_ODDS = 0.5
NOT_VALIDATED = (
    "The model has not been validated on this lab's whole slides. Run `histogate validate` on slides with known "
    "diagnoses, and use the model that it writes."
)
STATE_THE_TISSUE = "State the tissue in the header, in a rule or with --tissue."


@dataclass(frozen=True)
class Mandate:
    thresholds: Thresholds
    # Why a threshold is missing.
    refusal: str | None = None
    # Whether the scores mean anything for this tissue.
    shows_scores: bool = True
    # From this score on, a window is a suspicious region.
    suspicious_from: float = EVEN_ODDS
    # Set if the thresholds come from whole slides.
    record: TrackRecord | None = None


def mandate_for_still(card: Card, classifier: Svm | None, tissue: str | None) -> Mandate:
    """Fields calibrate these thresholds."""
    if tissue and card.tissue and not is_tissue(tissue, card.tissue):
        refusal = f"The model was trained on still images of {card.tissue}, and this is another tissue."
        return Mandate(Thresholds(), refusal, shows_scores=False)
    if flaw := model_refusal(card, classifier):
        return Mandate(Thresholds(), flaw)
    return Mandate(Thresholds(benign_below=card.limits.benign_below, malignant_above=card.limits.malignant_from))


def mandate_for_slide(card: Card, classifier: Svm | None, tissue: str | None, features: FeatureSource) -> Mandate:
    refusal, doubt = slide_refusal(card, classifier, features), _doubt_about(tissue, card.slide_tissue)
    if refusal or doubt or not card.validation:
        return Mandate(Thresholds(), " ".join(filter(None, [refusal, doubt])), shows_scores=not doubt)
    validation = card.validation
    return validated_mandate(card, validation.thresholds, validation.shortfall, validation.record)


def validated_mandate(card: Card, thresholds: Thresholds, shortfall: str | None, record: TrackRecord | None) -> Mandate:
    """A window is suspicious once it would make a still image or the slide malignant, however high the rest lies."""
    unlike_harmless = max(EVEN_ODDS, thresholds.benign_below or 0)
    slide_malignant = 1 if thresholds.malignant_above is None else thresholds.malignant_above
    suspicious_from = min(unlike_harmless, slide_malignant, card.limits.malignant_from)
    return Mandate(thresholds, shortfall, suspicious_from=suspicious_from, record=record)


def model_refusal(card: Card, classifier: Svm | None) -> str | None:
    """Why the model gives no verdict on any image."""
    if classifier is None:
        return "This model only checks for anomalies, and gives no verdict."
    if classifier.is_blank:
        return "In training, the model did no better than chance. Train it on more patients, or check their labels."
    if card.preprocessing_version != PREPROCESSING_VERSION:
        return "The model was trained with another version of the preprocessing. Train it again with this release."
    return None


def slide_refusal(card: Card, classifier: Svm | None, features: FeatureSource) -> str | None:
    """Why the model gives no verdict on any whole slide."""
    return model_refusal(card, classifier) or _validation_refusal(card.validation, features)


def _validation_refusal(validation: Validation | None, features: FeatureSource) -> str | None:
    if validation is None:
        return NOT_VALIDATED
    if validation.thresholds == Thresholds():
        return f"{validation.shortfall} Then run `histogate validate` again."
    if validation.features == features:
        return None
    if validation.features.precision != features.precision:
        return (
            f"The model was validated in {validation.features.precision}, and runs in {features.precision}. "
            "Set precision to auto, or run `histogate validate` in this precision."
        )
    return "The model was validated with another encoder or preprocessing. Run `histogate validate` again."


def _doubt_about(tissue: str | None, model_tissue: str | None) -> str | None:
    if model_tissue is None:
        return "The model names no tissue, so its scores are not shown. Give --tissue when you train or validate it."
    if tissue is None:
        return f"The model is for {model_tissue}, and nothing says what this slide is. {STATE_THE_TISSUE}"
    if not is_tissue(tissue, model_tissue):
        return f"The model is for {model_tissue}, and this is another tissue. Use a model for it."
    return None
