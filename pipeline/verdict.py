"""From the scores of all fields to the slide's verdict."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import NormalDist

from pipeline.card import Card
from pipeline.findings import Judgment, Verdict
from pipeline.scoring import BLURRED, DARK, IRRELEVANT, FieldScore, sigmoid

MAX_UNFAMILIAR_SHARE = 0.3
MAX_ARTIFACT_SHARE = 0.1
# Of a typical training field.
MIN_FULLNESS = 0.25
# Of one patch.
MIN_WEIGHT = 0.6
# Neighbors strengthen a finding, but they share patient, stain and lesion, so only the worst two count.
CORROBORATING_FIELDS = 2
# No area explains away a region with this much evidence: in log-odds, two fields at 0.75, or one at 0.9.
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


def clusters(fields: Iterable[FieldScore]) -> list[list[FieldScore]]:
    """Groups of fields that touch at an edge or a corner."""
    left, found = {field.cell: field for field in fields}, []
    while left:
        cluster = [left.pop(next(iter(left)))]
        for field in cluster:
            row, column = field.cell
            around = ((row + down, column + right) for down in (-1, 0, 1) for right in (-1, 0, 1))
            cluster += [left.pop(cell) for cell in around if cell in left]
        found.append(cluster)
    return found


def suspicion(field: FieldScore) -> float:
    """Log-odds, damped for a field with little tissue and void under blur."""
    return _damped(field, field.log_odds or 0) if field.unfamiliar != BLURRED else min(field.log_odds or 0, 0)


def strangeness(field: FieldScore) -> float:
    return _damped(field, field.anomaly or 0) if field.unfamiliar not in (BLURRED, DARK) else 0


def evidence(cluster: Sequence[FieldScore]) -> float:
    return sum(sorted(map(suspicion, cluster), reverse=True)[:CORROBORATING_FIELDS])


def area_allowance(fields: Sequence[FieldScore]) -> float:
    """How many standard deviations the worst of so many harmless fields stands out by chance (Blom, 1958)."""
    count = max(1.0, sum(field.fullness for field in fields))
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))


def _damped(field: FieldScore, score: float) -> float:
    return score * math.sqrt(field.fullness) if score > 0 else score


def _worst_evidence(fields: Sequence[FieldScore]) -> float:
    suspicious = clusters(field for field in fields if suspicion(field) > 0)
    return max(map(evidence, suspicious)) if suspicious else max(map(suspicion, fields))


def _suspicious_share(fields: Sequence[FieldScore]) -> float:
    return sum(field.tissue_mm2 for field in fields if suspicion(field) > 0) / sum(field.tissue_mm2 for field in fields)


def _malignancy(candidates: Sequence[FieldScore], scored: Sequence[FieldScore], card: Card) -> float:
    return float(sigmoid(_worst_evidence(candidates) - card.limits.benign_spread * area_allowance(scored)))


def _with_scores(judgment: Judgment, scored: Sequence[FieldScore], card: Card) -> Judgment:
    if scored[0].log_odds is not None:
        judgment = replace(
            judgment, malignancy=_malignancy(scored, scored, card), subtype=max(scored, key=suspicion).subtype
        )
    if scored[0].anomaly is not None:
        anomaly_score = max(map(strangeness, scored)) - area_allowance(scored)
        hlac_score = max(_damped(field, field.hlac or 0) for field in scored) - area_allowance(scored)
        anomalous = anomaly_score > card.recipe.hlac.sigmas
        judgment = replace(judgment, anomaly_score=anomaly_score, hlac_score=hlac_score, anomalous=anomalous)
    return judgment


def _is_malignant(scored: Sequence[FieldScore], card: Card) -> bool:
    """At least one familiar field must say so by itself: many weak hints make no verdict."""
    threshold = card.limits.malignant_from
    suspicious = clusters(field for field in scored if suspicion(field) > 0)
    anchored = (c for c in suspicious if any(not f.unfamiliar and sigmoid(suspicion(f)) >= threshold for f in c))
    return any(_malignancy(cluster, scored, card) >= threshold for cluster in anchored)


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
    if _worst_evidence(scored) > MAX_EVIDENCE_FOR_BENIGN or _suspicious_share(scored) > MAX_SUSPICIOUS_SHARE:
        return "Some tissue is suspicious, though not enough to call a slide of this size malignant. It needs review."
    if judgment.anomalous:
        return "No malignancy was found, but the tissue is unlike normal tissue. It needs review."
    if artifact_share > MAX_ARTIFACT_SHARE:
        return f"{artifact_share:.0%} of the tissue is blurred, folded or filtered out. Scan it again."
    return None
