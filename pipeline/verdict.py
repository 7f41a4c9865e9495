"""From the scores of all fields to the slide's verdict."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

from pipeline.card import Card
from pipeline.findings import Judgment, Verdict
from pipeline.scoring import BLURRED, DARK, IRRELEVANT, FieldScore, damped, sigmoid

MAX_UNFAMILIAR_SHARE = 0.3
MAX_ARTIFACT_SHARE = 0.1
# Of a typical training field.
MIN_FULLNESS = 0.25
# Of one patch.
MIN_WEIGHT = 0.6
# One slide's fields share patient and stain, so for false alarms they count as at most this many independent ones.
MAX_INDEPENDENT_FIELDS = 6
# The worst place of a large slide varies less than one field does, so each step of its evidence means more.
MAX_GAIN = 3
# No area explains away this much evidence: the log-odds of 0.9.
MAX_EVIDENCE_FOR_BENIGN = 2.2
MAX_SUSPICIOUS_SHARE = 0.5


def judge(scores: Sequence[FieldScore], card: Card, missing: str | None = None) -> Judgment:
    tissue_mm2, unread_mm2 = (sum(field.tissue_mm2 for field in scores), sum(field.unread_mm2 for field in scores))
    judgment = Judgment(tissue_mm2=tissue_mm2, unread_mm2=unread_mm2)
    unread = missing or (f"{unread_mm2:.2g} mm² of the image could not be read." if unread_mm2 else None)
    scored = [field for field in scores if field.fullness]
    if not scored:
        found = f"Tissue was found, but {IRRELEVANT}." if any(f.unfamiliar for f in scores) else "No tissue was found."
        return replace(judgment, reason=f"{unread} Send the slide again." if unread else found)

    judgment = _with_scores(judgment, scored, card)
    causes: Counter[str] = Counter()
    for field in scores:
        causes.update({field.unfamiliar: field.tissue_mm2} if field.unfamiliar else {})
    unfamiliar_share = causes.total() / tissue_mm2
    if sum(field.fullness for field in scored) < max(MIN_FULLNESS, MIN_WEIGHT / card.limits.full_weight):
        return replace(
            judgment, familiar=False, reason=unread or f"Too little tissue for this model: {tissue_mm2:.2g} mm²."
        )
    if unfamiliar_share > MAX_UNFAMILIAR_SHARE:
        cause = causes.most_common(1)[0][0]
        advice = "Scan it again." if cause in (BLURRED, DARK, IRRELEVANT) else "Train a model on this lab's own images."
        reason = f"{unfamiliar_share:.0%} of the tissue is unfamiliar to the model: {cause}. {advice}"
        return replace(judgment, familiar=False, reason=" ".join(filter(None, [unread, reason])))

    judgment = replace(judgment, familiar=True)
    if _is_malignant(scored, card):
        return replace(judgment, verdict=Verdict.MALIGNANT)
    artifact_share = sum(field.artifact_mm2 for field in scores) / tissue_mm2
    objection = (
        f"{unread} Send the slide again." if unread else _objection_to_benign(judgment, scored, card, artifact_share)
    )
    return replace(judgment, reason=objection) if objection else replace(judgment, verdict=Verdict.BENIGN)


def strangeness(field: FieldScore) -> float:
    return float(damped(field.anomaly or 0, field.fullness)) if field.unfamiliar not in (BLURRED, DARK) else 0


def field_count(fields: Sequence[FieldScore]) -> float:
    return max(1.0, sum(field.fullness for field in fields))


def area_allowance(count: float) -> float:
    """How many standard deviations the worst of so many harmless fields stands out by chance (Blom, 1958)."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def _suspicious_share(fields: Sequence[FieldScore]) -> float:
    suspicious = (field for field in fields if min(field.evidence, field.log_odds or 0) > 0)
    return sum(field.tissue_mm2 for field in suspicious) / sum(field.tissue_mm2 for field in fields)


def _malignancy(evidence: float, scored: Sequence[FieldScore], card: Card) -> float:
    count = field_count(scored)
    independent_count = MAX_INDEPENDENT_FIELDS * count / (MAX_INDEPENDENT_FIELDS + count - 1)
    excess = evidence - card.limits.benign_spread * area_allowance(independent_count)
    return float(sigmoid(excess * min(math.sqrt(count), MAX_GAIN)))


def _with_scores(judgment: Judgment, scored: Sequence[FieldScore], card: Card) -> Judgment:
    if scored[0].log_odds is not None:
        worst = max(scored, key=lambda field: field.evidence)
        malignancy = _malignancy(worst.evidence, scored, card)
        judgment = replace(judgment, malignancy=malignancy, subtype=worst.subtypes[malignancy >= 0.5])
    if scored[0].anomaly is not None:
        allowance = area_allowance(field_count(scored))
        anomaly_score = max(map(strangeness, scored)) - allowance
        hlac_score = max(float(damped(field.hlac or 0, field.fullness)) for field in scored) - allowance
        anomalous = anomaly_score > card.recipe.hlac.sigmas
        judgment = replace(judgment, anomaly_score=anomaly_score, hlac_score=hlac_score, anomalous=anomalous)
    return judgment


def _is_malignant(scored: Sequence[FieldScore], card: Card) -> bool:
    """Familiar tissue must say so, both by itself and against the slide's area."""
    evidence = max((field.evidence for field in scored if not field.unfamiliar), default=0)
    return min(float(sigmoid(evidence)), _malignancy(evidence, scored, card)) >= card.limits.malignant_from


def _objection_to_benign(
    judgment: Judgment, scored: Sequence[FieldScore], card: Card, artifact_share: float
) -> str | None:
    limits = card.limits
    if judgment.malignancy is None:
        finding = "unlike" if judgment.anomalous else "like"
        return f"This model only checks for anomalies, and gives no verdict. The tissue looks {finding} normal tissue."
    if judgment.malignancy >= limits.malignant_from:
        return "A region is suspicious, but no familiar field in it is clearly malignant. It needs review."
    if judgment.malignancy > limits.benign_below:
        return (
            f"The malignancy score {judgment.malignancy:.2f} is uncertain: between {limits.benign_below:.2f} "
            f"and {limits.malignant_from:.2f}. It needs review."
        )
    worst_evidence = max(field.evidence for field in scored)
    if worst_evidence > MAX_EVIDENCE_FOR_BENIGN or _suspicious_share(scored) > MAX_SUSPICIOUS_SHARE:
        return "Some tissue is suspicious, though not enough to call a slide of this size malignant. It needs review."
    if judgment.anomalous:
        return "No malignancy was found, but the tissue is unlike normal tissue. It needs review."
    if artifact_share > MAX_ARTIFACT_SHARE:
        return f"{artifact_share:.0%} of the tissue is blurred, folded or filtered out. Scan it again."
    return None
