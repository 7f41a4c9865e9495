"""Cards and fields' scores, made up so that the decision can be tested without pixels."""

from pipeline.decision.assessment import assess
from pipeline.decision.mandate import mandate_for_slide
from pipeline.decision.scoring import FieldScore
from pipeline.decision.verdict import judge
from pipeline.findings import Flaws, TrackRecord
from pipeline.model.bundle import load_bundle
from pipeline.model.card import PREPROCESSING_VERSION, FeatureSource, Thresholds, Validation, read_card

STARTER, CLASSIFIER = read_card(None), load_bundle(None).heads.classifier
LIMITS = {"benign_below": 0.2, "malignant_from": 0.8, "full_weight": 7.2}
SUBTYPES = {"normal": "normal", "in situ": "malignant", "invasive": "malignant"}
UNVALIDATED = STARTER.model_copy(update={"limits": STARTER.limits.model_copy(update=LIMITS), "subtypes": SUBTYPES})
FEATURES = FeatureSource(encoder="dino@0", preprocessing_version=PREPROCESSING_VERSION, precision="float32")


def validated(benign_below=0.6, malignant_above=0.9, shortfall=None, tissue="breast"):
    validation = Validation(
        tissue=tissue,
        features=FEATURES,
        thresholds=Thresholds(benign_below=benign_below, malignant_above=malignant_above),
        shortfall=shortfall,
        record=TrackRecord(49, 19, 40, 1, 15, 1, 0.02, 0.059, 0.05, 0.146),
        prevalence=0.1,
        figures={},
    )
    return UNVALIDATED.model_copy(update={"validation": validation})


def fields(count, special=None, **changes):
    plain = {"tissue_mm2": 0.7, "unread_mm2": 0, "fullness": 1, "log_odds": -4.0, "anomaly": 0, "hlac": 0} | changes
    own = [plain | (special or {}).get(index, {}) for index in range(count)]
    return [FieldScore(divmod(index, 20), evidence=one["log_odds"], **one) for index, one in enumerate(own)]


def judged(scores, card=None, tissue="breast", features=FEATURES, **flaws):
    card = card or validated()
    return judge(assess(scores, card, Flaws(**flaws)), mandate_for_slide(card, CLASSIFIER, tissue, features), card.rule)
