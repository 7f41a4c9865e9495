"""What a model has earned the right to say about an image."""

from dataclasses import dataclass

from pipeline.decision.reasons import Reason
from pipeline.findings import TrackRecord
from pipeline.model.card import PREPROCESSING_VERSION, Card, FeatureSource, Thresholds, Validation
from pipeline.model.heads import Svm
from pipeline.model.names import is_tissue

EVEN_ODDS = 0.5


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
        refusal = Reason.OTHER_TISSUE_OF_STILL.sentence(tissue=card.tissue)
        return Mandate(Thresholds(), refusal, shows_scores=False)
    if flaw := model_refusal(card, classifier):
        return Mandate(Thresholds(), flaw)
    if card.limits.benign_below == 0:
        return Mandate(Thresholds(), Reason.NOT_FOR_STILLS.sentence())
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
        return Reason.ANOMALY_ONLY.sentence()
    if classifier.is_blank:
        return Reason.NO_BETTER_THAN_CHANCE.sentence()
    if card.preprocessing_version != PREPROCESSING_VERSION:
        return Reason.OTHER_PREPROCESSING.sentence()
    return None


def slide_refusal(card: Card, classifier: Svm | None, features: FeatureSource) -> str | None:
    """Why the model gives no verdict on any whole slide."""
    return model_refusal(card, classifier) or _validation_refusal(card.validation, features)


def _validation_refusal(validation: Validation | None, features: FeatureSource) -> str | None:
    if validation is None:
        return Reason.NOT_VALIDATED.sentence()
    if validation.thresholds == Thresholds():
        return Reason.VALIDATION_FELL_SHORT.sentence(shortfall=validation.shortfall)
    if validation.features == features:
        return None
    if validation.features.precision != features.precision:
        return Reason.OTHER_PRECISION.sentence(validated=validation.features.precision, running=features.precision)
    return Reason.OTHER_FEATURES.sentence()


def _doubt_about(tissue: str | None, model_tissue: str | None) -> str | None:
    if model_tissue is None:
        return Reason.MODEL_NAMES_NO_TISSUE.sentence()
    if tissue is None:
        return Reason.TISSUE_NOT_STATED.sentence(tissue=model_tissue)
    if not is_tissue(tissue, model_tissue):
        return Reason.OTHER_TISSUE.sentence(tissue=model_tissue)
    return None
